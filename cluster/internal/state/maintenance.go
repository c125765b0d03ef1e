package state

import (
	"slices"

	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/topology"
)

// Maintenance returns the host for whose maintenance the node is kept off, or "".
// The VM's marker says so; its Node does while that host is offline.
func (n *Node) Maintenance() string {
	switch {
	case n.VM != nil:
		return n.VM.Marker.Maintenance
	case n.Unread != nil && n.Kube != nil:
		return n.Kube.Annotations[topology.AnnotationMaintenance]
	}
	return ""
}

// Stopped reports whether the node is kept off because the whole cluster is.
func (n *Node) Stopped() bool { return n.VM != nil && n.VM.Marker.Stopped }

// KeptOff reports whether the node is to stay off, for either reason. It may still run.
func (n *Node) KeptOff() bool { return n.Stopped() || n.Maintenance() != "" }

// Stopped reports whether the cluster was switched off, in whole or in part.
func (o *Cluster) Stopped() bool { return slices.ContainsFunc(o.Nodes, (*Node).Stopped) }

// InMaintenance lists the hosts that are.
func (o *Cluster) InMaintenance() (hosts []string) {
	for _, n := range o.Nodes {
		if host := n.Maintenance(); host != "" {
			hosts = lists.AppendNew(hosts, host)
		}
	}
	return slices.Sorted(slices.Values(hosts))
}

// Evacuated lists the hosts that any of the nodes records as emptied for good.
func Evacuated(nodes []*Node) (hosts []string) {
	for _, n := range nodes {
		if n.VM != nil {
			hosts = lists.AppendNew(hosts, n.VM.Marker.Evacuated...)
		}
	}
	return slices.Sorted(slices.Values(hosts))
}

// Without returns the nodes that are not among others.
func Without(nodes, others []*Node) []*Node {
	return lists.Filter(nodes, func(n *Node) bool { return !slices.Contains(others, n) })
}

// Operation is a restore, a move or a quiesced snapshot of a claim that has not ended.
type Operation struct {
	// Claim is namespace/name.
	Claim, Kind string
	// From and To are the hosts of a move that is not being rolled back.
	From, To      string
	FinishCommand string
}
