package nodeops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
)

// Remove removes nodes one at a time. Those that the file has are then yet to be made.
func (o Life) Remove(ctx context.Context, nodes []*state.Node) error {
	// All are cordoned first, so that no pod has to move twice.
	for _, n := range nodes {
		if o.Seen.Bootstrapped() && len(nodes) > 1 {
			if err := o.Pods.Cordon(ctx, n); err != nil {
				return err
			}
		}
	}
	for i, n := range nodes {
		if err := o.remove(ctx, n); err != nil {
			for _, spared := range nodes[i+1:] {
				o.Pods.Uncordon(ctx, spared)
			}
			return err
		}
		o.forget(n)
	}
	return nil
}

// forget drops a node whose VM is gone or, if the file has it, leaves it to be made again.
func (o Life) forget(n *state.Node) {
	if n.Want != nil {
		*n = state.Node{ID: n.ID, Want: n.Want, Remade: true, Extras: n.Extras}
		return
	}
	o.Nodes = slices.DeleteFunc(o.Nodes, func(other *state.Node) bool { return other == n })
	o.done(change.Node, n.Name(), "deleted")
}

// remove takes a node out of the cluster and deletes its VM. The VM goes last,
// because it is how the next run would know of the rest.
func (o Life) remove(ctx context.Context, n *state.Node) error {
	o.Record.Begin(change.Node, n.Name())
	err := inOrder(ctx,
		on(n, o.VMs.AwaitUnlocked),
		on(n, o.refresh),
		on(n, o.saveExtras),
		func(context.Context) error { return guard.Deletable(n.VM) },
		when(o.Seen.Bootstrapped(), on(n, o.takeOut)),
		on(n, o.VMs.PowerOff),
		when(o.Seen.Bootstrapped(), on(n, o.Pods.freeVolumes)),
		when(o.Seen.Bootstrapped(), on(n, o.Pods.deleteNode)),
		on(n, o.VMs.Delete),
	)
	if err != nil && !errors.Is(err, observe.ErrGone) {
		return fmt.Errorf("removing %s: %w", n.Name(), err)
	}
	return nil
}

// takeOut moves a node's pods and volumes away, and takes it out of etcd and DNS.
func (o Life) takeOut(ctx context.Context, n *state.Node) error {
	err := inOrder(ctx,
		o.Lease.Hold,
		when(n.ControlPlane(), func(ctx context.Context) error { _, err := o.Etcd.checkQuorum(ctx, n); return err }),
		when(n.ControlPlane(), o.Etcd.BackUpOnce),
		on(n, o.Pods.Drain),
		func(ctx context.Context) (err error) {
			// The volumes of a dead node come free only once its VM is stopped.
			if n.Kube, err = o.Kube.Node(ctx, n.Name()); err != nil || !n.Ready() || !n.Running {
				return err
			}
			return o.Pods.awaitDetached(ctx, n)
		},
		// Again, since claims may have been bound since the plan.
		on(n, o.recheckVolumes),
		o.Lease.Hold,
	)
	if err != nil {
		if !n.At(marker.Leaving) {
			o.Pods.Uncordon(ctx, n)
		}
		return err
	}
	err = o.VMs.EditMarker(ctx, n, func(m *marker.Marker, _ proxmox.VMOptions) error {
		m.Stage = marker.Leaving
		return nil
	})
	if err != nil || n.Worker() {
		return err
	}
	if err := o.DNS.Point(ctx, lists.Filter(o.Nodes, func(other *state.Node) bool { return other != n && other.Exists() })); err != nil {
		return err
	}
	return o.Etcd.leave(ctx, n)
}

func (o Life) recheckVolumes(ctx context.Context, n *state.Node) error {
	volumes, err := o.ReadVolumes(ctx)
	if err != nil {
		return err
	}
	if err := guard.OwnsNoVolume(n.VM, volumes); err != nil {
		return err
	}
	if seen := o.Seen.Node(n.Name()); len(guard.OwnData(n, volumes)) > len(guard.OwnData(seen, o.Seen.Volumes)) {
		return fmt.Errorf("it has been given more data, which would be erased: %w", change.ErrStalePlan)
	}
	// A control plane that is down goes before the volumes of an evacuated host do, and runs none of their pods.
	if n.ControlPlane() && (!n.Running || !n.Ready()) && slices.Contains(n.VM.Marker.Evacuated, n.Host) {
		return nil
	}
	before := lists.Filter(o.Nodes, (*state.Node).Exists)
	after := lists.Filter(before, func(other *state.Node) bool { return other != n })
	if n.Want != nil {
		after = append(after, &state.Node{Want: n.Want, Host: o.Hosts[n.ID]})
	}
	return guard.LocalVolumes(o.File, volumes, o.Seen.Datacenter).CheckStranded(o.Want.Commands, before, after)
}
