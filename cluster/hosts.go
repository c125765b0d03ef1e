package cluster

import (
	"context"
	"fmt"

	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/nodeops"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/placement"
)

// QuorumError refuses to shut down Nodes without which only Left of etcd's Members would run.
type QuorumError = guard.QuorumError

// DrainOptions configures [Cluster.PlanDrainHost].
type DrainOptions struct {
	// AllowQuorumLoss lets etcd, and so the Kubernetes API, stop until the host is resumed.
	AllowQuorumLoss bool
}

// PlanDrainHost plans to drain the nodes of a Proxmox host and shut them down. Until
// [Cluster.PlanResumeHost], they do not start with the host, and every other plan
// leaves them alone. The steps name the pods that will have nowhere to run, and the
// warnings the disruption budgets that would block the drain.
//
// If etcd cannot do without the nodes, the error wraps a [*QuorumError].
func (c *Cluster) PlanDrainHost(ctx context.Context, host string, opts DrainOptions) (*Plan, error) {
	return c.newPlan(ctx, request{host: host, decide: func(ctx context.Context, s *session, in plan.Input) (*plan.Plan, error) {
		if err := s.ReadWorkloads(ctx, s.seen); err != nil {
			return nil, err
		}
		return plan.DrainHost(in, host, opts.AllowQuorumLoss)
	}})
}

// PlanResumeHost plans to start the nodes of a drained host as they were, and to wait
// until they are healthy. A host that was evacuated may get new VMs again.
func (c *Cluster) PlanResumeHost(ctx context.Context, host string) (*Plan, error) {
	return c.newPlan(ctx, request{host: host, decide: func(_ context.Context, _ *session, in plan.Input) (*plan.Plan, error) {
		return plan.ResumeHost(in, host)
	}})
}

// PlanStop plans to switch the cluster off: workers first, and then control planes. No pod
// is evicted. Until [Cluster.PlanStart], no node starts with its host, and [Cluster.Plan] is refused.
func (c *Cluster) PlanStop(ctx context.Context) (*Plan, error) {
	return c.newPlan(ctx, request{decide: func(_ context.Context, _ *session, in plan.Input) (*plan.Plan, error) { return plan.StopCluster(in) }})
}

// PlanStart plans to start the control planes, then the workers, and to wait until all
// are healthy. The nodes of a drained host stay off.
func (c *Cluster) PlanStart(ctx context.Context) (*Plan, error) {
	return c.newPlan(ctx, request{decide: func(_ context.Context, _ *session, in plan.Input) (*plan.Plan, error) { return plan.StartCluster(in) }})
}

// PlanReboot plans to reboot one node as a roll would: once it is its turn, and after
// a drain. A node whose Talos does not answer is shut down and started through Proxmox.
func (c *Cluster) PlanReboot(ctx context.Context, name string) (*Plan, error) {
	return c.newPlan(ctx, request{decide: func(ctx context.Context, s *session, in plan.Input) (*plan.Plan, error) {
		if err := s.ReadWorkloads(ctx, s.seen); err != nil {
			return nil, err
		}
		return plan.RebootNode(in, name)
	}})
}

// Placement returns the hosts as they are and the pools as the file has them, for
// what-ifs with package placement. It is the problem that [Cluster.Plan] solves.
func (c *Cluster) Placement(ctx context.Context) (problem placement.Problem, warnings []string, err error) {
	_, _, err = c.pinned().makePlan(ctx, request{decide: func(ctx context.Context, s *session, in plan.Input) (_ *plan.Plan, err error) {
		if err := s.ReadMappings(ctx, s.seen); err != nil {
			return nil, err
		}
		problem, warnings, err = plan.PlacementProblem(in)
		return nil, err
	}}, nil)
	return problem, warnings, err
}

// doMaintenance runs a task that switches nodes off or on, or empties a host.
func (r *run) doMaintenance(ctx context.Context, task plan.Task) error {
	ops, nodes := nodeops.Maintenance{Cluster: r.ops}, r.nodesOf(task.Steps)
	switch task.Op {
	case plan.Evict, plan.EvictPastQuorum:
		return ops.Evict(ctx, nodes, task.Op == plan.Evict)
	case plan.Cordon:
		return ops.Cordon(ctx, nodes)
	case plan.BeginMaintenance:
		return ops.SetMaintenance(ctx, nodes, r.host)
	case plan.EndMaintenance:
		return ops.SetMaintenance(ctx, nodes, "")
	case plan.BeginStop, plan.EndStop:
		return ops.SetStopped(ctx, nodes, task.Op == plan.BeginStop)
	case plan.SwitchOff:
		return ops.SwitchOff(ctx, nodes)
	case plan.SwitchOn:
		return ops.SwitchOn(ctx, nodes)
	case plan.Start:
		return ops.Start(ctx, nodes)
	case plan.Reboot:
		return ops.Reboot(ctx, nodes)
	case plan.MoveVolumes:
		return ops.Volumes.Move(ctx, r.shells, task.Steps)
	case plan.Dismiss:
		return ops.Life.Dismiss(ctx, nodes)
	case plan.CloseHost, plan.OpenHost:
		return ops.SetEvacuated(ctx, r.host, task.Op == plan.CloseHost)
	}
	return fmt.Errorf("there is no way to %s", task.Op)
}
