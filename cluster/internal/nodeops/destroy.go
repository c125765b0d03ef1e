package nodeops

import (
	"context"
	"fmt"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
)

// ShutDown shuts all of nodes down, workers first. It is no hard stop, since the
// filesystems of their volumes must be clean. The Lease ends with the API.
func (o Life) ShutDown(ctx context.Context, nodes []*state.Node) error {
	shutDown := func(ctx context.Context, n *state.Node) error {
		o.Record.Begin(change.Node, n.Name())
		return unlessGone(o.VMs.PowerOff(ctx, n))
	}
	// First, so that a lock that does not end leaves the whole cluster running.
	if err := together(ctx, nodes, func(ctx context.Context, n *state.Node) error { return unlessGone(o.VMs.AwaitUnlocked(ctx, n)) }); err != nil {
		return err
	}
	if err := together(ctx, lists.Filter(nodes, (*state.Node).Worker), shutDown); err != nil {
		return err
	}
	o.Lease.abandon()
	return together(ctx, state.ControlPlanes(nodes), shutDown)
}

// DeleteVMs deletes the VMs of nodes that are shut down.
func (o Life) DeleteVMs(ctx context.Context, nodes []*state.Node) error {
	return together(ctx, nodes, func(ctx context.Context, n *state.Node) error {
		err := o.VMs.Delete(ctx, n)
		if err == nil {
			o.done(change.Node, n.Name(), "deleted")
		}
		return err
	})
}

// ConfirmDestroyed looks for VMs that another run made while there was no Lease to keep it out.
func (o Life) ConfirmDestroyed(ctx context.Context) error {
	guests, err := o.ReadVMs(ctx, false)
	if err != nil {
		return err
	}
	if o.Want.Claim(guests, &state.Findings{Locate: o.File.Problem}); len(guests.Ours) > 0 {
		return fmt.Errorf("another run has made %s (%s), which is still there: %w", guests.Ours[0], guests.Ours[0].Marker.Node, change.ErrStalePlan)
	}
	return nil
}
