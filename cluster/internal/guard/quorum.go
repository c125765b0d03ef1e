package guard

import (
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/talos"
)

// RestoreAdvice says what to do about an etcd without quorum.
func RestoreAdvice(commands cmdline.Builder) string {
	return "bring control planes back, or restore a backup: " + commands.Plugin("etcd restore", "BACKUP")
}

// QuorumWithout returns an error unless most of the members that remain are
// healthy. Control planes that are about to join count as healthy members.
func QuorumWithout(commands cmdline.Builder, members []talos.EtcdMember, nodes []*state.Node, joining int, leaving ...*state.Node) error {
	if len(members) == 0 {
		return fmt.Errorf("%s cannot leave etcd while it has no quorum: %s", state.Names(leaving), RestoreAdvice(commands))
	}
	voters, healthy := joining, joining
	for _, member := range members {
		named := func(n *state.Node) bool { return n.IsMember(member) }
		if member.Learner || slices.ContainsFunc(leaving, named) {
			continue
		}
		voters++
		if n := lists.Find(nodes, named); n != nil && n.EtcdHealthy() {
			healthy++
		}
	}
	if voters == 0 {
		return fmt.Errorf("etcd's data would go with %s: add other control planes first", state.Names(leaving))
	}
	if healthy <= voters/2 {
		return fmt.Errorf("without %s, only %d of etcd's %s would be healthy, which is no quorum: fix or remove the unhealthy ones first",
			state.Names(leaving), healthy, words.Count(voters, "member"))
	}
	return nil
}
