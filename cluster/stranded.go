package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
)

// localVolume is a bound volume that only the nodes on certain hosts can reach.
type localVolume struct {
	claim, handle string
	hosts         []string
}

func (c *Cluster) localVolumes(volumes []corev1.PersistentVolume, d *datacenter) (local []localVolume) {
	for i := range volumes {
		pv := &volumes[i]
		handle, err := csi.HandleOf(pv)
		if err != nil || handle.Region != c.file.Proxmox.Region || pv.Status.Phase != corev1.VolumeBound {
			continue
		}
		// The handle says where the disk is, even if the volume has no node affinity.
		hosts := csi.Zones(pv)
		if storage, _ := d.storage(handle.Storage); !handle.Shared() && !storage.Shared {
			hosts = []string{handle.Zone}
		} else if len(hosts) == 0 {
			hosts = storage.Hosts
		}
		if len(hosts) > 0 {
			local = append(local, localVolume{pv.Spec.ClaimRef.Namespace + "/" + pv.Spec.ClaimRef.Name, pv.Spec.CSI.VolumeHandle, hosts})
		}
	}
	return local
}

// beside returns the nodes that run pods and can reach a volume.
func (c *Cluster) beside(v localVolume, nodes []*node) []*node {
	return filter(nodes, func(n *node) bool {
		return slices.Contains(v.hosts, n.host) && (n.worker() || c.file.Kubernetes.ScheduleOnControlPlanes || v.attachedTo(n))
	})
}

// bareHosts lists the hosts that hold a volume and no node for its pods.
func (c *Cluster) bareHosts(volumes []localVolume, nodes []*node) (hosts []string) {
	for _, v := range volumes {
		if len(c.beside(v, nodes)) == 0 {
			hosts = appendNew(hosts, v.hosts[0])
		}
	}
	return slices.Sorted(slices.Values(hosts))
}

// checkStranded returns an error if a volume's pods may have a node before and none after.
func (c *Cluster) checkStranded(volumes []localVolume, before, after []*node) error {
	claims := map[string][]string{}
	for _, v := range volumes {
		// The same edit may take the pods off the control planes.
		open := filter(controlPlanes(before), func(n *node) bool { return slices.Contains(v.hosts, n.host) && n.lacksControlPlaneTaint() })
		if v.stranded(append(c.beside(v, before), open...), c.beside(v, after)) {
			claims[v.hosts[0]] = append(claims[v.hosts[0]], v.claim)
		}
	}
	var lines []string
	for _, host := range slices.Sorted(maps.Keys(claims)) {
		lines = append(lines, fmt.Sprintf("host %s would have no node left to run the pods of %s, whose data is there", host, list(claims[host])))
	}
	if len(lines) > 0 {
		return fmt.Errorf("%s: keep a worker there, with no new taint (a pool's skip removes another node instead), or move or delete the claims first",
			strings.Join(lines, "; "))
	}
	return nil
}

// stranded goes by the node that has the volume. If none has, any of them may be its pods' node.
func (v localVolume) stranded(before, after []*node) bool {
	if users := filter(before, v.attachedTo); len(users) > 0 {
		before = users
	}
	return len(before) > 0 && !slices.ContainsFunc(after, func(n *node) bool { return slices.ContainsFunc(before, n.takesPodsOf) })
}

func (n *node) lacksControlPlaneTaint() bool {
	return n.kube != nil && !slices.ContainsFunc(n.kube.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "node-role.kubernetes.io/control-plane" })
}

func (v localVolume) attachedTo(n *node) bool {
	return n.kube != nil && slices.ContainsFunc(n.kube.Status.VolumesAttached, func(a corev1.AttachedVolume) bool {
		return strings.HasSuffix(string(a.Name), "^"+v.handle)
	})
}

// takesPodsOf reports whether a node has no taint that the other's pods need not tolerate.
func (n *node) takesPodsOf(other *node) bool {
	tolerated := other.barriers()
	return !slices.ContainsFunc(n.barriers(), func(taint string) bool { return !slices.Contains(tolerated, taint) })
}

// barriers lists the file's taints that keep pods off a node, or the Node's own once the file has dropped it.
func (n *node) barriers() (taints []string) {
	add := func(key, value, effect string) {
		if effect != string(corev1.TaintEffectPreferNoSchedule) && !strings.HasPrefix(key, "node.kubernetes.io/") {
			taints = append(taints, key+"="+value+":"+effect)
		}
	}
	switch {
	case n.want != nil:
		for _, taint := range n.want.Taints {
			add(taint.Key, taint.Value, taint.Effect)
		}
	case n.kube != nil:
		for _, taint := range n.kube.Spec.Taints {
			add(taint.Key, taint.Value, string(taint.Effect))
		}
	}
	return taints
}
