package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/retention"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// BackupPlan is what [Client.Backup] will do.
type BackupPlan struct {
	Name string `json:"name"`
	// Snapshots are taken first, under a name of their own.
	Snapshots *CreatePlan `json:"snapshots"`

	archive  Archive
	named    bool
	schedule string
	// copied has the base and the handle of each backup that exists.
	copied map[string]bool
	sealed sealed
}

// BackupResult is a set of backups.
type BackupResult struct {
	Name        string      `json:"name"`
	Consistency Consistency `json:"consistency"`
	Backups     []Backup    `json:"backups"`
	Pauses      []Pause     `json:"pauses,omitempty"`
	// Failed counts the claims that got no backup.
	Failed int `json:"failed"`
	// Pools are as they were beforehand.
	Pools []Pool `json:"pools"`
}

// LatestBackup is the name that no backup can have, so that it can stand for the newest.
const LatestBackup = "latest"

// baseName is that of a snapshot for a backup. It holds the archive's ID.
var baseName = regexp.MustCompile(`^to-backup-[0-9a-f]{8}-[a-z2-7]{12}$`)

func basePrefix(archive Archive) string { return "to-backup-" + archive.ID() + "-" }

// cleanUpTime bounds the removal of a snapshot after the context has ended.
const cleanUpTime = 30 * time.Second

// PlanBackup checks that the claims can be backed up, and changes nothing. The
// options mean what they do for [Client.PlanCreate].
func (c *Client) PlanBackup(ctx context.Context, archive Archive, opts CreateOptions) (*BackupPlan, error) {
	plan := &BackupPlan{Name: cmp.Or(opts.Name, storage.AutoName(opts.Schedule, time.Now())), archive: archive, named: opts.Name != "", schedule: opts.Schedule}
	err := cmp.Or(retention.CheckSchedule(opts.Schedule), storage.CheckName(plan.Name))
	if plan.Name == LatestBackup {
		err = fmt.Errorf("a backup cannot be named %q, which stands for the newest", LatestBackup)
	}
	if err != nil {
		return nil, err
	}
	opts.Name, opts.Schedule = "", ""
	if plan.Snapshots, err = c.planCreate(ctx, opts, basePrefix(archive)+newID()); err != nil {
		return nil, err
	}
	existing, err := archive.Backups(ctx)
	if err != nil && len(existing) == 0 {
		return nil, err
	}
	plan.copied = map[string]bool{}
	for _, b := range existing {
		plan.copied[b.Base+" "+b.Handle] = true
	}
	taken := func(name string) int {
		return slices.IndexFunc(existing, func(b Backup) bool {
			return b.Name == name && b.Cluster == plan.Snapshots.survey.clusterID && slices.Contains(plan.Snapshots.Claims, b.key())
		})
	}
	for at := time.Now(); taken(plan.Name) >= 0; at = at.Add(time.Second) {
		if plan.named {
			return nil, fmt.Errorf("claim %s: backup %s: %w; choose another name", existing[taken(plan.Name)].key(), plan.Name, storage.ErrExists)
		}
		plan.Name = storage.AutoName(plan.schedule, at)
	}
	plan.sealed = seal(plan)
	return plan, nil
}

// Backup takes the snapshots and copies them to the archive, one after another,
// while the pods run. It returns the backups that are whole, also with an error.
//
// Where the storage can tell what has changed, each volume keeps its snapshot
// as the [BackupBase] for the next time. All others of the archive are removed.
func (c *Client) Backup(ctx context.Context, plan *BackupPlan) (BackupResult, error) {
	if err := plan.sealed.check(plan); err != nil {
		return BackupResult{}, err
	}
	taken, err := c.Create(ctx, plan.Snapshots)
	result := BackupResult{Name: plan.Name, Consistency: taken.Consistency, Backups: []Backup{}, Pauses: taken.Pauses, Failed: taken.Failed, Pools: taken.Pools}
	set, problems := newID(), []error{err}
	var unusable error
	for _, one := range taken.Snapshots {
		v := plan.Snapshots.volumes[slices.Index(plan.Snapshots.Claims, one.key())]
		stored := storage.Snapshot{Volume: v.handle.Disk, Name: one.Name, Size: one.Size, Created: one.Created}
		backup, err := Backup{}, cmp.Or(unusable, context.Cause(ctx))
		if err == nil {
			if backup, err = plan.archive.Store(ctx, plan.source(v, one, stored, set)); err != nil {
				problems = append(problems, fmt.Errorf("claim %s: %w", v.key, err))
			}
		}
		if errors.Is(err, ErrArchive) {
			unusable = err
		}
		if err != nil {
			result.Failed++
			c.onEvent.In(StepUpload).Report(v.key, progress.Failed, "not backed up")
		} else {
			result.Backups = append(result.Backups, backup)
			c.onEvent.In(StepUpload).Report(v.key, progress.Done, "backed up: read %s, added %s", words.Size(backup.Read), words.Size(backup.Added))
		}
		plan.dropBases(ctx, c, v, stored, err == nil)
	}
	if err = errors.Join(problems...); err == nil && result.Failed > 0 {
		err = context.Cause(ctx)
	}
	return result, err
}

func (plan *BackupPlan) source(v *volume, taken Snapshot, stored storage.Snapshot, set string) Source {
	taken.Name, taken.Kind, taken.Named, taken.Schedule = plan.Name, FromBackup, plan.named, plan.schedule
	source := Source{Claim: cmp.Or(v.claim, &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: taken.Namespace, Name: taken.Claim}}), Volume: v.pv, Backup: Backup{
		Snapshot: taken, Set: set, SetSize: len(plan.Snapshots.volumes), Base: stored.Name, PersistentVolume: v.pv.Name,
	}}
	for _, earlier := range v.snapshots() {
		switch {
		case earlier.Kind == storage.Undo:
			source.Bases = nil // The volume has been restored since.
		case earlier.Size == stored.Size && v.store.ops.TracksChanges():
			source.Bases = append(source.Bases, earlier.Name)
		}
	}
	source.Open = func(ctx context.Context, base string) (storage.Image, bool, error) {
		var compared *storage.Snapshot
		if earlier, found := v.find(base); found {
			compared = &earlier
		}
		contents, err := v.store.ops.Contents(ctx, stored, compared)
		if err != nil {
			return storage.Image{}, false, err
		}
		image := storage.Image{Size: stored.Size, Read: contents.Read}
		return v.client.counted(image, contents.Bytes, v.key, StepUpload, "backing up"), contents.Relative, nil
	}
	return source
}

// dropBases leaves a volume the one snapshot that its next backup needs. One that
// stays by a failure here goes after the next backup.
func (plan *BackupPlan) dropBases(ctx context.Context, c *Client, v *volume, stored storage.Snapshot, backedUp bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
	defer cancel()
	var unneeded []storage.Snapshot
	if backedUp {
		unneeded = slices.DeleteFunc(slices.Clone(v.snapshots()), func(s storage.Snapshot) bool { return s.Name == stored.Name })
	}
	isOthers := func(s storage.Snapshot) bool {
		return !baseName.MatchString(s.Name) || !strings.HasPrefix(s.Name, basePrefix(plan.archive))
	}
	// One that had no backup is a killed run's, or that of a long run which has yet to come to it.
	isUnread := func(s storage.Snapshot) bool { return !plan.copied[s.Name+" "+v.handle.String()] }
	if unneeded = slices.DeleteFunc(unneeded, isOthers); slices.ContainsFunc(unneeded, isUnread) && plan.archive.InUse(ctx) {
		unneeded = slices.DeleteFunc(unneeded, isUnread)
	}
	if (!backedUp || !v.store.ops.TracksChanges()) && !isOthers(stored) {
		unneeded = append(unneeded, stored)
	}
	if len(unneeded) == 0 {
		return
	}
	// A restore may have begun while the bytes were copied, or a quiesced set be unfinished.
	s, err := c.survey(ctx, Claim(split(v.key)))
	if err == nil {
		_, err = v.store.ops.Delete(ctx, slices.DeleteFunc(unneeded, func(one storage.Snapshot) bool {
			return s.checkUnneeded(located{Snapshot: s.describe(v.key, v.store, one), stored: one}) != nil
		})...)
	}
	if err != nil {
		c.onEvent.Report(v.key, progress.Warning, "a snapshot that no backup needs stays until the next one: %v", err)
	}
}
