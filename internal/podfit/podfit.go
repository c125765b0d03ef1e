// Package podfit tells where Kubernetes could run a pod.
package podfit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/component-helpers/storage/volume"
)

// Fit tells where pods could run, by the scheduler's main rules: volumes, node
// selectors and affinity, taints, requests, and a pod's own anti-affinity.
type Fit struct {
	nodes []corev1.Node
	pods  map[string][]*corev1.Pod // by node
}

// New takes the pods for which leaving is true off their nodes, and returns them.
func New(nodes []corev1.Node, pods []corev1.Pod, leaving func(*corev1.Pod) bool) (f *Fit, left []*corev1.Pod) {
	f = &Fit{nodes: nodes, pods: map[string][]*corev1.Pod{}}
	for i := range pods {
		switch pod := &pods[i]; {
		case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed || pod.DeletionTimestamp != nil:
		case leaving(pod):
			left = append(left, pod)
		default:
			f.pods[pod.Spec.NodeName] = append(f.pods[pod.Spec.NodeName], pod)
		}
	}
	return f, left
}

// Place puts a pod on the first node that reaches its volumes and can run it, or says why none can.
func (f *Fit) Place(pod *corev1.Pod, volumes []*corev1.PersistentVolume) error {
	var reasons []string
	for i := range f.nodes {
		node := &f.nodes[i]
		if slices.ContainsFunc(volumes, func(pv *corev1.PersistentVolume) bool {
			return pv != nil && volume.CheckNodeAffinity(pv, node.Labels) != nil
		}) {
			continue
		}
		reason := cmp.Or(refuses(node, pod), f.lacks(node, pod), f.repels(node, pod))
		if reason == "" {
			f.pods[node.Name] = append(f.pods[node.Name], pod)
			return nil
		}
		reasons = append(reasons, "node "+node.Name+" "+reason)
	}
	return errors.New(cmp.Or(strings.Join(reasons, "; "), "no node would reach all of its volumes"))
}

// Untolerated returns a taint that keeps the pod from being scheduled, or nil.
func Untolerated(taints []corev1.Taint, pod *corev1.Pod) *corev1.Taint {
	taint, found := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), taints, pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, false)
	if !found {
		return nil
	}
	return &taint
}

func refuses(node *corev1.Node, pod *corev1.Pod) string {
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // The scheduler takes an error for a no, too.
	taint := Untolerated(node.Spec.Taints, pod)
	switch {
	case node.Spec.Unschedulable:
		return "is cordoned"
	case !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}):
		return "is not Ready"
	case !selected:
		return "does not match the pod's node selector or affinity"
	case taint != nil:
		return "has the taint " + taint.Key
	}
	return ""
}

func (f *Fit) lacks(node *corev1.Node, pod *corev1.Pod) string {
	for name, needed := range resource.PodRequests(pod, resource.PodResourcesOptions{}) {
		free := node.Status.Allocatable[name].DeepCopy()
		for _, other := range f.pods[node.Name] {
			free.Sub(resource.PodRequests(other, resource.PodResourcesOptions{})[name])
		}
		if !needed.IsZero() && free.Cmp(needed) < 0 {
			return fmt.Sprintf("has %s of %s free, and the pod asks for %s", &free, name, &needed)
		}
	}
	return ""
}

func (f *Fit) repels(node *corev1.Node, pod *corev1.Pod) string {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return ""
	}
	for _, term := range pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
			term.Namespaces = []string{pod.Namespace}
		}
		for _, near := range f.nodes {
			if value, has := node.Labels[term.TopologyKey]; err != nil || !has || near.Labels[term.TopologyKey] != value {
				continue
			}
			for _, other := range f.pods[near.Name] {
				if slices.Contains(term.Namespaces, other.Namespace) && selector.Matches(labels.Set(other.Labels)) {
					return "is too near pod " + other.Name + " for the pod's anti-affinity"
				}
			}
		}
	}
	return ""
}
