package nodeops

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// BringUp makes sure that nodes have a running VM with Talos installed, and
// bootstraps etcd if asked.
func (o Life) BringUp(ctx context.Context, nodes []*state.Node, bootstrap bool) error {
	if err := o.provision(ctx, nodes); err != nil {
		return err
	}
	workers, booting, planes := lists.Filter(nodes, (*state.Node).Worker), state.ControlPlanes(nodes), state.ControlPlanes(o.Nodes)
	group, groupCtx := errgroup.WithContext(ctx)
	// A worker answers only once a control plane has signed its certificate,
	// which may take the bootstrap. So the two must not wait for each other.
	group.Go(func() error { return together(groupCtx, workers, o.boot) })
	group.Go(func() error {
		if err := together(groupCtx, booting, o.boot); err != nil || !bootstrap {
			return err
		}
		return o.Etcd.bootstrap(groupCtx, planes)
	})
	return group.Wait()
}

// provision creates the VMs that are missing while their hosts download the image.
func (o Life) provision(ctx context.Context, nodes []*state.Node) error {
	fresh := lists.Filter(nodes, func(n *state.Node) bool { return n.VM == nil || n.At(marker.New) })
	if len(fresh) == 0 {
		return nil
	}
	// First, so that a factory that refuses the schematic leaves no VM behind.
	if err := o.Images.register(ctx, fresh...); err != nil {
		return err
	}
	var group errgroup.Group
	for _, n := range fresh {
		host := cmp.Or(n.Host, o.Hosts[n.ID])
		group.Go(func() error { return o.Images.fetch(ctx, n, host) })
	}
	group.Go(func() error { return o.VMs.create(ctx, fresh) })
	return group.Wait()
}

// boot takes a node from wherever it is to a running, configured Talos.
func (o Life) boot(ctx context.Context, n *state.Node) error {
	o.Record.Begin(change.Node, n.Name())
	if err := o.VMs.reread(ctx, n); err != nil {
		return err
	}
	if !n.At(marker.New) {
		if !n.Running {
			if err := o.VMs.PowerOn(ctx, n); err != nil {
				return err
			}
		}
		return o.Health.awaitTalos(ctx, n)
	}
	// Another run may have put the VM on another host than this plan did.
	if err := o.Images.fetch(ctx, n, n.Host); err != nil {
		return err
	}
	if err := o.giveExtras(ctx, n); err != nil {
		return err
	}
	// An edit of the file may fix a node that did not come up.
	if d, err := o.Want.DiffVM(n); err != nil {
		return err
	} else if d.PowerCycle && n.Running {
		if err := o.VMs.PowerOff(ctx, n); err != nil {
			return err
		}
	}
	start := o.VMs.PowerOn
	if n.Running {
		start = o.VMs.reconcile
	}
	if err := start(ctx, n); err != nil {
		return err
	}
	return o.install(ctx, n)
}

func (o Life) bootTimeout(n *state.Node) time.Duration {
	if n.Worker() && o.Seen.KubeErr != nil {
		return o.File.Timeouts.Boot.Std() + o.File.Timeouts.Ready.Std()
	}
	return o.File.Timeouts.Boot.Std()
}

// Join waits until new nodes are in etcd and Kubernetes, and records that.
func (o Life) Join(ctx context.Context, nodes []*state.Node) error {
	if err := o.Etcd.awaitMembers(ctx, state.ControlPlanes(nodes)); err != nil {
		return err
	}
	return together(ctx, nodes, func(ctx context.Context, n *state.Node) error {
		o.report(n, StepJoin, "waiting for its kubelet to register")
		err := o.Health.await(ctx, n, o.File.Timeouts.Ready.Std(), "it to join Kubernetes", func(ctx context.Context) (err error) {
			if n.Kube, err = o.Kube.Node(ctx, n.Name()); err != nil {
				return err
			}
			if err := n.Registered(); err != nil {
				return err
			}
			return o.Kube.Mark(ctx, n.Name(), o.Want.Marks(n))
		})
		if err != nil {
			return err
		}
		if err := o.finishExtras(ctx, n); err != nil {
			return err
		}
		o.report(n, StepJoin, "joined")
		return o.VMs.EditMarker(ctx, n, func(m *marker.Marker, set proxmox.VMOptions) error {
			if m.Stage == marker.New {
				m.Stage, m.Config = marker.Joined, desired.Digest(n.Talos.Config.Bytes())
			}
			// An image left in the drive would keep the VM from starting once it is deleted.
			if n.Adopted() == nil && state.Media(n.VM.VM, state.ImageSlot) != "" {
				set[state.ImageSlot] = state.EmptyDrive
			}
			return nil
		})
	})
}

// removeLeftovers removes the etcd member, the attachments and the Node of a VM that
// somebody deleted. Each is named by its ID, so a newer one is safe.
func (o Life) removeLeftovers(ctx context.Context, n *state.Node) error {
	if member := state.MemberOf(o.Seen.Members, n); member != nil && !n.Remade {
		o.report(n, StepLeave, "removing its old etcd member")
		if err := o.Etcd.removeMember(ctx, n, member.ID); err != nil {
			return err
		}
	}
	ctx, cancel := o.taskContext(ctx)
	defer cancel()
	if o.Lease.Held() {
		// Kubernetes would take the volumes to be attached to the new VM of the same name.
		if err := o.Kube.DeleteAttachments(ctx, n.Name(), csi.DriverName); err != nil {
			return fmt.Errorf("releasing the volumes of %s: %w", n.Name(), err)
		}
	}
	if n.Kube == nil {
		return nil
	}
	err := o.Kube.DeleteNode(ctx, n.Kube)
	n.Kube = nil
	return err
}

// Finish waits until new nodes are Ready, where anything would make them so, and ends their steps.
func (o Life) Finish(ctx context.Context, nodes []*state.Node) error {
	if err := o.Health.AwaitReady(ctx, nodes); err != nil {
		return err
	}
	outcome := "Ready"
	if !o.Networked {
		outcome = "joined, and not Ready yet"
		if left := o.Want.LeftToInstall(o.Seen); len(left) > 0 {
			o.OnEvent.Report(state.KubernetesStep, progress.Warning, "the Nodes will be Ready, and the add-ons start, once you install %s", words.List(left, "and"))
		}
	}
	for _, n := range nodes {
		// The step of a node that was renamed has its old name.
		o.Record.Finish(change.Node, lists.Find(o.Seen.Nodes, func(seen *state.Node) bool { return seen.ID == n.ID }).Name())
		o.OnEvent.Report(n.Name(), progress.Done, "%s", outcome)
	}
	return nil
}
