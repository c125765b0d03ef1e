package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kubepve/kubepve/snapshot/internal/journal"
)

// WhyNotReady explains what is wrong with a claim's pods, or why it has none.
func (n Namespace) WhyNotReady(ctx context.Context, pods []*corev1.Pod, owners []journal.Owner) string {
	var reasons []string
	for _, pod := range pods {
		if !Ready(pod) {
			reasons = append(reasons, fmt.Sprintf("pod %s %s%s", pod.Name, state(pod), n.lastWarning(ctx, "Pod", pod.Name)))
		}
	}
	if len(reasons) > 0 {
		return strings.Join(reasons, "; ")
	}
	for _, owner := range owners {
		reason := Describe(owner) + " has not created its pod"
		switch {
		case owner.ReplicaSet != "":
			reason += n.lastWarning(ctx, replicaSet, owner.ReplicaSet)
		case is(owner, statefulSet):
			reason += cmp.Or(n.lastWarning(ctx, owner.Kind, owner.Name), ", perhaps because an earlier one is not Ready")
		default:
			reason += n.lastWarning(ctx, owner.Kind, owner.Name)
		}
		reasons = append(reasons, reason)
	}
	return strings.Join(reasons, "; ")
}

func state(pod *corev1.Pod) string {
	if pod.DeletionTimestamp != nil {
		return "is still terminating"
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil {
			return "waits with " + joined(waiting.Reason, waiting.Message) + " in container " + container.Name
		}
		if ended := container.State.Terminated; ended != nil && ended.ExitCode != 0 {
			return fmt.Sprintf("has exit code %d from container %s", ended.ExitCode, container.Name)
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Status == corev1.ConditionFalse && condition.Reason != "" {
			return "is not Ready: " + joined(condition.Reason, condition.Message)
		}
	}
	return "is " + string(pod.Status.Phase) + " and not Ready"
}

func joined(reason, message string) string {
	if message == "" {
		return reason
	}
	return reason + " (" + message + ")"
}

// lastWarning returns the object's newest warning, ready to be appended.
func (n Namespace) lastWarning(ctx context.Context, kind, name string) string {
	about := fields.Set{"involvedObject.kind": kind, "involvedObject.name": name, "type": corev1.EventTypeWarning}
	list, err := n.Kube.CoreV1().Events(n.Name).List(ctx, metav1.ListOptions{FieldSelector: about.String()})
	if err != nil {
		return ""
	}
	// The fence's own refusals are history by now.
	events := slices.DeleteFunc(list.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, "restore-fence.kubepve.dev") })
	if len(events) == 0 {
		return ""
	}
	last := slices.MaxFunc(events, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return ", last warning: " + joined(last.Reason, last.Message)
}
