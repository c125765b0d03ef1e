package snapshot

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// PlanAbort plans to roll back the unfinished restore or quiesced snapshot that
// the chosen claims are in, for its whole set. [Client.Restore] carries it out.
// If pods have written to a restored volume, that is kept as an undo copy. Of
// a volume that has been deleted, only what was prepared for it is removed.
func (c *Client) PlanAbort(ctx context.Context, selection Selection, opts StopOptions) (*RestorePlan, error) {
	s, err := c.survey(ctx, selection)
	if err != nil {
		return nil, err
	}
	claims, err := s.selected(ctx)
	if err != nil {
		return nil, err
	}
	members, err := s.toAbort(ctx, claims)
	if err != nil {
		return nil, err
	}
	stopping := slices.DeleteFunc(slices.Clone(members), func(m *member) bool {
		untouched := m.atWork() && !m.journal.Spec.SwapBack && !m.mayHaveSwapped(m.pool.report)
		return m.journal.Spec.Operation != journal.Restore || !m.needsHostToAbort() || untouched
	})
	plan := &RestorePlan{Abort: true, Volumes: s.describeMembers(members)}
	if members[0].journal.UID != "" {
		plan.Unfinished = new(c.operationOf(members[0].journal))
	}
	if plan.run, plan.Stop, err = s.planRun(ctx, members, stopping, opts); err != nil {
		return nil, err
	}
	plan.Warnings = s.warnings
	return plan, nil
}

func (s *survey) toAbort(ctx context.Context, claims []string) ([]*member, error) {
	i := slices.IndexFunc(claims, func(claim string) bool { return s.journals[claim] != nil })
	if i < 0 {
		return s.interrupted(ctx, claims)
	}
	first := s.journals[claims[i]]
	if err := s.widen(ctx, first); err != nil {
		return nil, err
	}
	for _, claim := range claims {
		if other := s.journals[claim]; other != nil && other.Spec.ID != first.Spec.ID {
			return nil, fmt.Errorf("%s and %s are in different operations; abort one at a time, beginning with: %s", first.Claim(), claim, s.client.operationOf(first).AbortCommand)
		}
	}
	present, missing := s.journalsOf(first)
	if spec := first.Spec; len(missing) > 0 && spec.Operation == journal.Restore && spec.Phase.Released() && !spec.Aborting {
		s.warn("part of the set had finished, and stays restored; undo that with: %s", s.client.command("restore", missing, "--undo"))
	}
	var members []*member
	for _, j := range present {
		m, err := s.memberOf(j)
		if err != nil {
			return nil, err
		}
		members = append(members, m)
	}
	s.inspect(ctx)
	return members, nil
}

// interrupted finds a swap that died halfway and whose journal was then removed.
func (s *survey) interrupted(ctx context.Context, claims []string) ([]*member, error) {
	volumes, problems := s.locateAll(claims)
	s.inspect(ctx)
	for _, v := range volumes {
		problems = append(problems, v.pool.err)
		if id := v.pool.report.Interrupted[v.handle.Disk]; id != "" {
			m := s.draft(v, journal.Spec{ID: id, Operation: journal.Restore, Request: "--abort", Claims: []string{v.key}})
			// The lost journal's epoch is unknown, so this one outranks any.
			m.journal.Spec.Epoch, m.journal.Spec.Aborting, m.journal.Spec.Identity = math.MaxInt32, true, ""
			m.journal.Enter(journal.Working)
			return []*member{m}, nil
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("an unfinished restore: %w; one that has finished is taken back with --undo", ErrNotFound)
}

func (m *member) mayHaveSwapped(report storage.Report) bool {
	id := m.journal.Spec.ID
	return report.Interrupted[m.handle.Disk] == id || hasSnapshot(report, m.handle.Disk, storage.UndoName(id))
}

// needsHostToAbort reports whether the journal allows that the volume is not as
// it was.
func (m *member) needsHostToAbort() bool {
	if m.gone() {
		return false
	}
	if m.released() {
		return !m.journal.Spec.Aborting
	}
	return m.atWork() || m.journal.Spec.SwapBack
}

// abort calls rolledBack once the volumes are as they were.
func (r *run) abort(ctx context.Context, rolledBack func()) error {
	if err := r.rollBack(ctx); err != nil {
		return r.unfinished(ctx, err)
	}
	rolledBack()
	err := r.awaitPods(ctx, asBefore, r.opts.Timeout)
	if _, notReady := errors.AsType[*NotReadyError](err); err != nil && !notReady {
		return r.unfinished(ctx, err)
	}
	if err := r.finish(ctx); err != nil {
		return err
	}
	if err != nil {
		return fmt.Errorf("it is rolled back, but %w", err)
	}
	r.report(r.members, progress.Done, "rolled back")
	return nil
}

// giveUp rolls back after a failure, and returns the error for the caller.
func (r *run) giveUp(ctx context.Context, cause error) error {
	if ctx.Err() != nil || takeover(ctx, cause) != nil {
		return r.unfinished(ctx, cause)
	}
	err := r.rollBack(ctx)
	if err == nil {
		err = r.letBack(ctx)
	}
	if err != nil {
		return r.unfinished(ctx, fmt.Errorf("%w\nRolling back failed too: %w", cause, err))
	}
	if err := r.finish(ctx); err != nil {
		return errors.Join(cause, err)
	}
	return errors.Join(cause, ErrRolledBack)
}

// rollBack puts the volumes back as they were and lifts the fence, from any
// state. The fence stays up while a volume's state is unknown.
func (r *run) rollBack(ctx context.Context) error {
	r.report(r.members, progress.Working, "rolling back")
	if r.members[0].journal.Spec.Operation == journal.Quiesce {
		return r.release(ctx, func(j *journal.Journal) { j.Spec.Aborting = true })
	}
	reports, err := inspect(ctx, r.members)
	if err == nil {
		// The way back takes room, and time that need not be downtime.
		swapped := r.where(func(m *member) bool { return m.needsHostToAbort() && m.mayHaveSwapped(reports[m.pool]) })
		err = onHosts(swapped, func(m *member) error { return m.pool.store.PrepareAbort(ctx, r.request(m)) })
	}
	if err != nil && r.some((*member).needsHostToAbort) {
		// Nothing is marked yet, so it can still be finished instead.
		return err
	}
	hostsAnswer := err == nil
	if err := r.markAborting(ctx); err != nil {
		return err
	}
	for _, m := range r.members {
		m.swapped = !m.gone() && (m.journal.Spec.SwapBack || m.mayHaveSwapped(reports[m.pool]))
	}
	if err := r.stopForSwapBack(ctx); err != nil {
		return err
	}
	abort := func(m *member) error {
		request := r.request(m)
		if m.gone() {
			return m.pool.store.Discard(ctx, request)
		}
		if !m.journal.Spec.SwapBack {
			request.Extra[keyRolledBack] = "1"
		}
		return m.pool.store.Abort(ctx, request)
	}
	if err := onHosts(r.where((*member).atWork), abort); err != nil {
		return err
	}
	// The others are gone or were never let near a swap, so the host need only tidy up.
	untidy := r.where(func(m *member) bool { return !m.atWork() && !m.swapped && (m.gone() || !m.released()) })
	if hostsAnswer {
		err = onHosts(untidy, abort)
	}
	if err != nil {
		for _, m := range untidy {
			r.report([]*member{m}, progress.Warning, "the prepared copy %s may remain in storage %s: %v", m.pool.store.PreparedName(r.request(m)), m.pool, err)
		}
	}
	return r.release(ctx, nil)
}

func (r *run) markAborting(ctx context.Context) error {
	for _, m := range r.where(func(m *member) bool { return !m.journal.Spec.Aborting }) {
		err := r.update(ctx, m, func(j *journal.Journal) {
			j.Spec.Aborting = true
			if j.Spec.Phase.Released() && !m.gone() {
				j.Spec.SwapBack = true
				j.Enter(journal.Stopping)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// stopForSwapBack frees the volumes that must be swapped back. If that fails
// before any was touched, it gives up the abort rather than the workload.
func (r *run) stopForSwapBack(ctx context.Context) error {
	swapped := r.where(func(m *member) bool {
		return m.swapped && (m.atWork() || m.journal.Spec.SwapBack && !m.released())
	})
	if len(swapped) == 0 {
		return nil
	}
	err := r.stop(ctx, swapped)
	touched := r.some(func(m *member) bool { return !m.gone() && (!m.journal.Spec.SwapBack || m.phase() != journal.Stopping) })
	if err == nil || touched || ctx.Err() != nil {
		return err
	}
	if releaseErr := r.release(ctx, func(j *journal.Journal) { j.Spec.Aborting, j.Spec.SwapBack = false, false }); releaseErr != nil {
		return errors.Join(err, releaseErr)
	}
	return errors.Join(err, r.letBack(ctx))
}
