package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
)

// Run is one attempt at a plan, on its own copy of the members.
//
// Kubernetes cannot write several journals at once, so two rules stand in for
// that. Every pass over the journals goes in the same order and ends at the
// first refusal, which makes the first journal the lock of the set. And no
// member enters a phase before all active ones have entered the one before, so
// a journal that is missing can be understood from those that remain.
type Run struct {
	Plan
	engine *Engine
	op     Operation
	// change is op, if that is a Change.
	change Change

	done         bool
	skips        []error
	stopWatching func()
	stoppedAt    time.Time
}

// Result says how far a run came.
type Result struct {
	// Done means that the volumes are as the plan wants them, whatever became of
	// the pods.
	Done bool
	// Downtime runs from the first pod that this run stopped until it ended.
	Downtime time.Duration
}

// Run carries out a plan, and succeeds only when the pods are Ready again. An
// abort with a nil Operation touches no volume, and only starts the pods.
func (e *Engine) Run(ctx context.Context, plan *Plan, op Operation) (Result, error) {
	r := &Run{Plan: *plan, engine: e, op: op}
	r.change, _ = op.(Change)
	r.Members = slices.Clone(plan.Members)
	for i, m := range r.Members {
		r.Members[i] = new(*m)
		r.Members[i].Journal = new(*m.Journal)
	}
	err := r.run(ctx)
	result := Result{Done: r.done}
	if !r.stoppedAt.IsZero() {
		result.Downtime = time.Since(r.stoppedAt)
	}
	return result, errors.Join(append(r.skips, err)...)
}

func (r *Run) run(ctx context.Context) error {
	for _, step := range []func(context.Context) error{r.checkClaims, r.installFence, r.begin} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	// The context ends if another run takes the journals over.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r.watchForTakeover(ctx, cancel)
	defer r.stopWatching()

	work := r.read
	switch {
	case r.Abort:
		work = r.abort
	case r.change != nil:
		work = r.write
	}
	err := work(ctx)
	if isNotReady(err) {
		r.Report(r.Active(), StepStart, progress.Failed, "the volume is done, but its pods are not Ready")
	} else if err != nil {
		r.Report(r.Active(), "", progress.Failed, "stopped")
	}
	return err
}

// write runs a Change. The journals stay until the pods are Ready, or a rerun
// would do it again over what they have written.
func (r *Run) write(ctx context.Context) error {
	// No volume is released before all are changed.
	if !slices.ContainsFunc(r.Members, (*Member).Released) {
		stop, err := r.op.Prepare(ctx, r)
		if err != nil && slices.ContainsFunc(r.Members, (*Member).working) {
			// An earlier run may have done it all. That is not undone for a temporary fault.
			return r.unfinished(ctx, err)
		}
		if err == nil {
			err = r.work(ctx, stop)
		}
		if err != nil {
			return r.giveUp(ctx, err)
		}
	}
	r.done = true
	if err := r.release(ctx, nil); err != nil {
		return r.unfinished(ctx, err)
	}
	err := r.awaitPods(ctx, allReady, r.Timeout)
	if isNotReady(err) {
		markErr := r.enter(ctx, r.Members, journal.NotReady)
		if markErr == nil {
			return err
		}
		err = errors.Join(err, markErr)
	}
	if err != nil {
		return r.unfinished(ctx, err)
	}
	if err := r.removeJournals(ctx); err != nil {
		return err
	}
	if err := OnHosts(r.Members, func(m *Member) error { return r.change.Finish(ctx, m) }); err != nil {
		r.Report(r.Members[:1], StepStart, progress.Warning, "it has finished, but the host could not record that: %v", err)
	}
	return nil
}

// read runs an Operation that leaves the volumes as they are.
func (r *Run) read(ctx context.Context) error {
	stop, err := r.op.Prepare(ctx, r)
	if err == nil {
		err = r.work(ctx, stop)
	}
	if lost := takeover(ctx, err); lost != nil {
		return lost
	}
	if err != nil || ctx.Err() != nil {
		return errors.Join(err, r.putBack(ctx))
	}
	r.done = true
	if err = r.release(ctx, nil); err == nil {
		err = r.awaitPods(ctx, readyAsBefore, r.Timeout)
	}
	if err != nil && !isNotReady(err) {
		return errors.Join(err, r.putBack(ctx))
	}
	return errors.Join(err, r.removeJournals(ctx))
}

func (r *Run) work(ctx context.Context, stop bool) error {
	if stop {
		if err := r.stop(ctx, r.Active()); err != nil {
			return err
		}
	}
	return r.op.Work(ctx, r)
}

// skip leaves a member out of a partial run. In any other, it returns the error.
func (r *Run) skip(m *Member, err error) error {
	err = fmt.Errorf("claim %s: %w", m.Key(), err)
	if !r.Partial {
		return err
	}
	m.skipped, r.skips = true, append(r.skips, err)
	r.Report([]*Member{m}, "", progress.Failed, "left out")
	return nil
}

// unfinished explains an error that leaves the journals in place.
func (r *Run) unfinished(ctx context.Context, err error) error {
	return r.unfinishedAt(ctx, r.Members[len(r.Members)-1], err)
}

func (r *Run) unfinishedAt(ctx context.Context, m *Member, err error) error {
	if lost := takeover(ctx, err); lost != nil {
		return lost
	}
	return r.engine.Unfinished(m.Journal, err)
}

// Report sends an event for each of the members.
func (r *Run) Report(members []*Member, step progress.Step, state progress.State, format string, args ...any) {
	for _, m := range members {
		r.engine.OnEvent.In(step).Report(m.Key(), state, format, args...)
	}
}
