package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/talos"
)

// Plan is a list of changes, for [Cluster.Apply] to carry out. It holds no
// secret that printing or marshalling would show. Apply refuses it if its Steps are edited.
type Plan struct {
	Cluster string `json:"cluster"`
	// Server is the URL of its Kubernetes API, and Proxmox those of the Proxmox API.
	Server  string   `json:"server"`
	Proxmox []string `json:"proxmox"`
	// Steps is empty when there is nothing to do.
	Steps    []change.Step `json:"steps"`
	Warnings []string      `json:"warnings,omitempty"`
	// Partial is set when a part of the cluster is down or half made, and could not
	// be compared with the file. Plan again after applying this plan, which brings it up.
	Partial bool `json:"partial,omitempty"`
	// Placement shows how full each host will be, and what its loss would cost.
	Placement *placement.Plan `json:"placement,omitempty"`
	// Kept lists what destroying the cluster leaves behind.
	Kept []Kept `json:"kept,omitempty"`

	work *work
}

// work is the part of a plan that Apply goes by.
type work struct {
	request
	partial bool
	of      *Cluster
	// inputs is of, with the files and variables as the plan read them.
	inputs    *Cluster
	steps     []change.Step
	seen      *observation
	secrets   *talos.Secrets
	clusterID string
	// destinations has the host of each node that is to be made.
	destinations map[nodeID]string
}

// request is what a plan was asked for, so that Apply can ask again.
type request struct {
	givenID  string
	decide   func(context.Context, *planner) error
	carryOut func(*run, context.Context) error
	// hosts holds new nodes to the hosts that an approved plan gave them.
	hosts map[nodeID]string
}

// planner decides what to do about an observation.
type planner struct {
	*clients
	*observation
	findings
	plan         Plan
	destinations map[nodeID]string
	// standIn is set when the secrets are not the ones that Apply will make.
	standIn bool
	// downloads lists the hosts that are to fetch the boot image.
	downloads []string
	// erasable lists the nodes whose data may go with their VMs.
	erasable []string
	pins     map[nodeID]string
}

// Plan compares the file with what exists, and changes nothing.
//
// What stands in the way, such as a missing privilege, storage or bridge, comes
// back as one error that wraps a [*spec.Error] with every problem, and a
// [*placement.Refusal] if there is no room, and an [*EraseError] for each node
// whose data would be lost.
func (c *Cluster) Plan(ctx context.Context) (*Plan, error) {
	return c.newPlan(ctx, "", (*run).converge, func(ctx context.Context, p *planner) error {
		if err := p.ensureSecrets(); err != nil {
			return err
		}
		diffs, err := p.diffNodes(ctx)
		if err != nil {
			return err
		}
		p.decide(ctx, diffs)
		p.add(p.checkAddresses(ctx))
		p.planServices(ctx)
		p.plan.Partial = slices.ContainsFunc(p.nodes, p.needsSecondLook)
		if p.plan.Partial && len(p.plan.Steps) == 0 {
			return fmt.Errorf("the cluster cannot be compared with its file: %w; see: %s", p.kubeErr, c.opts.Commands.Plugin("status"))
		}
		return nil
	})
}

func (p *planner) needsSecondLook(n *node) bool {
	switch {
	case n.want == nil:
		return false
	case n.at(marker.New):
		// An earlier run may have installed an older file's Talos, which is upgraded once the node has joined.
		return n.vm.committed() && (!isConfigured(n) || !p.runsImage(n))
	}
	return n.at(marker.Joined) && (p.kubeErr != nil || !n.running)
}

// newPlan observes the cluster and has decide fill in the plan.
func (c *Cluster) newPlan(ctx context.Context, clusterID string, carryOut func(*run, context.Context) error, decide func(context.Context, *planner) error) (*Plan, error) {
	plan, err := c.pinned().makePlan(ctx, request{givenID: clusterID, carryOut: carryOut, decide: decide})
	if err == nil {
		plan.work.of = c
	}
	return plan, err
}

func (c *Cluster) makePlan(ctx context.Context, asked request) (*Plan, error) {
	clients, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer clients.close()
	clients.clusterID = asked.givenID
	p := &planner{clients: clients, findings: findings{locate: c.file.Problem}, erasable: c.opts.EraseDisks, pins: asked.hosts}
	p.plan = Plan{Cluster: c.file.Name, Server: c.file.Kubernetes.Endpoint.URL(), Proxmox: clients.pve.Endpoints(), Steps: []change.Step{}}
	if p.observation, err = clients.observe(ctx, &p.findings); err != nil {
		return nil, err
	}
	// With a false picture of the nodes, whatever else was found would mislead.
	if len(p.problems) > 0 {
		p.checkResources()
		if p.poorSight {
			p.requireAll(slices.Concat(p.nodeRights(), []rights.Grant{rights.Download("")}, rights.Tokens()))
		}
		return nil, p.err()
	}
	p.add(asked.decide(ctx, p))
	if len(p.plan.Steps) > 0 {
		p.checkRights()
	}
	if err := p.err(); err != nil {
		return nil, err
	}
	p.plan.Warnings = p.warnings
	p.plan.work = &work{
		inputs: c, steps: change.Clone(p.plan.Steps), seen: p.observation, secrets: p.secrets, clusterID: p.clusterID,
		destinations: p.destinations, request: asked, partial: p.plan.Partial,
	}
	return &p.plan, nil
}

func (p *planner) step(step change.Step) { p.plan.Steps = append(p.plan.Steps, step) }

// ensureSecrets gives a new cluster stand-ins for its secrets, so that its
// machine configs can be checked before anything is created.
func (p *planner) ensureSecrets() error {
	if p.secrets != nil {
		return nil
	}
	secrets, err := throwawaySecrets()
	if err != nil {
		return err
	}
	p.standIn = true
	p.step(change.Step{Action: change.Create, Kind: change.Secrets, Name: p.secretsPath(), Summary: "the keys to the cluster; back this file up"})
	return p.useSecrets(secrets)
}

// decide turns the differences into steps. It reads nothing.
func (p *planner) decide(ctx context.Context, diffs map[*node]nodeDiff) {
	for _, warning := range p.file.Warnings() {
		p.warn("%v", warning)
	}
	made := filter(p.nodes, func(n *node) bool { return n.want != nil && (!n.exists() || diffs[n].replace != "") })
	if p.checkResources() {
		p.place(ctx, made)
	}
	if len(made) > 0 {
		p.checkJoiningTalos()
	}
	p.planImages(made)
	p.planLeftovers()
	for _, n := range p.nodes {
		p.planNode(n, diffs[n])
	}
	for _, name := range p.erasable {
		if p.node(name) == nil {
			p.warn("erasing the disks of %q is allowed, but the cluster has no such node", name)
		}
	}
	p.checkRemovals()
	p.planEtcd()
	p.planKubernetesUpgrade(diffs)
}
