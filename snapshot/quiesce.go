package snapshot

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
	"github.com/kubepve/kubepve/snapshot/storage"
)

func (plan *CreatePlan) addQuiesced(ctx context.Context, claims []string, opts CreateOptions) error {
	s := plan.survey
	plan.Consistency = Quiesced
	j, err := s.quiesceToFinish(ctx, claims, opts.Name)
	if err != nil {
		return err
	}
	var members []*member
	request := offline.Request{Partial: !opts.named()}
	if j != nil {
		plan.Name, plan.Unfinished = j.Spec.Snapshot, new(plan.survey.client.operationOf(j))
		plan.Named, plan.Schedule = j.Spec.Choice.Snapshot != "", j.Spec.Schedule
		if j.Spec.Choice == (journal.Choice{}) && j.Spec.Schedule == "" {
			// The first release did not record who chose the name.
			plan.Named = !storage.LooksAutoNamed(plan.Name, j.CreationTimestamp.Add(time.Minute))
		}
		if members, err = s.resume(ctx, j); err != nil {
			return err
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
		shared := journal.Spec{ID: newID(), Operation: journal.Quiesce, Snapshot: plan.Name, Claims: keysOf(plan.volumes)}
		shared.Choice.Snapshot, shared.Schedule = opts.Name, opts.Schedule
		for _, v := range plan.volumes {
			members = append(members, s.draft(v, shared))
			if leftover := s.journals[v.key]; leftover != nil {
				request.Replaces = append(request.Replaces, leftover)
			}
		}
	}
	if plan.offline, plan.Stop, err = s.planStop(ctx, request, members, holding, opts.StopOptions); err != nil {
		return err
	}
	plan.refuse(plan.offline.Refused...)
	plan.volumes = nil
	for _, m := range members {
		if slices.Contains(plan.offline.Active(), m.Member) {
			plan.volumes = append(plan.volumes, m.volume)
		}
	}
	if len(plan.offline.Members) == 0 {
		plan.offline, plan.Stop = nil, nil
	}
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

// quiescing takes, with the pods stopped, the snapshots that no earlier run has taken.
type quiescing struct {
	client *Client
	plan   *CreatePlan
	taken  []Snapshot
}

func (q *quiescing) Prepare(ctx context.Context, r *offline.Run) (stop bool, err error) {
	q.taken = []Snapshot{}
	begun := offline.Where(r.Active(), func(m *offline.Member) bool { return m.Journal.Spec.Phase.Reached(journal.Working) })
	if err := r.Inspect(ctx, begun); err != nil {
		return false, err
	}
	for _, m := range begun {
		q.taken = append(q.taken, q.plan.among(q.volumes(m), func(*store) []storage.Snapshot { return m.Report.Snapshots })...)
	}
	missing := q.missing(r)
	if len(missing) > 0 && slices.ContainsFunc(r.Members, (*offline.Member).Released) {
		return false, fmt.Errorf("an earlier run gave up on snapshot %s before %s had it; take a new one", q.plan.Name, missing[0].key)
	}
	return len(missing) > 0, nil
}

func (q *quiescing) Work(ctx context.Context, r *offline.Run) error {
	taken, err := q.client.take(ctx, q.plan, q.missing(r), r.Members[0].Journal.Spec.ID)
	q.taken = append(q.taken, taken...)
	return err
}

func (q *quiescing) missing(r *offline.Run) []*volume {
	return slices.DeleteFunc(q.volumes(r.Active()...), func(v *volume) bool {
		return slices.ContainsFunc(q.taken, func(s Snapshot) bool { return s.key() == v.key })
	})
}

func (q *quiescing) volumes(members ...*offline.Member) []*volume {
	keys := offline.Keys(members)
	return slices.DeleteFunc(slices.Clone(q.plan.volumes), func(v *volume) bool { return !slices.Contains(keys, v.key) })
}
