package proxmox

import (
	"context"
	"net/http"
	"strconv"
)

// Pools lists by name the resource pools on which the token has Pool.Audit.
func (c *Client) Pools(ctx context.Context) ([]string, error) {
	type row struct{ PoolID text }
	rows, err := get[[]row](ctx, c, "/pools", nil)
	return convert(rows, func(r row) string { return string(r.PoolID) }), describe(err, "list the resource pools")
}

// MoveToPool puts a guest in a resource pool that it is not in yet. It needs
// Pool.Allocate on that pool, and on the one that the guest leaves.
func (c *Client) MoveToPool(ctx context.Context, vmid int, pool string) error {
	p := params{"poolid": pool, "vms": strconv.Itoa(vmid), "allow-move": "1"}
	return describe(c.do(ctx, request{method: http.MethodPut, path: "/pools", params: p}, nil), "move VM %d to the resource pool %s", vmid, pool)
}
