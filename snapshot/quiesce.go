package snapshot

import (
	"context"
	"errors"
	"slices"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// quiesce takes the snapshots with the pods stopped. The volumes are never at
// risk, so whatever goes wrong the pods are let back, even when ctx ends: a
// schedule that is told to stop has nobody to run it again.
func (r *run) quiesce(ctx context.Context, plan *CreatePlan) ([]Snapshot, error) {
	snapshots, cause := r.takeStopped(ctx, plan)
	if lost := takeover(ctx, cause); lost != nil {
		return snapshots, lost
	}
	if cause != nil || ctx.Err() != nil {
		return snapshots, errors.Join(cause, r.putBack(ctx))
	}
	err := r.release(ctx, nil)
	if err == nil {
		err = r.awaitPods(ctx, asBefore, r.opts.Timeout)
	}
	if _, notReady := errors.AsType[*NotReadyError](err); err != nil && !notReady {
		return snapshots, errors.Join(err, r.putBack(ctx))
	}
	if err = errors.Join(err, r.finish(ctx)); err == nil {
		r.report(r.members, progress.Done, "took snapshot %s", plan.Name)
	}
	return snapshots, err
}

func (r *run) putBack(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*putBackTimeout)
	defer cancel()
	err := r.rollBack(ctx)
	if err == nil {
		err = r.letBack(ctx)
	}
	if err != nil {
		return r.unfinished(ctx, err)
	}
	return r.finish(ctx)
}

// takeStopped takes those snapshots that no earlier run has taken.
func (r *run) takeStopped(ctx context.Context, plan *CreatePlan) ([]Snapshot, error) {
	var reports map[*pool]storage.Report
	if r.some((*member).atWork) || r.some((*member).released) {
		var err error
		if reports, err = inspect(ctx, r.members); err != nil {
			return nil, err
		}
	}
	earlier := plan.among(plan.volumes, func(p *pool) []storage.Snapshot { return reports[p].Snapshots })
	missing := slices.DeleteFunc(slices.Clone(plan.volumes), func(v *volume) bool { return hasSnapshot(reports[v.pool], v.handle.Disk, plan.Name) })
	if len(missing) == 0 || r.some((*member).released) {
		return earlier, nil
	}
	if err := r.stop(ctx, r.members); err != nil {
		return earlier, err
	}
	taken, err := r.client.take(ctx, plan, missing, r.members[0].journal.Spec.ID)
	return append(earlier, taken...), err
}
