package snapshot

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/storage"
)

const hostCommandsAtOnce = 4

// RestoreResult says what a restore has changed.
type RestoreResult struct {
	// Volumes are those that now hold the snapshot, or that an abort has put
	// back as they were.
	Volumes []RestoreVolume `json:"volumes"`
	// Downtime runs from the first pod that this run stopped until all were
	// Ready.
	Downtime time.Duration `json:"downtimeNanoseconds"`
	// UndoCommand brings back what the volumes held.
	UndoCommand string `json:"undoCommand,omitempty"`
	// Notes say what is left for the user to do.
	Notes []string `json:"notes,omitempty"`
}

// Restore carries out a plan from [Client.PlanRestore] or [Client.PlanAbort].
// It succeeds only when the pods are Ready again.
//
// If it fails before the volumes are given back, it rolls back and the error
// matches [ErrRolledBack]. If it cannot, or if ctx ends, the error is an
// [*UnfinishedError]. A [*NotReadyError] means that the volumes are restored.
func (c *Client) Restore(ctx context.Context, plan *RestorePlan) (RestoreResult, error) {
	var result RestoreResult
	switch {
	case plan.clone != nil:
		return c.restoreBeside(ctx, plan)
	case plan.run == nil:
		return result, errors.New("the plan must come from PlanRestore or PlanAbort")
	}
	r := plan.run.fresh(c)
	err := r.do(ctx, plan.Abort, func(ctx context.Context) error {
		if plan.Abort {
			return r.abort(ctx, func() { result.Volumes = plan.Volumes })
		}
		if err := r.exchange(ctx); err != nil {
			return err
		}
		result = RestoreResult{Volumes: plan.Volumes, Notes: plan.notes, UndoCommand: c.command("restore", r.claims(), "--undo")}
		return r.restart(ctx)
	})
	result.Downtime = r.downtime()
	return result, err
}

// exchange sees to it that every volume is swapped, exactly once.
func (r *run) exchange(ctx context.Context) error {
	if r.some((*member).released) {
		// No volume is released before all are swapped.
		return nil
	}
	r.report(r.members, progress.Working, "preparing snapshot %s on the host", r.members[0].journal.Spec.Snapshot)
	err := onHosts(r.members, func(m *member) (err error) {
		m.swapped, err = m.pool.store.Prepare(ctx, r.request(m))
		return err
	})
	if err != nil && r.some((*member).atWork) {
		// An earlier run may have done it all. That is not undone for a hiccup.
		return r.unfinished(ctx, err)
	}
	if err == nil && r.some(func(m *member) bool { return !m.swapped }) {
		if err = r.stop(ctx, r.members); err == nil {
			err = r.swap(ctx)
		}
	}
	if err != nil {
		return r.giveUp(ctx, err)
	}
	return nil
}

func (r *run) swap(ctx context.Context) error {
	return onHosts(r.where(func(m *member) bool { return !m.swapped }), func(m *member) error {
		r.report([]*member{m}, progress.Working, "swapping in snapshot %s", m.journal.Spec.Snapshot)
		_, err := m.pool.store.Swap(ctx, r.request(m))
		return err
	})
}

// restart lets the pods back. The journals stay until those are Ready, or a
// rerun would restore again over what they have written.
func (r *run) restart(ctx context.Context) error {
	if err := r.release(ctx, nil); err != nil {
		return r.unfinished(ctx, err)
	}
	err := r.awaitPods(ctx, serving, r.opts.Timeout)
	if _, ok := errors.AsType[*NotReadyError](err); ok {
		if markErr := r.enter(ctx, r.members, journal.NotReady); markErr != nil {
			return r.unfinished(ctx, errors.Join(err, markErr))
		}
		undo := r.client.command("restore", r.claims(), "--undo")
		if spec := r.members[0].journal.Spec; spec.Request == "--undo" {
			// That would be this very command, which only waits again.
			undo = r.client.command("restore", r.claims(), "--snapshot", storage.UndoName(spec.ID))
		}
		return fmt.Errorf("the snapshot is restored, but %w\nTo wait again: %s\nTo undo it:    %s", err, r.client.operationOf(r.members[0].journal).FinishCommand, undo)
	}
	if err != nil {
		return r.unfinished(ctx, err)
	}
	if err := r.finish(ctx); err != nil {
		return err
	}
	r.report(r.members, progress.Done, "restored")
	return nil
}

func (r *run) request(m *member) storage.Restore {
	spec := m.journal.Spec
	return storage.Restore{
		ID: spec.ID, Epoch: spec.Epoch, Volume: m.handle.Disk, Identity: spec.Identity, Snapshot: spec.Snapshot,
		Origin: m.origin(r.clusterID, spec.ID, Quiesced),
	}
}

// onHosts starts no command after one has failed, and cuts none short.
func onHosts(members []*member, command func(*member) error) error {
	var (
		running errgroup.Group
		failed  atomic.Bool
	)
	running.SetLimit(hostCommandsAtOnce)
	for _, m := range members {
		running.Go(func() error {
			if failed.Load() {
				return nil
			}
			if err := command(m); err != nil {
				failed.Store(true)
				return fmt.Errorf("claim %s on host %s: %w", m.key, m.pool.host, err)
			}
			return nil
		})
	}
	return running.Wait()
}
