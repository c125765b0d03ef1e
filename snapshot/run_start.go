package snapshot

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
)

const (
	// putBackTimeout limits waits whose outcome does not decide the result.
	putBackTimeout = 30 * time.Second
	// wakeInterval is for a controller whose API server is slower than ours to
	// see that the fence has gone.
	wakeInterval = 2 * time.Second
)

// release gives the volumes back to their pods. The replicas come first, so
// that a journal which says Starting owes nothing and can be removed.
func (r *run) release(ctx context.Context, also func(*journal.Journal)) error {
	held := r.where(func(m *member) bool { return !m.released() })
	for _, m := range held {
		if err := r.scaleBack(ctx, m); err != nil {
			return err
		}
	}
	for _, m := range held {
		err := r.update(ctx, m, func(j *journal.Journal) {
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
	}
	if err := r.awaitFence(ctx, held, false, putBackTimeout); !errors.Is(err, errTimeout) {
		return err
	}
	return nil
}

func (r *run) scaleBack(ctx context.Context, m *member) error {
	for _, owner := range m.journal.Spec.Owners {
		if owner.Replicas == nil {
			continue
		}
		// A run that was taken over may have a request to scale down still on
		// its way. That names the resource version, and so fails after this.
		if err := r.workloads(m).Touch(ctx, owner); err != nil {
			return err
		}
		err := r.workloads(m).Scale(ctx, owner, func(now int32) (int32, error) {
			if now > 0 {
				// Whoever scaled it since has the later word.
				return now, nil
			}
			return *owner.Replicas, r.client.journals.Check(ctx, m.journal)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// expectation says how many of a claim's pods must be Ready.
type expectation func(journal.Spec) int

// serving is what a restore must reach, even if the pods were failing before:
// that may be why it was asked for.
func serving(spec journal.Spec) int { return spec.Pods }

func asBefore(spec journal.Spec) int { return spec.ReadyPods }

func created(journal.Spec) int { return 0 }

// awaitPods waits until each claim that had pods has some again, and enough of
// them are Ready. On a timeout it returns a *NotReadyError.
func (r *run) awaitPods(ctx context.Context, expect expectation, timeout time.Duration) error {
	want := map[*member]int{}
	for _, m := range r.members {
		if m.journal.Spec.Pods == 0 {
			continue
		}
		if m.gone() {
			// Its pods can start only if their controller makes a new claim.
			r.wake(ctx, []*member{m})
			continue
		}
		want[m] = expect(m.journal.Spec)
		if most, known := r.workloads(m).MostPods(ctx, m.journal.Spec.Owners); known && most == 0 {
			r.report([]*member{m}, progress.Warning, "its workload has been deleted or scaled to zero, so no pod will start")
			delete(want, m)
		} else if known {
			want[m] = min(want[m], most)
		}
	}
	expected := r.where(func(m *member) bool { _, ok := want[m]; return ok })
	r.report(expected, progress.Working, "waiting for the pods to start")

	groups := byNamespace(expected)
	reasons, problems := make([][]string, len(groups)), make([]error, len(groups))
	var waiting sync.WaitGroup
	for i, group := range groups {
		waiting.Go(func() { reasons[i], problems[i] = r.awaitPodsIn(ctx, group, want, timeout) })
	}
	waiting.Wait()
	if err := errors.Join(problems...); err != nil {
		return err
	}
	if all := slices.Concat(reasons...); len(all) > 0 {
		return &NotReadyError{Reasons: all}
	}
	return nil
}

func (r *run) awaitPodsIn(ctx context.Context, members []*member, want map[*member]int, timeout time.Duration) (reasons []string, err error) {
	namespace := r.workloads(members[0])
	deadline, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var pods []*corev1.Pod
	late := func() []*member {
		return slices.DeleteFunc(slices.Clone(members), func(m *member) bool {
			using := workload.Using(pods, m.journal.Name)
			return len(using) > 0 && len(slices.DeleteFunc(using, func(pod *corev1.Pod) bool { return !workload.Ready(pod) })) >= want[m]
		})
	}
	for deadline.Err() == nil {
		r.wake(deadline, slices.DeleteFunc(late(), func(m *member) bool {
			return len(workload.Using(pods, m.journal.Name)) >= max(want[m], 1)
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
		reasons = append(reasons, m.key+": "+namespace.WhyNotReady(ctx, workload.Using(pods, m.journal.Name), m.journal.Spec.Owners))
	}
	return reasons, nil
}

func (r *run) wake(ctx context.Context, members []*member) {
	woken := map[journal.Owner]bool{}
	for _, m := range members {
		for _, owner := range m.journal.Spec.Owners {
			if !woken[owner] {
				woken[owner] = true
				r.workloads(m).Wake(ctx, owner)
			}
		}
	}
}

// letBack is for a run that has failed already. It sees that pods are created,
// and does not add a second long wait to the first.
func (r *run) letBack(ctx context.Context) error {
	err := r.awaitPods(ctx, created, putBackTimeout)
	if notReady, ok := errors.AsType[*NotReadyError](err); ok {
		r.report(r.members[:1], progress.Warning, "%v", notReady)
		return nil
	}
	return err
}
