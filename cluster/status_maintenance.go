package cluster

import (
	"fmt"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cmdline"
)

// keptOff describes a node that is to stay off. That it is off is no problem.
func (s NodeStatus) keptOff(n *state.Node) NodeStatus {
	s.Maintenance, s.Stopped = n.Maintenance(), n.Stopped()
	if n.Running {
		s.Problem = "it is to be off, but runs"
	}
	return s
}

// noteMaintenance says which hosts are in maintenance, and whether the cluster is stopped.
func (s *Status) noteMaintenance(o *state.Cluster, commands cmdline.Builder) {
	s.Maintenance, s.Evacuated, s.Stopped = o.InMaintenance(), state.Evacuated(o.Nodes), o.Stopped()
	for _, host := range s.Maintenance {
		s.Warnings = append(s.Warnings, fmt.Sprintf("host %s is in maintenance; to end that: %s", host, commands.Plugin("host resume", host)))
	}
	if s.Stopped {
		// In place of all that follows from it.
		s.Problems = []string{"it is stopped; to start it: " + commands.Plugin("start")}
	}
}
