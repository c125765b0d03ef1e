package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/topology"
)

// sources has what each claim can be restored from, oldest first.
type sources map[string][]located

func (all sources) add(found ...located) {
	for _, one := range found {
		all[one.key()] = append(all[one.key()], one)
	}
}

// volumeName is the same for all that comes from one PersistentVolume.
func (one located) volumeName() string {
	switch handle, _ := csi.ParseHandle(one.Handle); {
	case one.pv != nil:
		return one.pv.Name
	case one.backup != nil:
		return one.backup.PersistentVolume
	default:
		return cmp.Or(handle.PVName(), handle.Disk)
	}
}

func wasMoved(name string) bool { return csi.BeforeMoves(name) != name }

// lineage is the name of the PersistentVolume, on whichever disk it was.
func (one located) lineage() string { return csi.BeforeMoves(one.volumeName()) }

// isMoved reports whether an orphaned snapshot's volume lives on elsewhere.
func (s *survey) isMoved(one located) bool {
	pv := s.volumes[one.lineage()]
	return pv != nil && pv.Status.Phase == corev1.VolumeBound
}

// String names a source in a message.
func (one located) String() string {
	switch one.Kind {
	case FromDisk:
		return "the disk of volume " + one.volumeName()
	case FromBackup:
		return "backup " + one.Name
	}
	return "snapshot " + one.Name
}

// flags choose a source on the command line.
func (one located) flags() []string {
	if one.Kind == FromBackup {
		return []string{"--backup", one.Name, "--from-cluster", ShortID(one.Cluster)}
	}
	return []string{"--snapshot", one.Name}
}

func (s *survey) readBackups(ctx context.Context, archive Archive) error {
	backups, err := archive.Backups(ctx)
	if err != nil && len(backups) == 0 {
		return err
	} else if err != nil {
		s.unreadBackups = err
		s.warn("%v", err)
	}
	for _, b := range backups {
		if s.selection.MatchesCluster(b.Cluster) {
			stored := storage.Snapshot{Name: b.Name, Kind: storage.Regular, Created: b.Created, Size: b.Size}
			stored.Cluster, stored.Set, stored.Consistency = b.Cluster, b.Set, string(b.Consistency)
			s.backups = append(s.backups, located{Snapshot: b.Snapshot, stored: stored, backup: &b, archive: archive})
		}
	}
	return nil
}

// backupsOf returns this cluster's backups of the claims and, where that takes no
// guess, those of an earlier cluster. A damaged one is taken only by its name.
func (s *survey) backupsOf(claims []string, opts RestoreOptions) (sources, error) {
	if s.unreadBackups != nil && opts.Snapshot == "" {
		return nil, fmt.Errorf("%w; that may be the backup you mean, so choose one by its name", s.unreadBackups)
	}
	found := slices.DeleteFunc(slices.Clone(s.backups), func(one located) bool { return !slices.Contains(claims, one.key()) })
	var clusters []string
	found = slices.DeleteFunc(found, func(one located) bool {
		if one.backup.Damage != "" && opts.accepts(one.stored) {
			s.warn("%s of %s was found damaged: %s", one, one.key(), one.backup.Damage)
			if opts.Snapshot == "" {
				return true
			}
		}
		if opts.accepts(one.stored) && !slices.Contains(clusters, one.Cluster) {
			clusters = append(clusters, one.Cluster)
		}
		return false
	})
	switch {
	case slices.Contains(clusters, s.clusterID):
		s.considered = slices.Clone(found)
		found = slices.DeleteFunc(found, func(one located) bool { return one.Cluster != s.clusterID })
	case len(clusters) > 1:
		return nil, severalClusters(slices.DeleteFunc(found, func(one located) bool { return !opts.accepts(one.stored) }))
	case len(clusters) == 1:
		s.warn("this comes from another cluster, %s", ShortID(clusters[0]))
		found = slices.DeleteFunc(found, func(one located) bool { return one.Cluster != clusters[0] })
	}
	all := sources{}
	for _, claim := range claims {
		all[claim] = nil
	}
	all.add(found...)
	return all, nil
}

// ErrSeveralClusters comes with [ErrAmbiguous] when Selection.Cluster is needed.
var ErrSeveralClusters = errors.New("several clusters have left something")

func severalClusters(found []located) error {
	newest, claims := map[string]time.Time{}, map[string]map[string]bool{}
	for _, one := range found {
		if claims[one.Cluster] == nil {
			claims[one.Cluster] = map[string]bool{}
		}
		if claims[one.Cluster][one.key()] = true; one.Created.After(newest[one.Cluster]) {
			newest[one.Cluster] = one.Created
		}
	}
	var lines strings.Builder
	for _, id := range slices.SortedFunc(maps.Keys(claims), func(a, b string) int { return newest[b].Compare(newest[a]) }) {
		fmt.Fprintf(&lines, "\n  %s: %s, such as %s, up to %s", ShortID(id), words.Count(len(claims[id]), "claim"),
			slices.Min(slices.Collect(maps.Keys(claims[id]))), newest[id].Format(time.RFC3339))
	}
	return fmt.Errorf("%w, so %w:%s", ErrSeveralClusters, ErrAmbiguous, lines.String())
}

// pick returns each claim's part of the newest acceptable set that all of them have.
func (s *survey) pick(ctx context.Context, all sources, opts RestoreOptions) (map[string]located, error) {
	candidates := map[string][]storage.Snapshot{}
	for claim, found := range all {
		candidates[claim] = nil
		for _, one := range found {
			candidates[claim] = append(candidates[claim], one.stored)
		}
	}
	if len(candidates) == 0 {
		return nil, s.explainNotFound(errNoClaims)
	}
	name, warnings, err := opts.choose(candidates)
	if err != nil {
		return nil, s.explainNotFound(err)
	}
	s.warnings = append(s.warnings, warnings...)
	picked := map[string]located{}
	for _, claim := range slices.Sorted(maps.Keys(all)) {
		found := slices.DeleteFunc(slices.Clone(all[claim]), func(one located) bool {
			return one.Name != name || !opts.accepts(one.stored)
		})
		// A staged snapshot stands for the one that it is a copy of, while that is there.
		if originals := slices.DeleteFunc(slices.Clone(found), func(one located) bool { return one.Kind == Staged }); len(originals) > 0 {
			found = originals
		}
		if len(found) > 1 {
			s.warn("%d volumes of %s have a %s named %s; this is the newest, and a time chooses another", len(found), claim, opts.noun(), name)
		}
		one := found[len(found)-1]
		s.considered = append(s.considered, all[claim]...)
		if err := one.readManifests(ctx); err != nil {
			return nil, err
		}
		picked[claim] = one
		s.warnOfReleased(one)
	}
	return picked, nil
}

// readManifests gives a backup what a snapshot's record has.
func (one *located) readManifests(ctx context.Context) (err error) {
	if one.backup == nil {
		return nil
	}
	if one.claim, one.pv, err = one.archive.Manifests(ctx, *one.backup); err != nil {
		return fmt.Errorf("claim %s: %s: %w", one.key(), one, err)
	}
	one.stored.Extra = (&volume{claim: one.claim, pv: one.pv}).remembered()
	return nil
}

// checkNotAnew guards a choice of the latest. A claim that was deleted and made again
// is snapshotted again, and the newest of all is then that of an empty volume.
func (s *survey) checkNotAnew(chosen located, among []located) error {
	claim, restored := s.claims[chosen.key()], false
	var earlier *located
	for _, one := range slices.Concat(s.considered, among) {
		switch {
		case one.key() != chosen.key() || one.Created.After(chosen.Created):
		case one.lineage() == chosen.lineage():
			restored = restored || one.Kind == storage.Undo && !one.RolledBack
		case (RestoreOptions{Latest: true}).accepts(one.stored) && (earlier == nil || one.Created.After(earlier.Created)):
			earlier = &one
		}
	}
	command := func(one located) string { return s.client.command("restore", []string{one.key()}, one.flags()...) }
	toEarlier := ""
	for _, v := range s.released(chosen.key()) {
		if csi.BeforeMoves(v.PV.Name) != chosen.lineage() && !releasedAt(v.PV).After(chosen.Created) {
			toEarlier = s.recoverCommand(chosen.key(), v.PV.Name)
		}
	}
	if earlier != nil {
		toEarlier = command(*earlier)
	}
	if toEarlier == "" || restored || claim != nil && csi.BeforeMoves(claim.Spec.VolumeName) == chosen.lineage() && claim.Annotations[restoredFrom] != "" {
		return nil
	}
	return fmt.Errorf("claim %s was made anew, so its latest, %s, may be of an empty volume; %w.\nThe latest of its earlier volume: %s\nThe latest of all:                %s",
		chosen.key(), chosen, ErrAmbiguous, toEarlier, command(chosen))
}

// recoverCommand says how a claim gets a Released volume's disk.
func (s *survey) recoverCommand(claim, volume string) string {
	command := s.client.command("recover", []string{claim}, "--from-volume", volume)
	if s.claims[claim] != nil {
		return "delete the claim, and run: " + command
	}
	return "run: " + command
}

// releasedAt returns when a volume lost its claim, or the zero time.
func releasedAt(pv *corev1.PersistentVolume) time.Time {
	if pv.Annotations[topology.AnnotationEarlierCluster] != "" {
		at, _ := time.Parse(time.RFC3339, pv.Annotations[topology.AnnotationReleased])
		return at
	}
	if pv.Status.Phase != corev1.VolumeReleased {
		return time.Now().UTC()
	}
	return cmp.Or(pv.Status.LastPhaseTransitionTime, &metav1.Time{}).Time
}

// released returns the volumes that a claim had before, and that the driver will leave alone.
func (s *survey) released(claim string) (volumes []topology.Volume) {
	for _, v := range s.disks {
		ref := v.PV.Spec.ClaimRef
		if ref != nil && key(ref.Namespace, ref.Name) == claim && s.isReleased(v.PV) && v.Region == s.region {
			volumes = append(volumes, v)
		}
	}
	return volumes
}

// isReleased does not wait for Kubernetes to notice that the claim is gone.
func (s *survey) isReleased(pv *corev1.PersistentVolume) bool {
	ref := pv.Spec.ClaimRef
	claim := s.claims[key(ref.Namespace, ref.Name)]
	gone := pv.Status.Phase == corev1.VolumeReleased || s.selection.includes(ref.Namespace) && ref.UID != "" && (claim == nil || claim.UID != ref.UID)
	return gone && pv.DeletionTimestamp == nil && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
}

func (s *survey) warnOfReleased(chosen located) {
	for _, v := range s.released(chosen.key()) {
		// Kubernetes keeps whole seconds.
		if at := releasedAt(v.PV); !wasMoved(v.PV.Name) && (at.IsZero() || at.Add(time.Second).After(chosen.Created)) {
			s.warn("the Released volume %s holds newer data of %s than %s; to get that instead, %s", v.PV.Name, chosen.key(), chosen, s.recoverCommand(chosen.key(), v.PV.Name))
		}
	}
}
