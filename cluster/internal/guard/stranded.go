package guard

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/topology"
)

// localVolume is a bound volume that only the nodes on certain hosts can reach.
type localVolume struct {
	claim, handle string
	hosts         []string
}

// stranded goes by the node that has the volume. If none has, any of them may be its pods' node.
func (v localVolume) stranded(before, after []*state.Node) bool {
	if users := lists.Filter(before, v.attachedTo); len(users) > 0 {
		before = users
	}
	return len(before) > 0 && !slices.ContainsFunc(after, func(n *state.Node) bool {
		return slices.ContainsFunc(before, func(other *state.Node) bool { return takesPodsOf(n, other) })
	})
}

func (v localVolume) attachedTo(n *state.Node) bool {
	return n.Kube != nil && slices.ContainsFunc(n.Kube.Status.VolumesAttached, func(a corev1.AttachedVolume) bool {
		return strings.HasSuffix(string(a.Name), "^"+v.handle)
	})
}

// Volumes are the bound volumes that only some hosts can reach.
type Volumes struct {
	local []localVolume
	// onControlPlanes is set if the file lets pods run there.
	onControlPlanes bool
}

// LocalVolumes picks them from a cluster's PersistentVolumes.
func LocalVolumes(file *spec.Resolved, pvs []corev1.PersistentVolume, d *state.Datacenter) Volumes {
	volumes := Volumes{onControlPlanes: file.Kubernetes.ScheduleOnControlPlanes}
	for _, v := range topology.Volumes(pvs) {
		storage, _ := d.Storage(v.Storage)
		if hosts := v.Hosts(storage); v.Region == file.Proxmox.Region && v.Claim() != "" && len(hosts) > 0 {
			volumes.local = append(volumes.local, localVolume{v.Claim(), v.PV.Spec.CSI.VolumeHandle, hosts})
		}
	}
	return volumes
}

// beside returns the nodes that run pods and can reach a volume.
func (all Volumes) beside(v localVolume, nodes []*state.Node) []*state.Node {
	return lists.Filter(nodes, func(n *state.Node) bool {
		return slices.Contains(v.hosts, n.Host) && (n.Worker() || all.onControlPlanes || v.attachedTo(n))
	})
}

// BareHosts lists the hosts that hold a volume and no node for its pods.
func (all Volumes) BareHosts(nodes []*state.Node) (hosts []string) {
	for _, v := range all.local {
		if len(all.beside(v, nodes)) == 0 {
			hosts = lists.AppendNew(hosts, v.hosts[0])
		}
	}
	return slices.Sorted(slices.Values(hosts))
}

// CheckStranded returns an error if a volume's pods may have a node before and none after.
func (all Volumes) CheckStranded(commands cmdline.Builder, before, after []*state.Node) error {
	claims := map[string][]string{}
	for _, v := range all.local {
		// The same edit may take the pods off the control planes.
		open := lists.Filter(state.ControlPlanes(before), func(n *state.Node) bool { return slices.Contains(v.hosts, n.Host) && lacksControlPlaneTaint(n) })
		if v.stranded(append(all.beside(v, before), open...), all.beside(v, after)) {
			claims[v.hosts[0]] = append(claims[v.hosts[0]], v.claim)
		}
	}
	var lines, moves []string
	for _, host := range slices.Sorted(maps.Keys(claims)) {
		lines = append(lines, fmt.Sprintf("host %s would have no node left to run the pods of %s, whose data is there", host, state.List(claims[host])))
		moves = append(moves, moveCommands(commands, claims[host], all.otherHost(host, after))...)
	}
	if len(lines) > 0 {
		return fmt.Errorf("%s: keep a worker there, with no new taint (a pool's skip removes another node instead), or delete the claims, or move them first: %s",
			strings.Join(lines, "; "), strings.Join(moves, " && "))
	}
	return nil
}

// otherHost returns a host that keeps a node for pods, the one with the fewest taints, or a word to fill in.
func (all Volumes) otherHost(host string, nodes []*state.Node) string {
	nodes = lists.Filter(nodes, func(n *state.Node) bool {
		return n.Host != host && n.Host != "" && n.Unread == nil && !n.KeptOff() && (n.Worker() || all.onControlPlanes)
	})
	if len(nodes) == 0 {
		return "HOST"
	}
	return slices.MinFunc(nodes, func(a, b *state.Node) int { return len(taints(a)) - len(taints(b)) }).Host
}

// moveCommands has one command for each namespace, since the claims of a pod move together.
func moveCommands(commands cmdline.Builder, claims []string, to string) (moves []string) {
	names := map[string][]string{}
	for _, claim := range slices.Sorted(slices.Values(claims)) {
		namespace, name, _ := strings.Cut(claim, "/")
		names[namespace] = append(names[namespace], name)
	}
	for _, namespace := range slices.Sorted(maps.Keys(names)) {
		moves = append(moves, commands.Plugin("move", append(names[namespace], "-n", namespace, "--to-host", to)...))
	}
	return moves
}

func lacksControlPlaneTaint(n *state.Node) bool {
	return n.Kube != nil && !slices.ContainsFunc(n.Kube.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "node-role.kubernetes.io/control-plane" })
}

// takesPodsOf reports whether a node has no taint that the other's pods need not tolerate.
func takesPodsOf(n, other *state.Node) bool {
	tolerated := taints(other)
	return !slices.ContainsFunc(taints(n), func(taint string) bool { return !slices.Contains(tolerated, taint) })
}

// taints lists the file's taints that keep pods off a node, or the Node's own once the file has dropped it.
func taints(n *state.Node) (found []string) {
	add := func(key, value, effect string) {
		if effect != string(corev1.TaintEffectPreferNoSchedule) && !strings.HasPrefix(key, "node.kubernetes.io/") {
			found = append(found, key+"="+value+":"+effect)
		}
	}
	switch {
	case n.Want != nil:
		for _, taint := range n.Want.Taints {
			add(taint.Key, taint.Value, taint.Effect)
		}
	case n.Kube != nil:
		for _, taint := range n.Kube.Spec.Taints {
			add(taint.Key, taint.Value, string(taint.Effect))
		}
	}
	return found
}
