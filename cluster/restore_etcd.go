package cluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/talos"
)

// PlanEtcdRestore plans to put Kubernetes back to a backup. It erases /var,
// where etcd is, on every control plane, and makes those that are missing or
// dead again. Workers and the driver's volumes are not touched.
//
// It refuses a file that is damaged ([talos.ErrBadSnapshot]) or of another
// cluster ([talos.ErrForeignSnapshot]). Apply refuses one that has changed since.
func (c *Cluster) PlanEtcdRestore(ctx context.Context, path string) (*Plan, error) {
	secrets, err := c.requireSecrets()
	if err != nil {
		return nil, err
	}
	sum, err := secrets.CheckEtcdSnapshot(path)
	if err != nil {
		return nil, fmt.Errorf("cannot restore %s from %s: %w", c.file.Name, path, err)
	}
	carryOut := func(r *run, ctx context.Context) error {
		return withBackup(path, sum, func(backup io.Reader) error { return r.restoreEtcd(ctx, path, backup) })
	}
	return c.newPlan(ctx, "", carryOut, func(ctx context.Context, p *planner) error {
		if p.clusterID != secrets.ClusterID() {
			return ErrStalePlan
		}
		if p.kubeErr == nil {
			p.add(p.checkNoVolumeRestore(ctx))
		}
		p.nodes = filter(p.nodes, func(n *node) bool { return n.exists() || n.controlPlane() })
		planes := controlPlanes(p.nodes)
		made := filter(planes, func(n *node) bool {
			dead := n.vm != nil && (n.at(marker.Leaving) || n.running && !n.at(marker.New) && n.talos.State != talos.Configured)
			return n.want != nil && (!n.exists() || dead)
		})
		if p.checkResources() {
			p.place(ctx, made)
		}
		p.planImages(made)
		for _, n := range planes {
			p.planPlaneRestore(n, slices.Contains(made, n))
		}
		p.step(change.Step{Action: change.Replace, Kind: change.Etcd, Name: restoreStep, Summary: "from " + path + "; what was changed in Kubernetes since is lost"})
		p.warn("volumes made since the backup keep their disks but lose their claims; afterwards run apply, and then doctor")
		return nil
	})
}

func (p *planner) planPlaneRestore(n *node, made bool) {
	switch {
	case n.unread != nil:
		p.refuse("", "%s would come back with the old etcd data, since its host %s is offline: bring the host back, or remove it and its VMs from Proxmox", n.name(), n.host)
	case n.want == nil:
		p.planDelete(n)
	case n.vm == nil:
		p.planCreate(n)
	case made:
		p.planReplace(n, "it does not answer")
	default:
		p.step(change.Step{Action: change.Update, Kind: change.Node, Name: n.name(), Summary: "erase its /var: etcd's data, and any hostPath volumes", Reboots: true})
	}
}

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
		return fmt.Errorf("%s is not the backup that was checked: %w", path, ErrStalePlan)
	}
	return use(io.NewSectionReader(private, 0, size))
}

// checkNoVolumeRestore refuses to erase the journal of a restore or quiesced
// snapshot that is unfinished. A cluster that cannot list them is no obstacle:
// it may be why etcd is restored.
func (c *clients) checkNoVolumeRestore(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	operations, _ := snapshot.Unfinished(ctx, c.kube.Config)
	var errs []error
	for _, op := range operations {
		errs = append(errs, fmt.Errorf("PVC %s/%s has an unfinished %s, whose journal would be lost: finish or abort it first", op.Namespace, op.Claim, op.Kind))
	}
	return errors.Join(errs...)
}

// clearJournals removes the journals that were in the backup, which would keep
// pods off volumes whose restores have ended since.
func (r *run) clearJournals(ctx context.Context) error {
	return wait.For(ctx, r.file.Timeouts.Ready.Std(), "the backup's restore journals to be removed", func(ctx context.Context) error {
		claims, err := fence.Clear(ctx, r.kube.Config)
		for _, claim := range claims {
			namespace, name, _ := strings.Cut(claim, "/")
			r.onEvent.Report(claim, progress.Warning, "the backup was taken during a restore of this PVC, whose journal is removed; if that restore never ended, run: %s",
				r.opts.Commands.Plugin("restore", name, "-n", namespace, "--abort"))
		}
		return err
	})
}

func (r *run) restoreEtcd(ctx context.Context, path string, backup io.Reader) error {
	if err := r.checkNoVolumeRestore(ctx); err != nil {
		return err
	}
	r.begin(change.Etcd, restoreStep)
	// The restore itself may be the mistake, so what there is now is saved if it can be.
	if err := inOrder(ctx, when(r.seen.kubeErr == nil, r.hold), when(len(r.seen.members) > 0, r.backUp)); err != nil {
		return err
	}
	r.release(ctx)
	for _, n := range r.nodesTo(change.Delete, change.Replace) {
		name := n.name()
		r.begin(change.Node, name)
		if err := unlessGone(r.powerOff(ctx, n)); err != nil {
			return err
		}
		if err := r.deleteVM(ctx, n); err != nil {
			return err
		}
		if n.want == nil {
			r.forget(n, name)
		} else {
			r.remade(n, name)
		}
	}
	planes := controlPlanes(r.nodes)
	for _, n := range filter(planes, func(n *node) bool { return n.vm == nil }) {
		// Whatever the old etcd says of it is about to be erased.
		r.remade(n, cmp.Or(n.replaces, n.name()))
	}
	err := inOrder(ctx,
		// Those that run are erased first, or the new ones would join the old etcd.
		func(ctx context.Context) error { return together(ctx, filter(planes, isConfigured), r.eraseEtcd) },
		func(ctx context.Context) error { return r.bringUp(ctx, planes) },
		func(ctx context.Context) error { return together(ctx, planes, r.eraseEtcd) },
		func(ctx context.Context) error { return r.pointDNS(ctx, planes) },
		func(ctx context.Context) error { return r.recoverEtcd(ctx, firstControlPlane(planes), backup) },
		func(ctx context.Context) error { return r.confirmMembers(ctx, planes) },
		r.awaitAPI,
		r.clearJournals,
		// The backup may hold Nodes whose VMs have been made again since.
		func(ctx context.Context) error {
			return inTurn(filter(planes, (*node).misregistered), 1, r.registerAgain)(ctx)
		},
		func(ctx context.Context) error { return r.admit(ctx, planes) },
		func(ctx context.Context) error { return r.finishNodes(ctx, planes) },
	)
	if err == nil {
		r.finish(change.Etcd, restoreStep)
		r.onEvent.Report("etcd", progress.Done, "restored from %s", path)
	}
	return err
}

func (r *run) eraseEtcd(ctx context.Context, n *node) error {
	r.begin(change.Node, n.name())
	err := r.await(ctx, n, r.file.Timeouts.Boot.Std(), "it to say whether it has etcd data", func(context.Context) error {
		if n.talos.EtcdData || n.talos.EtcdEmpty {
			return configured(n)
		}
		return n.talos.Healthy()
	})
	if err != nil || n.talos.EtcdEmpty {
		return err
	}
	r.report(n, "erasing its etcd data")
	bootID := n.talos.BootID
	if err := r.talos.Reset(ctx, n.target(), talos.ResetOptions{KeepConfig: true, Reboot: true}); err != nil && !errors.Is(err, talos.ErrUnreachable) {
		return err
	}
	return r.awaitBoot(ctx, n, bootID)
}

func (r *run) recoverEtcd(ctx context.Context, first *node, backup io.Reader) error {
	planes := controlPlanes(r.nodes)
	err := together(ctx, planes, func(ctx context.Context, n *node) error {
		return r.await(ctx, n, r.file.Timeouts.Boot.Std(), "its etcd data to be gone", func(context.Context) error {
			if !n.talos.EtcdEmpty {
				return errors.New("it does not say so")
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	r.report(first, "recovering etcd")
	ctx, cancel := context.WithTimeout(ctx, r.file.Timeouts.Image.Std())
	defer cancel()
	return r.talos.EtcdRecover(ctx, first.target(), backup)
}
