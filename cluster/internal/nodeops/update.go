package nodeops

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/talos"
)

// mostActions bounds the work on one node: an upgrade, a reboot, a config, an install and
// VM settings, with room for each to reveal another.
const mostActions = 10

// update makes one change at a time and then looks again, so that it can start
// from wherever an earlier run was cut short.
func (o Updates) update(ctx context.Context, n *state.Node) error {
	o.Record.Begin(change.Node, n.Name())
	if err := o.refresh(ctx, n); err != nil {
		return err
	}
	// Not for a node that has only just started, and may be about to register.
	if seen := lists.Find(o.Seen.Nodes, func(seen *state.Node) bool { return seen.ID == n.ID }); o.Seen.MustRegister(seen) && o.Seen.MustRegister(n) {
		if err := o.registerAgain(ctx, n); err != nil {
			return err
		}
	}
	cutShort := kube.Cordoned(n.Kube)
	disturbed := !n.Running || cutShort || o.Health.last(n) != nil && o.MayReboot[n.ID]
	drained := false
	for actions := 0; ; actions++ {
		d, err := o.Want.Diff(n)
		if err != nil {
			return err
		}
		act := o.nextAction(n, d)
		switch {
		case d.Replace != "" || d.Reboots() && n.Running && !o.MayReboot[n.ID]:
			return change.ErrStalePlan
		case act == nil && cutShort:
			// That run may have staged a config for the next boot, which the file has since taken back.
			if err := o.applyConfig(ctx, n, d.Config, talos.ApplyNoReboot); err != nil {
				return err
			}
			fallthrough
		case act == nil:
			return o.finish(ctx, n, disturbed || d.Unconfirmed)
		case actions == mostActions:
			// No values: only a plan knows which of them to hide.
			return errors.New("it still differs from the file after every change was made; is something else changing it? A new plan shows what differs")
		}
		if (d.Reboots() || len(d.Changes.Changes) > 0) && !drained {
			disturbed, drained = true, d.Reboots()
			err := inOrder(ctx,
				on(n, o.VMs.AwaitUnlocked),
				func(ctx context.Context) error { return o.VMs.validate(ctx, n, d.VM) },
				func(ctx context.Context) error { return o.prepare(ctx, n, d.Reboots()) },
				when(len(d.Changes.Changes) > 0, func(ctx context.Context) error { return o.VMs.forgetConfig(ctx, n, d.Reinstall) }),
			)
			if err != nil {
				return err
			}
		}
		if err := act(ctx); err != nil {
			return err
		}
	}
}

// nextAction returns nil for a node that is as the file says.
func (o Updates) nextAction(n *state.Node, d state.Diff) phase {
	switch {
	case !n.Running:
		return on(n, o.VMs.PowerOn)
	case !d.BeforeUpgrade.IsZero():
		return func(ctx context.Context) error { return o.Life.reconfigure(ctx, n, d.BeforeUpgrade) }
	case d.Upgrade && d.VM.Repairs:
		return func(ctx context.Context) error {
			return inOrder(ctx, func(ctx context.Context) error { return o.restart(ctx, n, state.Diff{VM: d.VM}) }, on(n, o.Health.AwaitHealthy))
		}
	case d.Upgrade:
		// Before the config, which may hold documents that only the new version knows.
		return on(n, o.upgradeTalos)
	case d.VM.PowerCycle || d.Changes.Reboot:
		return func(ctx context.Context) error { return o.restart(ctx, n, d) }
	case len(d.VM.Fields) > 0:
		return on(n, o.VMs.reconcile)
	case n.Talos.State != talos.Configured:
		o.report(n, StepHealth, "waiting for Talos")
		return on(n, o.Health.awaitTalos)
	case len(d.Changes.Changes) > 0:
		return func(ctx context.Context) error {
			o.report(n, StepConfigure, "applying its new config")
			err := o.applyLive(ctx, n, d.Config, d.Changes)
			if errors.Is(err, talos.ErrNeedsReboot) && o.MayReboot[n.ID] {
				return inOrder(ctx, func(ctx context.Context) error { return o.prepare(ctx, n, true) }, func(ctx context.Context) error { return o.restart(ctx, n, d) })
			}
			return err
		}
	case d.Reinstall:
		return on(n, o.reinstall)
	}
	return nil
}

// prepare waits for a node's turn, and drains it if it is to reboot.
func (o Updates) prepare(ctx context.Context, n *state.Node, reboots bool) error {
	if n.ControlPlane() {
		o.report(n, StepGate, "checking the control plane's health")
	}
	if err := o.Health.Gate(ctx, n, reboots); err != nil || !reboots || !o.Lease.Held() {
		return err
	}
	// The pods of a lone node have nowhere to go, and Talos ends them in good order.
	takeOut := o.Pods.Drain
	if len(o.Nodes) == 1 {
		takeOut = o.Pods.Cordon
	}
	if err := takeOut(ctx, n); err != nil {
		o.Pods.Uncordon(ctx, n)
		return err
	}
	// A drain can take long enough for the answer to have changed.
	if err := o.Health.Gate(ctx, n, reboots); err != nil {
		o.Pods.Uncordon(ctx, n)
		return err
	}
	if n.ControlPlane() {
		o.Route(o.Nodes, n)
	}
	return nil
}

// restart reboots a node once for both its config and its VM's settings.
func (o Updates) restart(ctx context.Context, n *state.Node, d state.Diff) error {
	bootID := n.Talos.BootID
	if len(d.Changes.Changes) > 0 {
		if err := o.applyConfig(ctx, n, d.Config, talos.ApplyStaged); err != nil {
			return err
		}
	}
	switch {
	case d.VM.PowerCycle:
		if err := o.VMs.PowerCycle(ctx, n); err != nil {
			return err
		}
	case n.SafeBootOrder() != "":
		// A reboot from within would keep the old boot order.
		if err := inOrder(ctx, on(n, o.VMs.PowerOff), on(n, o.VMs.start)); err != nil {
			return err
		}
	default:
		o.report(n, StepStop, "rebooting")
		if err := o.Talos.Reboot(ctx, n.Target()); err != nil && !errors.Is(err, talos.ErrUnreachable) {
			return err
		}
	}
	return o.Health.awaitBoot(ctx, n, bootID)
}

// registerAgain deletes a node's Node, if it has one, and has its kubelet make a new one.
func (o Updates) registerAgain(ctx context.Context, n *state.Node) error {
	if err := inOrder(ctx, on(n, o.VMs.AwaitUnlocked), func(ctx context.Context) error { return o.Health.Gate(ctx, n, true) }); err != nil {
		return err
	}
	if n.Kube != nil {
		if err := inOrder(ctx, on(n, o.Pods.Drain), on(n, o.Pods.deleteNode)); err != nil {
			return err
		}
	}
	if n.ControlPlane() {
		o.Route(o.Nodes, n)
	}
	return inOrder(ctx, func(ctx context.Context) error { return o.restart(ctx, n, state.Diff{}) }, on(n, o.Health.AwaitHealthy))
}

// finish puts a node back in service, and records what it now runs.
func (o Updates) finish(ctx context.Context, n *state.Node, disturbed bool) error {
	if disturbed {
		o.report(n, StepHealth, "waiting for it to be healthy")
		if err := o.Health.AwaitHealthy(ctx, n); err != nil {
			return err
		}
	}
	err := wait.For(ctx, o.File.Timeouts.Ready.Std(), "its Node to be updated", func(ctx context.Context) error {
		if err := o.Kube.Mark(ctx, n.Name(), o.Want.Marks(n)); err != nil {
			return err
		}
		return o.Kube.Uncordon(ctx, n.Name())
	})
	if err == nil {
		err = o.VMs.recordConfig(ctx, n)
	}
	if err != nil {
		return err
	}
	o.Record.Finish(change.Node, n.Name())
	o.OnEvent.Report(n.Name(), progress.Done, "up to date")
	return nil
}

// applyLive applies a config that needs no reboot. It waits for the pods that
// the config concerns to be replaced, or the old ones would pass for healthy.
func (o Updates) applyLive(ctx context.Context, n *state.Node, config talos.Config, diff talos.ConfigDiff) error {
	before := map[kube.Component]types.UID{}
	for _, component := range kube.Components {
		if n.ControlPlane() && diff.Restarts(string(component)) {
			ask, cancel := context.WithTimeout(ctx, observe.AskTimeout)
			if pod, err := o.Kube.Component(ask, component, n.Name()); err == nil {
				before[component] = pod.UID
			}
			cancel()
		}
	}
	if err := o.applyConfig(ctx, n, config, talos.ApplyNoReboot); err != nil {
		return err
	}
	if diff.MayCutOff() {
		if err := wait.Sleep(ctx, o.Waits.Failure); err != nil {
			return err
		}
	}
	// The wait for health that follows reports an API that does not come back.
	_ = wait.For(ctx, min(o.Waits.PodRestart, o.File.Timeouts.Ready.Std()), "its pods to restart", func(ctx context.Context) error {
		for component, old := range before {
			if pod, err := o.Kube.Component(ctx, component, n.Name()); err != nil || pod.UID == old {
				return errors.New("an old pod is still there")
			}
		}
		return nil
	})
	return o.Health.awaitTalos(ctx, n)
}

func (o Updates) applyConfig(ctx context.Context, n *state.Node, config talos.Config, mode talos.ApplyMode) error {
	return o.retryTalos(ctx, o.File.Timeouts.Task.Std(), "it to take its config", func(ctx context.Context) error {
		_, err := o.Talos.Apply(ctx, n.Target(), config, talos.ApplyOptions{Mode: mode})
		return err
	})
}
