package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// checkClaims refuses a claim that has only the name of the one in the plan.
func (r *Run) checkClaims(ctx context.Context) error {
	for _, m := range Where(r.Active(), func(m *Member) bool { return m.Claim != nil }) {
		claim, err := r.engine.Kube.CoreV1().PersistentVolumeClaims(m.Claim.Namespace).Get(ctx, m.Claim.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && claim.UID != m.Claim.UID {
			err = r.skip(m, fmt.Errorf("it has been deleted or replaced: %w", ErrStalePlan))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Run) installFence(ctx context.Context) error {
	if len(r.Install) == 0 {
		return nil
	}
	r.Report(r.Active(), StepPrepare, progress.Working, "installing the restore fence")
	switch err := fence.Install(ctx, r.engine.Config); {
	case err != nil && !errors.Is(err, fence.ErrNoPolicy):
		return fmt.Errorf("%w; a cluster administrator can install it with: %s | %s",
			err, r.engine.Commands.Plugin("snapshot manifests fence"), r.engine.Commands.Kubectl("apply", "-f", "-"))
	case err != nil && !r.Scale:
		r.Scale = true
		r.Report(r.Members[:1], StepPrepare, progress.Warning, "%v; %s", err, scalingWarning)
	}
	return nil
}

// begin writes or takes over every member's journal.
func (r *Run) begin(ctx context.Context) error {
	journals := r.engine.journals()
	for _, j := range r.Replaces {
		if !slices.Contains(Keys(r.Members), j.Claim()) {
			continue
		}
		if err := journals.Delete(ctx, j); err != nil {
			return err
		}
	}
	created := Where(r.Members, func(m *Member) bool { return m.Journal.UID == "" })
	err := r.takeAll(ctx)
	for _, m := range created {
		if err != nil && m.Journal.UID != "" {
			// One that stays fences nothing, and a rerun goes on from it.
			_ = journals.Delete(ctx, m.Journal)
		}
	}
	return err
}

func (r *Run) takeAll(ctx context.Context) error {
	for _, m := range r.Members {
		if err := r.take(ctx, m); err != nil {
			return err
		}
	}
	// Creating a journal succeeds even after another run has finished the set.
	return r.engine.journals().Check(ctx, r.Members[0].Journal)
}

func (r *Run) take(ctx context.Context, m *Member) error {
	overtaken := func(how string) error {
		return fmt.Errorf("claim %s: %w, and %s since the plan was made: %w", m.Key(), ErrBusy, how, ErrStalePlan)
	}
	if m.Journal.UID == "" {
		m.Journal.Spec.Holder = r.engine.Holder
		err := r.engine.journals().Create(ctx, m.Journal)
		if apierrors.IsAlreadyExists(err) {
			return overtaken("has begun")
		}
		return err
	}
	r.Report([]*Member{m}, StepPrepare, progress.Working, "taking over from %s at %s", m.Journal.Spec.Holder, m.Journal.Spec.Phase)
	return r.engine.journals().TakeOver(ctx, m.Journal, r.engine.Holder, func(now journal.Spec) error {
		switch {
		case r.change == nil:
		case now.Aborting && !r.Abort:
			return overtaken("has been aborted")
		case r.Abort && m.held() && now.Phase.Released() && !now.Aborting:
			// Rolling back would now stop pods, and take away what they have written.
			return overtaken("has started its pods")
		}
		return nil
	})
}

func (r *Run) watchForTakeover(ctx context.Context, lost context.CancelCauseFunc) {
	watching, stop := context.WithCancel(ctx)
	ended, first := make(chan struct{}), *r.Members[0].Journal
	go func() {
		defer close(ended)
		if err := r.engine.journals().AwaitTakeover(watching, first); errors.Is(err, storage.ErrTakenOver) {
			lost(err)
		}
	}()
	r.stopWatching = func() { stop(); <-ended }
}

// takeover returns an ErrTakenOver if that is what lies behind err.
func takeover(ctx context.Context, err error) error {
	switch {
	case errors.Is(context.Cause(ctx), storage.ErrTakenOver):
		return context.Cause(ctx)
	case errors.Is(err, storage.ErrTakenOver):
		return err
	}
	return nil
}

// enter brings the members that are not there yet to a phase.
func (r *Run) enter(ctx context.Context, members []*Member, phase journal.Phase) error {
	behind := Where(members, func(m *Member) bool { return !m.Journal.Spec.Phase.Reached(phase) })
	return r.update(ctx, behind, func(j *journal.Journal) { j.Enter(phase) })
}

// Note changes a member's journal. It fails in a run that has been taken over.
func (r *Run) Note(ctx context.Context, m *Member, change func(*journal.Journal)) error {
	return r.update(ctx, []*Member{m}, change)
}

func (r *Run) update(ctx context.Context, members []*Member, change func(*journal.Journal)) error {
	for _, m := range members {
		if err := r.engine.journals().Update(ctx, m.Journal, change); err != nil {
			return err
		}
	}
	return nil
}

// removeJournals ends the operation: after it, the same request is a new one.
func (r *Run) removeJournals(ctx context.Context) error {
	r.stopWatching()
	for _, m := range r.Members {
		if err := r.engine.journals().Delete(ctx, m.Journal); err != nil {
			return r.unfinishedAt(ctx, m, err)
		}
	}
	return nil
}
