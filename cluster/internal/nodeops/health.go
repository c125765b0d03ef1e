package nodeops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// await probes a node until check returns nil.
func (o Health) await(ctx context.Context, n *state.Node, timeout time.Duration, what string, check func(context.Context) error) error {
	return wait.For(ctx, timeout, what, func(ctx context.Context) error {
		if err := o.Probe(ctx, n); errors.Is(err, observe.ErrAddressTaken) || errors.Is(err, proxmox.ErrForbidden) {
			return wait.Final(err)
		}
		return check(ctx)
	})
}

func (o Health) awaitTalos(ctx context.Context, n *state.Node) error {
	return o.await(ctx, n, o.Life.bootTimeout(n), "Talos to answer", func(context.Context) error { return state.CheckConfigured(n) })
}

func (o Health) awaitBoot(ctx context.Context, n *state.Node, oldBootID string) error {
	return o.await(ctx, n, o.File.Timeouts.Boot.Std(), "it to boot again", func(context.Context) error {
		if err := state.CheckConfigured(n); err != nil || n.Talos.BootID != oldBootID {
			return err
		}
		return errors.New("it has not gone down")
	})
}

// AwaitAPI waits until Kubernetes answers, and takes the Lease.
func (o Health) AwaitAPI(ctx context.Context) error {
	if o.Lease.Held() {
		return nil
	}
	o.OnEvent.In(StepAPI).Report(state.KubernetesStep, progress.Working, "waiting for the API server")
	err := wait.For(ctx, o.File.Timeouts.Ready.Std(), "the Kubernetes API", func(ctx context.Context) error {
		if err := o.ProbeAll(ctx, state.ControlPlanes(o.Nodes)); err != nil {
			return err
		}
		o.Route(o.Nodes, nil)
		if err := o.Kube.Ready(ctx); err != nil {
			return err
		}
		_, err := o.ReadNodes(ctx, o.Nodes)
		return err
	})
	if err != nil {
		return err
	}
	o.Networked = slices.ContainsFunc(o.Nodes, (*state.Node).Ready)
	o.OnEvent.Report(state.KubernetesStep, progress.Done, "the API server answers")
	return o.Lease.Hold(ctx)
}

// AwaitReady waits until nodes are Ready, unless there is no pod network yet.
func (o Health) AwaitReady(ctx context.Context, nodes []*state.Node) error {
	if !o.Networked || len(nodes) == 0 {
		return nil
	}
	return wait.For(ctx, o.File.Timeouts.Ready.Std(), "the new nodes to be Ready", func(ctx context.Context) error {
		if _, err := o.ReadNodes(ctx, nodes); err != nil {
			return err
		}
		if n := lists.Find(nodes, func(n *state.Node) bool { return !n.Ready() }); n != nil {
			return fmt.Errorf("%s: %w", n.Name(), n.Healthy())
		}
		return nil
	})
}

// last judges a node as it was last seen.
func (o Health) last(n *state.Node) error {
	if o.Networked {
		return n.Healthy()
	}
	return n.Registered()
}

// check looks at a node now. A control plane's own pods count too.
func (o Health) check(ctx context.Context, n *state.Node) (err error) {
	if err := o.ProbeAll(ctx, []*state.Node{n}); err != nil {
		return err
	}
	if err := n.Talos.Healthy(); err != nil {
		return err
	}
	if n.ControlPlane() {
		o.Route(o.Nodes, nil)
	}
	if n.Kube, err = o.Kube.Node(ctx, n.Name()); err != nil {
		return err
	}
	if err := o.last(n); err != nil || n.Worker() {
		return err
	}
	for _, component := range kube.Components {
		pod, err := o.Kube.Component(ctx, component, n.Name())
		if err != nil {
			return err
		}
		if !pod.Ready {
			return fmt.Errorf("its %s is not ready", component)
		}
	}
	return nil
}

// AwaitHealthy waits for a node's Talos, its Node and, on a control plane, its static pods.
func (o Health) AwaitHealthy(ctx context.Context, n *state.Node) error {
	return wait.For(ctx, o.File.Timeouts.Ready.Std(), n.Name()+" to be healthy", func(ctx context.Context) error { return o.check(ctx, n) })
}

// Gate returns nil once a node may be disturbed.
func (o Health) Gate(ctx context.Context, n *state.Node, reboots bool) error {
	if o.Lease.Held() {
		if err := o.Lease.Hold(ctx); err != nil {
			return err
		}
	}
	if n.Worker() {
		return nil
	}
	ask, cancel := context.WithTimeout(ctx, observe.AskTimeout)
	defer cancel()
	if o.check(ask, n) != nil {
		// Do not wait for other unhealthy nodes, since the change may fix them all, unless etcd would stop.
		if reboots && n.Running && (n.EtcdHealthy() || !state.IsConfigured(n)) && len(state.ControlPlanes(o.Nodes)) > 2 {
			return o.checkSpare(ctx, n)
		}
		return nil
	}
	for _, other := range state.ControlPlanes(o.Nodes) {
		if other == n {
			continue
		}
		if err := o.AwaitHealthy(ctx, other); err != nil {
			return fmt.Errorf("it is left alone while another control plane is unhealthy: %w", err)
		}
	}
	return nil
}

// checkSpare returns nil if etcd keeps its quorum while a member is down.
func (o Health) checkSpare(ctx context.Context, n *state.Node) error {
	members, err := o.Etcd.members(ctx)
	if err != nil {
		// A node that does not answer may still vote, but not in an etcd that has stopped already.
		if !state.IsConfigured(n) {
			return ctx.Err()
		}
		return err
	}
	others := lists.Filter(state.ControlPlanes(o.Nodes), func(other *state.Node) bool { return other != n && other.EtcdHealthy() })
	if len(others) <= len(members)/2 {
		return fmt.Errorf("rebooting it would stop etcd, since only %d of the other %d members are healthy", len(others), len(members)-1)
	}
	return nil
}

// workerRoom returns how many workers may be worked on at once. If any of them
// is to reboot, those that are down already count against maxUnavailable.
func (o Health) workerRoom(ctx context.Context, workers []*state.Node) (int, error) {
	room := o.File.Rollout.MaxUnavailable
	if !o.Networked || !slices.ContainsFunc(workers, func(n *state.Node) bool { return o.MayReboot[n.ID] }) {
		return room, nil
	}
	all := lists.Filter(o.Nodes, (*state.Node).Worker)
	var down []*state.Node
	err := wait.For(ctx, o.File.Timeouts.Ready.Std(), "a worker's turn", func(ctx context.Context) error {
		if _, err := o.ReadNodes(ctx, all); err != nil {
			return err
		}
		if down = lists.Filter(all, func(n *state.Node) bool { return !n.Ready() }); len(down) >= room {
			return fmt.Errorf("spec.rollout.maxUnavailable is %d, and these are down already: %s", room, state.Names(down))
		}
		return nil
	})
	return room - len(down), err
}

// AwaitVIP only warns: the cluster works, and an edit of the file fixes the VIP.
func (o Health) AwaitVIP(ctx context.Context) error {
	if err := wait.For(ctx, o.Waits.VIP, "the VIP", o.CheckVIP); err != nil && ctx.Err() == nil {
		o.OnEvent.Report(state.KubernetesStep, progress.Warning, "%v", err)
	}
	return ctx.Err()
}
