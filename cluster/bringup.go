package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// bringUp makes sure that nodes have a running VM with Talos installed, and
// that the cluster is bootstrapped.
func (r *run) bringUp(ctx context.Context, nodes []*node) error {
	if err := r.provision(ctx, nodes); err != nil {
		return err
	}
	workers, booting, planes := filter(nodes, (*node).worker), controlPlanes(nodes), controlPlanes(r.nodes)
	group, groupCtx := errgroup.WithContext(ctx)
	// A worker answers only once a control plane has signed its certificate,
	// which may take the bootstrap. So the two must not wait for each other.
	group.Go(func() error { return together(groupCtx, workers, r.boot) })
	group.Go(func() error {
		if err := together(groupCtx, booting, r.boot); err != nil {
			return err
		}
		return r.bootstrap(groupCtx, planes)
	})
	return group.Wait()
}

// together works on all nodes at once. The Proxmox client bounds the load on each host and storage.
func together(ctx context.Context, nodes []*node, do func(context.Context, *node) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, n := range nodes {
		name := n.name()
		group.Go(func() error {
			if err := do(ctx, n); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// provision creates the VMs that are missing while their hosts download the image.
func (r *run) provision(ctx context.Context, nodes []*node) error {
	fresh := filter(nodes, func(n *node) bool { return n.vm == nil || n.at(marker.New) })
	if len(fresh) == 0 {
		return nil
	}
	// First, so that a factory that refuses the schematic leaves no VM behind.
	if err := r.register(ctx); err != nil {
		return err
	}
	var group errgroup.Group
	for _, n := range fresh {
		host := cmp.Or(n.host, r.work.destinations[n.id])
		group.Go(func() error { return r.fetchImage(ctx, host) })
	}
	group.Go(func() error { return r.createVMs(ctx, fresh) })
	return group.Wait()
}

// boot takes a node from wherever it is to a running, configured Talos.
func (r *run) boot(ctx context.Context, n *node) error {
	r.begin(change.Node, n.name())
	if err := r.refreshVM(ctx, n); err != nil {
		return err
	}
	if !n.at(marker.New) {
		if !n.running {
			if err := r.powerOn(ctx, n); err != nil {
				return err
			}
		}
		return r.awaitTalos(ctx, n)
	}
	// Another run may have put the VM on another host than this plan did.
	if err := r.fetchImage(ctx, n.host); err != nil {
		return err
	}
	// An edit of the file may be the cure for a node that did not come up.
	if d, err := r.diffVM(n); err != nil {
		return err
	} else if d.powerCycle && n.running {
		if err := r.powerOff(ctx, n); err != nil {
			return err
		}
	}
	start := r.powerOn
	if n.running {
		start = r.reconcileVM
	}
	if err := start(ctx, n); err != nil {
		return err
	}
	return r.install(ctx, n)
}

func (r *run) bootTimeout(n *node) time.Duration {
	if n.worker() && r.seen.kubeErr != nil {
		return r.file.Timeouts.Boot.Std() + r.file.Timeouts.Ready.Std()
	}
	return r.file.Timeouts.Boot.Std()
}

// install gives a new node its config, and waits until it runs from its disk.
func (r *run) install(ctx context.Context, n *node) error {
	config, err := r.machineConfig(n, r.seen.joinVersions())
	if err != nil {
		return err
	}
	r.report(n, "waiting for its address")
	sent := false
	err = r.await(ctx, n, r.file.Timeouts.Boot.Std()+r.bootTimeout(n), "Talos to be installed", func(ctx context.Context) error {
		if n.talos.State != talos.Maintenance {
			return configured(n)
		}
		if !sent {
			r.report(n, "installing Talos at %s", n.address)
			if err := r.talos.Install(ctx, n.target(), config); errors.Is(err, talos.ErrInvalidConfig) {
				return wait.Final(err)
			} else if err != nil {
				return err
			}
			sent = true
		}
		return fmt.Errorf("it is in maintenance mode; can it pull %s, and is %s its boot disk? Its console in Proxmox says more",
			config.InstallerImage(), r.file.Talos.InstallDisk)
	})
	if err != nil {
		return err
	}
	// A node that an earlier run installed may have an older file's config.
	if diff, err := talos.Diff(n.talos.Config, config); err != nil || len(diff.Changes) == 0 || !r.runsImage(n) {
		return err
	}
	r.report(n, "applying its new config")
	result, err := r.talos.Apply(ctx, n.target(), config, talos.ApplyOptions{Mode: talos.ApplyAuto})
	if err != nil || !result.Reboot {
		return err
	}
	return r.awaitBoot(ctx, n, n.talos.BootID)
}

// configured returns nil for a node that runs from its disk with this cluster's config.
func configured(n *node) error {
	switch {
	case n.talos.State == talos.Unreachable:
		return errors.New(n.talos.Reason)
	case n.talos.State != talos.Configured:
		return errors.New("it is in maintenance mode")
	case n.talos.Stage != "booting" && n.talos.Stage != "running":
		return errors.New("it is " + n.talos.Stage)
	}
	return nil
}

// await probes a node until check is content.
func (r *run) await(ctx context.Context, n *node, timeout time.Duration, what string, check func(context.Context) error) error {
	return wait.For(ctx, timeout, what, func(ctx context.Context) error {
		if err := r.probe(ctx, n); errors.Is(err, errAddressTaken) || errors.Is(err, proxmox.ErrForbidden) {
			return wait.Final(err)
		}
		return check(ctx)
	})
}

func (r *run) awaitTalos(ctx context.Context, n *node) error {
	return r.await(ctx, n, r.bootTimeout(n), "Talos to answer", func(context.Context) error { return configured(n) })
}

func (r *run) awaitBoot(ctx context.Context, n *node, oldBootID string) error {
	return r.await(ctx, n, r.file.Timeouts.Boot.Std(), "it to boot again", func(context.Context) error {
		if err := configured(n); err != nil || n.talos.BootID != oldBootID {
			return err
		}
		return errors.New("it has not gone down")
	})
}

func (r *run) awaitAPI(ctx context.Context) error {
	if r.holding() {
		return nil
	}
	r.onEvent.Report(kubernetesStep, progress.Working, "waiting for the API server")
	err := wait.For(ctx, r.file.Timeouts.Ready.Std(), "the Kubernetes API", func(ctx context.Context) error {
		if err := r.probeAll(ctx, controlPlanes(r.nodes)); err != nil {
			return err
		}
		r.route(r.nodes, nil)
		if err := r.kube.Ready(ctx); err != nil {
			return err
		}
		_, err := r.readNodes(ctx, r.nodes)
		return err
	})
	if err != nil {
		return err
	}
	r.networked = slices.ContainsFunc(r.nodes, (*node).ready)
	r.onEvent.Report(kubernetesStep, progress.Done, "the API server answers")
	return r.hold(ctx)
}

// admit waits until new nodes are in etcd and Kubernetes, and records that.
func (r *run) admit(ctx context.Context, nodes []*node) error {
	if err := r.confirmMembers(ctx, controlPlanes(nodes)); err != nil {
		return err
	}
	return together(ctx, nodes, func(ctx context.Context, n *node) error {
		r.report(n, "waiting for its kubelet to register")
		err := r.await(ctx, n, r.file.Timeouts.Ready.Std(), "it to join Kubernetes", func(ctx context.Context) (err error) {
			if n.kube, err = r.kube.Node(ctx, n.name()); err != nil {
				return err
			}
			if err := n.registered(); err != nil {
				return err
			}
			return r.kube.Mark(ctx, n.name(), r.marks(n))
		})
		if err != nil {
			return err
		}
		r.report(n, "joined")
		return r.edit(ctx, n, func(m *marker.Marker, set proxmox.VMOptions) error {
			if m.Stage == marker.New {
				m.Stage, m.Config = marker.Joined, digest(n.talos.Config.Bytes())
			}
			// An image left in the drive would keep the VM from starting once it is deleted.
			if media(n.vm.VM, imageSlot) != "" {
				set[imageSlot] = emptyDrive
			}
			return nil
		})
	})
}

func (r *run) awaitReady(ctx context.Context, nodes []*node) error {
	if !r.networked || len(nodes) == 0 {
		return nil
	}
	return wait.For(ctx, r.file.Timeouts.Ready.Std(), "the new nodes to be Ready", func(ctx context.Context) error {
		if _, err := r.readNodes(ctx, nodes); err != nil {
			return err
		}
		if n := find(nodes, func(n *node) bool { return !n.ready() }); n != nil {
			return fmt.Errorf("%s: %w", n.name(), n.healthy())
		}
		return nil
	})
}
