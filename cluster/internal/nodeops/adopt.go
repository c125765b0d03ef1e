package nodeops

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/proxmox"
)

// Mark gives a VM that is being adopted its marker and the cluster's tag, in one write.
func (o VMs) Mark(ctx context.Context, n *state.Node) error {
	return o.do(change.Node, n.Name(), "adopted", func() error {
		return wait.For(ctx, o.File.Timeouts.Task.Std(), n.VM.String()+" to take its marker", func(ctx context.Context) error {
			err := o.mark(ctx, n)
			if err != nil && !isRetryable(err) {
				return wait.Final(err)
			}
			return err
		})
	})
}

func (o VMs) mark(ctx context.Context, n *state.Node) error {
	read, err := o.PVE.VM(ctx, n.VM.Ref)
	if err != nil {
		return err
	}
	m, notes, err := marker.Parse(read.Description)
	switch marked := err == nil && state.Describes(m, read); {
	case !state.Describes(n.VM.Marker, read) || marked && m.ClusterID != o.Want.ID:
		return fmt.Errorf("%s is no longer the VM that was read: %w", n.VM, change.ErrStalePlan)
	case marked: // the answer to an earlier try was lost
		return nil
	case errors.Is(err, marker.ErrAbsent):
		notes = read.Description
	case err != nil:
		return fmt.Errorf("%s is left alone, because %w", n.VM, err)
	}
	return o.PVE.UpdateVM(ctx, read.Ref, proxmox.UpdateOptions{Digest: read.Digest, Set: proxmox.VMOptions{
		"description": n.VM.Marker.Describe(strings.TrimSpace(notes)), "tags": strings.Join(lists.AppendNew(read.Tags, o.Want.Tag()), ";"),
	}})
}

// Unmark takes the marker and the cluster's tag off the nodes' VMs, and then deletes the Lease.
func (o VMs) Unmark(ctx context.Context, nodes []*state.Node) error {
	// Workers first: a run that was cut short finds the Lease through the control planes.
	for _, n := range append(lists.Filter(nodes, (*state.Node).Worker), state.ControlPlanes(nodes)...) {
		if err := o.do(change.Node, n.Name(), "released", func() error { return o.unmark(ctx, n) }); err != nil {
			return err
		}
	}
	if !o.Lease.Held() {
		return nil
	}
	o.Lease.abandon()
	ctx, cancel := context.WithTimeout(ctx, observe.AskTimeout)
	defer cancel()
	if err := o.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, kube.LeaseName, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting the Lease kube-system/%s: %w", kube.LeaseName, err)
	}
	return nil
}

func (o VMs) unmark(ctx context.Context, n *state.Node) error {
	err := o.with(ctx, n, 0, func(ctx context.Context) error {
		set := proxmox.VMOptions{"description": n.VM.Notes}
		if others := lists.Filter(n.VM.Tags, func(tag string) bool { return tag != o.Want.Tag() }); len(others) < len(n.VM.Tags) {
			set["tags"] = strings.Join(others, ";")
		}
		return o.PVE.UpdateVM(ctx, n.VM.Ref, proxmox.UpdateOptions{Set: set, Digest: n.VM.Digest})
	})
	if errors.Is(err, marker.ErrAbsent) { // the answer to an earlier try was lost
		return nil
	}
	return unlessGone(err)
}
