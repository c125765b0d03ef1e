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
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/podfit"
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
	joinClaimsOf := func(pod corev1.Pod) []string {
		claims := lists.Filter(claimsOf(pod), func(claim string) bool { return groupOf[claim] != nil })
		for _, claim := range claims {
			join(groupOf[claims[0]], groupOf[claim])
		}
		return claims
	}
	for _, job := range e.CronJobs {
		joinClaimsOf(corev1.Pod{ObjectMeta: job.ObjectMeta, Spec: job.Spec.JobTemplate.Spec.Template.Spec})
	}
	for _, pod := range e.Pods {
		// An ephemeral claim goes with its pod.
		for _, v := range lists.Filter(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil }) {
			delete(groupOf, pod.Namespace+"/"+pod.Name+"-"+v.Name)
		}
		claims := joinClaimsOf(pod)
		if len(claims) == 0 {
			continue
		}
		groupOf[claims[0]].pods = append(groupOf[claims[0]].pods, pod)
		if owner := metav1.GetControllerOf(&pod); owner == nil {
			e.Refuse("", "pod %s/%s must stop for PVC %s to move, and nothing would start it again: delete it first", pod.Namespace, pod.Name, claims[0])
		} else if owner.Kind == "Job" {
			e.Refuse("", "pod %s/%s must stop for PVC %s to move, which its Job would count as a failure: wait until it has ended", pod.Namespace, pod.Name, claims[0])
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

// asItWillBe returns a node's Node once it is up and takes pods. That of a new VM follows from the file.
func (e *evacuation) asItWillBe(n *state.Node) corev1.Node {
	var node corev1.Node
	if host, made := e.plan.Hosts[n.ID]; made || n.Kube == nil {
		marks := e.want.Marks(&state.Node{Want: n.Want, Host: cmp.Or(host, n.Host)})
		node.Labels, node.Spec.Taints = marks.Labels, marks.Taints
		maps.Copy(node.Labels, map[string]string{corev1.LabelHostname: n.Name(), corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"})
		node.Status.Allocatable = corev1.ResourceList{
			corev1.ResourceCPU: *resource.NewQuantity(int64(n.Want.CPU), resource.DecimalSI), corev1.ResourceMemory: *resource.NewQuantity(n.Want.Memory, resource.BinarySI),
			corev1.ResourceEphemeralStorage: *resource.NewQuantity(n.Want.Disks[0].Size, resource.BinarySI),
		}
		if like := cmp.Or(e.Node(n.StandsInFor), n); like.Kube != nil && len(like.Kube.Status.Allocatable) > 0 {
			node.Status.Allocatable = like.Kube.Status.Allocatable
		}
	} else {
		node = *n.Kube
	}
	node.Name, node.Status.Conditions = n.Name(), []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	// Those of Kubernetes itself come and go with the node's health.
	node.Spec.Taints = lists.Filter(node.Spec.Taints, func(t corev1.Taint) bool { return !strings.HasPrefix(t.Key, "node.kubernetes.io/") })
	node.Spec.Unschedulable = n.ControlPlane() && !e.file.Kubernetes.ScheduleOnControlPlanes
	return node
}

// fits says why not all of a group's pods could run on nodes, beside the other pods there.
func (g *claimGroup) fits(nodes []corev1.Node, others []corev1.Pod) error {
	fit, _ := podfit.New(nodes, others, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(g.pods, func(own corev1.Pod) bool { return own.Namespace == pod.Namespace && own.Name == pod.Name })
	})
	for i := range g.pods {
		if err := fit.Place(&g.pods[i], nil); err != nil {
			return err
		}
	}
	return nil
}

// hostsFor lists the hosts on which nodes can run a group's pods before the old nodes go.
func (e *evacuation) hostsFor(g *claimGroup) (hosts []string, whyNot error) {
	nodes := map[string][]corev1.Node{}
	for _, n := range state.Without(e.Nodes, e.moving) {
		arrives := slices.Contains(slices.Concat(e.missing, e.unfinished, e.standIns), n)
		takesPods := n.Worker() || e.file.Kubernetes.ScheduleOnControlPlanes
		if n.Want != nil && takesPods && (arrives || n.Ready() && !n.KeptOff() && !n.Kube.Spec.Unschedulable) {
			host := cmp.Or(e.plan.Hosts[n.ID], n.Host)
			nodes[host] = append(nodes[host], e.asItWillBe(n))
		}
	}
	for _, host := range slices.Sorted(maps.Keys(nodes)) {
		if err := g.fits(nodes[host], e.Pods); err != nil {
			whyNot = errors.Join(whyNot, err)
		} else {
			hosts = append(hosts, host)
		}
	}
	return hosts, whyNot
}

// standInHost returns the host of the stand-in for the node that runs a group's pods, or "".
func (e *evacuation) standInHost(g *claimGroup) string {
	n := lists.Find(e.standIns, func(n *state.Node) bool { return len(g.pods) > 0 && n.StandsInFor == g.pods[0].Spec.NodeName })
	if n == nil {
		return ""
	}
	return cmp.Or(e.plan.Hosts[n.ID], n.Host)
}

// placeVolumes gives each group a host with room and a node for its pods, and adds its steps.
func (e *evacuation) placeVolumes(ctx context.Context) {
	// Each group is tried alone, but a stand-in can take all the pods of its node.
	anywhere, withStandIns := e.room, e.room
	for _, g := range lists.Filter(e.groups, func(g *claimGroup) bool { return g.to == "" }) {
		group := g.placementGroup()
		var whyNot error
		if group.Hosts, whyNot = e.hostsFor(g); len(group.Hosts) == 0 {
			e.Refuse("", "no node on another host could run the pods of %s, so add one that can: %v", g, cmp.Or(whyNot, errors.New("none takes pods")))
			continue
		}
		anywhere.Groups = append(anywhere.Groups, group)
		if host := e.standInHost(g); slices.Contains(group.Hosts, host) {
			group.Hosts = []string{host}
		}
		withStandIns.Groups = append(withStandIns.Groups, group)
	}
	plan, err := placement.Solve(ctx, withStandIns, placement.Options{})
	if errors.As(err, new(*placement.Refusal)) {
		plan, err = placement.Solve(ctx, anywhere, placement.Options{})
	}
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
