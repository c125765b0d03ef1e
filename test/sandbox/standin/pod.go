package standin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Behaviour is a way for a pod to differ from running until it is deleted.
type Behaviour int

// The behaviours.
const (
	// Hang never ends when it is deleted, and keeps its volumes.
	Hang Behaviour = iota + 1
	// Crash mounts its volumes and is never Ready.
	Crash
	// Complete exits with status 0.
	Complete
)

type podRule struct {
	namespace, prefix string
	behaviour         Behaviour
}

// SetPods gives a behaviour to the present and future pods of a namespace
// whose names have the prefix, until undo is called.
func (s *StandIns) SetPods(namespace, prefix string, b Behaviour) (undo func()) {
	rule := &podRule{namespace, prefix, b}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = append(s.rules, rule)
	s.Wake()
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.rules = slices.DeleteFunc(s.rules, func(r *podRule) bool { return r == rule })
		s.Wake()
	}
}

func (s *StandIns) behaves(pod *corev1.Pod, b Behaviour) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.rules, func(r *podRule) bool {
		return r.behaviour == b && r.namespace == pod.Namespace && strings.HasPrefix(pod.Name, r.prefix)
	})
}

// podRuntime is what the kubelet knows of a pod during one boot.
type podRuntime struct {
	bootID             string
	starting, stopping time.Time
	// created means that its network and volumes are set up.
	created bool
	// started means that its containers have come up without an error.
	started bool
	program *program
}

func (s *StandIns) syncPods(v *view) {
	runtimes := make(map[types.UID]*podRuntime, len(v.pods))
	for _, pod := range v.pods {
		m, up := v.machines[pod.Spec.NodeName]
		switch {
		case !up:
			if podReady(pod) && s.lost(s.caches.nodes.get("", pod.Spec.NodeName)) {
				s.reportUnreachable(pod)
			}
		case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
			if pod.DeletionTimestamp != nil && *pod.DeletionGracePeriodSeconds > 0 {
				s.do(podKey(pod), func(ctx context.Context) error { return s.removePod(ctx, pod) })
			}
		default:
			r := s.runtimes[pod.UID]
			if r == nil || r.bootID != m.BootID {
				r = &podRuntime{bootID: m.BootID}
			}
			runtimes[pod.UID] = r
			s.syncPod(v, m, pod, r)
		}
	}
	s.runtimes = runtimes
}

func (s *StandIns) syncPod(v *view, m Machine, pod *corev1.Pod, r *podRuntime) {
	for _, pv := range s.volumesOf(pod) {
		v.wanted[m.Name] = append(v.wanted[m.Name], uniqueName(pv))
		if r.created {
			v.mounted[m.Name] = append(v.mounted[m.Name], uniqueName(pv))
		}
	}
	if pod.DeletionTimestamp == nil {
		s.reportPod(m, pod, s.advance(v, m, pod, r))
	} else if !s.behaves(pod, Hang) && s.elapsed(&r.stopping, s.Delays.PodStop) {
		s.reportPod(m, pod, podState{phase: corev1.PodSucceeded})
	}
}

// advance takes a pod as far towards running as it can go now.
func (s *StandIns) advance(v *view, m Machine, pod *corev1.Pod, r *podRuntime) podState {
	creating := podState{phase: corev1.PodPending, waiting: "ContainerCreating"}
	if !r.created {
		if !pod.Spec.HostNetwork && !v.hasNetwork(m) {
			creating.event, creating.message = "NetworkNotReady", networkNotReady
			return creating
		}
		if mounted, err := s.mount(v, m, pod); err != nil {
			creating.event, creating.message = "FailedMount", err.Error()
			return creating
		} else if !mounted || !s.elapsed(&r.starting, s.Delays.PodStart) {
			return creating
		}
		r.created = true
	}
	for _, c := range pod.Spec.Containers {
		if brokenImage(c) {
			return podState{phase: corev1.PodPending, waiting: "ImagePullBackOff", event: "Failed", message: fmt.Sprintf("Back-off pulling image %q", c.Image)}
		}
	}
	crashed := podState{phase: corev1.PodRunning, waiting: "CrashLoopBackOff", event: "BackOff", message: "Back-off restarting failed container"}
	if s.behaves(pod, Crash) {
		r.started, r.program = false, nil
		return crashed
	}
	if !r.started {
		program, err := s.startProgram(v, m, pod)
		if err != nil {
			crashed.message += ": " + err.Error()
			return crashed
		}
		r.started, r.program = true, program
		s.Wake()
	}
	if s.behaves(pod, Complete) || r.program != nil && r.program.name == ciliumCertgen {
		return podState{phase: corev1.PodSucceeded}
	}
	return podState{phase: corev1.PodRunning}
}

func podKey(pod *corev1.Pod) string { return "pod " + pod.Namespace + "/" + pod.Name }

func (s *StandIns) removePod(ctx context.Context, pod *corev1.Pod) error {
	return s.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	})
}
