package offline

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
)

// wakeInterval is for a controller whose API server is slower than ours to see
// that the fence has gone.
const wakeInterval = 2 * time.Second

// release gives the volumes back to their pods. The replicas come first, so
// that a journal which says Starting owes nothing and can be removed.
func (r *Run) release(ctx context.Context, also func(*journal.Journal)) error {
	held := Where(r.Members, (*Member).held)
	for _, m := range held {
		if err := r.scaleBack(ctx, m); err != nil {
			return err
		}
	}
	err := r.update(ctx, held, func(j *journal.Journal) {
		j.Enter(journal.Starting)
		for i := range j.Spec.Owners {
			j.Spec.Owners[i].Replicas = nil
		}
		if also != nil {
			also(j)
		}
	})
	if err != nil {
		return err
	}
	if err := r.awaitFence(ctx, held, false, r.engine.Short); !errors.Is(err, errTimeout) {
		return err
	}
	return nil
}

func (r *Run) scaleBack(ctx context.Context, m *Member) error {
	for _, owner := range m.Journal.Spec.Owners {
		if owner.Replicas == nil {
			continue
		}
		// A run that was taken over may have a request to scale down still on
		// its way. That names the resource version, and so fails after this.
		if err := r.engine.workloads(m).Touch(ctx, owner); err != nil {
			return err
		}
		err := r.engine.workloads(m).Scale(ctx, owner, func(now int32) (int32, error) {
			if now > 0 {
				// Whoever scaled it since has the later word.
				return now, nil
			}
			return *owner.Replicas, r.engine.journals().Check(ctx, m.Journal)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// expectation says how many of a claim's pods must be Ready.
type expectation func(journal.Spec) int

// allReady is what a Change must reach, even if the pods were failing before:
// that may be why it was asked for.
func allReady(spec journal.Spec) int { return spec.Pods }

func readyAsBefore(spec journal.Spec) int { return spec.ReadyPods }

// awaitPods waits until each claim that had pods has some again, and enough of
// them are Ready. On a timeout it returns a *NotReadyError.
func (r *Run) awaitPods(ctx context.Context, expect expectation, timeout time.Duration) error {
	want := map[*Member]int{}
	for _, m := range r.Members {
		if m.Journal.Spec.Pods == 0 {
			continue
		}
		if m.Gone || m.skipped {
			// Its pods need a new claim first, or the end of one that would not stop.
			r.wake(ctx, []*Member{m})
			continue
		}
		want[m] = expect(m.Journal.Spec)
		if most, known := r.engine.workloads(m).MostPods(ctx, m.Journal.Spec.Owners); known && most == 0 {
			r.Report([]*Member{m}, StepStart, progress.Warning, "its workload has been deleted or scaled to zero, so no pod will start")
			delete(want, m)
		} else if known {
			want[m] = min(want[m], most)
		}
	}
	expected := Where(r.Members, func(m *Member) bool { _, ok := want[m]; return ok })
	r.Report(expected, StepStart, progress.Working, "waiting for the pods to start")

	groups := byNamespace(expected)
	reasons := make([][]string, len(groups))
	var waiting errgroup.Group
	for i, group := range groups {
		waiting.Go(func() (err error) { reasons[i], err = r.awaitPodsIn(ctx, group, want, timeout); return err })
	}
	if err := waiting.Wait(); err != nil {
		return err
	}
	if all := slices.Concat(reasons...); len(all) > 0 {
		return &NotReadyError{Reasons: all}
	}
	return nil
}

func (r *Run) awaitPodsIn(ctx context.Context, members []*Member, want map[*Member]int, timeout time.Duration) (reasons []string, err error) {
	namespace := r.engine.workloads(members[0])
	deadline, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var pods []*corev1.Pod
	late := func() []*Member {
		return slices.DeleteFunc(slices.Clone(members), func(m *Member) bool {
			using := workload.Using(pods, m.Journal.Name)
			return len(using) > 0 && len(slices.DeleteFunc(using, func(pod *corev1.Pod) bool { return !workload.Ready(pod) })) >= want[m]
		})
	}
	for deadline.Err() == nil {
		r.wake(deadline, slices.DeleteFunc(late(), func(m *Member) bool {
			return len(workload.Using(pods, m.Journal.Name)) >= max(want[m], 1)
		}))
		round, endRound := context.WithTimeout(deadline, wakeInterval)
		err := namespace.Await(round, func(now []*corev1.Pod) (bool, error) {
			pods = now
			return len(late()) == 0, nil
		})
		endRound()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return nil, err
		}
	}
	// A slow API server may not have answered within any round.
	if pods, err = namespace.Pods(ctx); err != nil {
		return nil, err
	}
	for _, m := range late() {
		reasons = append(reasons, m.Key()+": "+namespace.WhyNotReady(ctx, workload.Using(pods, m.Journal.Name), m.Journal.Spec.Owners))
	}
	return reasons, nil
}

func (r *Run) wake(ctx context.Context, members []*Member) {
	woken := map[journal.Owner]bool{}
	for _, m := range members {
		for _, owner := range m.Journal.Spec.Owners {
			if !woken[owner] {
				woken[owner] = true
				r.engine.workloads(m).Wake(ctx, owner)
			}
		}
	}
}

// awaitCreated is for a run that has failed already. It sees that pods are
// created, and does not add a second long wait to the first.
func (r *Run) awaitCreated(ctx context.Context) error {
	err := r.awaitPods(ctx, func(journal.Spec) int { return 0 }, r.engine.Short)
	if isNotReady(err) {
		r.Report(r.Members[:1], StepStart, progress.Warning, "%v", err)
		return nil
	}
	return err
}
