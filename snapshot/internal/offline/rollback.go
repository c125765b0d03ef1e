package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
)

func (r *Run) abort(ctx context.Context) error {
	if err := r.rollBack(ctx); err != nil {
		return r.unfinished(ctx, err)
	}
	r.done = true
	err := r.awaitPods(ctx, readyAsBefore, r.Timeout)
	if err != nil && !isNotReady(err) {
		return r.unfinished(ctx, err)
	}
	if err := r.removeJournals(ctx); err != nil {
		return err
	}
	return err
}

// giveUp rolls a Change back after a failure, and returns the error for the caller.
func (r *Run) giveUp(ctx context.Context, cause error) error {
	if ctx.Err() != nil || takeover(ctx, cause) != nil {
		return r.unfinished(ctx, cause)
	}
	if err := r.rollBackAndStart(ctx); err != nil {
		return r.unfinished(ctx, fmt.Errorf("%w\nRolling back failed too: %w", cause, err))
	}
	if err := r.removeJournals(ctx); err != nil {
		return errors.Join(cause, err)
	}
	if r.Members[0].Journal.Spec.Operation == journal.Move {
		return errors.Join(cause, notMoved{})
	}
	return errors.Join(cause, ErrRolledBack)
}

// putBack ends an Operation that changes no volume, even if ctx has ended.
func (r *Run) putBack(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*r.engine.Short)
	defer cancel()
	if err := r.rollBackAndStart(ctx); err != nil {
		return r.unfinished(ctx, err)
	}
	return r.removeJournals(ctx)
}

func (r *Run) rollBackAndStart(ctx context.Context) error {
	if err := r.rollBack(ctx); err != nil {
		return err
	}
	return r.awaitCreated(ctx)
}

// rollBack puts the volumes back as they were and lifts the fence, from any
// state. The fence stays up while a volume's state is unknown.
func (r *Run) rollBack(ctx context.Context) error {
	if r.change == nil {
		r.Report(r.Active(), StepRollBack, progress.Working, "lifting the fence")
		return r.release(ctx, func(j *journal.Journal) { j.Spec.Aborting, j.Spec.SwapBack = true, false })
	}
	r.Report(r.Members, StepRollBack, progress.Working, "rolling back")
	hostErr := r.change.PrepareRollBack(ctx, r)
	if hostErr != nil && slices.ContainsFunc(r.Members, (*Member).MayBeChanged) {
		// Nothing is marked yet, so it can still be finished instead.
		return hostErr
	}
	if err := r.markAborting(ctx); err != nil {
		return err
	}
	if err := r.stopChanged(ctx); err != nil {
		return err
	}
	rollBack := func(m *Member) error { return r.change.RollBack(ctx, m) }
	if err := OnHosts(Where(r.Members, (*Member).working), rollBack); err != nil {
		return err
	}
	// The others are gone or were never worked on, so the host need only tidy up.
	untidy := Where(r.Members, func(m *Member) bool { return !m.working() && !m.Changed && (m.Gone || m.held()) })
	if hostErr == nil {
		hostErr = OnHosts(untidy, rollBack)
	}
	if hostErr != nil {
		for _, m := range untidy {
			r.Report([]*Member{m}, StepRollBack, progress.Warning, "%s: %v", PreparedCopy(m.Journal), hostErr)
		}
	}
	return r.release(ctx, nil)
}

// PreparedCopy says how to find what an operation may have left on its host.
func PreparedCopy(j *journal.Journal) string {
	return fmt.Sprintf("host %s may still have a copy of %s that was prepared for it, with \"new\" and %q in its name", j.Spec.Host, j.Spec.Handle, j.Spec.ID)
}

func (r *Run) markAborting(ctx context.Context) error {
	for _, m := range Where(r.Members, func(m *Member) bool { return !m.Journal.Spec.Aborting }) {
		err := r.update(ctx, []*Member{m}, func(j *journal.Journal) {
			j.Spec.Aborting = true
			if j.Spec.Phase.Released() && !m.Gone {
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

// stopChanged frees the volumes that must be put back. If that fails before any
// was touched, it gives up the abort rather than the workload.
func (r *Run) stopChanged(ctx context.Context) error {
	changed := Where(r.Members, func(m *Member) bool {
		return !m.Gone && (m.Changed && m.working() || m.Journal.Spec.SwapBack && m.held())
	})
	if len(changed) == 0 {
		return nil
	}
	err := r.stop(ctx, changed)
	touched := slices.ContainsFunc(r.Members, func(m *Member) bool {
		return !m.Gone && (!m.Journal.Spec.SwapBack || m.Journal.Spec.Phase != journal.Stopping)
	})
	if err == nil || touched || ctx.Err() != nil {
		return err
	}
	if releaseErr := r.release(ctx, func(j *journal.Journal) { j.Spec.Aborting, j.Spec.SwapBack = false, false }); releaseErr != nil {
		return errors.Join(err, releaseErr)
	}
	return errors.Join(err, r.awaitCreated(ctx))
}
