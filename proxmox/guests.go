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

// State says whether a guest runs.
type State string

// The states of a guest.
const (
	Running State = "running"
	Stopped State = "stopped"
	// Unknown is a guest that is new, or whose host is down.
	Unknown State = "unknown"
)

// Guest is a VM or a container, as a list shows it.
type Guest struct {
	VMID      int
	Host      string
	Name      string
	Container bool
	Template  bool
	State     State
	// CPUs and Memory are what the guest is given, not what it uses.
	CPUs   int
	Memory int64
	Tags   []string
	// Lock is "create" while a VM has no name and no tags yet.
	Lock string
	Pool string
}

// Ref returns where to find the guest.
func (g Guest) Ref() VMRef { return VMRef{Host: g.Host, VMID: g.VMID} }

type guestRow struct {
	VMID, Template, MaxCPU, CPUs, MaxMem number
	Node, Name, Tags, Pool               text
	Type, Lock                           string
	Status                               State
}

func (r guestRow) guest() Guest {
	return Guest{
		VMID: int(r.VMID), Host: string(r.Node), Name: string(r.Name),
		Container: r.Type == "lxc", Template: r.Template != 0, State: r.Status,
		CPUs: int(cmp.Or(r.MaxCPU, r.CPUs)), Memory: int64(r.MaxMem),
		Tags: splitList(string(r.Tags)), Lock: r.Lock, Pool: string(r.Pool),
	}
}

func sortedGuests(rows []guestRow) []Guest {
	slices.SortFunc(rows, func(a, b guestRow) int { return cmp.Compare(a.VMID, b.VMID) })
	return convert(rows, guestRow.guest)
}

// Guests lists the cluster's guests by VMID, but for those on which the token
// lacks VM.Audit. VMID, Host, Tags and Lock are current. The rest is up to ten
// seconds old, and is missing while State is [Unknown].
func (c *Client) Guests(ctx context.Context) ([]Guest, error) {
	rows, err := get[[]guestRow](ctx, c, "/cluster/resources", params{"type": "vm"})
	if err != nil {
		return nil, describe(err, "list the Proxmox guests")
	}
	return sortedGuests(rows), nil
}

// HostGuests is like [Client.Guests] for one host, without the lag and without Pool.
func (c *Client) HostGuests(ctx context.Context, host string) ([]Guest, error) {
	var rows [2][]guestRow
	group, ctx := errgroup.WithContext(ctx)
	for i, kind := range []string{"qemu", "lxc"} {
		group.Go(func() (err error) {
			rows[i], err = get[[]guestRow](ctx, c, route("nodes", host, kind), nil)
			for j := range rows[i] {
				rows[i][j].Node, rows[i][j].Type = text(host), kind
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, describe(err, "list the guests of %s", host)
	}
	return sortedGuests(slices.Concat(rows[:]...)), nil
}

// FindGuest looks a VMID up in the whole cluster. It fails with [ErrNotFound]
// if the VMID is free, and with [ErrNotVisible] if its guest is hidden.
func (c *Client) FindGuest(ctx context.Context, vmid int) (Guest, error) {
	// The second round finds a guest that was made between the two questions.
	for range 2 {
		guests, err := c.Guests(ctx)
		if err != nil {
			return Guest{}, err
		}
		if i := slices.IndexFunc(guests, func(g Guest) bool { return g.VMID == vmid }); i >= 0 {
			return guests[i], nil
		}
		free, err := c.VMIDFree(ctx, vmid)
		if err != nil {
			return Guest{}, err
		}
		if free {
			return Guest{}, fmt.Errorf("VM %d %w", vmid, ErrNotFound)
		}
	}
	return Guest{}, fmt.Errorf("VM %d %w; grant the token VM.Audit on /vms/%[1]d", vmid, ErrNotVisible)
}

// VMIDFree reports whether no guest has the VMID, whatever the token may see.
// It reserves nothing.
func (c *Client) VMIDFree(ctx context.Context, vmid int) (bool, error) {
	_, err := get[number](ctx, c, "/cluster/nextid", params{"vmid": strconv.Itoa(vmid)})
	return err == nil, describe(except(err, ErrExists), "check whether VMID %d is free", vmid)
}

// NextVMID returns the lowest free VMID that is at least from and not one to
// avoid. A from of 0 starts where the datacenter's settings say. It reserves
// nothing, so [Client.CreateVM] may still fail with [ErrExists].
func (c *Client) NextVMID(ctx context.Context, from int, avoid ...int) (int, error) {
	if from == 0 {
		first, err := get[number](ctx, c, "/cluster/nextid", nil)
		if err != nil {
			return 0, describe(err, "find a free VMID")
		}
		from = int(first)
	}
	guests, err := c.Guests(ctx)
	if err != nil {
		return 0, err
	}
	taken := map[int]bool{}
	for _, vmid := range slices.Concat(avoid, convert(guests, func(g Guest) int { return g.VMID })) {
		taken[vmid] = true
	}
	for vmid := from; ; vmid++ {
		if taken[vmid] {
			continue
		}
		if free, err := c.VMIDFree(ctx, vmid); free || err != nil {
			return vmid, err
		}
	}
}

// vmError describes a failed call on a VM. Where Proxmox's reply could mean that
// the VM is gone, it finds out whether that is so.
func (c *Client) vmError(ctx context.Context, err error, doing string, ref VMRef) error {
	if errors.Is(err, errNoConfig) || errors.Is(err, ErrForbidden) {
		switch free, probeErr := c.VMIDFree(ctx, ref.VMID); {
		case probeErr != nil:
			err = errors.Join(err, probeErr)
		case free:
			err = fmt.Errorf("the VM %w", ErrNotFound)
		case errors.Is(err, errNoConfig):
			err = fmt.Errorf("a guest with that VMID %w there; it may have been migrated", ErrNotVisible)
		}
	}
	return describe(err, "%s %s", doing, ref)
}
