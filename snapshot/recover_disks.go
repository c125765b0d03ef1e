package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/topology"
)

// survivor is a disk that no claim of this cluster has.
type survivor struct {
	located
	handle csi.Handle
	// holder says which VM or process has it.
	holder string
}

// findSurvivors looks for the disks of the Released volumes, and those that the snapshots and
// backups were taken of. A disk belongs to the cluster that was last seen to use it.
func (s *survey) findSurvivors(ctx context.Context, copies []located) (found []*survivor, err error) {
	owners, disks := s.volumesByHandle(), map[csi.Handle]*survivor{}
	for _, one := range copies {
		// A killed recovery's own snapshot says nothing of how the volume is mounted.
		if strings.HasPrefix(one.stored.Name, toRecover) && one.Kind == Staged {
			continue
		}
		if handle, err := csi.ParseHandle(one.Handle); err == nil && (disks[handle] == nil || !one.Created.Before(disks[handle].Created)) {
			disks[handle] = &survivor{located: one, handle: handle}
			disks[handle].pv = nil
		}
	}
	for handle, pv := range owners {
		if ref := pv.Spec.ClaimRef; ref == nil || !s.isReleased(pv) && !s.isBeingAdopted(pv) {
			delete(disks, handle)
			continue
		}
		d := cmp.Or(disks[handle], &survivor{handle: handle})
		d.Namespace, d.Claim, d.pv = pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name, pv
		d.Cluster = cmp.Or(pv.Annotations[topology.AnnotationEarlierCluster], s.clusterID)
		if at := releasedAt(pv); at.After(d.Created) {
			d.Created = at
		}
		disks[handle] = d
	}

	for handle, d := range disks {
		if handle.Region != s.region {
			continue
		}
		if d.store, err = s.store(handle.Zone, handle.Storage, ""); err == nil {
			d.store.disks, found = append(d.store.disks, handle.Disk), append(found, d)
			d.store.inspected = d.store.err != nil
		}
	}
	s.inspect(ctx)
	slices.SortFunc(found, func(a, b *survivor) int { return cmp.Compare(a.handle.String(), b.handle.String()) })
	found = slices.DeleteFunc(found, func(d *survivor) bool {
		_, there := d.store.report.Volumes[d.handle.Disk]
		return !there && d.store.report.Interrupted[d.handle.Disk] == ""
	})

	handles := make([]csi.Handle, len(found))
	for i, d := range found {
		handles[i] = d.handle
	}
	holders, err := s.client.engine().VMHolders(ctx, handles)
	for _, d := range found {
		state := d.store.report.Volumes[d.handle.Disk]
		d.holder = cmp.Or(holders[d.handle], state.Holder)
		d.Snapshot = Snapshot{
			Namespace: d.Namespace, Claim: d.Claim, Kind: FromDisk, Created: d.Created, Size: state.Size, Cluster: d.Cluster,
			Host: d.handle.Zone, Storage: d.handle.Storage, Handle: d.handle.String(), Orphaned: true,
		}
		d.stored.Volume, d.stored.Size, d.stored.Set = d.handle.Disk, state.Size, ""
	}
	return found, err
}

// isBeingAdopted reports whether an unfinished recovery has given the volume its new claim.
func (s *survey) isBeingAdopted(pv *corev1.PersistentVolume) bool {
	claim := s.claims[key(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name)]
	return claim != nil && claim.Annotations[unbound] != "" && claim.Annotations[restoredKind] == string(FromDisk) &&
		claim.Spec.VolumeName == pv.Name && claim.Annotations[restoredVolume] == pv.Spec.CSI.VolumeHandle
}

// describeDisk gives a disk what is known of its claim and volume.
func (one *located) describeDisk(ctx context.Context) error {
	pv := one.pv
	if one.backup != nil {
		// A disk whose last backup is damaged is no worse for that.
		if err := one.readManifests(ctx); errors.Is(err, ErrArchive) {
			return err
		}
		one.backup = nil
	}
	if one.pv = cmp.Or(pv, one.pv); pv != nil && pv.Annotations[topology.AnnotationEarlierClaim] != "" {
		var claim corev1.PersistentVolumeClaim
		if json.Unmarshal([]byte(pv.Annotations[topology.AnnotationEarlierClaim]), &claim) == nil {
			one.claim = &claim
		}
	}
	if one.pv == nil && one.stored.Extra == nil {
		return fmt.Errorf("nothing that can be read says how %s is to be mounted; delete its damaged backup, or make its PersistentVolume by hand", one)
	}
	return nil
}

// warnOfMovedDisks names the disks that a move has made of a volume, and that nothing else
// has a record of. Such a disk may be newer than the source, or half a copy.
func (r *recovery) warnOfMovedDisks(ctx context.Context) {
	if !slices.ContainsFunc(r.plan.clones, func(c *clone) bool { return c.source.Cluster != r.clusterID }) {
		return
	}
	known := r.volumesByHandle()
	for _, p := range r.sortedStores() {
		volumes, _ := r.client.proxmox.Volumes(ctx, p.host, p.storage, "images") // A storage that fails has been spoken of.
		for _, v := range volumes {
			handle := r.handle(p, v.ID.Name())
			if _, seen := r.holders[handle.String()]; seen || known[handle] != nil || !strings.Contains(handle.Disk, handle.PVName()+"-move-") {
				continue
			}
			for _, c := range r.plan.clones {
				if c.source.lineage() == handle.PVName() {
					r.warn("a move made the disk %s on %s for %s, and no snapshot or backup has seen it since. If that move finished, it has the newest data, and needs a PersistentVolume made by hand",
						v.ID, p.host, c.source.key())
				}
			}
		}
	}
}

// mayAdopt reports whether no other cluster can own a disk. One that is running may have
// a volume on it that is merely not attached, so in doubt the disk is copied.
func (s *survey) mayAdopt(ctx context.Context, disk located) bool {
	if handle, _ := csi.ParseHandle(disk.Handle); disk.Cluster == s.clusterID || s.volumesByHandle()[handle] != nil {
		return true
	}
	rights, errRights := s.client.proxmox.Privileges(ctx, "", "/vms")
	guests, errGuests := s.client.proxmox.Guests(ctx)
	nodes := s.readNodes(ctx)
	return errRights == nil && errGuests == nil && slices.Contains(rights, "VM.Audit") && !slices.ContainsFunc(guests, func(guest proxmox.Guest) bool {
		return !guest.Container && !guest.Template && !slices.ContainsFunc(nodes, func(node corev1.Node) bool {
			vmid, known := csi.NodeVMID(&node)
			return known && vmid == guest.VMID
		})
	})
}

// adopt gives a disk to its new claim. Until that is bound, nothing can have the driver delete the disk.
func (c *Client) adopt(ctx context.Context, one *clone, pv *corev1.PersistentVolume) error {
	if one.existing != nil && one.existing.Spec.ClaimRef.UID == pv.Spec.ClaimRef.UID {
		return nil
	}
	handle, _ := csi.ParseHandle(one.source.Handle)
	holders, errVMs := c.engine().VMHolders(ctx, []csi.Handle{handle})
	report, err := one.to.ops.Inspect(ctx, one.disk)
	state, there := report.Volumes[one.disk]
	switch holder := cmp.Or(holders[handle], state.Holder); {
	case errVMs != nil || err != nil:
		return errors.Join(errVMs, err)
	case !there || holder != "":
		return fmt.Errorf("its disk is no longer free (%s): %w", cmp.Or(holder, "it is gone"), ErrStalePlan)
	}

	volumes := c.kube.CoreV1().PersistentVolumes()
	if one.existing != nil {
		rebound := one.existing.DeepCopy()
		rebound.Spec.ClaimRef = pv.Spec.ClaimRef
		_, err = volumes.Update(ctx, rebound, metav1.UpdateOptions{})
		return err
	}
	kept := pv.DeepCopy()
	kept.Annotations[topology.AnnotationReclaimPolicy] = string(pv.Spec.PersistentVolumeReclaimPolicy)
	kept.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	_, err = volumes.Create(ctx, kept, metav1.CreateOptions{})
	return err
}

// finishAdoption gives a volume back the reclaim policy that it had.
func (c *Client) finishAdoption(ctx context.Context, pv *corev1.PersistentVolume) error {
	marks := strings.Join([]string{topology.AnnotationEarlierCluster, topology.AnnotationEarlierClaim, topology.AnnotationReclaimPolicy, topology.AnnotationReleased}, `":null,"`)
	patch := fmt.Sprintf(`{"metadata":{"annotations":{"%s":null}},"spec":{"persistentVolumeReclaimPolicy":%q}}`, marks, pv.Spec.PersistentVolumeReclaimPolicy)
	_, err := c.kube.CoreV1().PersistentVolumes().Patch(ctx, pv.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

const toRecover = "to-recover-"

// snapshotDisk makes a disk a source that can be copied. The snapshot's record
// leaves the disk with the cluster that it belongs to.
func (c *Client) snapshotDisk(ctx context.Context, disk *located, newVolume string) (remove func(), err error) {
	disk.stored.Name = toRecover + digest(newVolume)
	request := storage.Request{Volume: disk.stored.Volume, Name: disk.stored.Name, Closed: true, Origin: storage.Origin{
		Cluster: disk.Cluster, Namespace: disk.Namespace, Claim: disk.Claim, Extra: map[string]string{keyStaged: "1"},
	}}
	if _, err := disk.store.ops.Create(ctx, request); err != nil && !errors.Is(err, storage.ErrExists) {
		return nil, err
	}
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
		defer cancel()
		if _, err := disk.store.ops.Delete(ctx, disk.stored); err != nil {
			c.onEvent.Report(disk.key(), progress.Warning, "%v", err)
		}
	}, nil
}
