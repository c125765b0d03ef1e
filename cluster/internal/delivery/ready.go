package delivery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
)

const defaultTimeout = 5 * time.Minute

// awaitReady returns once the workloads among objects have all their pods, at their
// newest version, ready. It sits out errors: a new CNI can cut the connection.
func (c *Client) awaitReady(ctx context.Context, addon string, objects []*unstructured.Unstructured, timeout time.Duration) error {
	if c.opts.NoPodsYet {
		return nil
	}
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
		result, err := kstatus.Compute(rolledOutByHand(c.excuseMaintenance(ctx, live)))
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", describe(live), err)
		}
		if result.Status != kstatus.CurrentStatus {
			problems = append(problems, describe(live)+" is not ready: "+result.Message+c.podReason(ctx, live))
		}
	}
	return problems, nil
}

// rolledOutByHand counts the pods of an OnDelete DaemonSet as up to date: they
// are the user's to replace, and kstatus allows for that only in a StatefulSet.
func rolledOutByHand(live *unstructured.Unstructured) *unstructured.Unstructured {
	strategy, _, _ := unstructured.NestedString(live.Object, "spec", "updateStrategy", "type")
	if status, ok := live.Object["status"].(map[string]any); ok && strategy == "OnDelete" && live.GetKind() == "DaemonSet" {
		status["updatedNumberScheduled"] = status["desiredNumberScheduled"]
	}
	return live
}

// podReason says why the first pod that is not ready is not, in parentheses.
func (c *Client) podReason(ctx context.Context, workload *unstructured.Unstructured) string {
	selector, _, _ := unstructured.NestedStringMap(workload.Object, "spec", "selector", "matchLabels")
	pods, err := c.kube.CoreV1().Pods(workload.GetNamespace()).List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(selector)})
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
