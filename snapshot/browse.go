package snapshot

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/kubewatch"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Browser is a pod that has a copy of a snapshot mounted read-only.
type Browser struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	// Path is where the pod has the files.
	Path string `json:"path"`
	// Until is when Kubernetes removes the pod and the copy.
	Until time.Time `json:"until"`
	// These open a shell there, download all the files, and remove the copy.
	ShellCommand  string `json:"shellCommand"`
	CopyCommand   string `json:"copyCommand"`
	RemoveCommand string `json:"removeCommand"`

	client *Client
	plan   *BrowsePlan
	job    *batchv1.Job
	begun  time.Time
	// copying means that the host may still be making the disk.
	copying bool
}

// Browse carries out a plan from [Client.PlanBrowse], and returns when the pod runs.
//
// A Job with a deadline owns the claim, whose volume has the reclaim policy Delete. All three
// are made before the disk, so the cluster removes that in time even if this program is killed.
func (c *Client) Browse(ctx context.Context, plan *BrowsePlan) (*Browser, error) {
	if err := plan.sealed.check(plan); err != nil {
		return nil, err
	}
	namespace := plan.From.Namespace
	b := &Browser{
		Namespace: namespace, Path: browsePath, RemoveCommand: c.commands.Kubectl("delete", "job", plan.Name, "-n", namespace),
		client: c, plan: plan, begun: time.Now(),
	}
	var err error
	if b.job, err = c.kube.BatchV1().Jobs(namespace).Create(ctx, plan.job(), metav1.CreateOptions{}); err != nil {
		return nil, fmt.Errorf("creating Job %s: %w", key(namespace, plan.Name), err)
	}
	if err := b.startInTime(ctx); err != nil {
		c.onEvent.Report(plan.From.key(), progress.Failed, "stopped")
		if b.copying {
			// Without its volume, a disk that appears later would stay for good.
			return nil, fmt.Errorf("%w\nThe host may still be copying. Kubernetes removes the copy within %s", err, plan.For)
		}
		return nil, errors.Join(err, b.Remove(context.WithoutCancel(ctx)))
	}
	c.onEvent.In(StepStart).Report(plan.From.key(), progress.Done, "mounted snapshot %s", plan.From.Name)
	b.ShellCommand = c.commands.Kubectl("exec", "-it", b.Pod, "-n", namespace) + " -- sh"
	b.CopyCommand = c.commands.Kubectl("cp", "-n", namespace, b.Pod+":"+browsePath, plan.From.Claim+"-"+plan.From.Name)
	return b, nil
}

// startInTime moves the deadline on while it works, so that a slow copy costs the user no time.
func (b *Browser) startInTime(ctx context.Context) error {
	working, done := context.WithCancel(ctx)
	var extending sync.WaitGroup
	extending.Go(func() {
		for wait.Sleep(working, b.plan.For/4) == nil {
			_ = b.extend(working) // The next may work, and the last is checked.
		}
	})
	err := b.start(ctx)
	done()
	if extending.Wait(); err != nil {
		return err
	}
	b.Until = time.Now().Add(b.plan.For).Truncate(time.Second)
	return b.extend(ctx)
}

func (b *Browser) extend(ctx context.Context) error {
	return b.patchJob(ctx, "activeDeadlineSeconds", int64(math.Ceil((time.Since(b.begun) + b.plan.For).Seconds())))
}

func (b *Browser) patchJob(ctx context.Context, field string, value int64) error {
	patch := fmt.Appendf(nil, `{"spec":{%q:%d}}`, field, value)
	if _, err := b.client.kube.BatchV1().Jobs(b.Namespace).Patch(ctx, b.job.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("setting %s of Job %s: %w", field, key(b.Namespace, b.job.Name), err)
	}
	return nil
}

func (b *Browser) start(ctx context.Context) error {
	plan, core := b.plan, b.client.kube.CoreV1()
	// The Job would tell only in an event that its pod is refused.
	trial := &corev1.Pod{ObjectMeta: plan.meta(), Spec: b.job.Spec.Template.Spec}
	if _, err := core.Pods(b.Namespace).Create(ctx, trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return fmt.Errorf("trying its pod: %w", err)
	}
	claim, err := core.PersistentVolumeClaims(b.Namespace).Create(ctx, plan.claim(b.job), metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating claim %s: %w", key(b.Namespace, plan.Name), err)
	}
	if _, err := core.PersistentVolumes().Create(ctx, plan.volume(claim), metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("creating its PersistentVolume: %w", err)
	}

	b.client.onEvent.In(StepCopy).Report(plan.From.key(), progress.Working, "copying snapshot %s", plan.From.Name)
	if _, err := plan.source.store.ops.Clone(ctx, plan.source.stored, plan.disk, plan.From.Size); err != nil {
		refusals := []error{storage.ErrNoSpace, storage.ErrNotFound, storage.ErrUnsupported}
		b.copying = !slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) })
		return err
	}
	b.client.onEvent.In(StepStart).Report(plan.From.key(), progress.Working, "waiting for the pod")
	if err := b.patchJob(ctx, "parallelism", 1); err != nil {
		return err
	}
	return b.awaitPod(ctx)
}

func (b *Browser) awaitPod(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, b.plan.timeout, errors.New("timed out"))
	defer cancel()
	state := "the Job has made none"
	err := b.watchPods(ctx, func(pods []*corev1.Pod) (bool, error) {
		if len(pods) == 0 {
			return false, nil
		}
		b.Pod, state = pods[0].Name, podState(pods[0])
		if hasEnded(pods[0]) {
			return false, errors.New("it has ended")
		}
		return slices.ContainsFunc(pods[0].Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == "browse" && s.State.Running != nil }), nil
	})
	if err != nil {
		return fmt.Errorf("waiting for the pod of Job %s (%s): %w", key(b.Namespace, b.job.Name), state, err)
	}
	return nil
}

func (b *Browser) watchPods(ctx context.Context, done func([]*corev1.Pod) (bool, error)) error {
	own := metav1.ListOptions{LabelSelector: batchv1.ControllerUidLabel + "=" + string(b.job.UID)}
	return kubewatch.Until(ctx, b.client.kube.CoreV1().Pods(b.Namespace), own, done)
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

// podState says why a pod does not run.
func podState(pod *corev1.Pod) string {
	for _, s := range pod.Status.ContainerStatuses {
		if waiting := s.State.Waiting; waiting != nil {
			return strings.TrimSpace(waiting.Reason + " " + waiting.Message)
		} else if ended := s.State.Terminated; ended != nil {
			return strings.TrimSpace(ended.Reason + " " + ended.Message)
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Status == corev1.ConditionFalse && condition.Message != "" {
			return condition.Message
		}
	}
	return string(pod.Status.Phase)
}

// Wait returns when the pod has ended, as it does at the deadline, or with the cause of ctx's end.
func (b *Browser) Wait(ctx context.Context) error {
	return b.watchPods(ctx, func(pods []*corev1.Pod) (bool, error) { return len(pods) == 0 || hasEnded(pods[0]), nil })
}

// Remove deletes the pod and the copy, and returns when the driver has deleted the disk.
func (b *Browser) Remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, b.plan.timeout, errors.New("timed out"))
	defer cancel()
	err := b.client.kube.BatchV1().Jobs(b.Namespace).Delete(ctx, b.job.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting Job %s: %w\nKubernetes removes the copy at its deadline. To do it now: %s", key(b.Namespace, b.job.Name), err, b.RemoveCommand)
	}
	name := b.plan.pv.Name
	err = kubewatch.Until(ctx, b.client.kube.CoreV1().PersistentVolumes(), metav1.ListOptions{FieldSelector: "metadata.name=" + name},
		func(found []*corev1.PersistentVolume) (bool, error) { return len(found) == 0, nil })
	if err != nil {
		return fmt.Errorf("waiting for the driver to delete the copy: %w\nTo see why it has not: %s", err, b.client.commands.Kubectl("describe", "pv", name))
	}
	return nil
}
