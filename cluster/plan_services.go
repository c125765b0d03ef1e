package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// planServices plans what runs in and around Kubernetes, which only it and
// the DNS provider can be asked about.
func (p *planner) planServices(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.file.Timeouts.Ready.Std())
	defer cancel()
	p.add(p.planDNS(ctx))
	kubeUp := p.kubeErr == nil
	if !kubeUp && slices.ContainsFunc(p.nodes, func(n *node) bool { return n.at(marker.Joined) }) {
		return
	}
	p.add(p.planTokens(ctx, kubeUp))
	client, err := p.delivery(kubeUp)
	if err != nil {
		p.add(err)
		return
	}
	plan, err := client.Plan(ctx, p.addons)
	p.add(err)
	p.plan.Steps = append(p.plan.Steps, plan.Steps...)
	p.warnings = appendNew(p.warnings, plan.Warnings...)
	p.add(p.planObjects(ctx, client, kubeUp))
	p.add(p.planFence(ctx, kubeUp))
}

func (p *planner) planTokens(ctx context.Context, kubeUp bool) error {
	manager, wanted := p.tokens(p.datacenter, kubeUp), p.addons.Credentials()
	if p.standIn {
		manager.ClusterID = ""
	}
	var failures []error
	gather := func(steps []change.Step, err error) {
		p.plan.Steps = append(p.plan.Steps, steps...)
		if errors.Is(err, proxmox.ErrForbidden) && !p.requireAll(rights.Tokens()) {
			return
		}
		failures = append(failures, err)
	}
	for _, credential := range wanted {
		gather(manager.Plan(ctx, credential))
	}
	gather(manager.PlanRemove(ctx, wanted...))
	return errors.Join(failures...)
}

func (p *planner) planObjects(ctx context.Context, client *delivery.Client, kubeUp bool) error {
	objects, err := p.objects()
	if err != nil || len(objects) == 0 {
		return err
	}
	if !kubeUp {
		p.step(change.Step{Action: change.Create, Kind: change.Addon, Name: manifestsStep, Summary: words.Count(len(objects), "object")})
		return nil
	}
	fields, err := client.PlanObjects(ctx, objects)
	if len(fields) > 0 {
		p.step(change.Step{Action: change.Update, Kind: change.Addon, Name: manifestsStep, Fields: fields})
	}
	return err
}

func (p *planner) planFence(ctx context.Context, kubeUp bool) error {
	if restore := p.file.Restore; restore != nil && !*restore.Fence {
		return nil
	}
	if kubeUp {
		missing, err := fence.Missing(ctx, p.kube.Config)
		if errors.Is(err, storage.ErrNewerFormat) {
			p.warn("the restore fence is left as it is: %v", err)
			return nil
		}
		if err != nil || len(missing) == 0 {
			return err
		}
	}
	p.step(change.Step{Action: change.Create, Kind: change.Addon, Name: fenceStep, Summary: "keeps pods off a claim while it is restored"})
	return nil
}
