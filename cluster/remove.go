package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/proxmox"
)

// removeNodes removes the nodes that the file no longer has, one at a time, workers first.
func (r *run) removeNodes(ctx context.Context) error {
	doomed := r.nodesTo(change.Delete)
	doomed = slices.Concat(filter(doomed, (*node).worker), controlPlanes(doomed))
	// All are cordoned first, so that no pod has to move twice.
	for _, n := range doomed {
		if err := r.cordon(ctx, n); err != nil {
			return err
		}
	}
	for i, n := range doomed {
		if err := r.remove(ctx, n); err != nil {
			for _, spared := range doomed[i+1:] {
				r.putBack(ctx, spared)
			}
			return err
		}
		r.forget(n, n.name())
	}
	return nil
}

// remove takes a node out of the cluster and deletes its VM. The VM goes last,
// because it is how the next run would know of the rest.
func (r *run) remove(ctx context.Context, n *node) error {
	r.begin(change.Node, n.name())
	err := inOrder(ctx,
		on(n, r.refresh),
		func(context.Context) error { return deletable(n.vm) },
		when(r.seen.bootstrapped(), on(n, r.withdraw)),
		on(n, r.powerOff),
		when(r.seen.bootstrapped(), on(n, r.freeVolumes)),
		when(r.seen.bootstrapped(), on(n, r.deleteNode)),
		on(n, r.deleteVM),
	)
	if err != nil && !errors.Is(err, errGone) {
		return fmt.Errorf("removing %s: %w", n.name(), err)
	}
	return nil
}

// withdraw moves a node's pods and volumes away, and takes it out of etcd and DNS.
func (r *run) withdraw(ctx context.Context, n *node) error {
	err := inOrder(ctx,
		r.hold,
		when(n.controlPlane(), func(ctx context.Context) error { _, err := r.checkQuorum(ctx, n); return err }),
		when(n.controlPlane(), r.backUp),
		on(n, r.drain),
		func(ctx context.Context) (err error) {
			// The volumes of a dead node come free only once its VM is stopped.
			if n.kube, err = r.kube.Node(ctx, n.name()); err != nil || !n.ready() || !n.running {
				return err
			}
			return r.awaitDetached(ctx, n)
		},
		// Again, since claims may have been bound since the plan.
		on(n, r.recheckStranded),
		r.hold,
	)
	if err != nil {
		if !n.at(marker.Leaving) {
			r.putBack(ctx, n)
		}
		return err
	}
	err = r.edit(ctx, n, func(m *marker.Marker, _ proxmox.VMOptions) error {
		m.Stage = marker.Leaving
		return nil
	})
	if err != nil || n.worker() {
		return err
	}
	if err := r.pointDNS(ctx, filter(r.nodes, func(other *node) bool { return other != n && other.exists() })); err != nil {
		return err
	}
	return r.leaveEtcd(ctx, n)
}

func (r *run) recheckStranded(ctx context.Context, n *node) error {
	volumes, err := r.readVolumes(ctx)
	if err != nil {
		return err
	}
	if err := ownsNoVolume(n.vm, volumes); err != nil {
		return err
	}
	if seen := r.seen.node(n.name()); len(ownData(n, volumes)) > len(ownData(seen, r.seen.volumes)) {
		return fmt.Errorf("it has been given more data, which would be erased: %w", ErrStalePlan)
	}
	before := filter(r.nodes, (*node).exists)
	after := filter(before, func(other *node) bool { return other != n })
	if n.want != nil {
		after = append(after, &node{want: n.want, host: r.work.destinations[n.id]})
	}
	return r.checkStranded(r.localVolumes(volumes, r.seen.datacenter), before, after)
}

func (r *run) cordon(ctx context.Context, n *node) error {
	return wait.For(ctx, r.file.Timeouts.Task.Std(), n.name()+" to be cordoned", func(ctx context.Context) error { return r.kube.Cordon(ctx, n.name()) })
}

// putBack lifts a cordon after a failure that left the node as it was. If that
// fails too, the next plan shows the cordon.
func (r *run) putBack(ctx context.Context, n *node) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
	defer cancel()
	_ = r.kube.Uncordon(ctx, n.name())
}

// drain cordons a node and moves its pods, unless no kubelet is there to end them.
func (r *run) drain(ctx context.Context, n *node) error {
	if err := r.cordon(ctx, n); err != nil || !n.running {
		return err
	}
	r.report(n, "draining")
	return r.kube.Drain(ctx, n.name(), kube.DrainOptions{
		Timeout:   r.file.Timeouts.Drain.Std(),
		OnBlocked: func(reason string) { r.report(n, "draining: %s", reason) },
	})
}

// awaitDetached waits until neither Kubernetes nor Proxmox has a volume on the
// node. On a stopped VM, a disk that Kubernetes has let go of is no longer in
// use, and outlives the VM.
func (r *run) awaitDetached(ctx context.Context, n *node) error {
	r.report(n, "waiting for its volumes to detach")
	return wait.For(ctx, r.file.Timeouts.Drain.Std(), "its volumes to detach", func(ctx context.Context) error {
		attachments, err := r.kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, attachment := range attachments.Items {
			if volume := attachment.Spec.Source.PersistentVolumeName; attachment.Spec.NodeName == n.name() && volume != nil {
				return fmt.Errorf("volume %s is still attached", *volume)
			}
		}
		v, err := r.reread(ctx, n.vm)
		if err != nil {
			return err
		}
		if disks := claimDisks(v); len(disks) > 0 && n.running {
			return fmt.Errorf("%s still has %s; to see why, run: %s", v, list(disks), r.opts.Commands.Plugin("doctor"))
		}
		return nil
	})
}

// freeVolumes has Kubernetes detach what a dead node still holds. Its VM must be stopped.
func (r *run) freeVolumes(ctx context.Context, n *node) error {
	if len(claimDisks(n.vm)) == 0 {
		return nil
	}
	err := wait.For(ctx, r.file.Timeouts.Task.Std(), "the Node to be marked out of service", func(ctx context.Context) error { return r.kube.DeclareDead(ctx, n.name()) })
	if err != nil {
		return err
	}
	return r.awaitDetached(ctx, n)
}

func (r *run) deleteNode(ctx context.Context, n *node) error {
	return wait.For(ctx, r.file.Timeouts.Task.Std(), "the Node to be deleted", func(ctx context.Context) error {
		current, err := r.kube.Node(ctx, n.name())
		if current == nil {
			return err
		}
		return r.kube.DeleteNode(ctx, current)
	})
}
