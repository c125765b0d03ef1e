package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

// claimGroup is claims of one namespace that must be on one host, since pods mount them together.
type claimGroup struct {
	claims []string
	pods   []corev1.Pod
	// size has their bytes on each storage.
	size map[string]int64
	// to is the host that they go to, once that is chosen or their move has begun.
	to    string
	steps []change.Step
}

func (g *claimGroup) String() string { return "PVC " + strings.Join(g.claims, "+") }

func (g *claimGroup) placementGroup() placement.Group {
	return placement.Group{Name: g.String(), VMs: []string{g.String()}, Size: placement.Resources{Storage: g.size}}
}

// volumesOnHost returns those whose disks are on the host's own storages.
func (e *evacuation) volumesOnHost() []topology.Volume {
	return lists.Filter(topology.Volumes(e.Volumes), func(v topology.Volume) bool {
		storage, _ := e.Storage(v.Storage)
		return v.Region == e.file.Proxmox.Region && v.Zone == e.host && !storage.Shared
	})
}

// groupClaims finds the claims that are on the host, or on their way from it.
func (e *evacuation) groupClaims() {
	groupOf := map[string]*claimGroup{}
	for _, v := range e.volumesOnHost() {
		if v.Claim() != "" {
			groupOf[v.Claim()] = &claimGroup{claims: []string{v.Claim()}, size: map[string]int64{v.Storage: v.PV.Spec.Capacity.Storage().Value()}}
		}
	}
	for _, op := range e.Operations {
		if op.From == e.host && op.To != "" {
			groupOf[op.Claim] = &claimGroup{claims: []string{op.Claim}, size: map[string]int64{}, to: op.To}
		} else if groupOf[op.Claim] != nil || op.To == e.host {
			e.Refuse("", "PVC %s has an unfinished %s; first run: %s", op.Claim, op.Kind, op.FinishCommand)
		}
	}
	join := func(into, other *claimGroup) {
		if into == other {
			return
		}
		into.claims, into.pods, into.to = append(into.claims, other.claims...), append(into.pods, other.pods...), cmp.Or(into.to, other.to)
		for storage, bytes := range other.size {
			into.size[storage] += bytes
		}
		for _, claim := range other.claims {
			groupOf[claim] = into
		}
	}
	for _, pod := range e.Pods {
		claims := lists.Filter(claimsOf(pod), func(claim string) bool { return groupOf[claim] != nil })
		for _, claim := range claims {
			join(groupOf[claims[0]], groupOf[claim])
		}
		if len(claims) == 0 {
			continue
		}
		groupOf[claims[0]].pods = append(groupOf[claims[0]].pods, pod)
		if metav1.GetControllerOf(&pod) == nil {
			e.Refuse("", "pod %s/%s must stop for PVC %s to move, and nothing would start it again: delete it first", pod.Namespace, pod.Name, claims[0])
		}
	}
	// Which of a namespace's idle claims belong together is not known, and they keep no pod waiting.
	idle := map[string]*claimGroup{}
	for _, claim := range slices.Sorted(maps.Keys(groupOf)) {
		g := groupOf[claim]
		if namespace, _, _ := strings.Cut(claim, "/"); len(g.pods) == 0 && g.to == "" {
			idle[namespace] = cmp.Or(idle[namespace], g)
			join(idle[namespace], g)
		}
		e.groups = lists.AppendNew(e.groups, groupOf[claim])
	}
	for _, g := range e.groups {
		slices.Sort(g.claims)
	}
}

// problemWithVolumeStorages also has the storages that hold volumes and that the file does not name.
func (e *evacuation) problemWithVolumeStorages(made []*state.Node) placement.Problem {
	problem := e.placementProblem(made, true)
	for i, h := range e.Hosts {
		for _, v := range e.volumesOnHost() {
			host := problem.Hosts[i]
			if status, usable := h.Storage(v.Storage); usable && status.Holds(proxmox.ContentImages) && host.Capacity.Storage[v.Storage] == 0 {
				host.Capacity.Storage[v.Storage], host.Used.Storage[v.Storage] = status.Total, status.Used
			}
		}
	}
	return problem
}

// canRun reports whether a node's labels and taints admit all of the pods. Those of a new VM are the file's.
func (e *evacuation) canRun(n *state.Node, pods []corev1.Pod) bool {
	node := n.Kube
	if host, made := e.plan.Hosts[n.ID]; made || node == nil {
		marks := e.want.Marks(&state.Node{Want: n.Want, Host: cmp.Or(host, n.Host)})
		node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Want.Name, Labels: marks.Labels}, Spec: corev1.NodeSpec{Taints: marks.Taints}}
		maps.Copy(node.Labels, map[string]string{corev1.LabelHostname: node.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"})
	}
	// Those of Kubernetes itself come and go with the node's health.
	taints := lists.Filter(node.Spec.Taints, func(t corev1.Taint) bool { return !strings.HasPrefix(t.Key, "node.kubernetes.io/") })
	return (n.Worker() || e.file.Kubernetes.ScheduleOnControlPlanes) && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
		matches, _ := nodeaffinity.GetRequiredNodeAffinity(&pod).Match(node)
		return !matches || !kube.Tolerates(pod, taints)
	})
}

// hostsFor lists the hosts on which a node can run a group's pods before the old nodes go.
func (e *evacuation) hostsFor(g *claimGroup) (hosts []string) {
	for _, n := range state.Without(e.Nodes, e.moving) {
		arrives := slices.Contains(slices.Concat(e.missing, e.unfinished, e.standIns), n)
		if n.Want != nil && (arrives || n.Ready() && !n.KeptOff() && !n.Kube.Spec.Unschedulable) && e.canRun(n, g.pods) {
			hosts = lists.AppendNew(hosts, cmp.Or(e.plan.Hosts[n.ID], n.Host))
		}
	}
	return hosts
}

// placeVolumes gives each group a host with room and a node for its pods, and adds its steps.
func (e *evacuation) placeVolumes(ctx context.Context) {
	problem := e.room
	for _, g := range lists.Filter(e.groups, func(g *claimGroup) bool { return g.to == "" }) {
		group := g.placementGroup()
		if group.Hosts = e.hostsFor(g); len(group.Hosts) == 0 {
			e.Refuse("", "no node on another host could run the pods of %s: add one that their node selector, affinity and tolerations allow", g)
			continue
		}
		problem.Groups = append(problem.Groups, group)
	}
	plan, err := placement.Solve(ctx, problem, placement.Options{})
	if errors.As(err, new(*placement.Refusal)) {
		err = fmt.Errorf("the volumes of %s do not fit, at their full size, on the storages of the same name beside a node for their pods: %w", e.host, err)
	}
	if e.Add(err); err != nil {
		return
	}
	for _, g := range e.groups {
		g.to = cmp.Or(g.to, plan.Assignments[g.String()])
		summary := "move it; no pod uses it"
		if len(g.pods) > 0 {
			summary = "move it, with a short stop of " + describePods(g.pods)
		}
		for _, claim := range g.claims {
			g.steps = append(g.steps, change.Step{Action: change.Update, Kind: change.Volume, Name: claim, Summary: summary, Fields: []change.Field{{Path: "host", From: e.host, To: g.to}}})
		}
		e.step(g.steps...)
	}
}

// volumesThatStay returns the PersistentVolumes without those that move, and warns of what the host keeps.
func (e *evacuation) volumesThatStay() []corev1.PersistentVolume {
	onHost := e.volumesOnHost()
	if len(onHost) > 0 {
		e.Warn("host %s keeps %s, with any snapshots: the old disk of each claim that moves, and those without a claim; they are lost if you retire it", e.host, words.Count(len(onHost), "disk"))
	}
	return lists.Filter(e.Volumes, func(pv corev1.PersistentVolume) bool {
		return !slices.ContainsFunc(onHost, func(v topology.Volume) bool { return v.PV.Name == pv.Name })
	})
}
