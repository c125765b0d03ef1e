package nodeops

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/wait"
)

// Cordon keeps new pods off a node, and notes whether it was cordoned before.
func (o Pods) Cordon(ctx context.Context, n *state.Node) error {
	return wait.For(ctx, o.File.Timeouts.Task.Std(), n.Name()+" to be cordoned", func(ctx context.Context) error { return o.Kube.Cordon(ctx, n.Name()) })
}

// Uncordon lifts a cordon after a failure that left the node as it was. If that
// fails too, the next plan shows the cordon.
func (o Pods) Uncordon(ctx context.Context, n *state.Node) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), observe.AskTimeout)
	defer cancel()
	_ = o.Kube.Uncordon(ctx, n.Name())
}

// Drain cordons a node and moves its pods, unless no kubelet is there to end them.
func (o Pods) Drain(ctx context.Context, n *state.Node) error {
	if err := o.Cordon(ctx, n); err != nil || !n.Running {
		return err
	}
	o.report(n, StepDrain, "draining")
	return o.Kube.Drain(ctx, n.Name(), kube.DrainOptions{
		Timeout:   o.File.Timeouts.Drain.Std(),
		OnBlocked: func(reason string) { o.report(n, StepDrainBlocked, "draining: %s", reason) },
	})
}

// awaitDetached waits until neither Kubernetes nor Proxmox has a volume on the
// node. On a stopped VM, a disk that Kubernetes has let go of is no longer in
// use, and outlives the VM.
func (o Pods) awaitDetached(ctx context.Context, n *state.Node) error {
	o.report(n, StepDrain, "waiting for its volumes to detach")
	return wait.For(ctx, o.File.Timeouts.Drain.Std(), "its volumes to detach", func(ctx context.Context) error {
		attachments, err := o.Kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, attachment := range attachments.Items {
			if volume := attachment.Spec.Source.PersistentVolumeName; attachment.Spec.NodeName == n.Name() && volume != nil {
				return fmt.Errorf("volume %s is still attached", *volume)
			}
		}
		v, err := o.Reread(ctx, n.VM)
		if err != nil {
			return err
		}
		if disks := state.ClaimDisks(v); len(disks) > 0 && n.Running {
			return fmt.Errorf("%s still has %s; to see why, run: %s", v, state.List(disks), o.Want.Commands.Plugin("doctor"))
		}
		return nil
	})
}

// freeVolumes has Kubernetes detach what a dead node still holds. Its VM must be stopped.
func (o Pods) freeVolumes(ctx context.Context, n *state.Node) error {
	if len(state.ClaimDisks(n.VM)) == 0 {
		return nil
	}
	err := wait.For(ctx, o.File.Timeouts.Task.Std(), "the Node to be marked out of service", func(ctx context.Context) error { return o.Kube.DeclareDead(ctx, n.Name()) })
	if err != nil {
		return err
	}
	return o.awaitDetached(ctx, n)
}

func (o Pods) deleteNode(ctx context.Context, n *state.Node) error {
	return wait.For(ctx, o.File.Timeouts.Task.Std(), "the Node to be deleted", func(ctx context.Context) error {
		current, err := o.Kube.Node(ctx, n.Name())
		if current == nil {
			return err
		}
		return o.Kube.DeleteNode(ctx, current)
	})
}
