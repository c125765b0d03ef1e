package guard

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/talos"
)

// QuorumError refuses to shut nodes down that etcd cannot do without.
type QuorumError struct {
	Nodes []string
	// Left of etcd's Members would still be healthy. Both are zero if it has no quorum as it is.
	Left, Members int
	// Down names the other control planes that do not count, each with the reason.
	Down []string
}

func (e *QuorumError) Error() string {
	text := fmt.Sprintf("without %s, %d of etcd's %s would run, which is no quorum, so the Kubernetes API would stop",
		words.List(e.Nodes, "and"), e.Left, words.Count(e.Members, "member"))
	if e.Members == 0 {
		text = "etcd has no quorum, so " + words.List(e.Nodes, "and") + " cannot be drained"
	}
	if len(e.Down) > 0 {
		text += " (" + words.List(e.Down, "and") + ")"
	}
	return text
}

// QuorumWhileOff counts the members that stay healthy while off are shut down, and
// returns a [*QuorumError] unless they are most. Unlike nodes that are removed, off keep their votes.
func QuorumWhileOff(members []talos.EtcdMember, nodes, off []*state.Node) (left, voters int, err error) {
	refusal := &QuorumError{}
	for _, n := range off {
		refusal.Nodes = append(refusal.Nodes, n.Name())
	}
	voters = len(lists.Filter(members, func(m talos.EtcdMember) bool { return !m.Learner }))
	for _, n := range state.ControlPlanes(state.Without(nodes, off)) {
		switch member := state.MemberOf(members, n); {
		case n.Maintenance() != "":
			refusal.Down = append(refusal.Down, n.Name()+" is in maintenance with "+n.Maintenance())
		case n.KeptOff() || !n.EtcdHealthy():
			refusal.Down = append(refusal.Down, n.Name()+" is not healthy")
		case member != nil && !member.Learner:
			left++
		}
	}
	if left > voters/2 {
		return left, voters, nil
	}
	refusal.Left, refusal.Members = left, voters
	return left, voters, refusal
}

// OutOfReach lists the claims whose pods have no node to run on while off are down.
func OutOfReach(all Volumes, pvs []corev1.PersistentVolume, nodes, off []*state.Node) (claims []string) {
	running := lists.Filter(state.Without(nodes, off), func(n *state.Node) bool { return n.Running && !n.KeptOff() })
	for _, v := range all.local {
		if len(all.beside(v, running)) == 0 {
			claims = append(claims, v.claim)
		}
	}
	for _, pv := range pvs {
		if claim := pv.Spec.ClaimRef; claim != nil && slices.ContainsFunc(off, func(n *state.Node) bool { return keptOn(&pv, n.Name()) }) {
			claims = append(claims, claim.Namespace+"/"+claim.Name)
		}
	}
	return claims
}
