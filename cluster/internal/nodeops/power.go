package nodeops

import (
	"context"
	"errors"

	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// PowerOn brings a stopped VM in line with the file, and starts it.
func (o VMs) PowerOn(ctx context.Context, n *state.Node) error {
	if err := o.reconcile(ctx, n); err != nil {
		return err
	}
	o.report(n, StepStart, "starting %s", n.VM)
	err := o.with(ctx, n, 0, func(ctx context.Context) error { return o.PVE.StartVM(ctx, n.VM.Ref) })
	n.Running = err == nil
	return err
}

// PowerOff shuts a VM down, and stops it if it takes too long.
func (o VMs) PowerOff(ctx context.Context, n *state.Node) error {
	if n.Running {
		o.report(n, StepStop, "shutting down %s", n.VM)
	}
	grace := o.File.Timeouts.Shutdown.Std()
	err := o.with(ctx, n, grace, func(ctx context.Context) error {
		if err := o.stopped(ctx, n); !errors.Is(err, errRunning) {
			return err
		}
		// A node that never came up has nothing to save, and may ignore the button.
		if n.At(marker.New) && !state.IsConfigured(n) && !o.Seen.Bootstrapped() {
			return o.PVE.StopVM(ctx, n.VM.Ref)
		}
		// Asked through Proxmox, Talos drains first, and could still have volumes mounted when the grace ends.
		if !state.IsConfigured(n) || o.Talos.Shutdown(ctx, n.Target()) != nil {
			return o.PVE.ShutdownVM(ctx, n.VM.Ref, grace)
		}
		if wait.For(ctx, grace, "it to power off", func(ctx context.Context) error { return o.stopped(ctx, n) }) == nil {
			return nil
		}
		o.OnEvent.Report(n.Name(), progress.Warning, "it has not shut down in %s, so its VM is stopped", grace)
		return o.PVE.StopVM(ctx, n.VM.Ref)
	})
	if err == nil {
		n.Running, n.Talos = false, talos.Status{State: talos.Unreachable, Reason: "its VM is stopped"}
	}
	return err
}

var errRunning = errors.New("the VM runs")

func (o VMs) stopped(ctx context.Context, n *state.Node) error {
	state, err := o.PVE.VMState(ctx, n.VM.Ref)
	if err == nil && state != proxmox.Stopped {
		return errRunning
	}
	return err
}
