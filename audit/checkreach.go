package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/podfit"
	"github.com/kubepve/kubepve/proxmox"
)

// controlPlaneRole is both the label and the taint of a control plane.
const controlPlaneRole = "node-role.kubernetes.io/control-plane"

// nodeAffinity returns the scheduler's test of whether a Node may use a volume.
func nodeAffinity(pv *corev1.PersistentVolume) func(*corev1.Node) bool {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return func(*corev1.Node) bool { return true }
	}
	selector := nodeaffinity.NewLazyErrorNodeSelector(pv.Spec.NodeAffinity.Required)
	return func(n *corev1.Node) bool {
		matches, _ := selector.Match(n) // A term that cannot be parsed matches nothing.
		return matches
	}
}

// hostHas reports whether a host can have a volume's disk. A storage that the
// token cannot see is taken to be on every host.
func (s *survey) hostHas(host string, handle csi.Handle) bool {
	storage, _ := s.storage(handle.Storage)
	return host == handle.Zone || (handle.Shared() || storage.Shared) && storage.OnHost(host)
}

// host is where the node runs or, if its VM was not read, where it says it does.
func (n *node) host() string {
	if n.vm != nil {
		return n.vm.Ref.Host
	} else if n.unknown == nil {
		return ""
	}
	_, zone := csi.NodeTopology(n.Labels)
	return zone
}

// obstacle says why the pods cannot use a storage on a node, even once it is Ready
// and uncordoned, or is empty. Pods that do not exist yet are taken to tolerate
// every taint but a control plane's.
func (s *survey) obstacle(n *node, storage proxmox.Storage, pods []*corev1.Pod) string {
	taints := slices.DeleteFunc(slices.Clone(n.Spec.Taints), func(t corev1.Taint) bool {
		return strings.HasPrefix(t.Key, "node.kubernetes.io/") || len(pods) == 0 && t.Key != controlPlaneRole
	})
	pod := &corev1.Pod{}
	if len(pods) > 0 {
		pod = pods[0]
	}
	space := s.space[n.host()]
	switch taint := podfit.Untolerated(taints, pod); {
	case storage.Disabled || !storage.OnHost(n.host()):
		return fmt.Sprintf("storage %s is not enabled on its host %s", storage.Name, n.host())
	case space != nil && slices.ContainsFunc(space.value, func(s proxmox.StorageStatus) bool { return s.Name == storage.Name && !s.Active }):
		return fmt.Sprintf("storage %s is not active on its host %s", storage.Name, n.host())
	case !n.hasDriver:
		return "the driver's node plugin has not registered there"
	case taint != nil:
		return "it has the taint " + taint.ToString()
	}
	return ""
}

func checkVolumesReachable(e *examination) {
	for _, v := range e.followable() {
		if v.pv.Status.Phase == corev1.VolumeBound {
			if f, found := e.unreachable(v); found {
				e.found(f)
			}
		}
	}
}

func (e *examination) unreachable(v *volume) (f Finding, found bool) {
	f = Finding{
		Severity: Error, Subject: v.name(), Summary: "no node can reach the volume, so no pod can start with it",
		Mend: e.commands.Kubectl("describe", "pv", v.pv.Name), volume: v, link: LinkVolume,
	}
	storage, _ := e.storage(v.handle.Storage)
	admits := nodeAffinity(v.pv)
	var reasons []string
	for _, n := range e.nodes {
		if n.host() == "" || !e.hostHas(n.host(), v.handle) {
			continue
		}
		runsThere := slices.ContainsFunc(v.pods, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == n.Name })
		reason := e.obstacle(n, storage, v.pods)
		switch {
		case !admits(n.Node):
			reason = "its labels do not match the volume's node affinity"
		case n.maintenance() != "":
			return f, false
		case reason != "":
		case e.blind(n.unknown), n.isReady() && (runsThere || !n.Spec.Unschedulable):
			return f, false
		case n.isReady():
			f.Severity, f.Mend, reason = Warning, e.commands.Kubectl("uncordon", n.Name), "it is cordoned"
		default:
			f.Severity, f.Mend, reason = Warning, e.commands.Kubectl("describe", "node", n.Name), "it is not Ready"
		}
		reasons = append(reasons, fmt.Sprintf("node %s: %s", n.Name, reason))
	}
	where := cmp.Or(v.handle.Zone, strings.Join(storage.Hosts, ", "), "every host")
	f.Evidence = append([]string{fmt.Sprintf("its disk %s is on %s", v.id(), where)}, firstReasons(reasons)...)
	if f.Severity == Error {
		f.Evidence = append(f.Evidence, "it needs a node there that takes pods: add one, or migrate its VM back")
	}
	return f, true
}

func firstReasons(reasons []string) []string {
	if len(reasons) == 0 {
		return []string{"no node runs there"}
	}
	return reasons[:min(len(reasons), 5)]
}

func checkClassesReachable(e *examination) {
	for i := range e.classes {
		class := &e.classes[i]
		if evidence := e.classObstacles(class); len(evidence) > 0 {
			e.found(Finding{
				Severity: Error, Subject: class.Name, Summary: "no node can reach the class's storage, so its claims get no volume that a pod can use",
				Evidence: evidence, Mend: e.commands.Kubectl("describe", "storageclass", class.Name),
			})
		}
	}
}

// classObstacles is empty if some node can use new volumes of the class, or may.
func (e *examination) classObstacles(class *storagev1.StorageClass) []string {
	name := class.Parameters[csi.ParamStorage]
	storage, listed := e.storage(name)
	// A pod of the class shows which taints its pods tolerate.
	pods := map[string][]*corev1.Pod{}
	for _, v := range e.volumes {
		if v.pv.Spec.StorageClassName == class.Name && len(v.pods) > 0 {
			pods[v.pods[0].Spec.NodeName] = v.pods
		}
	}
	var reasons []string
	for _, n := range e.nodes {
		if !inTopologies(class.AllowedTopologies, n.Labels) {
			continue
		}
		if e.blind(n.unknown) { // It may be in another region, with other storages.
			return nil
		}
		if n.vm == nil || !storage.OnHost(n.host()) {
			continue
		}
		reasons = append(reasons, e.obstacle(n, storage, pods[n.Name]))
		if last := len(reasons) - 1; reasons[last] != "" {
			reasons[last] = fmt.Sprintf("node %s: %s", n.Name, reasons[last])
		}
	}
	switch {
	case name == "":
		return []string{"it has no parameter " + csi.ParamStorage}
	case !listed && !e.rights.Has("/storage/"+name, "Datastore.Audit"):
		e.blind(fmt.Errorf("storage %s does not exist, or the token lacks Datastore.Audit on it", name))
		return nil
	case !listed:
		return []string{"Proxmox has no storage " + name}
	case !storage.Holds(proxmox.ContentImages):
		return []string{fmt.Sprintf("storage %s does not hold disk images", name)}
	case storage.Type == "cifs" || storage.Type == "pbs":
		return []string{fmt.Sprintf("storage %s is of type %s, which the driver refuses", name, storage.Type)}
	case slices.Contains(reasons, ""):
		return nil
	}
	where := fmt.Sprintf("storage %s is on %s", name, cmp.Or(strings.Join(storage.Hosts, ", "), "every host"))
	if len(class.AllowedTopologies) > 0 {
		where += ", and the class takes only the nodes in its allowedTopologies"
	}
	return append([]string{where}, firstReasons(reasons)...)
}

func inTopologies(terms []corev1.TopologySelectorTerm, labels map[string]string) bool {
	return len(terms) == 0 || slices.ContainsFunc(terms, func(term corev1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchLabelExpressions, func(r corev1.TopologySelectorLabelRequirement) bool {
			return !slices.Contains(r.Values, labels[r.Key])
		})
	})
}
