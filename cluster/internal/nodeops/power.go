package nodeops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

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
	if n.Running = err == nil; err != nil {
		return err
	}
	// The start has put the pending changes in force.
	return o.with(ctx, n, 0, func(context.Context) error { return nil })
}

// start leaves the VM's settings as they are, unlike [VMs.PowerOn]: no plan has shown the file's.
func (o VMs) start(ctx context.Context, n *state.Node) error {
	o.report(n, StepStart, "starting %s", n.VM)
	err := o.with(ctx, n, 0, func(ctx context.Context) error {
		if order := n.SafeBootOrder(); order != "" { // the one setting that the plan does show
			if err := o.write(ctx, n, n.VM.Marker, n.VM.Notes, proxmox.VMOptions{"boot": order}); err != nil {
				return err
			}
		}
		return o.PVE.StartVM(ctx, n.VM.Ref)
	})
	n.Running = err == nil
	return err
}

// AwaitUnlocked waits for whatever holds a VM, such as a backup. Talos would power
// off under a lock, and Proxmox would then neither change nor start the VM.
func (o VMs) AwaitUnlocked(ctx context.Context, n *state.Node) error {
	reported := false
	return o.with(ctx, n, o.File.Timeouts.Drain.Std(), func(context.Context) error {
		if n.VM.Lock != "" && !reported {
			reported = true
			o.report(n, StepVMLock, "waiting for Proxmox to unlock %s (%s)", n.VM, n.VM.Lock)
		}
		return unlocked(n.VM)
	})
}

func unlocked(v *state.VM) error {
	if v.Lock == "" {
		return nil
	}
	return fmt.Errorf("it %w (%s); if no task is at work on it, run \"qm unlock %d\" on %s", proxmox.ErrLocked, v.Lock, v.Ref.VMID, v.Ref.Host)
}

// PowerCycle stops a VM and starts it with the file's settings or, failing that, with
// those that it had. Once begun, it goes on for a while after ctx has ended.
func (o VMs) PowerCycle(ctx context.Context, n *state.Node) error {
	if err := o.AwaitUnlocked(ctx, n); err != nil {
		return err
	}
	cycling, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		_ = wait.Sleep(cycling, o.File.Timeouts.Shutdown.Std()+time.Minute)
		cancel()
	})()
	before := n.VM
	if err := o.PowerOff(cycling, n); err != nil {
		return err
	}
	err := o.PowerOn(cycling, n)
	if err == nil || n.Running {
		return err
	}
	if failure := o.startAsBefore(cycling, n, before); failure != nil {
		return fmt.Errorf("%w; it is off, and does not start with its old settings either: %w", err, failure)
	}
	return fmt.Errorf("%w; it runs again with its old settings", err)
}

// startAsBefore leaves the drives as they are: a disk cannot be unmade, and the old cidata is gone.
func (o VMs) startAsBefore(ctx context.Context, n *state.Node, before *state.VM) error {
	return o.with(ctx, n, 0, func(ctx context.Context) error {
		m, set := n.VM.Marker, proxmox.VMOptions{}
		m.Settings = maps.Clone(m.Settings)
		for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(m.Settings)), maps.Keys(before.Marker.Settings)) {
			if _, isDrive := n.VM.Disk(key); !isDrive && !proxmox.SameOption(key, before.Options[key], n.VM.Next().Options[key]) {
				set[key] = before.Options[key]
				if m.Settings[key] = before.Marker.Settings[key]; m.Settings[key] == "" {
					delete(m.Settings, key)
				}
			}
		}
		if err := o.write(ctx, n, m, n.VM.Notes, set); err != nil {
			return err
		}
		return o.PVE.StartVM(ctx, n.VM.Ref)
	})
}

// PowerOff shuts a VM down, and stops it if it takes too long.
func (o VMs) PowerOff(ctx context.Context, n *state.Node) error {
	if n.Running {
		o.report(n, StepStop, "shutting down %s", n.VM)
	}
	grace := o.File.Timeouts.Shutdown.Std()
	err := o.with(ctx, n, grace, func(ctx context.Context) error {
		// The HA manager would start a VM that is off without its knowing.
		managed, err := o.PVE.HAManaged(ctx, n.VM.Ref)
		if err = cmp.Or(unlocked(n.VM), err); err != nil {
			return err
		}
		if managed {
			return o.PVE.ShutdownVM(ctx, n.VM.Ref, grace)
		}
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
