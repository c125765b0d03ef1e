package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
)

// stop takes the members' volumes from their pods, and returns once nothing
// holds them and the journals say Working.
func (r *Run) stop(ctx context.Context, members []*Member) error {
	if err := r.raiseFence(ctx, members); err != nil {
		return err
	}
	// Once some members have used up the time, the others have had theirs too.
	for timeout := r.Timeout; ; timeout = min(timeout, r.engine.Short) {
		waiting, cancel := context.WithTimeoutCause(ctx, timeout, errTimeout)
		held := holders{}
		err := r.awaitFree(waiting, members, held)
		timedOut := ctx.Err() == nil && waiting.Err() != nil
		cancel()
		switch {
		case err == nil:
			return r.enter(ctx, active(members), journal.Working)
		case !timedOut:
			return err
		case len(held) == 0:
			return &InUseError{Holders: []string{"Kubernetes, Proxmox or the host had yet to answer"}}
		}
		var problems []error
		for _, m := range Where(active(members), held.has) {
			problems = append(problems, r.skip(m, &InUseError{Holders: held[m]}))
		}
		if err := errors.Join(problems...); err != nil {
			return err
		}
	}
}

// raiseFence notes who uses each claim, so that any run can bring them back,
// and only then lets anything be stopped.
func (r *Run) raiseFence(ctx context.Context, members []*Member) error {
	for _, group := range byNamespace(members) {
		pods, err := r.engine.workloads(group[0]).Pods(ctx)
		if err != nil {
			return err
		}
		for _, m := range group {
			if err := r.record(ctx, m, workload.Using(pods, m.Journal.Name)); err != nil {
				return err
			}
		}
	}
	if r.Scale {
		return nil
	}
	r.Report(active(members), StepFence, progress.Working, "checking that the fence is live")
	err := r.awaitFence(ctx, active(members), true, r.engine.Fence)
	if errors.Is(err, errTimeout) {
		return fmt.Errorf("%w after %s; see that the admission plugin ValidatingAdmissionPolicy is on", ErrNoFence, r.engine.Fence)
	}
	return err
}

// record adds pods and their owners to the journal. Unless it leaves the member
// out, it always writes, so that it fails in a run that has been taken over.
func (r *Run) record(ctx context.Context, m *Member, pods []*corev1.Pod) error {
	var owners []journal.Owner
	live, ready := 0, 0
	for _, pod := range pods {
		owner, err := r.engine.checkPod(ctx, r.Options, m, pod)
		// No pod may stay on a volume that is being worked on, approved or not.
		if err == nil && pod.DeletionTimestamp == nil && !m.working() && !r.covers(m, pod, owner) {
			err = fmt.Errorf("pod %s has begun to use it: %w", pod.Name, ErrStalePlan)
		}
		if err != nil {
			return r.skip(m, err)
		}
		if !workload.Managed(pod) {
			continue
		}
		owners = append(owners, owner)
		if pod.DeletionTimestamp == nil {
			live++
		}
		if workload.Ready(pod) {
			ready++
		}
	}
	return r.update(ctx, []*Member{m}, func(j *journal.Journal) {
		j.Spec.Pods = max(j.Spec.Pods, live, min(len(owners), 1))
		if j.Spec.Phase == journal.Preparing {
			j.Spec.ReadyPods = ready
			j.Spec.Phase = journal.Stopping
		}
		// This also puts back a fence that was lifted by hand.
		j.Enter(j.Spec.Phase)
		for _, owner := range owners {
			if !slices.ContainsFunc(j.Spec.Owners, func(known journal.Owner) bool { known.Replicas = nil; return known == owner }) {
				j.Spec.Owners = append(j.Spec.Owners, owner)
			}
		}
	})
}

// awaitFence waits until the API server has caught up with the journals.
func (r *Run) awaitFence(ctx context.Context, members []*Member, live bool, timeout time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errTimeout)
	defer cancel()
	for _, m := range members {
		err := poll(ctx, func() (bool, error) {
			is, err := r.engine.journals().FenceLive(ctx, m.Journal)
			return is == live, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// stopPods deletes the members' pods, and any that appear, until none is left.
// It begins in every namespace before it waits in one.
func (r *Run) stopPods(ctx context.Context, members []*Member, held holders) error {
	deleted := map[types.UID]bool{}
	for _, await := range []bool{false, true} {
		for _, group := range byNamespace(active(members)) {
			err := r.engine.workloads(group[0]).Await(ctx, func(pods []*corev1.Pod) (bool, error) {
				for _, m := range active(group) {
					if err := r.deletePods(ctx, m, workload.Using(pods, m.Journal.Name), deleted); err != nil {
						return false, err
					}
				}
				return held.set(podHolders(active(group), pods)) || !await, nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// deletePods writes the journal between seeing pods and deleting them. A run
// that is taken over can therefore never reach a pod that its successor started.
func (r *Run) deletePods(ctx context.Context, m *Member, pods []*corev1.Pod, deleted map[types.UID]bool) error {
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return deleted[pod.UID] })
	if len(pods) == 0 {
		return nil
	}
	if err := r.record(ctx, m, pods); err != nil || m.skipped {
		return err
	}
	if r.stoppedAt.IsZero() {
		r.stoppedAt = time.Now()
	}
	if err := r.scaleDown(ctx, m); err != nil {
		return err
	}
	for _, pod := range pods {
		r.Report([]*Member{m}, StepStop, progress.Working, "stopping pod %s", pod.Name)
		if err := r.engine.workloads(m).Delete(ctx, pod); err != nil {
			return err
		}
		deleted[pod.UID] = true
	}
	return nil
}

func (r *Run) scaleDown(ctx context.Context, m *Member) error {
	if !r.Scale {
		return nil
	}
	for i, owner := range m.Journal.Spec.Owners {
		if err := r.engine.workloads(m).CheckScalable(ctx, owner); err != nil {
			return err
		}
		err := r.engine.workloads(m).Scale(ctx, owner, func(now int32) (int32, error) {
			if now == 0 {
				// Another member has the count, or there is none to keep.
				return 0, nil
			}
			return 0, r.update(ctx, []*Member{m}, func(j *journal.Journal) { j.Spec.Owners[i].Replicas = &now })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// poll is for what cannot be watched. It begins quickly, since the answer is
// mostly there already.
func poll(ctx context.Context, done func() (bool, error)) error {
	for delay := 5 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		ok, err := done()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if ok || err != nil {
			return err
		}
		if wait.Sleep(ctx, delay) != nil {
			return context.Cause(ctx)
		}
	}
}
