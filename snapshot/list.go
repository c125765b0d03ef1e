package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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
	// CrashConsistent is as after a power cut. The volumes of a set were
	// copied one after another, so they may disagree by a moment.
	CrashConsistent Consistency = "crash-consistent"
	// Quiesced was taken while the pods of the whole set were stopped and its
	// volumes detached, so all of them show the same moment.
	Quiesced Consistency = "quiesced"
	// Mixed is an undo copy of a volume that was found half restored. It can be
	// restored only by its name.
	Mixed Consistency = storage.Mixed
)

// Snapshot is a volume's contents at one time.
type Snapshot struct {
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	// Name is unique for a volume, and shared by the snapshots of a set.
	Name    string       `json:"name"`
	Kind    storage.Kind `json:"kind"`
	Created time.Time    `json:"created"`
	// Size is the volume's at that time, not the room that the snapshot takes.
	Size int64 `json:"size"`
	// Consistency is empty if it is not known.
	Consistency Consistency `json:"consistency,omitempty"`
	// Host is empty for a shared storage.
	Host    string `json:"host,omitempty"`
	Storage string `json:"storage"`
	// Handle is the driver's name for the volume.
	Handle string `json:"handle"`
	// Orphaned means that the claim has been deleted, or has another volume by
	// now. The snapshot can then be restored only to a new claim.
	Orphaned bool `json:"orphaned,omitempty"`
	// RolledBack marks an undo copy from a restore that was rolled back before
	// it took effect. RestoreOptions.Undo passes over it.
	RolledBack bool `json:"rolledBack,omitempty"`
}

func (s Snapshot) key() string { return key(s.Namespace, s.Claim) }

// located is a Snapshot with the means to work on it.
type located struct {
	Snapshot
	stored storage.Snapshot
	pool   *pool
	// pv is nil if the volume is gone.
	pv *corev1.PersistentVolume
}

func (s *survey) describe(claim string, p *pool, stored storage.Snapshot) Snapshot {
	namespace, name := split(claim)
	return Snapshot{
		Namespace: namespace, Claim: name, Name: stored.Name, Kind: stored.Kind, Created: stored.Created,
		Size: stored.Size, Consistency: Consistency(stored.Consistency), Host: p.zone, Storage: p.storage,
		Handle: s.handle(p, stored.Volume).String(), RolledBack: rolledBack(stored, p.snapshots[stored.Volume]),
	}
}

func (s *survey) handle(p *pool, disk string) csi.Handle {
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
	for _, p := range s.sortedPools() {
		problems = append(problems, p.err)
	}
	return s.room(), errors.Join(problems...)
}

func (s *survey) list(ctx context.Context) ([]located, error) {
	claims, err := s.selected(ctx)
	if err != nil {
		return nil, err
	}
	bound := slices.DeleteFunc(slices.Clone(claims), func(claim string) bool { return s.volumeOf(s.claims[claim]) == nil })
	_, problems := s.locateAll(bound)
	// A deleted claim has no labels, so no selector matches it.
	if s.selection.Selector == "" {
		if err := s.addEveryPool(ctx); err != nil {
			return nil, err
		}
	}
	s.inspect(ctx)

	var found []located
	owners := s.volumesByHandle()
	for _, p := range s.sortedPools() {
		if p.err != nil && len(p.disks) > 0 {
			problems = append(problems, p.err)
		} else if p.err != nil {
			s.warn("snapshots of deleted claims may be missing: %v", p.err)
		}
		for _, stored := range p.report.Snapshots {
			one, ours := s.attribute(p, stored, owners[s.handle(p, stored.Volume)])
			_, chosen := slices.BinarySearch(claims, one.key())
			swept := one.Orphaned && !s.selection.named() && s.selection.Selector == "" && s.selection.allows(one.Namespace, one.Claim)
			if ours && (chosen || swept) {
				found = append(found, one)
			}
		}
	}
	for _, name := range s.selection.Claims {
		claim := key(s.selection.scope(), name)
		if s.claims[claim] == nil && !slices.ContainsFunc(found, func(one located) bool { return one.key() == claim }) {
			problems = append(problems, fmt.Errorf("claim %s: %w, nor any snapshot of it", claim, ErrNotFound))
		}
	}
	slices.SortStableFunc(found, func(a, b located) int {
		return cmp.Or(cmp.Compare(a.key(), b.key()), a.Created.Compare(b.Created))
	})
	return found, errors.Join(problems...)
}

// attribute says whose snapshot this is. It belongs to whichever claim has, or
// last had, its volume; failing that, to the claim that it remembers.
func (s *survey) attribute(p *pool, stored storage.Snapshot, pv *corev1.PersistentVolume) (one located, ours bool) {
	claim, ours := key(stored.Namespace, stored.Claim), stored.Cluster == s.clusterID
	if pv != nil && pv.Spec.ClaimRef != nil {
		claim, ours = key(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name), true
	}
	one = located{Snapshot: s.describe(claim, p, stored), stored: stored, pool: p, pv: pv}
	one.Orphaned = pv == nil || s.volumeOf(s.claims[claim]) != pv
	return one, ours
}

func (s *survey) volumesByHandle() map[csi.Handle]*corev1.PersistentVolume {
	volumes := map[csi.Handle]*corev1.PersistentVolume{}
	for _, pv := range s.volumes {
		// A disk that was adopted anew may still have its Released PV too.
		if handle, err := csi.HandleOf(pv); err == nil && (volumes[handle] == nil || pv.Status.Phase == corev1.VolumeBound) {
			volumes[handle] = pv
		}
	}
	return volumes
}

// addEveryPool names each pool where a deleted claim may have left snapshots.
// Those that cannot hold any fail to open, and are rightly passed over.
func (s *survey) addEveryPool(ctx context.Context) error {
	classes, err := s.storageClasses(ctx)
	if err != nil {
		return err
	}
	used := map[string]bool{}
	for _, class := range classes {
		used[class.Parameters[csi.ParamStorage]] = true
	}
	for handle := range s.volumesByHandle() {
		used[handle.Storage] = true
	}
	for _, config := range s.storages {
		if !used[config.Name] || config.Disabled {
			continue
		}
		if config.Shared {
			_, _ = s.pool("", config.Name, "")
			continue
		}
		for _, host := range s.hosts {
			if config.OnHost(host.Name) {
				_, _ = s.pool(host.Name, config.Name, "")
			}
		}
	}
	return nil
}

func (s *survey) storageClasses(ctx context.Context) ([]storagev1.StorageClass, error) {
	classes, err := s.client.kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing StorageClasses: %w", err)
	}
	return slices.DeleteFunc(classes.Items, func(class storagev1.StorageClass) bool { return class.Provisioner != csi.DriverName }), nil
}
