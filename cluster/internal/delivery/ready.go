package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
)

const defaultTimeout = 5 * time.Minute

// awaitReady returns once the workloads among objects have all their pods, at their
// newest version, ready. It sits out errors: a new CNI can cut the connection.
func (c *Client) awaitReady(ctx context.Context, addon string, objects []*unstructured.Unstructured, timeout time.Duration) error {
	var reported string
	return wait.For(ctx, cmp.Or(timeout, defaultTimeout), "its pods", func(ctx context.Context) error {
		problems, err := c.unready(ctx, objects)
		if err != nil || len(problems) == 0 {
			return err
		}
		// A pod's own reason changes too often to report.
		if headline, _, _ := strings.Cut(problems[0], " ("); headline != reported {
			c.opts.OnEvent.Report(addon, progress.Working, "waiting: %s", headline)
			reported = headline
		}
		return errors.New("\n  " + strings.Join(problems, "\n  "))
	})
}

func isWorkload(object *unstructured.Unstructured) bool {
	return object.GetAPIVersion() == "apps/v1" && slices.Contains([]string{"Deployment", "DaemonSet", "StatefulSet"}, object.GetKind())
}

// unready describes each workload among objects that is not ready.
func (c *Client) unready(ctx context.Context, objects []*unstructured.Unstructured) ([]string, error) {
	var problems []string
	for _, object := range objects {
		if !isWorkload(object) {
			continue
		}
		live, err := c.get(ctx, object)
		if err != nil {
			return nil, err
		}
		if live == nil {
			problems = append(problems, describe(object)+" does not exist")
			continue
		}
		r, err := rolloutOf(live)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", describe(live), err)
		}
		if problem := r.problem(); problem != "" {
			problems = append(problems, describe(live)+" "+problem+c.podReason(ctx, live.GetNamespace(), r.selector))
		}
	}
	return problems, nil
}

// rollout is how far a workload of any kind has come.
type rollout struct {
	observed                      bool
	wanted, total, updated, ready int32
	selector                      *metav1.LabelSelector
}

func rolloutOf(live *unstructured.Unstructured) (rollout, error) {
	convert := func(into any) error { return runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, into) }
	observed, _, _ := unstructured.NestedInt64(live.Object, "status", "observedGeneration")
	r := rollout{observed: observed >= live.GetGeneration()}
	var err error
	switch live.GetKind() {
	case "Deployment":
		var d appsv1.Deployment
		if err = convert(&d); err == nil {
			r.wanted, r.total, r.updated, r.ready = *d.Spec.Replicas, d.Status.Replicas, d.Status.UpdatedReplicas, d.Status.AvailableReplicas
			r.selector = d.Spec.Selector
		}
	case "DaemonSet":
		var d appsv1.DaemonSet
		if err = convert(&d); err == nil {
			r.wanted, r.updated, r.ready = d.Status.DesiredNumberScheduled, d.Status.UpdatedNumberScheduled, d.Status.NumberAvailable
			r.total, r.selector = r.wanted, d.Spec.Selector
		}
	default:
		var s appsv1.StatefulSet
		if err = convert(&s); err == nil {
			r.wanted, r.total, r.updated, r.ready = *s.Spec.Replicas, s.Status.Replicas, s.Status.UpdatedReplicas, s.Status.AvailableReplicas
			r.selector = s.Spec.Selector
		}
	}
	if strategy, _, _ := unstructured.NestedString(live.Object, "spec", "updateStrategy", "type"); strategy == "OnDelete" {
		r.updated = r.total // its pods are the user's to replace
	}
	return r, err
}

func (r rollout) problem() string {
	switch {
	case !r.observed:
		return "has not been seen by its controller"
	case r.updated < r.wanted || r.total > r.updated:
		return fmt.Sprintf("has %d of %d pods up to date", r.updated, max(r.wanted, r.total))
	case r.ready < r.wanted:
		return fmt.Sprintf("has %d of %d pods ready", r.ready, r.wanted)
	}
	return ""
}

// podReason says why the first pod that is not ready is not, in parentheses.
func (c *Client) podReason(ctx context.Context, namespace string, selector *metav1.LabelSelector) string {
	pods, err := c.kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector)})
	if err != nil {
		return "" // the workload's own state is still worth reporting
	}
	for _, pod := range pods.Items {
		if reason := whyNotReady(&pod); reason != "" {
			where := strings.TrimSuffix(" on "+pod.Spec.NodeName, " on ")
			return fmt.Sprintf(" (pod %s%s: %s)", pod.Name, where, strings.TrimSuffix(reason, ": "))
		}
	}
	return ""
}

func whyNotReady(pod *corev1.Pod) string {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil {
			return waiting.Reason + ": " + waiting.Message
		}
	}
	for _, condition := range pod.Status.Conditions {
		if (condition.Type == corev1.PodScheduled || condition.Type == corev1.PodReady) && condition.Status != corev1.ConditionTrue {
			return cmp.Or(condition.Reason, "not ready") + ": " + condition.Message
		}
	}
	if pod.Status.Phase == corev1.PodPending {
		return "Pending"
	}
	return ""
}
