package cluster

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
)

// EraseError refuses a plan that would erase data on a node that
// [Options.EraseDisks] does not name.
type EraseError struct {
	Node string
	// Reason says why the node's VM would be deleted.
	Reason string
	// Data lists its extra disks, and the claims whose files are on its own disks.
	Data []string
}

func (e *EraseError) Error() string {
	return fmt.Sprintf("the VM of %s would be deleted because %s, and that erases %s", e.Node, e.Reason, strings.Join(e.Data, ", "))
}

// checkDeletion guards every step that deletes a node's VM.
func (p *planner) checkDeletion(n *node, reason string) {
	p.add(deletable(n.vm))
	p.add(ownsNoVolume(n.vm, p.volumes))
	if data := ownData(n, p.volumes); len(data) > 0 && !slices.Contains(p.erasable, n.name()) {
		p.add(&EraseError{Node: n.name(), Reason: reason, Data: data})
	}
}

// ownData lists what a node's VM holds beside Talos.
func ownData(n *node, volumes []corev1.PersistentVolume) (data []string) {
	for _, disk := range slices.Concat(n.vm.Disks, n.vm.Next().Disks) {
		system := disk.Slot == diskSlot(0) || disk.Slot == "efidisk0" || disk.Slot == "tpmstate0"
		if !system && !disk.CDROM && disk.Volume.Owner() == n.vm.Ref.VMID {
			data = appendNew(data, "its extra disk "+string(disk.Volume))
		}
	}
	for _, pv := range volumes {
		if claim := pv.Spec.ClaimRef; claim != nil && pv.Status.Phase == corev1.VolumeBound && keptOn(&pv, n.name()) {
			data = append(data, "the files of PVC "+claim.Namespace+"/"+claim.Name)
		}
	}
	return data
}

// keptOn reports whether a volume is a directory or a disk of one node, as those of a local-path provisioner are.
func keptOn(pv *corev1.PersistentVolume, node string) bool {
	if pv.Spec.Local == nil && pv.Spec.HostPath == nil || pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return false
	}
	return slices.ContainsFunc(pv.Spec.NodeAffinity.Required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return slices.ContainsFunc(slices.Concat(term.MatchExpressions, term.MatchFields), func(r corev1.NodeSelectorRequirement) bool {
			return (r.Key == corev1.LabelHostname || r.Key == "metadata.name") && r.Operator == corev1.NodeSelectorOpIn && slices.Contains(r.Values, node)
		})
	})
}

// ownsNoVolume returns an error if Proxmox takes a PersistentVolume's disk for the VM's own.
func ownsNoVolume(v *vm, volumes []corev1.PersistentVolume) error {
	for i := range volumes {
		if handle, err := csi.HandleOf(&volumes[i]); err == nil && handle.Region == v.marker.Region && handle.Owner() == v.Ref.VMID {
			return fmt.Errorf("%s (%s) cannot be deleted, because it owns %s, the disk of PersistentVolume %s: copy the data to another claim, and delete that volume first",
				v, v.marker.Node, handle.VolumeID(), volumes[i].Name)
		}
	}
	return nil
}
