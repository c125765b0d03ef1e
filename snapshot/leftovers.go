package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/topology"
)

// LeftoverKind says what a [Leftover] is.
type LeftoverKind string

// The kinds of leftover.
const (
	// ReleasedVolume is a Released PersistentVolume, with its disk and its snapshots.
	ReleasedVolume LeftoverKind = "released-volume"
	// OrphanedSnapshots are those of a volume that has no PersistentVolume any more.
	OrphanedSnapshots LeftoverKind = "orphaned-snapshots"
	// StagedCopy was made for a restore that did not finish.
	StagedCopy LeftoverKind = "staged-copy"
)

// Leftover is something on a storage that no claim uses.
type Leftover struct {
	// Namespace and Claim are empty if nothing says whose it is.
	Namespace string       `json:"namespace"`
	Claim     string       `json:"claim"`
	Kind      LeftoverKind `json:"kind"`
	// Host is empty for a shared storage.
	Host    string `json:"host,omitempty"`
	Storage string `json:"storage"`
	Handle  string `json:"handle"`
	// PersistentVolume is deleted with a released volume.
	PersistentVolume string `json:"persistentVolume,omitempty"`
	// Object is where an administrator finds a staged copy on the host.
	Object string `json:"object,omitempty"`
	// Size is that of the disk or the copy, not the room that it takes. It is 0 if there is none.
	Size int64 `json:"size"`
	// Snapshots are names. SnapshotBytes is the room that they take, if that is known.
	Snapshots     []string `json:"snapshots,omitempty"`
	SnapshotBytes *int64   `json:"snapshotBytes,omitempty"`
	// Since is the later of its release and its newest snapshot, or when a copy was made.
	Since time.Time `json:"since,omitzero"`
	// LastCopy means that the claim is gone, and that nothing else of it stays on the
	// storages. Backups are not looked at.
	LastCopy bool `json:"lastCopy,omitempty"`
	// Replaced means that the claim has been made anew, and has another volume.
	Replaced bool `json:"replaced,omitempty"`
	// Reason says why it stays.
	Reason string `json:"reason,omitempty"`

	handle csi.Handle
	store  *store
	pv     *corev1.PersistentVolume
	// snapshots are this cluster's, and so are deleted with it.
	snapshots []located
	staged    *storage.StagedCopy
	// hasOtherCopies says that a disk or snapshots of the volume stay when it is deleted.
	hasDisk, hasOtherCopies bool
	// moved says that its claim lives on, on another disk.
	moved bool
}

func (l Leftover) String() string {
	switch l.Kind {
	case ReleasedVolume:
		return "volume " + l.PersistentVolume + " of " + l.key()
	case OrphanedSnapshots:
		return words.Count(len(l.Snapshots), "orphaned snapshot") + " of " + l.key()
	}
	return "the staged copy " + l.Object
}

func (l Leftover) key() string { return key(l.Namespace, l.Claim) }

func (l Leftover) holdsData() bool {
	return l.Kind != StagedCopy && (l.hasDisk || len(l.snapshots) > 0)
}

// identity changes when it is used again, or gets another snapshot.
func (l Leftover) identity() string {
	return fmt.Sprint(l.Kind, l.key(), l.Handle, l.PersistentVolume, l.Object, l.hasDisk, l.Since.UnixNano(), namesOf(l.snapshots, located.identity))
}

// isSameDisk also matches a handle without a host, which is that of a shared disk, to one with.
func isSameDisk(a, b csi.Handle) bool {
	return a.Region == b.Region && a.VolumeID() == b.VolumeID() && (a.Zone == b.Zone || a.Shared() || b.Shared())
}

// findLeftovers asks every storage that the driver uses. It judges nothing.
func (s *survey) findLeftovers(ctx context.Context) ([]*Leftover, error) {
	if s.region == "" {
		return nil, fmt.Errorf("no volume is left to tell the driver's region from; %w", ErrNoRegion)
	}
	if err := s.addEveryPool(ctx, s.volumesByHandle()); err != nil {
		return nil, err
	}
	for _, v := range s.disks {
		if v.Region == s.region && v.PV.Status.Phase == corev1.VolumeReleased {
			if _, err := s.store(v.Zone, v.Storage, ""); err != nil {
				s.warn("%s is left alone: %v", v.PV.Name, err)
			}
		}
	}
	s.inspect(ctx)
	volumes := map[*store][]*Leftover{}
	for _, p := range s.sortedStores() {
		if p.err == nil {
			volumes[p] = s.leftVolumes(p)
		}
	}
	// Only now are the disks known whose state matters.
	s.inspect(ctx)
	staged, err := eachStore(volumes, func(p *store, _ []*Leftover) ([]storage.StagedCopy, error) { return p.ops.StagedCopies(ctx) })
	for _, err := range append(s.unreadStores(), err) {
		if err != nil {
			s.warn("some leftovers may be missing: %v", err)
		}
	}

	var all []*Leftover
	for _, p := range s.sortedStores() {
		if p.err == nil {
			for _, l := range volumes[p] {
				s.fillLeftover(l)
			}
			all = slices.Concat(all, volumes[p], s.leftCopies(p, staged[p]))
		}
	}
	slices.SortStableFunc(all, func(a, b *Leftover) int { return cmp.Or(cmp.Compare(a.key(), b.key()), a.Since.Compare(b.Since)) })
	return all, context.Cause(ctx)
}

func (s *survey) unreadStores() (problems []error) {
	for _, p := range s.sortedStores() {
		if p.err != nil {
			problems = append(problems, p.err)
		}
	}
	return problems
}

func (s *survey) volumesOn(handle csi.Handle) []topology.Volume {
	return slices.DeleteFunc(slices.Clone(s.disks), func(v topology.Volume) bool { return !isSameDisk(v.Handle, handle) })
}

// newLeftover says whose a disk is, by its PersistentVolume or else by this cluster's newest snapshot of it.
func (s *survey) newLeftover(kind LeftoverKind, p *store, disk string) *Leftover {
	handle := s.handle(p, disk)
	l := &Leftover{Kind: kind, Host: p.zone, Storage: p.storage, Handle: handle.String(), handle: handle, store: p}
	for _, stored := range p.snapshots[disk] {
		if stored.Cluster == s.clusterID {
			l.Namespace, l.Claim = stored.Namespace, stored.Claim
		}
	}
	for _, v := range s.volumesOn(handle) {
		if l.pv == nil || v.PV.Status.Phase != corev1.VolumeReleased {
			l.pv = v.PV
		}
	}
	if l.pv != nil && l.pv.Spec.ClaimRef != nil {
		l.Namespace, l.Claim = l.pv.Spec.ClaimRef.Namespace, l.pv.Spec.ClaimRef.Name
	}
	return l
}

// leftVolumes returns the volumes that no claim has, and has the store inspected again with their disks.
func (s *survey) leftVolumes(p *store) (found []*Leftover) {
	disks := slices.Collect(maps.Keys(p.snapshots))
	for _, v := range s.disks {
		if v.Handle == s.handle(p, v.Disk) && v.PV.Status.Phase == corev1.VolumeReleased {
			disks = append(disks, v.Disk)
		}
	}
	slices.Sort(disks)
	for _, disk := range slices.Compact(disks) {
		l := s.newLeftover(OrphanedSnapshots, p, disk)
		if l.Claim == "" || l.pv != nil && (l.pv.Status.Phase != corev1.VolumeReleased || l.pv.Spec.CSI.VolumeHandle != l.Handle) {
			continue
		}
		found, p.disks, p.inspected = append(found, l), append(p.disks, disk), false
	}
	return found
}

func (s *survey) fillLeftover(l *Leftover) {
	disk, there := l.store.report.Volumes[l.handle.Disk]
	present := s.volumeOf(s.claims[l.key()])
	l.moved = present != nil && csi.BeforeMoves(present.Name) == l.handle.PVName()
	l.Replaced, l.hasOtherCopies = present != nil && !l.moved, there
	if l.pv != nil {
		l.Kind, l.PersistentVolume, l.Size, l.Since = ReleasedVolume, l.pv.Name, disk.Size, releasedAt(l.pv)
		l.hasDisk, l.hasOtherCopies = there, false
	}
	for _, stored := range l.store.snapshots[l.handle.Disk] {
		if !s.isOurs(stored, l.pv) {
			l.hasOtherCopies = true
			continue
		}
		one, _ := s.attribute(l.store, stored, l.pv)
		l.snapshots, l.Snapshots = append(l.snapshots, one), append(l.Snapshots, one.Name)
		// An old snapshot does not make a volume old whose release has no time.
		if one.Created.After(l.Since) && (l.pv == nil || !l.Since.IsZero()) {
			l.Since = one.Created
		}
	}
}

// isOurs counts the snapshots of a destroyed cluster from which this one has inherited the volume.
func (s *survey) isOurs(stored storage.Snapshot, pv *corev1.PersistentVolume) bool {
	return stored.Cluster == s.clusterID || pv != nil && stored.Cluster != "" && stored.Cluster == pv.Annotations[topology.AnnotationEarlierCluster]
}

// leftCopies returns the copies that are not in place, and the staged snapshots of volumes that stay.
func (s *survey) leftCopies(p *store, copies []storage.StagedCopy) (found []*Leftover) {
	for _, staged := range copies {
		l := s.newLeftover(StagedCopy, p, staged.Volume)
		l.Object, l.Size, l.Since, l.staged = staged.Object, staged.Size, staged.Created, &staged
		found = append(found, l)
	}
	for _, stored := range p.report.Snapshots {
		if kindOf(stored) != Staged || stored.Cluster != s.clusterID {
			continue
		}
		if l := s.newLeftover(StagedCopy, p, stored.Volume); l.pv != nil && l.pv.Status.Phase == corev1.VolumeBound {
			one, _ := s.attribute(p, stored, l.pv)
			l.Object, l.Size, l.Since, l.snapshots = stored.Object, stored.Size, stored.Created, []located{one}
			found = append(found, l)
		}
	}
	return found
}
