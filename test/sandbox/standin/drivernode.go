package standin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func topologyOf(node *corev1.Node) (region, zone string) {
	return cmp.Or(node.Labels[labelProxmoxRegion], node.Labels[corev1.LabelTopologyRegion]),
		cmp.Or(node.Labels["topology.proxmox.sinextra.dev/node"], node.Labels[corev1.LabelTopologyZone])
}

// readNode is the node plugin's NodeGetInfo.
func (p *program) readNode(node *corev1.Node) error {
	if node == nil {
		return errors.New("failed to get node " + p.node)
	}
	if region, zone := topologyOf(node); region == "" || zone == "" {
		return errors.New("failed to get region or zone for node " + p.node)
	}
	p.attachmentLimit = 24
	if n, err := strconv.ParseInt(node.Labels["csi.proxmox.sinextra.dev/max-volume-attachments"], 10, 32); err == nil && n > 0 && n <= 30 {
		p.attachmentLimit = int32(n)
	}
	return nil
}

// syncCSINode lists the driver on a node while its plugin runs there.
func (s *StandIns) syncCSINode(v *view, node *corev1.Node) {
	want := &storagev1.CSINode{ObjectMeta: ownedBy(node, node.Name)}
	if plugin := v.on(node.Name, csiNodePlugin); plugin != nil {
		want.Spec.Drivers = []storagev1.CSINodeDriver{{
			Name: driverName, NodeID: node.Name,
			TopologyKeys: []string{corev1.LabelTopologyRegion, corev1.LabelTopologyZone},
			Allocatable:  &storagev1.VolumeNodeResources{Count: new(plugin.attachmentLimit)},
		}}
	}
	csiNodes := s.client.StorageV1().CSINodes()
	have := s.caches.csiNodes.get("", node.Name)
	switch {
	case have == nil:
		s.do("CSINode "+node.Name, func(ctx context.Context) error {
			_, err := csiNodes.Create(ctx, want, metav1.CreateOptions{})
			return err
		})
	case !equality.Semantic.DeepEqual(have.Spec, want.Spec):
		want.ResourceVersion = have.ResourceVersion
		if len(have.Spec.Drivers) > 0 {
			want.Spec.Drivers = nil // an entry cannot change: it goes, and the next pass adds it
		}
		s.do("CSINode "+node.Name, func(ctx context.Context) error {
			_, err := csiNodes.Update(ctx, want, metav1.UpdateOptions{})
			return err
		})
	}
}

// growFilesystem finishes an expansion, which takes a pod that mounts the volume.
func (d driver) growFilesystem(v *view, current *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	claim := current.DeepCopy()
	if len(claim.Status.Conditions) == 0 {
		claim.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
			{Type: corev1.PersistentVolumeClaimFileSystemResizePending, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
		}
	}
	// Once a resizer has recorded an allocation, the kubelet waits for its word.
	told := claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage] == corev1.PersistentVolumeClaimNodeResizePending
	for _, mounted := range v.mounted {
		if slices.Contains(mounted, uniqueName(pv)) && (told || claim.Status.AllocatedResources == nil) {
			claim.Status.Capacity, claim.Status.Conditions, claim.Status.AllocatedResourceStatuses = pv.Spec.Capacity, nil, nil
		}
	}
	if equality.Semantic.DeepEqual(current.Status, claim.Status) {
		return
	}
	d.do("filesystem of "+pv.Name, func(ctx context.Context) error {
		_, err := d.client.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
		return err
	})
}
