package nodeops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// Maintenance switches nodes off and on, and keeps the record of which are to stay off.
type Maintenance struct{ *Cluster }

// Evict drains nodes that are to go down together. After a failure they are in service again.
func (o Maintenance) Evict(ctx context.Context, nodes []*state.Node, keepQuorum bool) error {
	for _, n := range nodes {
		o.Record.Begin(change.Node, n.Name())
	}
	gate := when(keepQuorum && len(state.ControlPlanes(nodes)) > 0, func(ctx context.Context) error { return o.checkQuorum(ctx, nodes) })
	// With no other node, the pods have nowhere to go, and Talos ends them in good order.
	drains := o.Lease.Held() && slices.ContainsFunc(state.Without(o.Nodes, nodes), func(n *state.Node) bool { return n.Running })
	drainPlane := o.drain
	if !keepQuorum {
		// The driver's controller may have gone with its pods, and no volume can be attached elsewhere anyway.
		drainPlane = o.Pods.Drain
	}
	err := inOrder(ctx,
		onAll(nodes, o.VMs.AwaitUnlocked),
		gate,
		// All are cordoned first, so that no pod has to move twice.
		func(ctx context.Context) error { return o.Cordon(ctx, nodes) },
		// Workers first, while the driver's controller still runs on a control plane.
		when(drains, onAll(lists.Filter(nodes, (*state.Node).Worker), o.drain)),
		when(drains, onAll(state.ControlPlanes(nodes), drainPlane)),
		// A drain can take long enough for the answer to have changed.
		gate,
		when(o.Lease.Held(), o.Lease.Hold),
	)
	for _, n := range nodes {
		if err != nil && !n.KeptOff() && o.Lease.Held() {
			o.Pods.Uncordon(ctx, n)
		}
	}
	return err
}

func onAll(nodes []*state.Node, do func(context.Context, *state.Node) error) phase {
	return func(ctx context.Context) error { return together(ctx, nodes, do) }
}

func (o Maintenance) checkQuorum(ctx context.Context, off []*state.Node) error {
	o.report(state.ControlPlanes(off)[0], StepGate, "checking that etcd can do without it")
	members, err := o.Etcd.members(ctx)
	if err != nil {
		return fmt.Errorf("reading etcd's members: %w", err)
	}
	_, _, err = guard.QuorumWhileOff(members, o.Nodes, off)
	return err
}

// drain also waits for the volumes: one that is still attached when its host goes
// down cannot be detached, and so cannot follow its pod.
func (o Maintenance) drain(ctx context.Context, n *state.Node) error {
	if err := o.Pods.Drain(ctx, n); err != nil || !n.Running || !n.Ready() {
		return err
	}
	err := o.Pods.awaitDetached(ctx, n)
	if _, timedOut := errors.AsType[*wait.TimeoutError](err); timedOut {
		// A DaemonSet's volume never detaches, and is no reason to keep the host up.
		o.OnEvent.Report(n.Name(), progress.Warning, "it is shut down with a volume attached: %v", err)
		return nil
	}
	return err
}

// Cordon cordons nodes, if Kubernetes answers.
func (o Maintenance) Cordon(ctx context.Context, nodes []*state.Node) error {
	return when(o.Lease.Held(), onAll(nodes, o.Pods.Cordon))(ctx)
}

// SetMaintenance records that nodes stay off for a host or, with "", that they no longer do.
func (o Maintenance) SetMaintenance(ctx context.Context, nodes []*state.Node, host string) error {
	return together(ctx, nodes, func(ctx context.Context, n *state.Node) error {
		if o.Lease.Held() && host != "" {
			err := wait.For(ctx, o.File.Timeouts.Task.Std(), "its Node to be updated", func(ctx context.Context) error { return o.Kube.NoteMaintenance(ctx, n.Name(), host) })
			if err != nil {
				return err
			}
		}
		return o.mark(ctx, n, host == "", func(m *marker.Marker) { m.Maintenance = host })
	})
}

// SetStopped records whether nodes stay off because the whole cluster does.
func (o Maintenance) SetStopped(ctx context.Context, nodes []*state.Node, stopped bool) error {
	// First, so that a lock that does not end leaves no part of the cluster marked.
	if err := together(ctx, nodes, o.VMs.AwaitUnlocked); err != nil {
		return err
	}
	return together(ctx, nodes, func(ctx context.Context, n *state.Node) error {
		return o.mark(ctx, n, !stopped, func(m *marker.Marker) { m.Stopped = stopped })
	})
}

// mark edits a marker and, in the same write, whether the VM starts with its host.
func (o Maintenance) mark(ctx context.Context, n *state.Node, ends bool, edit func(*marker.Marker)) error {
	o.Record.Begin(change.Node, n.Name())
	err := o.VMs.EditMarker(ctx, n, func(m *marker.Marker, set proxmox.VMOptions) error {
		edit(m)
		if set["onboot"] = "0"; m.Maintenance == "" && !m.Stopped && n.Want != nil && n.Want.OnBoot {
			set["onboot"] = "1"
		}
		return nil
	})
	if err == nil && ends && n.KeptOff() {
		o.done(change.Node, n.Name(), "stays off")
	}
	return err
}

// SetEvacuated records on every node that can be reached whether a host is to get no new VM.
func (o Maintenance) SetEvacuated(ctx context.Context, host string, evacuated bool) error {
	outcome := "may get new VMs"
	if evacuated {
		outcome, o.Evacuated = "gets no new VM", lists.AppendNew(o.Evacuated, host)
	}
	return o.do(change.Host, host, outcome, func() error {
		return together(ctx, lists.Filter(o.Nodes, func(n *state.Node) bool { return n.VM != nil }), func(ctx context.Context, n *state.Node) error {
			return o.VMs.EditMarker(ctx, n, func(m *marker.Marker, _ proxmox.VMOptions) error {
				if m.Evacuated = lists.Filter(m.Evacuated, func(other string) bool { return other != host }); evacuated {
					m.Evacuated = append(m.Evacuated, host)
				}
				return nil
			})
		})
	})
}

// SwitchOff shuts workers down while the API still answers, and then control planes.
func (o Maintenance) SwitchOff(ctx context.Context, nodes []*state.Node) error {
	off := func(ctx context.Context, n *state.Node) error {
		err := o.VMs.PowerOff(ctx, n)
		if err == nil {
			o.done(change.Node, n.Name(), "off")
		}
		return err
	}
	if err := together(ctx, lists.Filter(nodes, (*state.Node).Worker), off); err != nil {
		return err
	}
	if _, _, err := guard.QuorumWhileOff(o.Seen.Members, o.Nodes, nodes); err != nil {
		// While the API can still take it, or the run that starts the nodes would wait for it.
		o.Lease.Release(ctx)
	}
	o.Route(state.Without(o.Nodes, nodes), nil)
	return together(ctx, state.ControlPlanes(nodes), off)
}

// SwitchOn starts VMs, and waits for nothing.
func (o Maintenance) SwitchOn(ctx context.Context, nodes []*state.Node) error {
	started, err := o.startAll(ctx, nodes)
	for _, n := range started {
		o.done(change.Node, n.Name(), "started")
	}
	return err
}

// startAll returns the nodes that run. One that does not start holds up no other.
func (o Maintenance) startAll(ctx context.Context, nodes []*state.Node) ([]*state.Node, error) {
	failures := make([]error, len(nodes))
	var starts sync.WaitGroup
	for i, n := range nodes {
		starts.Go(func() { failures[i] = together(ctx, []*state.Node{n}, o.start) })
	}
	starts.Wait()
	return lists.Filter(nodes, func(n *state.Node) bool { return n.Running }), errors.Join(failures...)
}

func (o Maintenance) start(ctx context.Context, n *state.Node) error {
	if o.Record.Begin(change.Node, n.Name()); n.Running {
		return nil
	}
	return o.VMs.start(ctx, n)
}

// Start starts control planes, then workers once the API answers, and waits until all are healthy.
func (o Maintenance) Start(ctx context.Context, nodes []*state.Node) error {
	planes, errPlanes := o.startAll(ctx, state.ControlPlanes(nodes))
	if err := o.Health.AwaitAPI(ctx); err != nil {
		return errors.Join(errPlanes, err)
	}
	workers, errWorkers := o.startAll(ctx, lists.Filter(nodes, (*state.Node).Worker))
	return errors.Join(errPlanes, errWorkers, o.putInService(ctx, slices.Concat(planes, workers)))
}

// putInService lifts the cordons together, so that the first node to be up does not get
// every pod, and before the nodes are Ready, which may take pods that are still to be placed.
func (o Maintenance) putInService(ctx context.Context, nodes []*state.Node) error {
	for _, n := range nodes {
		o.report(n, StepHealth, "waiting for it to be healthy")
	}
	absent := func(n *state.Node) bool { return n.Registered() != nil }
	late := wait.For(ctx, o.File.Timeouts.Boot.Std()+o.File.Timeouts.Ready.Std(), "the nodes to come up", func(ctx context.Context) error {
		if err := o.ProbeAll(ctx, nodes); err != nil {
			return err
		}
		if _, err := o.ReadNodes(ctx, nodes); err != nil {
			return err
		}
		if n := lists.Find(nodes, absent); n != nil {
			return fmt.Errorf("%s: %w", n.Name(), n.Registered())
		}
		return nil
	})
	if ctx.Err() != nil {
		return late
	}
	if late != nil {
		// The deadline may have cut the last reading short.
		_, err := o.ReadNodes(ctx, nodes)
		late = errors.Join(late, o.ProbeAll(ctx, nodes), err)
	}
	up := state.Without(nodes, lists.Filter(nodes, absent))
	if err := together(ctx, up, o.uncordon); err != nil {
		return errors.Join(late, err)
	}
	o.Networked = o.Networked || len(o.Want.LeftToInstall(o.Seen)) == 0
	for _, n := range up {
		if err := o.Health.AwaitHealthy(ctx, n); err != nil {
			return errors.Join(late, err)
		}
		o.done(change.Node, n.Name(), "back in service")
	}
	return late
}

func (o Maintenance) uncordon(ctx context.Context, n *state.Node) error {
	return wait.For(ctx, o.File.Timeouts.Ready.Std(), "its cordon to be lifted", func(ctx context.Context) error { return o.Kube.Uncordon(ctx, n.Name()) })
}

// Reboot reboots nodes as a roll would, but changes nothing about them.
func (o Maintenance) Reboot(ctx context.Context, nodes []*state.Node) error {
	return o.Updates.inOrderOfHealth(ctx, nodes, func(ctx context.Context, n *state.Node) error {
		o.Record.Begin(change.Node, n.Name())
		bootID := n.Talos.BootID
		restart := func(ctx context.Context) error { return o.Updates.restart(ctx, n, state.Diff{}) }
		if !state.IsConfigured(n) || n.SafeBootOrder() != "" {
			restart = func(ctx context.Context) error {
				return inOrder(ctx, on(n, o.VMs.PowerOff), on(n, o.start), func(ctx context.Context) error { return o.Health.awaitBoot(ctx, n, bootID) })
			}
		}
		err := inOrder(ctx, on(n, o.VMs.AwaitUnlocked), func(ctx context.Context) error { return o.Updates.prepare(ctx, n, true) }, restart)
		if err != nil {
			return err
		}
		o.report(n, StepHealth, "waiting for it to be healthy")
		if err := inOrder(ctx, on(n, o.Health.AwaitHealthy), on(n, o.uncordon)); err != nil {
			return err
		}
		o.done(change.Node, n.Name(), "back in service")
		return nil
	})
}
