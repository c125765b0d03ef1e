// Package guard holds the rules that keep a removal from costing data or etcd's
// quorum. A plan checks them, and Apply checks them again just before it acts.
package guard

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/topology"
)

// EraseError refuses a plan that would erase data unasked.
type EraseError struct {
	Node string
	// Reason says why the node's VM would be deleted.
	Reason string
	// Data lists its extra disks, and the claims whose files are on its own disks.
	Data []string
	// Requested is set if the deletion was asked for, and follows from no edit of the file.
	Requested bool
}

func (e *EraseError) Error() string {
	return fmt.Sprintf("the VM of %s would be deleted because %s, and that erases %s", e.Node, e.Reason, strings.Join(e.Data, ", "))
}

// Deletable returns an error if deleting a VM would erase a disk that kubepve did not make.
func Deletable(v *state.VM) error {
	if v.Protected {
		return fmt.Errorf("%s (%s) is protected in Proxmox: turn its protection off to remove it", v, v.Marker.Node)
	}
	for _, disk := range slices.Concat(v.Disks, v.Next().Disks) {
		ours := v.Marker.Settings[disk.Slot] != "" && !strings.Contains(disk.Volume.Name(), "-pvc-")
		if !disk.CDROM && disk.Volume.Owner() == v.Ref.VMID && !ours {
			return fmt.Errorf("deleting %s (%s) would erase %s in its slot %s, which kubepve did not make: give that disk to another VM, or remove it",
				v, v.Marker.Node, disk.Volume, disk.Slot)
		}
	}
	return nil
}

// OwnData lists what a node's VM holds beside Talos.
func OwnData(n *state.Node, volumes []corev1.PersistentVolume) (data []string) {
	if n.VM == nil {
		return nil
	}
	for _, disk := range slices.Concat(n.VM.Disks, n.VM.Next().Disks) {
		system := disk.Slot == n.VM.DiskSlot(0) || disk.Slot == "efidisk0" || disk.Slot == "tpmstate0"
		if !system && !disk.CDROM && disk.Volume.Owner() == n.VM.Ref.VMID {
			data = lists.AppendNew(data, "its extra disk "+string(disk.Volume))
		}
	}
	for _, pv := range volumes {
		if claim := pv.Spec.ClaimRef; claim != nil && pv.Status.Phase == corev1.VolumeBound && keptOn(&pv, n.Name()) {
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

// OwnsNoVolume returns an error if Proxmox takes a PersistentVolume's disk for the VM's own.
func OwnsNoVolume(vm *state.VM, pvs []corev1.PersistentVolume) error {
	for _, v := range topology.Volumes(pvs) {
		if v.Region == vm.Marker.Region && v.Owner() == vm.Ref.VMID {
			return fmt.Errorf("%s (%s) cannot be deleted, because it owns %s, the disk of PersistentVolume %s: copy the data to another claim, and delete that volume first",
				vm, vm.Marker.Node, v.VolumeID(), v.PV.Name)
		}
	}
	return nil
}
