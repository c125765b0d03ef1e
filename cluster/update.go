package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// updateNodes brings nodes that have joined in line with the file.
func (r *run) updateNodes(ctx context.Context, nodes []*node) error {
	upgrading := slices.ContainsFunc(nodes, func(n *node) bool { return n.talos.State == talos.Configured && !r.runsImage(n) })
	if upgrading {
		if err := inOrder(ctx, r.backUp, r.register); err != nil {
			return err
		}
	}
	return r.roll(ctx, nodes, r.update)
}

// mostActions bounds the work on one node: an upgrade, a reboot, a config and
// VM settings, with room for each to reveal another.
const mostActions = 8

// update makes one change at a time and then looks again, so that it can start
// from wherever an earlier run was cut short.
func (r *run) update(ctx context.Context, n *node) error {
	r.begin(change.Node, n.name())
	if err := r.refresh(ctx, n); err != nil {
		return err
	}
	// Not for a node that has only just started, and may be about to register.
	if seen := find(r.seen.nodes, func(seen *node) bool { return seen.id == n.id }); r.seen.mustRegister(seen) && r.seen.mustRegister(n) {
		if err := r.registerAgain(ctx, n); err != nil {
			return err
		}
	}
	cutShort := kube.Cordoned(n.kube)
	disturbed := !n.running || cutShort || r.lastHealth(n) != nil && r.mayReboot(n)
	drained := false
	for actions := 0; ; actions++ {
		d, err := r.diffNode(n)
		if err != nil {
			return err
		}
		act := r.nextAction(n, d)
		switch {
		case d.replace != "" || d.reboots() && n.running && !r.mayReboot(n):
			return ErrStalePlan
		case act == nil && cutShort:
			// That run may have staged a config for the next boot, which the file has since taken back.
			if err := r.applyConfig(ctx, n, d.config, talos.ApplyNoReboot); err != nil {
				return err
			}
			fallthrough
		case act == nil:
			return r.settle(ctx, n, disturbed || d.unconfirmed)
		case actions == mostActions:
			return fmt.Errorf("it still differs from the file after every change was made; is something else changing it? First: %+v", d.fields[:min(len(d.fields), 1)])
		}
		if (d.reboots() || len(d.changes.Changes) > 0) && !drained {
			disturbed, drained = true, d.reboots()
			err := inOrder(ctx,
				func(ctx context.Context) error { return r.rehearse(ctx, n, d.vm) },
				func(ctx context.Context) error { return r.prepare(ctx, n, d.reboots()) },
				when(len(d.changes.Changes) > 0, on(n, r.forgetConfig)),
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
func (r *run) nextAction(n *node, d nodeDiff) phase {
	switch {
	case !n.running:
		return on(n, r.powerOn)
	case d.upgrade:
		// Before the config, which may hold documents that only the new version knows.
		return on(n, r.upgradeTalos)
	case d.reboots():
		return func(ctx context.Context) error { return r.restart(ctx, n, d) }
	case len(d.vm.fields) > 0:
		return on(n, r.reconcileVM)
	case n.talos.State != talos.Configured:
		r.report(n, "waiting for Talos")
		return on(n, r.awaitTalos)
	case len(d.changes.Changes) > 0:
		return func(ctx context.Context) error {
			r.report(n, "applying its new config")
			err := r.applyLive(ctx, n, d.config, d.changes)
			if errors.Is(err, talos.ErrNeedsReboot) && r.mayReboot(n) {
				return inOrder(ctx, func(ctx context.Context) error { return r.prepare(ctx, n, true) }, func(ctx context.Context) error { return r.restart(ctx, n, d) })
			}
			return err
		}
	}
	return nil
}

// prepare waits for a node's turn, and drains it if it is to reboot.
func (r *run) prepare(ctx context.Context, n *node, reboots bool) error {
	if n.controlPlane() {
		r.report(n, "checking the control plane's health")
	}
	if err := r.gate(ctx, n, reboots); err != nil || !reboots || !r.holding() {
		return err
	}
	// The pods of a lone node have nowhere to go, and Talos ends them in good order.
	takeOut := r.drain
	if len(r.nodes) == 1 {
		takeOut = r.cordon
	}
	if err := takeOut(ctx, n); err != nil {
		r.putBack(ctx, n)
		return err
	}
	// A drain can take long enough for the answer to have changed.
	if err := r.gate(ctx, n, reboots); err != nil {
		r.putBack(ctx, n)
		return err
	}
	if n.controlPlane() {
		r.route(r.nodes, n)
	}
	return nil
}

func (r *run) upgradeTalos(ctx context.Context, n *node) error {
	image, bootID := nodeconfig.Image(r.file), n.talos.BootID
	if err := talos.CheckUpgrade(n.talos.Image.Version, image.Version); err != nil {
		return err
	}
	// From the config, where a patch may have changed it.
	config, err := r.machineConfig(n, talos.KubernetesVersions{})
	if err != nil {
		return err
	}
	r.report(n, "upgrading Talos from %s to %s", n.talos.Image.Version, image.Version)
	ask, cancel := context.WithTimeout(ctx, r.file.Timeouts.Image.Std())
	defer cancel()
	// A node that goes down as asked may take the reply with it.
	if err := r.talos.Upgrade(ask, n.target(), config.InstallerImage()); err != nil && !errors.Is(err, talos.ErrUnreachable) {
		return err
	}
	if err := r.awaitBoot(ctx, n, bootID); err != nil {
		return err
	}
	if !r.runsImage(n) {
		return fmt.Errorf("it came back with Talos %s and schematic %s: the upgrade failed or was rolled back, and its console says why", n.talos.Image.Version, n.talos.Image.Schematic)
	}
	// Until it is whole again it may be the only member that etcd can spare.
	return r.awaitHealthy(ctx, n)
}

// restart reboots a node once for both its config and its VM's settings.
func (r *run) restart(ctx context.Context, n *node, d nodeDiff) error {
	bootID := n.talos.BootID
	if len(d.changes.Changes) > 0 {
		if err := r.applyConfig(ctx, n, d.config, talos.ApplyStaged); err != nil {
			return err
		}
	}
	if d.vm.powerCycle {
		if err := r.powerOff(ctx, n); err != nil {
			return err
		}
		if err := r.powerOn(ctx, n); err != nil {
			return err
		}
	} else {
		r.report(n, "rebooting")
		if err := r.talos.Reboot(ctx, n.target()); err != nil && !errors.Is(err, talos.ErrUnreachable) {
			return err
		}
	}
	return r.awaitBoot(ctx, n, bootID)
}

// registerAgain deletes a node's Node, if it has one, and has its kubelet make a new one.
func (r *run) registerAgain(ctx context.Context, n *node) error {
	if err := r.gate(ctx, n, true); err != nil {
		return err
	}
	if n.kube != nil {
		if err := inOrder(ctx, on(n, r.drain), on(n, r.deleteNode)); err != nil {
			return err
		}
	}
	if n.controlPlane() {
		r.route(r.nodes, n)
	}
	return inOrder(ctx, func(ctx context.Context) error { return r.restart(ctx, n, nodeDiff{}) }, on(n, r.awaitHealthy))
}

// settle puts a node back in service, and records what it now runs.
func (r *run) settle(ctx context.Context, n *node, disturbed bool) error {
	if disturbed {
		r.report(n, "waiting for it to be healthy")
		if err := r.awaitHealthy(ctx, n); err != nil {
			return err
		}
	}
	err := wait.For(ctx, r.file.Timeouts.Ready.Std(), "its Node to be updated", func(ctx context.Context) error {
		if err := r.kube.Mark(ctx, n.name(), r.marks(n)); err != nil {
			return err
		}
		return r.kube.Uncordon(ctx, n.name())
	})
	if err == nil {
		err = r.recordConfig(ctx, n)
	}
	if err != nil {
		return err
	}
	r.finish(change.Node, n.name())
	r.onEvent.Report(n.name(), progress.Done, "up to date")
	return nil
}

// forgetConfig keeps a config that a run sent, and never saw healthy, from
// passing for a change by hand.
func (r *run) forgetConfig(ctx context.Context, n *node) error {
	return r.edit(ctx, n, func(m *marker.Marker, _ proxmox.VMOptions) error {
		m.Config = ""
		return nil
	})
}

func (r *run) recordConfig(ctx context.Context, n *node) error {
	return r.edit(ctx, n, func(m *marker.Marker, _ proxmox.VMOptions) error {
		m.Config = digest(n.talos.Config.Bytes())
		m.Endpoint, m.Addresses = r.file.Kubernetes.Endpoint.URL(), r.claimedAddresses(n.want)
		return nil
	})
}
