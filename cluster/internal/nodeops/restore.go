package nodeops

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/talos"
)

// withBackup calls use with a private copy of a backup, once that has the sum
// that was planned. The file itself could still change while nodes are erased.
func withBackup(path string, sum [sha256.Size]byte, use func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	private, err := os.CreateTemp("", "kubepve-etcd-*")
	if err != nil {
		return err
	}
	// Without a name, it does not outlive a run that is killed. Windows removes no open file.
	if os.Remove(private.Name()) != nil {
		defer func() { _ = os.Remove(private.Name()) }()
	}
	defer private.Close()
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(private, hash), file)
	if err != nil {
		return fmt.Errorf("copying %s: %w", path, err)
	}
	if !bytes.Equal(hash.Sum(nil), sum[:]) {
		return fmt.Errorf("%s is not the backup that was checked: %w", path, change.ErrStalePlan)
	}
	return use(io.NewSectionReader(private, 0, size))
}

// clearJournals removes the journals that were in the backup, which would keep
// pods off volumes whose restores have ended since.
func (o Etcd) clearJournals(ctx context.Context) error {
	return wait.For(ctx, o.File.Timeouts.Ready.Std(), "the backup's restore journals to be removed", func(ctx context.Context) error {
		claims, err := fence.Clear(ctx, o.Kube.Config)
		for _, claim := range claims {
			namespace, name, _ := strings.Cut(claim, "/")
			o.OnEvent.Report(claim, progress.Warning, "the backup was taken during a restore of this PVC, whose journal is removed; if that restore never ended, run: %s",
				o.Want.Commands.Plugin("restore", name, "-n", namespace, "--abort"))
		}
		if err != nil {
			return err
		}
		moves, err := snapshot.Unfinished(ctx, o.Kube.Config, snapshot.WithCommands(o.Want.Commands))
		for _, move := range moves {
			o.OnEvent.Report(move.Namespace+"/"+move.Claim, progress.Warning,
				"the backup was taken during a %s of this PVC, whose new disk may hold newer data; this keeps both disks, and says what to do: %s", move.Kind, move.AbortCommand)
		}
		return err
	})
}

// Restore puts Kubernetes back to the backup at path, which must still have the
// checksum. It first deletes the VMs of dead, and then makes the control planes that lack one.
func (o Etcd) Restore(ctx context.Context, path string, sum [sha256.Size]byte, dead []*state.Node) error {
	return withBackup(path, sum, func(backup io.Reader) error { return o.restore(ctx, path, backup, dead) })
}

func (o Etcd) restore(ctx context.Context, path string, backup io.Reader, dead []*state.Node) error {
	o.Record.Begin(change.Etcd, state.RestoreStep)
	// The restore itself may be the mistake, so what there is now is saved if it can be.
	if err := inOrder(ctx, when(o.Seen.KubeErr == nil, o.Lease.Hold), when(len(o.Seen.Members) > 0, o.BackUpOnce)); err != nil {
		return err
	}
	o.Lease.Release(ctx)
	for _, n := range dead {
		o.Record.Begin(change.Node, n.Name())
		if err := unlessGone(o.VMs.PowerOff(ctx, n)); err != nil {
			return err
		}
		if err := o.VMs.Delete(ctx, n); err != nil {
			return err
		}
		o.Life.forget(n)
	}
	planes := state.ControlPlanes(o.Nodes)
	for _, n := range lists.Filter(planes, func(n *state.Node) bool { return n.VM == nil }) {
		// Whatever the old etcd says of it is about to be erased.
		o.Life.forget(n)
	}
	err := inOrder(ctx,
		// Those that run are erased first, or the new ones would join the old etcd.
		func(ctx context.Context) error {
			return together(ctx, lists.Filter(planes, state.IsConfigured), o.erase)
		},
		func(ctx context.Context) error { return o.Life.BringUp(ctx, planes, false) },
		func(ctx context.Context) error { return together(ctx, planes, o.erase) },
		func(ctx context.Context) error { return o.DNS.Point(ctx, planes) },
		func(ctx context.Context) error { return o.recover(ctx, firstControlPlane(planes), backup) },
		func(ctx context.Context) error { return o.awaitMembers(ctx, planes) },
		o.Health.AwaitAPI,
		o.clearJournals,
		// The backup may hold Nodes whose VMs have been made again since.
		func(ctx context.Context) error {
			return inTurn(lists.Filter(planes, (*state.Node).Misregistered), 1, o.Updates.registerAgain)(ctx)
		},
		func(ctx context.Context) error { return o.Life.Join(ctx, planes) },
		func(ctx context.Context) error { return o.Life.Finish(ctx, planes) },
	)
	if err == nil {
		o.Record.Finish(change.Etcd, state.RestoreStep)
		o.OnEvent.Report("etcd", progress.Done, "restored from %s", path)
	}
	return err
}

func (o Etcd) erase(ctx context.Context, n *state.Node) error {
	o.Record.Begin(change.Node, n.Name())
	if n.SafeBootOrder() != "" {
		// The reset reboots from within, into the ISO unless the VM has been started with another order.
		restart := func(ctx context.Context) error { return o.Updates.restart(ctx, n, state.Diff{}) }
		if err := inOrder(ctx, on(n, o.VMs.AwaitUnlocked), restart); err != nil {
			return err
		}
	}
	err := o.Health.await(ctx, n, o.File.Timeouts.Boot.Std(), "it to say whether it has etcd data", func(context.Context) error {
		if n.Talos.EtcdData || n.Talos.EtcdEmpty {
			return state.CheckConfigured(n)
		}
		return n.Talos.Healthy()
	})
	if err != nil || n.Talos.EtcdEmpty {
		return err
	}
	o.report(n, StepRestore, "erasing its etcd data")
	bootID := n.Talos.BootID
	if err := o.Talos.Reset(ctx, n.Target(), talos.ResetOptions{KeepConfig: true, Reboot: true}); err != nil && !errors.Is(err, talos.ErrUnreachable) {
		return err
	}
	return o.Health.awaitBoot(ctx, n, bootID)
}

func (o Etcd) recover(ctx context.Context, first *state.Node, backup io.Reader) error {
	planes := state.ControlPlanes(o.Nodes)
	err := together(ctx, planes, func(ctx context.Context, n *state.Node) error {
		return o.Health.await(ctx, n, o.File.Timeouts.Boot.Std(), "its etcd data to be gone", func(context.Context) error {
			if !n.Talos.EtcdEmpty {
				return errors.New("it does not say so")
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	o.report(first, StepRestore, "recovering etcd")
	ctx, cancel := context.WithTimeout(ctx, o.File.Timeouts.Image.Std())
	defer cancel()
	return o.Talos.EtcdRecover(ctx, first.Target(), backup)
}
