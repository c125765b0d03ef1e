package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// RestoreOptions says what to restore. Exactly one of Snapshot, Latest, Before
// and Undo chooses the snapshot; every claim must have it.
type RestoreOptions struct {
	Selection
	// Snapshot is a name. It may be that of an undo copy.
	Snapshot string
	// Latest is the newest snapshot that is not an undo copy.
	Latest bool
	// Before is like Latest, among those taken before this time.
	Before time.Time
	// Undo is what the volumes held before their last restore. An undo is a
	// restore too, so a second one takes back the first.
	Undo bool
	// From has the choice be among its backups. They are copied to the host and
	// checked while the pods run.
	From Archive
	// To is [NAMESPACE/]NAME, and makes new claims. The originals are not touched, and
	// need not exist any more. For a workload, NAME takes the place of its name in those
	// of its claims, or else goes before them. NAMESPACE/ alone keeps the names.
	To string
	// Place matters only with To.
	Place Place
	StopOptions
}

// RestorePlan is what [Client.Restore] will do.
type RestorePlan struct {
	Volumes []RestoreVolume `json:"volumes"`
	// Abort means that the operation is rolled back.
	Abort bool `json:"abort,omitempty"`
	// Outdated means that the hosts have seen the operation end, and that an etcd
	// restore has brought its journal back. That goes, and no volume is touched.
	Outdated bool `json:"outdated,omitempty"`
	// Unfinished is the operation that is taken over, if there is one.
	Unfinished *Operation `json:"unfinished,omitempty"`
	// Stop is nil if no pod needs to be kept away.
	Stop *Stop `json:"stop,omitempty"`
	// Namespaces are created, for new claims.
	Namespaces []string `json:"namespaces,omitempty"`
	// Refused says why other claims are not recovered.
	Refused  []string `json:"refused,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	sealed sealed
	// offline is nil if the claims are new, and operation if no volume is touched.
	offline   *offline.Plan
	operation *restoring
	downloads []*download
	// The rest is for new claims.
	clones  []*clone
	refused []error
	timeout time.Duration
}

// RestoreVolume is one volume of a restore.
type RestoreVolume struct {
	Namespace string `json:"namespace"`
	// Claim receives the snapshot.
	Claim string   `json:"claim"`
	From  Snapshot `json:"from"`
	// Size is the volume's afterwards. A volume never shrinks.
	Size int64 `json:"size"`
	// Host and Storage say where a new claim's volume is.
	Host    string `json:"host,omitempty"`
	Storage string `json:"storage,omitempty"`
	// Copied means that the bytes come from another volume or a backup. A new claim
	// without it takes over a disk.
	Copied bool `json:"copied,omitempty"`
	// UndoCopy names the snapshot that keeps what the volume held.
	UndoCopy string `json:"undoCopy,omitempty"`
	// GrowsFrom is the size of the snapshot's filesystem, if that is smaller than
	// Size. The kubelet is then told to grow it when it next mounts the volume.
	GrowsFrom int64 `json:"growsFrom,omitempty"`
	// Swapped means that an earlier run has put the snapshot in place, and that
	// what was written since stays.
	Swapped bool `json:"swapped,omitempty"`
	// Deleted means that the volume is gone, so an abort has nothing to put back.
	Deleted bool `json:"deleted,omitempty"`
}

// PlanRestore checks that a restore can be done, and changes nothing. If the
// same restore is unfinished, the plan is to finish it; if another is, the
// error matches [ErrBusy].
func (c *Client) PlanRestore(ctx context.Context, opts RestoreOptions) (*RestorePlan, error) {
	choice, err := opts.choice()
	if err != nil {
		return nil, err
	}
	s, err := c.survey(ctx, opts.Selection)
	if err != nil {
		return nil, err
	}
	if opts.From != nil {
		if err := s.readBackups(ctx, opts.From); err != nil {
			return nil, err
		}
	}
	if opts.To != "" {
		return s.planRestoreToNewClaims(ctx, opts, choice)
	} else if opts.Place != (Place{}) {
		return nil, errors.New("a claim is restored where its volume is; another class, host or storage is for a new claim")
	}
	claims, err := s.selected(ctx)
	if err != nil {
		return nil, err
	}
	var picked map[string]located
	if opts.From != nil {
		if picked, err = s.pickBackups(ctx, claims, opts); err != nil {
			return nil, err
		}
		// From here on it is the restore of a staged snapshot, which needs no archive to be finished.
		opts.Snapshot = stagedName(picked[claims[0]])
		choice = journal.Choice{Snapshot: opts.Snapshot}
	}
	same, replaced, err := s.earlierRestores(ctx, claims, opts, choice)
	if err != nil {
		return nil, err
	}

	plan := &RestorePlan{}
	var members []*member
	if same != nil {
		plan.Unfinished = new(c.operationOf(same))
		if members, err = s.resume(ctx, same); err == nil {
			err = c.checkStillMeant(members, opts)
		}
	} else {
		members, picked, err = s.newRestore(ctx, plan, claims, picked, opts, choice)
	}
	if err != nil {
		return nil, err
	}
	plan.Volumes = s.describeMembers(members)
	for i, m := range members {
		v := &plan.Volumes[i]
		v.UndoCopy = storage.UndoName(m.Journal.Spec.ID)
		_, kept := m.find(v.UndoCopy)
		v.Swapped = kept || m.Released()
		from, _ := m.find(v.From.Name)
		v.GrowsFrom = growsFrom(m.pv, from, v.Size)
		if source, found := picked[m.key]; found && source.isElsewhere(m.volume) {
			v.From, v.Copied = source.Snapshot, true
		}
	}
	if same == nil {
		if err := s.warnOfSplitPods(ctx, members); err != nil {
			return nil, err
		}
	}
	stops := slices.ContainsFunc(members, holding)
	return s.completeRestore(ctx, plan, offline.Request{Replaces: replaced}, members, func(*member) bool { return stops }, opts.StopOptions)
}

// completeRestore adds what the plans to restore and to abort have in common.
func (s *survey) completeRestore(ctx context.Context, plan *RestorePlan, request offline.Request, members []*member, stops func(*member) bool, opts StopOptions) (_ *RestorePlan, err error) {
	if plan.Outdated = s.outdated(ctx, members); plan.Outdated {
		request.Abort, stops = true, func(*member) bool { return false }
	} else if members[0].Journal.Spec.Operation == journal.Restore {
		plan.operation = &restoring{clusterID: s.clusterID, volumes: map[string]*volume{}, growsFrom: map[string]int64{}}
		for i, m := range members {
			plan.operation.volumes[m.key], plan.operation.growsFrom[m.key] = m.volume, plan.Volumes[i].GrowsFrom
		}
	}
	if plan.offline, plan.Stop, err = s.planStop(ctx, request, members, stops, opts); err != nil {
		return nil, err
	}
	plan.Warnings = s.warnings
	plan.sealed = seal(plan)
	return plan, nil
}

// outdated reports whether every host is further on than its journal can know.
// If one cannot be asked, the run finds that out, and the host guards the volume.
func (s *survey) outdated(ctx context.Context, members []*member) bool {
	all := true
	for _, m := range members {
		spec := &m.Journal.Spec
		if m.Journal.UID == "" || spec.Operation != journal.Restore || m.Gone || m.store.err != nil {
			return false
		}
		host, err := m.Store.Progress(ctx, storage.Restore{ID: spec.ID, Epoch: spec.Epoch, Volume: m.handle.Disk})
		// A run that is alive writes its journal before it goes on.
		if err != nil || !s.client.journals.Unchanged(ctx, m.Journal) {
			return false
		}
		ended := host.Finished || !spec.Aborting && (host.Aborted || host.Swapped && !spec.Phase.Reached(journal.Working))
		all, spec.Epoch = all && ended, max(spec.Epoch, host.Epoch)
	}
	return all
}

// warnOfSplitPods names the claims that a pod mounts beside those that are restored.
func (s *survey) warnOfSplitPods(ctx context.Context, members []*member) error {
	restored, existing := map[string][]string{}, map[string][]string{}
	for _, m := range members {
		restored[m.Journal.Namespace] = append(restored[m.Journal.Namespace], m.Journal.Name)
	}
	for _, claim := range s.claims {
		existing[claim.Namespace] = append(existing[claim.Namespace], claim.Name)
	}
	for _, namespace := range slices.Sorted(maps.Keys(restored)) {
		groups, err := s.client.workloads(namespace).MountedTogether(ctx, existing[namespace])
		if err != nil {
			return err
		}
		isRestored := func(name string) bool { return slices.Contains(restored[namespace], name) }
		for _, group := range groups {
			slices.Sort(group)
			if i, others := slices.IndexFunc(group, isRestored), slices.DeleteFunc(slices.Clone(group), isRestored); i >= 0 && len(others) > 0 {
				s.warn("%s is restored without %s, which the same pod mounts, so they will be from different times", key(namespace, group[i]), words.List(others, "and"))
			}
		}
	}
	return nil
}

// earlierRestores sorts out the journals that the claims have: one of this very
// restore, or those that may give way to it. Any other is an error.
func (s *survey) earlierRestores(ctx context.Context, claims []string, opts RestoreOptions, choice journal.Choice) (same *journal.Journal, replaced []*journal.Journal, err error) {
	for _, claim := range claims {
		j := s.journals[claim]
		if j == nil {
			continue
		}
		if j.Spec.Operation != journal.Restore || j.Spec.Aborting {
			return nil, nil, s.client.busy(j)
		}
		if j.Spec.Choice == choice || j.Spec.Snapshot == opts.Snapshot {
			if slices.ContainsFunc(claims, func(claim string) bool { return !slices.Contains(j.Spec.Claims, claim) }) {
				return nil, nil, s.client.busy(j)
			}
			return j, nil, nil
		}
		if err := s.widen(ctx, j); err != nil {
			return nil, nil, err
		}
		// Pods that never get Ready must not stand in the way of the next try.
		present, _ := s.journalsOf(j)
		for _, one := range present {
			mayGiveWay := one.Spec.Phase == journal.NotReady || one.Spec.Phase == journal.Starting && (opts.Undo || one.Spec.Choice.Latest)
			if !mayGiveWay || one.Spec.Aborting {
				return nil, nil, s.client.busy(one)
			}
		}
		replaced = append(replaced, j)
	}
	return nil, replaced, nil
}

// givesWay reports whether the journal that earlierRestores let pass yields to the
// chosen snapshot. A restore of the latest at Starting may still be running, so it yields only
// to an undo, or to a snapshot that is newer than the one that it found.
func givesWay(j *journal.Journal, v *volume, chosen string, opts RestoreOptions) bool {
	position := func(name string) int {
		return slices.IndexFunc(v.snapshots(), func(s storage.Snapshot) bool { return s.Name == name })
	}
	return j.Spec.Phase == journal.NotReady || opts.Undo || position(chosen) > position(j.Spec.Snapshot)
}

// checkStillMeant refuses to guess. A restore that has let its pods back can linger
// unnoticed for weeks, and by then "the latest" may be meant as a new one.
func (c *Client) checkStillMeant(members []*member, opts RestoreOptions) error {
	j := members[0].Journal
	if !opts.Latest || opts.Snapshot != "" || slices.ContainsFunc(members, holding) {
		return nil
	}
	candidates := map[string][]storage.Snapshot{}
	for _, m := range members {
		if err := cmp.Or(m.store.err, opts.checkChoosable(m.store)); err != nil {
			return fmt.Errorf("claim %s: cannot tell whether the latest snapshot is still %s: %w\nTo finish that restore: %s", m.key, j.Spec.Snapshot, err, c.operationOf(j).FinishCommand)
		}
		candidates[m.key] = m.snapshots()
	}
	from, _ := members[0].find(j.Spec.Snapshot)
	newest, _, err := opts.choose(candidates)
	if latest, _ := members[0].find(newest); err == nil && newest != j.Spec.Snapshot && !latest.Created.Before(from.Created) {
		return fmt.Errorf("claim %s: %w: the latest snapshot was %s when it was restored, and is %s now.\nTo finish that restore: %s\nTo restore the newer:   %s",
			j.Claim(), ErrBusy, j.Spec.Snapshot, newest, c.operationOf(j).FinishCommand, c.command("restore", j.Spec.Claims, "--snapshot", newest))
	}
	return nil
}

var errNoClaims = fmt.Errorf("a claim of the Proxmox CSI driver that matches: %w", ErrNotFound)

func (s *survey) describeMembers(members []*member) []RestoreVolume {
	volumes := make([]RestoreVolume, len(members))
	for i, m := range members {
		spec := m.Journal.Spec
		// A run that is taken over is planned even if its host cannot be asked.
		from, _ := m.find(spec.Snapshot)
		from.Name, from.Volume = spec.Snapshot, m.handle.Disk
		volumes[i] = RestoreVolume{
			Namespace: m.Journal.Namespace, Claim: m.Journal.Name, From: s.describe(m.key, m.store, from),
			Size: max(m.store.report.Volumes[m.handle.Disk].Size, from.Size), Deleted: m.gone(),
		}
	}
	return volumes
}
