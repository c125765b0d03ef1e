package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
)

// warnOfDrains says what would hold up the drain of each node that is rebooted, replaced or removed.
func (p *planner) warnOfDrains() {
	for _, step := range p.stepsOf(change.Node, change.Update, change.Replace, change.Delete) {
		if n := p.Node(step.Name); n != nil && len(p.Nodes) > 1 && (step.Reboots || step.Action != change.Update) {
			p.warnOfDrain(n)
		}
	}
}

// warnOfDrain says what would hold up a drain of nodes that go down together.
func (p *planner) warnOfDrain(nodes ...*state.Node) {
	pods, waiting := p.podsToEvict(nodes...), p.podsLeftWaiting(nodes)
	if bare := lists.Filter(pods, func(pod corev1.Pod) bool { return metav1.GetControllerOf(&pod) == nil }); len(bare) > 0 {
		p.Warn("the drain of %s will stop at %s, which nothing would start again: delete that first", state.Names(nodes), describePods(bare))
	}
	for _, budget := range p.Budgets {
		name, allowed := budget.Namespace+"/"+budget.Name, int(budget.Status.DisruptionsAllowed)
		if held := guardedBy(budget, pods); len(held) > 0 && allowed == 0 {
			p.Warn("PodDisruptionBudget %s allows no disruption, so the drain of %s will wait for %s, and give up after %s",
				name, state.Names(nodes), describePods(held), p.file.Timeouts.Drain.Std())
		} else if held := guardedBy(budget, waiting); len(held) > allowed {
			p.Warn("PodDisruptionBudget %s allows %s, and %s can run on no other node, so the drain of %s will give up after %s",
				name, words.Count(allowed, "disruption"), describePods(held), state.Names(nodes), p.file.Timeouts.Drain.Std())
		}
	}
}

// podsToEvict returns the pods that a drain of nodes evicts.
func (p *planner) podsToEvict(nodes ...*state.Node) []corev1.Pod {
	return lists.Filter(p.Pods, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		stays := owner != nil && owner.Kind == "DaemonSet" || metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
		return !stays && pod.DeletionTimestamp == nil &&
			slices.ContainsFunc(nodes, func(n *state.Node) bool { return n.Ready() && n.Name() == pod.Spec.NodeName })
	})
}

// podsLeftWaiting returns the pods of nodes that have a volume which no other node can reach.
func (p *planner) podsLeftWaiting(nodes []*state.Node) []corev1.Pod {
	claims := guard.OutOfReach(guard.LocalVolumes(p.file, p.Volumes, p.Datacenter), p.Volumes, p.Nodes, nodes)
	return lists.Filter(p.podsToEvict(nodes...), func(pod corev1.Pod) bool {
		return slices.ContainsFunc(claimsOf(pod), func(claim string) bool { return slices.Contains(claims, claim) })
	})
}

// claimsOf lists the claims that a pod mounts, as namespace/name.
func claimsOf(pod corev1.Pod) (claims []string) {
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			claims = append(claims, pod.Namespace+"/"+source.ClaimName)
		}
	}
	return claims
}

// guardedBy returns the pods whose eviction a budget judges. One that has not started is always let go.
func guardedBy(budget policyv1.PodDisruptionBudget, pods []corev1.Pod) []corev1.Pod {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	return lists.Filter(pods, func(pod corev1.Pod) bool {
		return err == nil && pod.Namespace == budget.Namespace && pod.Status.Phase != corev1.PodPending && selector.Matches(labels.Set(pod.Labels))
	})
}

func describePods(pods []corev1.Pod) string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = pod.Namespace + "/" + pod.Name
	}
	if len(names) == 1 {
		return "pod " + names[0]
	}
	return "pods " + state.List(names)
}

func podsOn(n *state.Node, pods []corev1.Pod) []corev1.Pod {
	return lists.Filter(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == n.Name() })
}
