package standin

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const annotationCordoned = "talos.dev/cordoned"

// syncTalosNode keeps the config's labels, annotations and taints on the Node,
// in one update. A worker has only its kubelet's rights, so one taint or
// reserved label in its config makes the API server refuse them all.
func (s *StandIns) syncTalosNode(m Machine, current *corev1.Node) {
	node := current.DeepCopy()
	if node.Annotations == nil {
		node.Annotations = map[string]string{}
	}
	applyOwned(node, "talos.dev/owned-labels", node.Labels, m.Talos.Labels)
	applyOwned(node, "talos.dev/owned-annotations", node.Annotations, m.Talos.Annotations)
	applyTaints(node, m.Talos.Taints)

	s.mu.Lock()
	draining := s.drained[m.Name] == m.BootID
	s.mu.Unlock()
	if _, ours := node.Annotations[annotationCordoned]; ours && !draining {
		node.Spec.Unschedulable = false
		delete(node.Annotations, annotationCordoned)
	}
	if equality.Semantic.DeepEqual(current, node) {
		return
	}
	s.do("Talos's settings on node "+m.Name, func(ctx context.Context) error {
		if m.Talos.ControlPlane {
			return s.updateNode(ctx, node)
		}
		client, err := s.asKubelet(m.Name)
		if err == nil {
			_, err = client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		}
		return err
	})
}

// applyOwned brings have into line with want, changing and removing only the
// keys that the annotation lists as Talos's own.
func applyOwned(node *corev1.Node, annotation string, have, want map[string]string) {
	var before, after []string
	_ = json.Unmarshal([]byte(node.Annotations[annotation]), &before) // absent means none
	for _, key := range before {
		delete(have, key)
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if value, taken := have[key]; !taken || value == want[key] {
			have[key] = want[key]
			after = append(after, key)
		}
	}
	delete(node.Annotations, annotation)
	if len(after) > 0 {
		list, _ := json.Marshal(after)
		node.Annotations[annotation] = string(list)
	}
}

func applyTaints(node *corev1.Node, taints []corev1.Taint) {
	byKey := func(taints []corev1.Taint) map[string]string {
		m := map[string]string{}
		for _, t := range taints {
			m[t.Key] = t.Value + ":" + string(t.Effect)
		}
		return m
	}
	before, after := byKey(node.Spec.Taints), byKey(node.Spec.Taints)
	applyOwned(node, "talos.dev/owned-taints", after, byKey(taints))
	for key := range before {
		if before[key] != after[key] {
			removeTaint(node, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if before[key] != after[key] {
			value, effect, _ := strings.Cut(after[key], ":")
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
		}
	}
}

// syncStaticPods keeps a mirror pod for each control plane component.
func (s *StandIns) syncStaticPods(m Machine, node *corev1.Node) {
	pods := s.client.CoreV1().Pods(metav1.NamespaceSystem)
	for _, static := range m.Talos.StaticPods {
		name := static.Name + "-" + m.Name
		if pod := s.caches.pods.get(metav1.NamespaceSystem, name); pod != nil {
			if pod.Annotations[corev1.MirrorPodAnnotationKey] != static.Hash {
				s.do("mirror pod "+name, func(ctx context.Context) error { return s.removePod(ctx, pod) })
			}
			continue
		}
		pod := &corev1.Pod{
			ObjectMeta: ownedBy(node, name),
			Spec: corev1.PodSpec{
				NodeName: m.Name, HostNetwork: true,
				Containers:  []corev1.Container{{Name: static.Name, Image: static.Image, Command: append([]string{static.Name}, static.Args...)}},
				Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}},
			},
		}
		pod.Labels = map[string]string{"tier": "control-plane", "k8s-app": static.Name, "component": static.Name}
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: static.Hash}
		s.do("mirror pod "+name, func(ctx context.Context) error {
			_, err := pods.Create(ctx, pod, metav1.CreateOptions{})
			return err
		})
	}
}

// Drain is what Talos does before an upgrade or a graceful reset. It cordons
// the Node until the next boot and evicts its managed pods. Like Talos, it
// carries on when a pod will not go.
func (s *StandIns) Drain(ctx context.Context, m Machine) error {
	s.mu.Lock()
	s.drained[m.Name] = m.BootID
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	node, err := s.client.CoreV1().Nodes().Get(ctx, m.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil && !node.Spec.Unschedulable {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "true"}}, "spec": {"unschedulable": true}}`, annotationCordoned)
		_, err = s.client.CoreV1().Nodes().Patch(ctx, m.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		return fmt.Errorf("cordoning node %s: %w", m.Name, err)
	}
	pods, err := s.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + m.Name})
	if err != nil {
		return fmt.Errorf("draining node %s: %w", m.Name, err)
	}
	var evictions sync.WaitGroup
	for _, pod := range pods.Items {
		if owner := metav1.GetControllerOf(&pod); owner != nil && owner.Kind != "DaemonSet" && owner.Kind != "Node" {
			evictions.Go(func() { s.evict(ctx, &pod) })
		}
	}
	evictions.Wait()
	return nil
}

func (s *StandIns) evict(ctx context.Context, pod *corev1.Pod) {
	pods := s.client.CoreV1().Pods(pod.Namespace)
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	for apierrors.IsTooManyRequests(pods.EvictV1(ctx, eviction)) {
		if sleep(ctx, 500*time.Millisecond) != nil {
			return
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for sleep(ctx, 50*time.Millisecond) == nil {
		if now, err := pods.Get(ctx, pod.Name, metav1.GetOptions{}); err != nil || now.UID != pod.UID {
			return
		}
	}
}
