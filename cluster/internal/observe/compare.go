package observe

import (
	"context"
	"errors"
	"slices"

	"github.com/kubepve/kubepve/cluster/internal/addresses"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// Compare reads how each of nodes, which the file has, differs from it.
func (c *Clients) Compare(ctx context.Context, o *state.Cluster, nodes []*state.Node) error {
	diffs, failures := make([]state.Diff, len(nodes)), make([]error, len(nodes))
	err := Each(ctx, nodes, func(ctx context.Context, n *state.Node) error {
		i := slices.Index(nodes, n)
		if diffs[i], failures[i] = c.Want.Diff(desired.Placed(n)); failures[i] == nil {
			failures[i] = c.validateOnNode(ctx, n, &diffs[i])
		}
		return ctx.Err()
	})
	o.Diffs = map[state.ID]state.Diff{}
	failed := map[string]bool{}
	for i, n := range nodes {
		o.Diffs[n.ID] = diffs[i]
		// The rest of a pool would only say the same.
		if failures[i] != nil && !failed[n.ID.Pool] {
			failed[n.ID.Pool] = true
			o.Found.Add(failures[i])
		}
	}
	if err != nil {
		return err
	}
	// Reading every other VM is slow, so it is done only if a node is about to take an address.
	if slices.ContainsFunc(nodes, func(n *state.Node) bool {
		d := o.Diffs[n.ID]
		return c.Want.TakesAddresses(n) && (!n.At(marker.Joined) || !n.Running || d.Replace != "" || d.Unseen || len(d.Fields) > 0)
	}) {
		return c.ReadAddresses(ctx, o)
	}
	return nil
}

// ReadAddresses reads those that other VMs use.
func (c *Clients) ReadAddresses(ctx context.Context, o *state.Cluster) (err error) {
	o.Addresses, err = addresses.InUse(ctx, c.PVE, lists.Filter(o.All, func(g proxmox.Guest) bool {
		return !slices.ContainsFunc(o.Ours, func(v *state.VM) bool { return v.Ref.VMID == g.VMID })
	}))
	return err
}

// validateOnNode has a node check its new config, since only it knows for sure
// whether the config suits its hardware and takes a reboot.
func (c *Clients) validateOnNode(ctx context.Context, n *state.Node, d *state.Diff) error {
	if len(d.Changes.Changes) == 0 || d.Upgrade {
		return nil
	}
	result, err := c.Talos.Apply(ctx, n.Target(), d.Config, talos.ApplyOptions{Mode: talos.ApplyAuto, DryRun: true})
	if errors.Is(err, talos.ErrInvalidConfig) {
		return err
	}
	d.Changes.Reboot = d.Changes.Reboot || err == nil && result.Reboot
	return nil
}
