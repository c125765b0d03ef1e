package cluster

import (
	"context"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/services"
	"github.com/kubepve/kubepve/cluster/spec"
)

func (c *clients) services(kubeUp bool) services.Clients {
	s := services.Clients{Proxmox: c.pve, ClusterID: c.clusterID, Charts: c.charts, Commands: c.opts.Commands, OnEvent: c.onEvent}
	if kubeUp {
		s.Kube = rest.CopyConfig(c.kube.Config)
	}
	return s
}

// planServices plans what runs in and around Kubernetes, which only it and
// the DNS provider can be asked about.
func (p *planner) planServices(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.file.Timeouts.Ready.Std())
	defer cancel()
	p.add(p.planDNS(ctx))
	if p.kubeErr == nil || !slices.ContainsFunc(p.nodes, func(n *node) bool { return n.at(marker.Joined) }) {
		p.add(p.planKubernetesServices(ctx))
	}
}

func (p *planner) planKubernetesServices(ctx context.Context) error {
	manifests, err := nodeconfig.Manifests(p.file, p.opts.Lookup)
	if err != nil {
		return err
	}
	file, err := services.ForCluster(p.file, p.addons, manifests, p.opts.Lookup)
	if err != nil {
		return err
	}
	clients := p.services(p.kubeErr == nil)
	if p.standIn {
		clients.ClusterID = ""
	}
	site := services.Site{TokenID: p.pve.TokenID(), Major: p.version.Major, Permissions: p.permissions, Storages: p.storages, Guests: p.guests}
	for _, h := range p.hosts {
		site.Hosts = append(site.Hosts, h.Host)
	}
	seen, err := services.Observe(ctx, clients, file, site)
	if err != nil {
		return err
	}
	planned, err := services.Plan(file, seen)
	if err != nil {
		return err
	}
	p.tasks = *planned
	p.plan.Steps = append(p.plan.Steps, planned.Steps()...)
	p.warnings = appendNew(p.warnings, planned.Warnings...)
	return nil
}

// planRevoke plans to delete all of the cluster's tokens.
func (p *planner) planRevoke(ctx context.Context) error {
	file, err := services.ForCluster(p.file, p.addons, nil, p.opts.Lookup)
	if err != nil {
		return err
	}
	p.tasks.Tokens, err = services.PlanRevoke(ctx, p.services(false), file)
	p.plan.Steps = append(p.plan.Steps, p.tasks.Steps()...)
	return err
}

// runTasks runs the tasks whose steps are all this run's to take.
func (r *run) runTasks(ctx context.Context, tasks []services.Task, kubeUp bool) error {
	for _, task := range tasks {
		if slices.ContainsFunc(task.Steps, func(s change.Step) bool { _, planned := r.planned(s.Kind, s.Name); return !planned }) {
			continue
		}
		for _, step := range task.Steps {
			r.begin(step.Kind, step.Name)
		}
		done, err := task.Do(ctx, r.services(kubeUp))
		if err == nil {
			done = task.Steps // with those that another run has taken
		}
		for _, step := range done {
			r.finish(step.Kind, step.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) applyTokens(ctx context.Context) error {
	return r.runTasks(ctx, r.seen.tasks.Tokens, true)
}

func (r *run) revokeTokens(ctx context.Context) error {
	return r.runTasks(ctx, r.seen.tasks.Tokens, false)
}

func (r *run) applyAddons(ctx context.Context) error {
	if err := r.hold(ctx); err != nil {
		return err
	}
	err := r.runTasks(ctx, r.seen.tasks.Addons, true)
	r.networked = r.networked || r.makesNodesReady()
	return err
}

// makesNodesReady reports whether the cluster brings its own pod network and
// cloud controller, or must wait for GitOps to.
func (c *Cluster) makesNodesReady() bool {
	_, cilium := c.addons.Find(addons.Cilium)
	return (cilium || !c.addons.Machine.NoCNI) && !slices.ContainsFunc(c.addons.Addons, func(a addons.Addon) bool {
		return a.Name != addons.CSI && a.Delivery == spec.DeliveryExternal
	})
}
