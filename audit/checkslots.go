package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/podfit"
	"github.com/kubepve/kubepve/internal/words"
)

// slotsLowShare is the share of a node's slots from which it counts as near full.
const slotsLowShare = 0.9

func checkSlots(e *examination) {
	for _, n := range e.nodes {
		used, limit := n.slots()
		if e.blind(n.unknown); float64(used) < slotsLowShare*float64(limit) {
			continue
		}
		e.found(Finding{
			Severity: Warning, Subject: n.Name, Summary: "the node is near its limit of volumes",
			Evidence: []string{fmt.Sprintf("%d of %d slots are taken", used, limit)}, Mend: e.moreSlotsCommand(n),
		})
	}
}

// moreSlotsCommand raises a node's limit, or else keeps further pods away.
func (e *examination) moreSlotsCommand(n *node) string {
	if _, limit := n.slots(); limit >= csi.LastSlot {
		return e.commands.Kubectl("cordon", n.Name)
	}
	// The node plugin reads the label only as it starts.
	return e.commands.Kubectl("label", "--overwrite", "node", n.Name, fmt.Sprintf("%s=%d", csi.LabelAttachmentLimit, csi.LastSlot)) + " && " +
		e.commands.Kubectl("delete", "pod", "-A", "-l", "app.kubernetes.io/name="+csi.ChartName, "--field-selector", "spec.nodeName="+n.Name)
}

// tenant is a pod that a drain would have to move, with its volumes.
type tenant struct {
	pod     *corev1.Pod
	volumes []*volume
	// homes are the other nodes on which it could run, slots aside.
	homes []*node
}

// tenants returns by node the pods that have volumes there, those with the
// fewest choices first. A volume that pods share is counted once.
func (s *survey) tenants() map[*node][]*tenant {
	byNode, byPod := map[*node][]*tenant{}, map[*corev1.Pod]*tenant{}
	for _, v := range s.volumes {
		i := slices.IndexFunc(v.pods, func(pod *corev1.Pod) bool {
			owner := metav1.GetControllerOfNoCopy(pod)
			return s.byName[pod.Spec.NodeName] != nil && (owner == nil || owner.Kind != "DaemonSet")
		})
		if i < 0 {
			continue
		}
		if pod := v.pods[i]; byPod[pod] == nil {
			n := s.byName[pod.Spec.NodeName]
			byPod[pod] = &tenant{pod: pod}
			byNode[n] = append(byNode[n], byPod[pod])
		}
		byPod[v.pods[i]].volumes = append(byPod[v.pods[i]].volumes, v)
	}
	open := slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool { return !n.hasDriver || !n.isReady() || n.Spec.Unschedulable })
	for from, tenants := range byNode {
		for _, t := range tenants {
			t.homes = slices.DeleteFunc(slices.Clone(open), func(n *node) bool { return n == from || podfit.Untolerated(n.Spec.Taints, t.pod) != nil })
			for _, v := range t.volumes {
				zones := csi.Zones(v.pv)
				t.homes = slices.DeleteFunc(t.homes, func(n *node) bool {
					region, zone := csi.NodeTopology(n.Labels)
					return region != v.handle.Region || zones != nil && !slices.Contains(zones, zone)
				})
			}
		}
		slices.SortStableFunc(tenants, func(a, b *tenant) int {
			return cmp.Or(cmp.Compare(len(a.homes), len(b.homes)), cmp.Compare(len(b.volumes), len(a.volumes)))
		})
	}
	return byNode
}

func checkDrainSlots(e *examination) {
	free := map[*node]int{}
	for _, n := range e.nodes {
		e.blind(n.unknown)
		used, limit := n.slots()
		free[n] = limit - used
	}
	for from, tenants := range e.tenants() {
		left := maps.Clone(free)
		var stranded []*tenant
		for _, t := range tenants {
			if len(t.homes) == 0 {
				continue
			}
			roomiest := slices.MaxFunc(t.homes, func(a, b *node) int { return cmp.Compare(left[a], left[b]) })
			if left[roomiest] < len(t.volumes) {
				stranded = append(stranded, t)
			} else {
				left[roomiest] -= len(t.volumes)
			}
		}
		if len(stranded) > 0 {
			homes := stranded[0].homes
			e.found(Finding{
				Severity: Warning, Subject: from.Name, Summary: "the node could not be drained, since the others lack the slots for its volumes",
				Evidence: []string{"no room for " + describeTenants(stranded), "the first could run only on " + some(names(homes))},
				Mend:     e.moreSlotsCommand(slices.MinFunc(homes, func(a, b *node) int { return cmp.Compare(a.limit, b.limit) })),
			})
		}
	}
}

func checkDrainNodes(e *examination) {
	for from, tenants := range e.tenants() {
		pinned := slices.DeleteFunc(tenants, func(t *tenant) bool { return len(t.homes) > 0 })
		if len(pinned) == 0 {
			continue
		}
		handle := pinned[0].volumes[0].handle
		e.found(Finding{
			Severity: Info, Subject: from.Name, Summary: "pods would wait out a drain of the node, since no other node can reach their volumes",
			Evidence: []string{
				fmt.Sprintf("no other node that takes pods is at storage %s on %s", handle.Storage, cmp.Or(handle.Zone, "any host")),
				"that holds back " + describeTenants(pinned),
				"to let them move, add a node on that host",
			},
			Mend: e.commands.Plugin("volumes", "--by", "node"),
		})
	}
}

func describeTenants(tenants []*tenant) string {
	pods := make([]string, len(tenants))
	for i, t := range tenants {
		pods[i] = t.pod.Namespace + "/" + t.pod.Name
	}
	slices.Sort(pods)
	return words.Count(len(pods), "pod") + ": " + some(pods)
}

// some lists the first few names.
func some(names []string) string {
	const shown = 3
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
