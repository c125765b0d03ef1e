// Package plan decides what to do about a cluster. Each plan is a pure function of
// the file and an observation: it holds no client, and reads and changes nothing.
package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/placement"
)

// Input is all that a plan depends on.
type Input struct {
	Want *desired.Cluster
	Seen *state.Cluster
	// NewSecrets is set if the cluster has no secrets file yet.
	NewSecrets bool
	// EraseDisks names the nodes whose data may go with their VMs.
	EraseDisks []string
	// Hosts holds new nodes to the hosts that an approved plan gave them.
	Hosts map[state.ID]string
}

// Plan is what to do about an Input.
type Plan struct {
	// Steps are the changes as people see them, and Tasks the order and the way in which they are made.
	Steps []change.Step
	Tasks []Task
	// Hosts has the host of each node that is to be made.
	Hosts    map[state.ID]string
	Warnings []string
	// Partial is set when a part of the cluster could not be compared with the file.
	Partial   bool
	Placement *placement.Plan
	Kept      []Kept
	// Rights are what the steps take, and may repeat.
	Rights []rights.Grant

	seen *state.Cluster
}

// Seen returns the cluster that the tasks start from, with any nodes that the plan adds to the file's.
func (p *Plan) Seen() *state.Cluster { return p.seen }

// planner gathers a plan, and every reason why there cannot be one.
type planner struct {
	state.Cluster
	state.Findings
	file *spec.Resolved
	want *desired.Cluster
	in   Input
	plan Plan
	// downloads lists the hosts that are to fetch the boot image.
	downloads []string
	// evacuating is the host that the plan empties, if any.
	evacuating string
}

func newPlanner(in Input) *planner {
	found := in.Seen.Found
	// Clipped, so that planning appends to nothing of the observation's.
	found.Problems, found.Others, found.Warnings = slices.Clip(found.Problems), slices.Clip(found.Others), slices.Clip(found.Warnings)
	return &planner{Cluster: *in.Seen, Findings: found, file: in.Want.File, want: in.Want, in: in, plan: Plan{Steps: []change.Step{}, seen: in.Seen}}
}

func (p *planner) step(steps ...change.Step) { p.plan.Steps = append(p.plan.Steps, steps...) }

// finish checks the token's rights, and returns the plan or all that is against it.
func (p *planner) finish(order func()) (*Plan, error) {
	if len(p.plan.Steps) > 0 {
		p.checkRights()
	} else {
		p.plan.Rights = nil
	}
	if err := p.Err(); err != nil {
		return nil, err
	}
	if len(p.plan.Steps) > 0 {
		order()
	}
	p.plan.Warnings = p.Warnings
	return &p.plan, nil
}

// Usable returns an error if the observation gives a false picture of the nodes,
// with whatever else is wrong that does not depend on them.
func Usable(in Input) error {
	p := newPlanner(in)
	if len(p.Problems) == 0 {
		return nil
	}
	p.checkResources()
	if p.LacksReadRights {
		p.require(slices.Concat(p.nodeRights(), []rights.Grant{rights.Download("")}, rights.Tokens())...)
	}
	return p.Err()
}

// Apply plans to bring the cluster in line with its file. Only the search for a placement uses ctx.
func Apply(ctx context.Context, in Input) (*Plan, error) {
	p := newPlanner(in)
	if err := p.checkSwitchedOn(); err != nil {
		return nil, err
	}
	if in.NewSecrets {
		p.step(change.Step{Action: change.Create, Kind: change.Secrets, Name: p.want.SecretsPath(), Summary: "the keys to the cluster; back this file up"})
	}
	for _, warning := range p.file.Warnings() {
		p.Warn("%v", warning)
	}
	made := lists.Filter(p.Nodes, p.NeedsVM)
	p.makeRoom(ctx, made)
	p.checkJoiningTalos(made...)
	p.planLeftovers()
	for _, n := range p.Nodes {
		p.planNode(n, p.Diffs[n.ID])
	}
	for _, name := range in.EraseDisks {
		if p.Node(name) == nil {
			p.Warn("erasing the disks of %q is allowed, but the cluster has no such node", name)
		}
	}
	p.checkRemovals()
	p.checkAddresses()
	p.planEtcd()
	p.planKubernetesUpgrade()
	p.planDNS()
	p.step(slices.Concat(p.Services.Tokens, p.Services.Addons)...)
	p.planManifests()
	p.planInherit()
	p.warnOfMissingNetwork()
	p.checkMaintenance()
	p.warnOfDrains()
	p.plan.Partial = slices.ContainsFunc(p.Nodes, p.needsSecondPlan)
	if p.plan.Partial && len(p.plan.Steps) == 0 {
		p.Add(fmt.Errorf("the cluster cannot be compared with its file: %w; see: %s", p.KubeErr, p.want.Commands.Plugin("status")))
	}
	return p.finish(p.orderApply)
}

func (p *planner) needsSecondPlan(n *state.Node) bool {
	switch {
	case n.Want == nil, n.KeptOff():
		return false
	case n.At(marker.New):
		// An earlier run may have installed an older file's Talos, which is upgraded once the node has joined.
		return n.VM.Committed() && (!state.IsConfigured(n) || !p.want.RunsImage(n))
	}
	return n.At(marker.Joined) && (p.KubeErr != nil || !n.Running)
}

// Replace plans to make one node again.
func Replace(ctx context.Context, in Input, name string) (*Plan, error) {
	p := newPlanner(in)
	n := p.Node(name)
	switch {
	case n == nil:
		return nil, fmt.Errorf("cluster %s has no node %s; its nodes are %s", p.file.Name, name, state.Names(p.Nodes))
	case n.Want == nil:
		return nil, fmt.Errorf("the file no longer has %s: apply removes it", name)
	case n.Unread != nil:
		return nil, fmt.Errorf("%s cannot be replaced while its host %s is offline, because its VM would come back with the same name and address: "+
			"bring the host back, or remove it and its VMs from Proxmox", name, n.Host)
	case n.KeptOff():
		return nil, p.errKeptOff(n)
	case !p.Bootstrapped():
		return nil, fmt.Errorf("cluster %s is not up yet: run apply", p.file.Name)
	}
	// The other nodes that are missing or changed are apply's to make.
	p.Nodes = lists.Filter(p.Nodes, func(other *state.Node) bool { return other == n || other.Exists() })
	p.makeRoom(ctx, []*state.Node{n})
	p.checkJoiningTalos(n)
	if n.VM == nil {
		p.planCreate(n)
	} else {
		p.allowErase(n, "the node is replaced")
		p.planReplace(n, "as asked")
	}
	p.checkAddresses()
	p.checkRemovals()
	p.planEtcd()
	p.planDNS()
	p.checkMaintenance()
	p.warnOfDrains()
	return p.finish(p.orderApply)
}

// makeRoom finds hosts for the nodes that are to be made, and has them download the boot image.
func (p *planner) makeRoom(ctx context.Context, made []*state.Node) {
	if p.checkResources() {
		p.place(ctx, made)
	}
	p.planImages(made)
}

func (p *planner) planDNS() {
	endpoint := p.file.Kubernetes.Endpoint
	step := change.Step{Action: change.Update, Kind: change.DNS, Name: endpoint.Host}
	switch {
	case !p.DNS.Managed:
		return
	case len(state.ControlPlanes(p.nodesTo(change.Create, change.Replace))) > 0 && endpoint.VIP == "":
		step.Summary = "point it at the control planes, once they have their addresses"
	case len(p.DNS.Unknown) > 0:
		p.Warn("the records of %s are left as they are, since the addresses of %s are not known", endpoint.Host, state.Names(p.DNS.Unknown))
		return
	case len(p.DNS.Fields) == 0:
		return
	default:
		step.Fields = p.DNS.Fields
	}
	if !p.Bootstrapped() {
		step.Action = change.Create
	}
	p.step(step)
}

// nodesTo returns the nodes that have a step with one of the actions.
func (p *planner) nodesTo(actions ...change.Action) []*state.Node {
	planned := map[string]bool{}
	for _, step := range p.stepsOf(change.Node, actions...) {
		planned[step.Name] = true
	}
	return lists.Filter(p.Nodes, func(n *state.Node) bool { return planned[n.Name()] })
}

// stepsOf returns the steps of a kind that have one of the actions, or any if none is given.
func (p *planner) stepsOf(kind change.Kind, actions ...change.Action) []change.Step {
	return lists.Filter(p.plan.Steps, func(s change.Step) bool {
		return s.Kind == kind && (len(actions) == 0 || slices.Contains(actions, s.Action))
	})
}
