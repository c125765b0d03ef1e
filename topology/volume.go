package topology

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
)

// Volume is a PersistentVolume of the driver, and the disk that its handle names.
type Volume struct {
	PV *corev1.PersistentVolume
	csi.Handle
}

// Volumes returns those of pvs that are the driver's and have a valid handle.
func Volumes(pvs []corev1.PersistentVolume) (volumes []Volume) {
	for i := range pvs {
		if handle, err := csi.HandleOf(&pvs[i]); err == nil {
			volumes = append(volumes, Volume{&pvs[i], handle})
		}
	}
	return volumes
}

// Bound reports whether a claim and a PersistentVolume name each other. One side
// is not enough: whoever may write a claim can name any volume in it.
func Bound(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	return claim != nil && pv != nil && claim.Spec.VolumeName == pv.Name && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID == claim.UID
}

// Claim returns the namespace/name of the claim that the volume is bound to, or "".
func (v Volume) Claim() string {
	if ref := v.PV.Spec.ClaimRef; ref != nil && v.PV.Status.Phase == corev1.VolumeBound {
		return ref.Namespace + "/" + ref.Name
	}
	return ""
}

// Hosts returns the hosts whose VMs can use the volume, which is on storage, or
// nil if all can. The handle says where a local disk is, with or without node affinity.
func (v Volume) Hosts(storage proxmox.Storage) []string {
	if !v.Shared() && !storage.Shared {
		return []string{v.Zone}
	}
	if zones := csi.Zones(v.PV); len(zones) > 0 {
		return zones
	}
	return storage.Hosts
}

// Owners returns the VMIDs in the names of the volumes' disks, sorted. Proxmox
// takes a guest with one of them for that disk's owner, and erases both together.
func Owners(volumes []Volume) (vmids []int) {
	for _, v := range volumes {
		if v.Owner() != 0 {
			vmids = append(vmids, v.Owner())
		}
	}
	slices.Sort(vmids)
	return slices.Compact(vmids)
}
