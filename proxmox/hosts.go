package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
)

// Version is a release of Proxmox VE.
type Version struct {
	Major, Minor int
	// Full is as Proxmox writes it, such as "9.1.3".
	Full string
}

// Version returns the version of the endpoint that answers.
func (c *Client) Version(ctx context.Context) (Version, error) {
	reply, err := get[struct{ Version string }](ctx, c, "/version", nil)
	if err != nil {
		return Version{}, describe(err, "read the Proxmox version")
	}
	v := Version{Full: reply.Version}
	if _, err := fmt.Sscanf(v.Full, "%d.%d", &v.Major, &v.Minor); err != nil {
		return Version{}, fmt.Errorf("the endpoint reports the version %q; check that it is Proxmox VE", v.Full)
	}
	return v, nil
}

// Cluster is the membership of a Proxmox cluster.
type Cluster struct {
	// Name is empty for a host that stands alone.
	Name string
	// Quorate is false when Proxmox is read-only, and what it lists may be stale.
	Quorate bool
	Members []Member
}

// Member is a host as the rest of its cluster knows it.
type Member struct {
	Name    string
	Address string
	Online  bool
}

// Cluster returns the cluster's name, quorum and members. It needs Sys.Audit on /.
func (c *Client) Cluster(ctx context.Context) (Cluster, error) {
	rows, err := get[[]struct {
		Type, IP        string
		Name            text
		Quorate, Online number
	}](ctx, c, "/cluster/status", nil)
	if err != nil {
		return Cluster{}, describe(err, "read the Proxmox cluster's status")
	}
	cluster := Cluster{Quorate: true}
	for _, row := range rows {
		switch row.Type {
		case "cluster":
			cluster.Name, cluster.Quorate = string(row.Name), row.Quorate != 0
		case "node":
			cluster.Members = append(cluster.Members, Member{Name: string(row.Name), Address: row.IP, Online: row.Online != 0})
		}
	}
	slices.SortFunc(cluster.Members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return cluster, nil
}

// Host is a machine that runs Proxmox, which calls it a node. Its figures are
// zero without Sys.Audit on it, and may be while it is offline.
type Host struct {
	Name   string
	Online bool
	// CPUs counts threads.
	CPUs       int
	Memory     int64
	MemoryUsed int64
}

// Hosts lists the hosts by name. The cluster's list lags, so each host that it
// does not call offline is asked itself.
func (c *Client) Hosts(ctx context.Context) ([]Host, error) {
	rows, err := get[[]struct {
		Node           text
		Status         string
		MaxCPU, MaxMem number
	}](ctx, c, "/nodes", nil)
	if err != nil {
		return nil, describe(err, "list the Proxmox hosts")
	}
	hosts := make([]Host, len(rows))
	group, ctx := errgroup.WithContext(ctx)
	for i, row := range rows {
		hosts[i] = Host{Name: string(row.Node), Online: row.Status == "online", CPUs: int(row.MaxCPU), Memory: int64(row.MaxMem)}
		if row.Status != "offline" {
			group.Go(func() error { return c.refresh(ctx, &hosts[i]) })
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(hosts, func(a, b Host) int { return cmp.Compare(a.Name, b.Name) })
	return hosts, nil
}

func (c *Client) refresh(ctx context.Context, host *Host) error {
	live, err := get[struct {
		CPUInfo struct{ CPUs number }
		Memory  struct{ Total, Used number }
	}](ctx, c, route("nodes", host.Name, "status"), nil)
	refusal, refused := errors.AsType[*APIError](err)
	switch {
	case err == nil:
		host.Online, host.CPUs = true, int(live.CPUInfo.CPUs)
		host.Memory, host.MemoryUsed = int64(live.Memory.Total), int64(live.Memory.Used)
	case refused && refusal.Is(ErrUnreachable):
		host.Online = false
	case !errors.Is(err, ErrForbidden):
		return describe(err, "read the status of %s", host.Name)
	}
	return nil
}

// Bridge is a network that VMs can join: a bridge or an SDN VNet.
type Bridge struct {
	Name      string
	Active    bool
	VLANAware bool
	// CIDR and Gateway are the host's own, where it has an address on the bridge.
	CIDR    string
	Gateway string
}

// Bridges lists a host's bridges by name. Proxmox leaves out those on which the
// token has neither SDN.Use nor SDN.Audit.
func (c *Client) Bridges(ctx context.Context, host string) ([]Bridge, error) {
	type row struct {
		Iface, CIDR, Gateway string
		Active               number
		VLANAware            number `json:"bridge_vlan_aware"`
	}
	rows, err := get[[]row](ctx, c, route("nodes", host, "network"), params{"type": "any_bridge"})
	if err != nil {
		return nil, describe(err, "list the bridges of %s", host)
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.Iface, b.Iface) })
	return convert(rows, func(r row) Bridge {
		return Bridge{Name: r.Iface, Active: r.Active != 0, VLANAware: r.VLANAware != 0, CIDR: r.CIDR, Gateway: r.Gateway}
	}), nil
}

// BridgePath returns the ACL path on which a NIC on a host's own bridge needs
// SDN.Use. A vlan of 0 means untagged.
func BridgePath(bridge string, vlan int) string {
	path := "/sdn/zones/localnetwork/" + bridge
	if vlan != 0 {
		path += "/" + strconv.Itoa(vlan)
	}
	return path
}
