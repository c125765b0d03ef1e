package audit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/topology"
)

// volume is a PersistentVolume of the driver, joined with all that refers to it.
type volume struct {
	pv     *corev1.PersistentVolume
	handle csi.Handle
	// outside says why the volume cannot be followed into this Proxmox cluster.
	outside error
	// claim is nil unless it is bound to the volume and in scope.
	claim       *corev1.PersistentVolumeClaim
	pods        []*corev1.Pod
	attachments []*storagev1.VolumeAttachment
	earlier     []*storagev1.VolumeAttachment
	holders     []holder
	// disk is nil if there is none, or if diskUnknown says why it is not known.
	disk        *proxmox.Volume
	diskUnknown error
	newest      *snapshot.Snapshot
	// snapshotsKnown says that a nil newest means none.
	snapshotsKnown bool
	// backups are oldest first.
	backups []snapshot.Backup
}

// holder is a slot of a VM that has a disk in it.
type holder struct {
	vm   *proxmox.VM
	disk proxmox.Disk
}

func (h holder) String() string { return fmt.Sprintf("%s of %s", h.disk.Slot, describeVM(h.vm)) }

func describeVM(vm *proxmox.VM) string {
	return fmt.Sprintf("VM %d (%s) on %s", vm.Ref.VMID, vm.Name, vm.Ref.Host)
}

func (h holder) detachPending() bool {
	return slices.Contains(h.vm.Pending, proxmox.PendingChange{Key: h.disk.Slot, Delete: true})
}

// diskKey tells apart disks of one name on the local storages of two hosts.
type diskKey struct {
	host string
	id   proxmox.VolumeID
}

func (v *volume) id() proxmox.VolumeID { return proxmox.VolumeID(v.handle.VolumeID()) }

// name is the claim's where there is one, since that is what people know.
func (v *volume) name() string { return cmp.Or(topology.Volume{PV: v.pv}.Claim(), v.pv.Name) }

func (s *survey) joinVolumes() {
	byPV, byDisk := map[string]*volume{}, map[diskKey][]*volume{}
	for i := range s.pvs {
		v := &volume{pv: &s.pvs[i]}
		switch v.handle, v.outside = csi.HandleOf(v.pv); {
		case errors.Is(v.outside, csi.ErrOtherDriver):
			continue
		case v.outside == nil && v.handle.Region != s.region:
			v.outside = fmt.Errorf("some volumes are in the region %s", v.handle.Region)
		case v.outside == nil:
			key := s.keyOf(v.handle.Zone, v.id())
			byDisk[key] = append(byDisk[key], v)
		}
		s.volumes, byPV[v.pv.Name] = append(s.volumes, v), v
	}
	s.joinClaims(byPV)
	s.joinHolders(byDisk)
	s.joinAttachments(byPV)
	s.joinDisks()
	s.joinSnapshots()
	s.joinBackups()
}

func (s *survey) keyOf(host string, id proxmox.VolumeID) diskKey {
	if storage, _ := s.storage(id.Storage()); storage.Shared {
		host = ""
	}
	return diskKey{host, id}
}

func (s *survey) joinClaims(byPV map[string]*volume) {
	pods := s.podsByClaim()
	for i := range s.claims {
		claim := &s.claims[i]
		if v := byPV[claim.Spec.VolumeName]; v != nil && topology.Bound(claim, v.pv) {
			v.claim, v.pods = claim, pods[claimKey(claim)]
		}
	}
}

func claimKey(claim *corev1.PersistentVolumeClaim) string { return claim.Namespace + "/" + claim.Name }

func (s *survey) podsByClaim() map[string][]*corev1.Pod {
	pods := map[string][]*corev1.Pod{}
	for i := range s.pods {
		pod := &s.pods[i]
		for _, mount := range pod.Spec.Volumes {
			key := pod.Namespace + "/"
			switch {
			case mount.PersistentVolumeClaim != nil:
				key += mount.PersistentVolumeClaim.ClaimName
			case mount.Ephemeral != nil:
				key += pod.Name + "-" + mount.Name
			default:
				continue
			}
			if !slices.Contains(pods[key], pod) {
				pods[key] = append(pods[key], pod)
			}
		}
	}
	return pods
}

func (s *survey) joinHolders(byDisk map[diskKey][]*volume) {
	for _, vm := range s.readVMs() {
		for _, disk := range vm.Disks {
			if disk.CDROM || strings.HasPrefix(disk.Slot, "unused") {
				continue
			}
			// The second is a replicated volume, or one on shared storage.
			v := owning(slices.Concat(byDisk[diskKey{vm.Ref.Host, disk.Volume}], byDisk[diskKey{"", disk.Volume}]))
			switch {
			case v == nil && s.byVMID[vm.Ref.VMID] != nil && s.namedLikeDrivers(disk.Volume):
				s.strays = append(s.strays, holder{vm, disk})
			case v != nil && !v.isReplicatedBy(vm):
				v.holders = append(v.holders, holder{vm, disk})
			}
		}
	}
}

// owning chooses among the PVs of one disk. A disk that was adopted anew may
// still have its Released PV too.
func owning(volumes []*volume) *volume {
	for _, v := range volumes {
		if v.pv.Status.Phase == corev1.VolumeBound {
			return v
		}
	}
	if len(volumes) == 0 {
		return nil
	}
	return volumes[0]
}

// isReplicatedBy recognises the VM that the driver makes to carry a ZFS
// replication job. It never runs.
func (v *volume) isReplicatedBy(vm *proxmox.VM) bool {
	return v.handle.Shared() && vm.Ref.VMID == v.handle.Owner() && vm.Name == v.pv.Name
}

func (s *survey) namedLikeDrivers(id proxmox.VolumeID) bool {
	return id.Owner() != 0 && (id.Owner() == s.ownerVMID() || strings.Contains(id.Name(), "-pvc-"))
}

func (s *survey) joinAttachments(byPV map[string]*volume) {
	for i := range s.earlier {
		if v := byPV[*s.earlier[i].Spec.Source.PersistentVolumeName]; v != nil {
			v.earlier = append(v.earlier, &s.earlier[i])
		}
	}
	for i := range s.attachments {
		a := &s.attachments[i]
		v, n := byPV[*a.Spec.Source.PersistentVolumeName], s.byName[a.Spec.NodeName]
		if v != nil {
			v.attachments = append(v.attachments, a)
		}
		if n != nil {
			if n.attached++; v == nil || v.holderIn(n.vm) == nil {
				n.awaited++
			}
		}
	}
}

func (v *volume) holderIn(vm *proxmox.VM) *holder {
	if i := slices.IndexFunc(v.holders, func(h holder) bool { return h.vm == vm }); i >= 0 {
		return &v.holders[i]
	}
	return nil
}

// settled reports whether the volume's attachments stood still while Proxmox was read.
func (v *volume) settled() bool {
	return slices.EqualFunc(v.earlier, v.attachments, func(a, b *storagev1.VolumeAttachment) bool {
		return a.UID == b.UID && a.Status.Attached == b.Status.Attached && (a.DeletionTimestamp == nil) == (b.DeletionTimestamp == nil)
	})
}

// attachmentFor returns the attachment that accounts for the disk being in a VM:
// one to the VM's node, or to a node whose VM is not known.
func (s *survey) attachmentFor(v *volume, vm *proxmox.VM) *storagev1.VolumeAttachment {
	for _, a := range slices.Concat(v.attachments, v.earlier) {
		n := s.byName[a.Spec.NodeName]
		if n != nil && n.vm == vm || (n == nil || n.vm == nil) && s.byVMID[vm.Ref.VMID] == nil {
			return a
		}
	}
	return nil
}

func (s *survey) joinDisks() {
	listed := map[diskKey]*proxmox.Volume{}
	for at, listing := range s.listings {
		for i, disk := range listing.value {
			listed[diskKey{at.host, disk.ID}] = &listing.value[i]
		}
	}
	for _, v := range s.volumes {
		if v.diskUnknown = v.outside; v.outside == nil {
			v.disk, v.diskUnknown = s.findDisk(v, listed)
		}
	}
}

func (s *survey) findDisk(v *volume, listed map[diskKey]*proxmox.Volume) (disk *proxmox.Volume, unknown error) {
	storage, _ := s.storage(v.handle.Storage)
	if storage.Disabled {
		return nil, fmt.Errorf("storage %s is disabled", storage.Name)
	}
	unknown = s.seesDisks(v.handle.Storage, v.handle.Owner())
	if storage.Name == "" {
		return nil, unknown
	}
	for _, at := range s.places(storage) {
		if !storage.Shared && !v.handle.Shared() && at.host != v.handle.Zone {
			continue
		}
		if disk := listed[diskKey{at.host, v.id()}]; disk != nil {
			return disk, nil
		}
		if listing := s.listings[at]; listing == nil {
			unknown = fmt.Errorf("storage %s came into use during the check", at)
		} else if listing.err != nil {
			unknown = listing.err
		}
	}
	return nil, unknown
}

// byProducts are left by restores and backups, and are no sign that snapshots are taken.
var byProducts = []storage.Kind{storage.Undo, snapshot.BackupBase, snapshot.Staged}

func (s *survey) joinSnapshots() {
	newest, answered := map[string]*snapshot.Snapshot{}, map[place]bool{}
	for i := range s.snapshots.value {
		one := &s.snapshots.value[i]
		answered[place{one.Host, one.Storage}] = true
		if other := newest[one.Handle]; !slices.Contains(byProducts, one.Kind) && (other == nil || one.Created.After(other.Created)) {
			newest[one.Handle] = one
		}
	}
	for _, v := range s.volumes {
		// After a failure, only a storage that listed something is known to have answered.
		v.snapshotsKnown = v.outside == nil && (s.snapshots.err == nil || answered[place{v.handle.Zone, v.handle.Storage}])
		v.newest = newest[v.handle.String()]
	}
}
