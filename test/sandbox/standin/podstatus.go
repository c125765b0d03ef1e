package standin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podState is the part of a pod's status that the rest follows from.
type podState struct {
	phase corev1.PodPhase
	// waiting is why its containers do not run.
	waiting, message string
	// event is the reason of a warning that goes with the message.
	event string
}

func (p podState) ready() bool { return p.phase == corev1.PodRunning && p.waiting == "" }

func (p podState) shownBy(pod *corev1.Pod) bool {
	if len(pod.Status.ContainerStatuses) == 0 {
		return false
	}
	var waiting corev1.ContainerStateWaiting
	if w := pod.Status.ContainerStatuses[0].State.Waiting; w != nil {
		waiting = *w
	}
	return pod.Status.Phase == p.phase && podReady(pod) == p.ready() && waiting.Reason == p.waiting && waiting.Message == p.message
}

func (p podState) container(c corev1.Container) corev1.ContainerStatus {
	now := metav1.Now()
	status := corev1.ContainerStatus{Name: c.Name, Image: c.Image, Ready: p.ready(), Started: new(p.ready())}
	switch {
	case p.waiting != "":
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: p.waiting, Message: p.message}
		if p.phase == corev1.PodRunning {
			status.RestartCount = 1
			status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", FinishedAt: now}
		}
	case p.ready():
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: now}
	default:
		status.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", FinishedAt: now}
	}
	return status
}

func (s *StandIns) reportPod(m Machine, pod *corev1.Pod, state podState) {
	if state.shownBy(pod) {
		return
	}
	pod = pod.DeepCopy()
	status := &pod.Status
	status.Phase, status.ContainerStatuses = state.phase, nil
	if status.StartTime == nil {
		status.StartTime = new(metav1.Now())
	}
	if len(m.Addresses) > 0 {
		status.HostIP, status.HostIPs = m.Addresses[0].String(), []corev1.HostIP{{IP: m.Addresses[0].String()}}
	}
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, state.container(c))
	}
	setPodCondition(pod, corev1.PodInitialized, true)
	setPodCondition(pod, corev1.ContainersReady, state.ready())
	setPodCondition(pod, corev1.PodReady, state.ready())
	s.do(podKey(pod), func(ctx context.Context) error {
		_, err := s.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		if err == nil && state.event != "" {
			s.warn(ctx, "Pod", pod, state.event, state.message)
		}
		return err
	})
}

// reportUnreachable does what the node lifecycle controller does to the pods
// of a node that it has lost.
func (s *StandIns) reportUnreachable(pod *corev1.Pod) {
	pod = pod.DeepCopy()
	setPodCondition(pod, corev1.PodReady, false)
	s.do(podKey(pod), func(ctx context.Context) error {
		_, err := s.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		return err
	})
}

func setPodCondition(pod *corev1.Pod, kind corev1.PodConditionType, value bool) {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if value {
		condition.Status = corev1.ConditionTrue
	}
	switch i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); {
	case i < 0:
		pod.Status.Conditions = append(pod.Status.Conditions, condition)
	case pod.Status.Conditions[i].Status != condition.Status:
		pod.Status.Conditions[i] = condition
	}
}

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
