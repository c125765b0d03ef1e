package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/snapshot"
)

// EvacuateOptions configures [Cluster.PlanEvacuateHost].
type EvacuateOptions struct {
	// Hosts runs commands on the Proxmox hosts. It is needed only if volumes
	// move, and must stay open until the plan has been applied.
	Hosts snapshot.Hosts
}

// PlanEvacuateHost plans to empty a Proxmox host for good. Stand-ins for its nodes come
// up on other hosts, its volumes move, its nodes are made again beside the stand-ins, and
// those go. The file needs no edit, and no later plan puts a VM on the host until
// [Cluster.PlanResumeHost]. The old disks of the volumes stay there, as Released volumes.
//
// If the nodes or the volumes do not fit, the error wraps a [*placement.Refusal], which
// says what would make them. A node with extra disks must be in [Options.EraseDisks].
func (c *Cluster) PlanEvacuateHost(ctx context.Context, host string, opts EvacuateOptions) (*Plan, error) {
	return c.newPlan(ctx, request{host: host, shells: opts.Hosts, decide: func(ctx context.Context, s *session, in plan.Input) (*plan.Plan, error) {
		made := lists.Filter(s.seen.Nodes, func(n *state.Node) bool {
			return n.Want != nil && n.Unread == nil && (n.Host == host || !n.Exists() || n.At(marker.New))
		})
		if s.seen.KubeErr == nil {
			err := errors.Join(s.Compare(ctx, s.seen, made), s.ReadAddresses(ctx, s.seen), s.ReadNeeds(ctx, s.seen, made),
				s.ReadWorkloads(ctx, s.seen), s.ReadCronJobs(ctx, s.seen), s.ReadOperations(ctx, s.seen))
			if err != nil {
				return nil, err
			}
			s.ReadDNS(ctx, s.seen, false)
		}
		planned, err := plan.Evacuate(ctx, in, host)
		if err != nil {
			return nil, err
		}
		return planned, checkShells(ctx, opts.Hosts, planned.Steps)
	}})
}

// checkShells tries the hosts that volumes move between, so that no node is made in vain.
func checkShells(ctx context.Context, shells snapshot.Hosts, steps []change.Step) error {
	var hosts []string
	for _, step := range lists.Filter(steps, func(s change.Step) bool { return s.Kind == change.Volume }) {
		hosts = lists.AppendNew(hosts, step.Fields[0].From, step.Fields[0].To)
	}
	if len(hosts) > 0 && shells == nil {
		return errors.New("volumes have to move, and there is no way to run commands on their hosts")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*observe.AskTimeout)
	defer cancel()
	return observe.Each(ctx, hosts, func(ctx context.Context, host string) error {
		if _, err := shells.Host(host).Run(ctx, "true"); err != nil {
			return fmt.Errorf("moving volumes takes a shell on %s: %w", host, err)
		}
		return nil
	})
}
