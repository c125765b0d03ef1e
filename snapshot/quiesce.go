package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/storage"
)

func (plan *CreatePlan) addQuiesced(ctx context.Context, claims []string, opts CreateOptions) error {
	s := plan.survey
	plan.Consistency = Quiesced
	j, err := s.quiesceToFinish(ctx, claims, opts.Name)
	if err != nil {
		return err
	}
	var (
		members  []*member
		replaced []*journal.Journal
	)
	if j != nil {
		plan.Name, plan.Unfinished = j.Spec.Snapshot, new(plan.survey.client.operationOf(j))
		plan.Named, plan.Schedule = !storage.LooksAutoNamed(plan.Name, j.CreationTimestamp.Add(time.Minute)), ""
		if members, err = s.resume(ctx, j); err != nil {
			return err
		}
		for _, m := range members {
			plan.volumes = append(plan.volumes, m.volume)
		}
		for _, claim := range claims {
			if !slices.Contains(j.Spec.Claims, claim) {
				s.warn("%s is left out: it is not in the set that this run finishes", claim)
			}
		}
	} else {
		if err := plan.add(ctx, claims, opts); err != nil || len(plan.volumes) == 0 {
			return err
		}
		shared := journal.Spec{ID: newID(), Operation: journal.Quiesce, Request: "--quiesce", Snapshot: plan.Name, Claims: keysOf(plan.volumes)}
		for _, v := range plan.volumes {
			members = append(members, s.draft(v, shared))
			if leftover := s.journals[v.key]; leftover != nil {
				replaced = append(replaced, leftover)
			}
		}
	}
	plan.run, plan.Stop, err = s.planRun(ctx, members, slices.DeleteFunc(slices.Clone(members), (*member).released), opts.StopOptions)
	if err != nil {
		return err
	}
	plan.run.replaced = replaced
	return nil
}

// quiesceToFinish returns the journal of a quiesced snapshot that this one goes
// on with. One that has let all its pods back is finished only by its name: a
// schedule must not pass off last night's snapshot as tonight's.
func (s *survey) quiesceToFinish(ctx context.Context, claims []string, name string) (*journal.Journal, error) {
	for _, claim := range claims {
		j := s.journals[claim]
		if j == nil || j.Spec.Operation != journal.Quiesce {
			continue
		}
		if err := s.widen(ctx, j); err != nil {
			return nil, err
		}
		present, _ := s.journalsOf(j)
		holding := slices.ContainsFunc(present, func(one *journal.Journal) bool { return !one.Spec.Phase.Released() })
		switch named := name == j.Spec.Snapshot; {
		case holding && !named && name != "":
			return nil, s.client.busy(j)
		case holding, named && !j.Spec.Aborting:
			return j, nil
		}
	}
	return nil, nil
}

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
	switch {
	case len(missing) == 0:
		return earlier, nil
	case r.some((*member).released):
		return earlier, fmt.Errorf("an earlier run gave up on snapshot %s before %s had it; run the command again for a new one", plan.Name, missing[0].key)
	}
	if err := r.stop(ctx, r.members); err != nil {
		return earlier, err
	}
	taken, err := r.client.take(ctx, plan, missing, r.members[0].journal.Spec.ID)
	return append(earlier, taken...), err
}
