package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubepve/kubepve/snapshot/internal/journal"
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
	// To names a new claim in the same namespace that gets the snapshot. The
	// original is not touched, and need not exist any more.
	To string
	StopOptions
}

// RestorePlan is what [Client.Restore] will do.
type RestorePlan struct {
	Volumes []RestoreVolume `json:"volumes"`
	// Abort means that the operation is rolled back.
	Abort bool `json:"abort,omitempty"`
	// Unfinished is the operation that is taken over, if there is one.
	Unfinished *Operation `json:"unfinished,omitempty"`
	// Stop is nil if no pod needs to be kept away.
	Stop     *Stop    `json:"stop,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	run   *run
	clone *clone
	notes []string
}

// RestoreVolume is one volume of a restore.
type RestoreVolume struct {
	Namespace string `json:"namespace"`
	// Claim receives the snapshot.
	Claim string   `json:"claim"`
	From  Snapshot `json:"from"`
	// Size is the volume's afterwards. A volume never shrinks.
	Size int64 `json:"size"`
	// UndoCopy names the snapshot that keeps what the volume held.
	UndoCopy string `json:"undoCopy,omitempty"`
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
	request, err := opts.request()
	if err != nil {
		return nil, err
	}
	s, err := c.survey(ctx, opts.Selection)
	if err != nil {
		return nil, err
	}
	if opts.To != "" {
		return s.planBeside(ctx, opts, request)
	}
	claims, err := s.selected(ctx)
	if err != nil {
		return nil, err
	}
	same, replaced, err := s.earlierRestores(ctx, claims, opts, request)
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
		members, err = s.newRestore(ctx, claims, opts, request)
	}
	if err != nil {
		return nil, err
	}
	stopping := members
	if !slices.ContainsFunc(members, func(m *member) bool { return !m.released() }) {
		stopping = nil
	}
	if plan.run, plan.Stop, err = s.planRun(ctx, members, stopping, opts.StopOptions); err != nil {
		return nil, err
	}
	plan.run.replaced, plan.Volumes = replaced, s.describeMembers(members)
	for i, m := range members {
		v := &plan.Volumes[i]
		v.UndoCopy = storage.UndoName(m.journal.Spec.ID)
		_, kept := m.find(v.UndoCopy)
		v.Swapped = kept || m.released()
		if note := growthNote(m.pv, *v); note != "" {
			plan.notes = append(plan.notes, note)
		}
	}
	plan.Warnings = slices.Concat(s.warnings, plan.notes)
	return plan, nil
}

// earlierRestores sorts out the journals that the claims have: one of this very
// restore, or those that may give way to it. Any other is an error.
func (s *survey) earlierRestores(ctx context.Context, claims []string, opts RestoreOptions, request string) (same *journal.Journal, replaced []*journal.Journal, err error) {
	for _, claim := range claims {
		j := s.journals[claim]
		if j == nil {
			continue
		}
		if j.Spec.Operation != journal.Restore || j.Spec.Aborting {
			return nil, nil, s.client.busy(j)
		}
		if j.Spec.Request == request || j.Spec.Snapshot == opts.Snapshot {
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
			mayGiveWay := one.Spec.Phase == journal.NotReady || one.Spec.Phase == journal.Starting && (opts.Undo || one.Spec.Request == requestLatest)
			if !mayGiveWay || one.Spec.Aborting {
				return nil, nil, s.client.busy(one)
			}
		}
		replaced = append(replaced, j)
	}
	return nil, replaced, nil
}

// givesWay reports whether the journal that earlierRestores let pass yields to the
// chosen snapshot. A --latest at Starting may still be running, so it yields only
// to an undo, or to a snapshot that is newer than the one that it found.
func givesWay(j *journal.Journal, v *volume, chosen string, opts RestoreOptions) bool {
	position := func(name string) int {
		return slices.IndexFunc(v.snapshots(), func(s storage.Snapshot) bool { return s.Name == name })
	}
	return j.Spec.Phase == journal.NotReady || opts.Undo || position(chosen) > position(j.Spec.Snapshot)
}

// checkStillMeant refuses to guess. A restore that has let its pods back can linger
// unnoticed for weeks, and by then --latest may be meant as a new one.
func (c *Client) checkStillMeant(members []*member, opts RestoreOptions) error {
	j := members[0].journal
	if !opts.Latest || slices.ContainsFunc(members, func(m *member) bool { return !m.released() }) {
		return nil
	}
	candidates := map[string][]storage.Snapshot{}
	for _, m := range members {
		if err := cmp.Or(m.pool.err, opts.checkChoosable(m.pool)); err != nil {
			return fmt.Errorf("claim %s: cannot tell whether --latest still means %s: %w\nTo finish that restore: %s", m.key, j.Spec.Snapshot, err, c.operationOf(j).FinishCommand)
		}
		candidates[m.key] = m.snapshots()
	}
	if newest, _, err := opts.choose(candidates); err == nil && newest != j.Spec.Snapshot {
		return fmt.Errorf("claim %s: %w: --latest restored %s, and now means %s.\nTo finish that restore: %s\nTo restore the newer:   %s",
			j.Claim(), ErrBusy, j.Spec.Snapshot, newest, c.operationOf(j).FinishCommand, c.command("restore", j.Spec.Claims, "--snapshot", newest))
	}
	return nil
}

func (s *survey) newRestore(ctx context.Context, claims []string, opts RestoreOptions, request string) ([]*member, error) {
	volumes, problems := s.locateAll(claims)
	s.inspect(ctx)
	candidates := map[string][]storage.Snapshot{}
	for _, v := range volumes {
		_, err := v.state()
		err = cmp.Or(err, v.checkCloses("restore to a new claim with --to"), opts.checkChoosable(v.pool))
		problems, candidates[v.key] = append(problems, err), v.snapshots()
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	if len(volumes) == 0 {
		return nil, errNoClaims
	}
	name, warnings, err := opts.choose(candidates)
	if err != nil {
		return nil, s.explainNotFound(err)
	}
	s.warnings = append(s.warnings, warnings...)

	shared := journal.Spec{ID: newID(), Operation: journal.Restore, Request: request, Snapshot: name, Claims: keysOf(volumes)}
	members := make([]*member, len(volumes))
	for i, v := range volumes {
		if j := s.journals[v.key]; j != nil && !givesWay(j, v, name, opts) {
			return nil, s.client.busy(j)
		}
		members[i] = s.draft(v, shared)
		if err := v.pool.report.Space.Check(DefaultMinFree); err != nil {
			s.warn("storage %s: %v", v.pool, err)
		}
	}
	return members, nil
}

var errNoClaims = fmt.Errorf("a claim of the Proxmox CSI driver that matches: %w", ErrNotFound)

func (s *survey) describeMembers(members []*member) []RestoreVolume {
	volumes := make([]RestoreVolume, len(members))
	for i, m := range members {
		spec := m.journal.Spec
		// A run that is taken over is planned even if its host cannot be asked.
		from, _ := m.find(spec.Snapshot)
		from.Name, from.Volume = spec.Snapshot, m.handle.Disk
		volumes[i] = RestoreVolume{
			Namespace: m.journal.Namespace, Claim: m.journal.Name, From: s.describe(m.key, m.pool, from),
			Size: max(m.pool.report.Volumes[m.handle.Disk].Size, from.Size), Deleted: m.gone(),
		}
	}
	return volumes
}

// growthNote says how to grow a filesystem to its volume. The driver does that
// only when it expands a volume, and it expands in steps of 512 MiB.
func growthNote(pv *corev1.PersistentVolume, v RestoreVolume) string {
	isBlock := pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == corev1.PersistentVolumeBlock
	if v.From.Size == 0 || v.Size <= v.From.Size || isBlock {
		return ""
	}
	size := func(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.BinarySI) }
	return fmt.Sprintf("%s keeps its size of %s, but the filesystem in the snapshot has %s. To have the driver grow it, run this once the pod is up: "+
		`kubectl patch pvc %s -n %s -p '{"spec":{"resources":{"requests":{"storage":"%s"}}}}'`,
		key(v.Namespace, v.Claim), size(v.Size), size(v.From.Size), v.Claim, v.Namespace, size(v.Size+512<<20))
}
