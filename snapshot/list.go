package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Consistency says what state a snapshot, and the set it belongs to, is in.
type Consistency string

const (
	// CrashConsistent is as after a power cut. The volumes of one pod show one
	// instant, and those of different pods may differ by a moment.
	CrashConsistent Consistency = "crash-consistent"
	// Quiesced was taken while the pods of the whole set were stopped and its
	// volumes detached, so all of them show the same moment.
	Quiesced Consistency = "quiesced"
	// Mixed is an undo copy of a volume that was found half restored. It can be
	// restored only by its name.
	Mixed Consistency = storage.Mixed
)

// The kinds of snapshot beyond those of package storage. No prune takes them, and
// they are restored only by their names.
const (
	// BackupBase is what the next backup is compared with.
	BackupBase storage.Kind = "backup-base"
	// Staged was made for a restore or a move, which removes it when it is done.
	Staged storage.Kind = "staged"
)

// What else a restore can come from.
const (
	// FromBackup is the Kind of a [Backup].
	FromBackup storage.Kind = "backup"
	// FromDisk is a disk that has outlived its claim.
	FromDisk storage.Kind = "disk"
)

func kindOf(stored storage.Snapshot) storage.Kind {
	switch {
	case stored.Kind != storage.Regular:
	case stored.Extra[keyStaged] != "":
		return Staged
	case baseName.MatchString(stored.Name):
		return BackupBase
	}
	return stored.Kind
}

// Snapshot is a volume's contents at one time.
type Snapshot struct {
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	// Name is unique for a volume, and shared by the snapshots of a set.
	Name    string       `json:"name"`
	Kind    storage.Kind `json:"kind"`
	Created time.Time    `json:"created"`
	// Named means that a person chose the name, so that a prune leaves it alone.
	Named bool `json:"named,omitempty"`
	// Schedule names the schedule that took it, if that has a name.
	Schedule string `json:"schedule,omitempty"`
	// Size is the volume's at that time, not the room that the snapshot takes.
	Size int64 `json:"size"`
	// Consistency is empty if it is not known.
	Consistency Consistency `json:"consistency,omitempty"`
	// Host is empty for a shared storage.
	Host    string `json:"host,omitempty"`
	Storage string `json:"storage"`
	// Handle is the driver's name for the volume.
	Handle string `json:"handle"`
	// Cluster is the ID of the cluster that took it, if that is known.
	Cluster string `json:"cluster,omitempty"`
	// Orphaned means that the claim has been deleted, or has another volume by now.
	Orphaned bool `json:"orphaned,omitempty"`
	// RolledBack marks an undo copy from a restore that was rolled back before
	// it took effect. RestoreOptions.Undo passes over it.
	RolledBack bool `json:"rolledBack,omitempty"`
}

func (s Snapshot) key() string { return key(s.Namespace, s.Claim) }

// identity tells a snapshot from a later one of the same name.
func (s Snapshot) identity() string {
	return fmt.Sprint(s.Handle, " ", s.Name, " ", s.Created.UnixNano())
}

// located is a Snapshot with the means to work on it.
type located struct {
	Snapshot
	stored storage.Snapshot
	// store is nil for a backup.
	store *store
	// pv is nil if the volume is gone.
	pv *corev1.PersistentVolume
	// claim is the one that was backed up, or that a destroyed cluster had.
	claim *corev1.PersistentVolumeClaim

	backup  *Backup
	archive Archive
}

// set is the same for snapshots that were taken together. A restore and its abort
// share an ID, and their undo copies differ by name.
func (one located) set() string {
	if one.stored.Set == "" {
		return ""
	}
	return one.stored.Set + " " + one.Name
}

func (s *survey) describe(claim string, p *store, stored storage.Snapshot) Snapshot {
	namespace, name := split(claim)
	return Snapshot{
		Namespace: namespace, Claim: name, Name: stored.Name, Kind: kindOf(stored), Created: stored.Created, Cluster: stored.Cluster,
		Named: kindOf(stored) == storage.Regular && !stored.AutoNamed, Schedule: stored.Schedule,
		Size: stored.Size, Consistency: Consistency(stored.Consistency), Host: p.zone, Storage: p.storage,
		Handle: s.handle(p, stored.Volume).String(), RolledBack: rolledBack(stored, p.snapshots[stored.Volume]),
	}
}

func (s *survey) handle(p *store, disk string) csi.Handle {
	return csi.Handle{Region: s.region, Zone: p.zone, Storage: p.storage, Disk: disk}
}

// List returns the snapshots of the chosen claims, deleted ones included, by
// claim and then oldest first. It sends one command for each storage of each
// host. If some cannot be read it returns the rest, and an error.
func (c *Client) List(ctx context.Context, selection Selection) ([]Snapshot, error) {
	s, err := c.survey(ctx, selection)
	if err != nil {
		return nil, err
	}
	found, err := s.list(ctx)
	if hint := s.otherClustersHint(); hint != "" {
		s.warn("%s", hint)
	}
	for _, warning := range s.warnings {
		c.onEvent.Report("snapshots", progress.Warning, "%s", warning)
	}
	snapshots := make([]Snapshot, len(found))
	for i, one := range found {
		snapshots[i] = one.Snapshot
	}
	return snapshots, err
}

// Pools returns the room on each storage that holds one of the chosen claims.
// If some cannot be read it returns the rest, and an error.
func (c *Client) Pools(ctx context.Context, selection Selection) ([]Pool, error) {
	s, err := c.survey(ctx, selection)
	if err != nil {
		return nil, err
	}
	claims, err := s.selected(ctx)
	if err != nil {
		return nil, err
	}
	_, problems := s.locateAll(claims)
	s.inspect(ctx)
	for _, p := range s.sortedStores() {
		problems = append(problems, p.err)
	}
	return s.room(), errors.Join(problems...)
}

// listing is what the pools hold.
type listing struct {
	// claims are the chosen claims' keys.
	claims []string
	// chosen are their snapshots, by claim and then oldest first, and others the
	// rest of this cluster's.
	chosen, others []located
	// unseen are the pools that hold volumes and did not answer.
	unseen []*store
	// unread says which chosen claims' snapshots are missing, and unmatched which
	// names in the selection are neither a claim nor a snapshot's.
	unread, unmatched error
}

func (s *survey) list(ctx context.Context) ([]located, error) {
	// A deleted claim has no labels, so no selector matches it.
	found, err := s.readSnapshots(ctx, s.selection.Selector == "")
	return found.chosen, errors.Join(err, found.unread, found.unmatched)
}

// readSnapshots asks the pools of the chosen claims, or every pool.
func (s *survey) readSnapshots(ctx context.Context, everyPool bool) (found listing, err error) {
	if found.claims, err = s.match(ctx); err != nil {
		return found, err
	}
	_, problems := s.locateAll(slices.DeleteFunc(slices.Clone(found.claims), func(claim string) bool { return s.volumeOf(s.claims[claim]) == nil }))
	owners := s.volumesByHandle()
	if everyPool {
		if err := s.addEveryPool(ctx, owners); err != nil {
			return found, err
		}
	}
	s.inspect(ctx)

	inUse := map[csi.Handle]bool{}
	for handle := range owners {
		handle.Disk = ""
		inUse[handle] = true
	}
	snapshotted := []string{}
	for _, p := range s.sortedStores() {
		if p.err != nil && len(p.disks) > 0 {
			problems = append(problems, p.err)
		} else if p.err != nil {
			s.warn("snapshots of deleted claims may be missing: %v", p.err)
		}
		if p.err != nil && inUse[s.handle(p, "")] {
			found.unseen = append(found.unseen, p)
		}
		for _, stored := range p.report.Snapshots {
			one, ours := s.attribute(p, stored, owners[s.handle(p, stored.Volume)])
			_, chosen := slices.BinarySearch(found.claims, one.key())
			chosen = chosen || one.Orphaned && s.selection.All && s.selection.allows(one.Namespace, one.Claim)
			if s.selection.Cluster != "" {
				ours = s.selection.MatchesCluster(stored.Cluster)
			} else if !ours && chosen && stored.Cluster != "" && !slices.Contains(s.otherClusters, stored.Cluster) {
				s.otherClusters = append(s.otherClusters, stored.Cluster)
			}
			if !ours {
				continue
			}
			if one.Orphaned {
				snapshotted = append(snapshotted, one.key())
			}
			if chosen {
				found.chosen = append(found.chosen, one)
			} else {
				found.others = append(found.others, one)
			}
		}
	}
	slices.SortStableFunc(found.chosen, func(a, b located) int {
		return cmp.Or(cmp.Compare(a.key(), b.key()), a.Created.Compare(b.Created))
	})
	included, excluded := s.unmatched(ctx, snapshotted)
	found.unread, found.unmatched = errors.Join(problems...), errors.Join(append(included, excluded...)...)
	return found, nil
}

// otherClustersHint keeps a rebuilt cluster's snapshots from seeming to be gone.
func (s *survey) otherClustersHint() string {
	if len(s.otherClusters) == 0 {
		return ""
	}
	ids := make([]string, len(s.otherClusters))
	for i, id := range s.otherClusters {
		ids[i] = ShortID(id)
	}
	return fmt.Sprintf("the storage also has snapshots that another cluster took (%s); to see them: %s",
		strings.Join(ids, ", "), s.client.commands.Plugin("snapshot list", "-A", "--from-cluster", AnyCluster))
}

// attribute says whose snapshot this is. It belongs to whichever claim has, or
// last had, its volume; failing that, to the claim that it remembers.
func (s *survey) attribute(p *store, stored storage.Snapshot, pv *corev1.PersistentVolume) (one located, ours bool) {
	claim, ours := key(stored.Namespace, stored.Claim), stored.Cluster == s.clusterID
	if pv != nil && pv.Spec.ClaimRef != nil {
		claim, ours = key(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name), true
	}
	one = located{Snapshot: s.describe(claim, p, stored), stored: stored, store: p, pv: pv}
	if scope := s.selection.scope(); scope == "" || scope == one.Namespace {
		one.Orphaned = pv == nil || s.volumeOf(s.claims[claim]) != pv
	} else {
		// That namespace's claims were not read.
		one.Orphaned = pv == nil || pv.Status.Phase != corev1.VolumeBound
	}
	return one, ours
}

func (s *survey) volumesByHandle() map[csi.Handle]*corev1.PersistentVolume {
	volumes := map[csi.Handle]*corev1.PersistentVolume{}
	for _, v := range s.disks {
		// A disk that was adopted anew may still have its Released PV too.
		if volumes[v.Handle] == nil || v.Claim() != "" {
			volumes[v.Handle] = v.PV
		}
	}
	return volumes
}

// addEveryPool names each pool where a deleted claim may have left snapshots.
// Those that cannot hold any fail to open, and are rightly passed over.
func (s *survey) addEveryPool(ctx context.Context, volumes map[csi.Handle]*corev1.PersistentVolume) error {
	classes, err := s.storageClasses(ctx)
	if err != nil {
		return err
	}
	used := map[string]bool{}
	for _, class := range classes {
		used[class.Parameters[csi.ParamStorage]] = true
	}
	for handle := range volumes {
		used[handle.Storage] = true
	}
	for _, config := range s.storages {
		if !used[config.Name] || config.Disabled {
			continue
		}
		if config.Shared {
			_, _ = s.store("", config.Name, "")
			continue
		}
		for _, host := range s.hosts {
			if config.OnHost(host.Name) {
				_, _ = s.store(host.Name, config.Name, "")
			}
		}
	}
	return nil
}

func (s *survey) storageClasses(ctx context.Context) ([]storagev1.StorageClass, error) {
	if s.classes == nil {
		var err error
		if s.classes, err = s.client.kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{}); err != nil {
			s.classes = nil
			return nil, fmt.Errorf("listing StorageClasses: %w", err)
		}
		s.classes.Items = slices.DeleteFunc(s.classes.Items, func(class storagev1.StorageClass) bool { return class.Provisioner != csi.DriverName })
	}
	return s.classes.Items, nil
}

func hasSnapshot(snapshots []storage.Snapshot, disk, name string) bool {
	return slices.ContainsFunc(snapshots, func(s storage.Snapshot) bool { return s.Volume == disk && s.Name == name })
}
