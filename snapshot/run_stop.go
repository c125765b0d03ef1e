package snapshot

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

// fenceTimeout allows for an API server that has only just been given the
// journal's type, and looks for new types twice a minute.
const fenceTimeout = 90 * time.Second

var errTimeout = errors.New("timed out")

// stop takes the members' volumes from their pods, and returns once nothing
// holds them and the journals say Working.
func (r *run) stop(ctx context.Context, members []*member) error {
	if err := r.raiseFence(ctx, members); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeoutCause(ctx, r.opts.Timeout, errTimeout)
	defer cancel()
	var holders []string
	err := r.awaitFree(waiting, members, &holders)
	if err != nil && ctx.Err() == nil && waiting.Err() != nil {
		if len(holders) == 0 {
			holders = []string{"Kubernetes, Proxmox or the host had yet to answer"}
		}
		return &InUseError{Holders: holders}
	}
	if err != nil {
		return err
	}
	return r.enter(ctx, members, journal.Working)
}

// raiseFence notes who uses each claim, so that any run can bring them back,
// and only then lets anything be stopped.
func (r *run) raiseFence(ctx context.Context, members []*member) error {
	for _, group := range byNamespace(members) {
		pods, err := r.workloads(group[0]).Pods(ctx)
		if err != nil {
			return err
		}
		for _, m := range group {
			if err := r.record(ctx, m, workload.Using(pods, m.journal.Name)); err != nil {
				return err
			}
		}
	}
	if r.method == ByScaling {
		return nil
	}
	r.report(members, progress.Working, "checking that the fence is live")
	err := r.awaitFence(ctx, members, true, fenceTimeout)
	if errors.Is(err, errTimeout) {
		return fmt.Errorf("the API server did not enforce the fence within %s; see that the admission plugin ValidatingAdmissionPolicy is on, or use --scale", fenceTimeout)
	}
	return err
}

// record adds pods and their owners to the journal. It always writes, so that
// it fails in a run that has been taken over.
func (r *run) record(ctx context.Context, m *member, pods []*corev1.Pod) error {
	var owners []journal.Owner
	live, ready := 0, 0
	for _, pod := range pods {
		owner, err := r.admit(ctx, pod)
		if err != nil {
			return err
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
	return r.update(ctx, m, func(j *journal.Journal) {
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

// admit returns a pod's owner, and says why the pod may not be stopped.
func (r *run) admit(ctx context.Context, pod *corev1.Pod) (journal.Owner, error) {
	namespace := r.client.workloads(pod.Namespace)
	owner, err := namespace.OwnerOf(ctx, pod)
	if err == nil {
		err = namespace.CheckClaimsSurvive(ctx, pod)
	}
	unmanaged := !workload.Managed(pod)
	switch {
	case err != nil:
		return owner, err
	case unmanaged && !r.opts.DeleteUnmanaged && pod.DeletionTimestamp == nil:
		whose := "has no owner"
		if owner.Kind != "" {
			whose = "belongs to " + workload.Describe(owner)
		}
		return owner, fmt.Errorf("pod %s/%s %s, so %w; wait until it ends, or pass --delete-unmanaged", pod.Namespace, pod.Name, whose, ErrUnmanagedPods)
	case !unmanaged && r.method == ByScaling:
		return owner, namespace.CheckScalable(ctx, owner)
	}
	return owner, nil
}

// awaitFence waits until the API server has caught up with the journals.
func (r *run) awaitFence(ctx context.Context, members []*member, live bool, timeout time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errTimeout)
	defer cancel()
	for _, m := range members {
		err := poll(ctx, func() (bool, error) {
			is, err := r.client.journals.FenceLive(ctx, m.journal)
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
func (r *run) stopPods(ctx context.Context, members []*member, holders *[]string) error {
	deleted := map[types.UID]bool{}
	for _, wait := range []bool{false, true} {
		for _, group := range byNamespace(members) {
			err := r.workloads(group[0]).Await(ctx, func(pods []*corev1.Pod) (bool, error) {
				*holders = podHolders(group, pods)
				for _, m := range group {
					if err := r.deletePods(ctx, m, workload.Using(pods, m.journal.Name), deleted); err != nil {
						return false, err
					}
				}
				return !wait || len(*holders) == 0, nil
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
func (r *run) deletePods(ctx context.Context, m *member, pods []*corev1.Pod, deleted map[types.UID]bool) error {
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return deleted[pod.UID] })
	if len(pods) == 0 {
		return nil
	}
	if err := r.record(ctx, m, pods); err != nil {
		return err
	}
	if r.stoppedAt.IsZero() {
		r.stoppedAt = time.Now()
	}
	if err := r.scaleDown(ctx, m); err != nil {
		return err
	}
	for _, pod := range pods {
		r.report([]*member{m}, progress.Working, "stopping pod %s", pod.Name)
		if err := r.workloads(m).Delete(ctx, pod); err != nil {
			return err
		}
		deleted[pod.UID] = true
	}
	return nil
}

func (r *run) scaleDown(ctx context.Context, m *member) error {
	if r.method != ByScaling {
		return nil
	}
	for i, owner := range m.journal.Spec.Owners {
		if err := r.workloads(m).CheckScalable(ctx, owner); err != nil {
			return err
		}
		err := r.workloads(m).Scale(ctx, owner, func(now int32) (int32, error) {
			if now == 0 {
				// Another member has the count, or there is none to keep.
				return 0, nil
			}
			return 0, r.update(ctx, m, func(j *journal.Journal) { j.Spec.Owners[i].Replicas = &now })
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) workloads(m *member) workload.Namespace { return r.client.workloads(m.journal.Namespace) }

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
