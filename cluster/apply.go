package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/nodeops"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/cluster/internal/services"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// ErrStalePlan is wrapped by the error of an Apply whose plan was edited, or
// that found the cluster so changed that it would have had to do something else.
var ErrStalePlan = change.ErrStalePlan

// Apply carries out a plan that this Cluster made. The result is never nil, and
// after an error says what was changed before it.
//
// Apply takes the cluster's Lease and plans again. If that shows more to do than
// the plan does, or if the plan was edited, it changes nothing and returns
// [ErrStalePlan]. Steps that turn out to be done already count as done.
func (c *Cluster) Apply(ctx context.Context, p *Plan) (*change.Result, error) {
	nothing := &change.Result{Done: []change.Step{}}
	if p == nil || p.made == nil || p.made.by != c {
		return nothing, errors.New("the plan was not made by this Cluster")
	}
	if c.opts.PlanOnly {
		return nothing, change.ErrPlanOnly
	}
	if err := change.Unedited(p.Steps, p.made.plan.Steps); err != nil || len(p.Steps) == 0 {
		return nothing, err
	}
	pinned := p.made.session.cluster
	var warnings []string
	onEvent := progress.Func(func(e progress.Event) {
		e.Message = pinned.mask.Text(e.Message)
		if e.State == progress.Warning {
			warnings = append(warnings, e.Subject+": "+e.Message)
		}
		if c.onEvent != nil {
			c.onEvent(e)
		}
	}).Serialized()
	clients, err := pinned.connect(ctx, p.made.session.Want.ID, proxmox.WithWarnings(func(task proxmox.Task, warning string) {
		onEvent.Report(task.Host, progress.Warning, "%s %s: %s", task.Type, task.Subject, warning)
	}))
	if err != nil {
		return nothing, err
	}
	defer clients.Close()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := &run{cluster: pinned, request: p.made.request, ops: nodeops.New(clients, nodeops.Options{OnEvent: onEvent, OnLeaseLost: cancel, Waits: c.waits})}
	defer r.ops.Lease.Release(ctx)
	err = r.apply(ctx, p.made)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, kube.ErrLeaseLost) {
		err = cause
	}
	result := r.ops.Record.Result()
	result.Warnings = warnings
	for _, step := range result.Unfinished {
		c.onEvent.Report(step.Name, progress.Failed, "not finished")
	}
	return result, pinned.mask.Error(err)
}

// run is one Apply.
type run struct {
	request
	cluster  *Cluster
	ops      *nodeops.Cluster
	services []services.Task
	// nodes has the nodes by the names that their steps have.
	nodes map[string]*state.Node
}

// apply takes the Lease, plans again, and runs the tasks if they were approved.
func (r *run) apply(ctx context.Context, approved *made) error {
	ops := r.ops
	if err := r.reach(approved.session); err != nil {
		return err
	}
	if err := ops.Lease.HoldIfUp(ctx); err != nil {
		return err
	}
	s, fresh, err := r.cluster.makePlan(ctx, r.request, approved.plan.Hosts)
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", ErrStalePlan, err)
	} else if err != nil {
		return err
	}
	fresh, done, err := approved.plan.Approve(fresh)
	if err != nil {
		return err
	}
	if err := r.reach(s); err != nil {
		return err
	}
	ops.Use(fresh.Seen())
	ops.Record.Did(done...)
	ops.Record.Expect(fresh.Steps...)
	ops.Hosts, ops.MayReboot, r.nodes, r.services = fresh.Hosts, map[state.ID]bool{}, map[string]*state.Node{}, s.services
	for _, n := range ops.Nodes {
		r.nodes[n.Name()] = n
	}
	for _, n := range r.nodesOf(lists.Filter(fresh.Steps, func(s change.Step) bool { return s.Reboots })) {
		ops.MayReboot[n.ID] = true
	}
	if s.seen.KubeErr == nil {
		if err := ops.Lease.Hold(ctx); err != nil {
			return err
		}
	}
	for _, task := range fresh.Tasks {
		if err := r.do(ctx, task); err != nil {
			return err
		}
	}
	return nil
}

// reach connects to the nodes that a session saw, if the cluster has its secrets.
func (r *run) reach(s *session) error {
	if s.Want.Secrets == nil || s.newSecrets {
		return nil
	}
	if r.ops.Talos == nil {
		r.cluster.ignoreCredentials()
		if err := r.ops.UseSecrets(s.Want.Secrets); err != nil {
			return err
		}
	}
	r.ops.Route(s.seen.Nodes, nil)
	return nil
}

func (r *run) do(ctx context.Context, task plan.Task) error {
	ops, nodes := r.ops, r.nodesOf(task.Steps)
	has := func(kind change.Kind, name string) bool {
		return slices.ContainsFunc(task.Steps, change.Step{Kind: kind, Name: name}.SameObject)
	}
	switch task.Op {
	case plan.CreateSecrets:
		return r.createSecrets(task.Steps[0])
	case plan.DeleteISOs:
		isos := lists.Filter(ops.Want.StaleCidata(ops.Seen), func(iso state.HostedCidata) bool { return has(change.Image, iso.String()) })
		return oneByOne(ctx, isos, ops.VMs.DeleteUnusedCidata)
	case plan.DeleteTwins:
		twins := lists.Filter(ops.Seen.Twins, func(twin *state.VM) bool { return has(change.Node, twin.TwinName()) })
		return oneByOne(ctx, twins, ops.VMs.DeleteTwin)
	case plan.Remove:
		return ops.Life.Remove(ctx, nodes)
	case plan.BringUp:
		return ops.Life.BringUp(ctx, nodes, has(change.Etcd, state.BootstrapStep))
	case plan.Join:
		if err := ops.Health.AwaitAPI(ctx); err != nil {
			return err
		}
		return ops.Life.Join(ctx, nodes)
	case plan.AwaitReady:
		return ops.Health.AwaitReady(ctx, nodes)
	case plan.Finish:
		return ops.Life.Finish(ctx, nodes)
	case plan.Update:
		return ops.Updates.Roll(ctx, nodes)
	case plan.Resume:
		return ops.Updates.Resume(ctx, nodes)
	case plan.UpgradeKubernetes:
		return ops.Updates.UpgradeKubernetes(ctx)
	case plan.ApplyTokens:
		return r.applyServices(ctx, has)
	case plan.ApplyAddons:
		if err := ops.Lease.Hold(ctx); err != nil {
			return err
		}
		ops.Networked = ops.Networked || len(ops.Want.LeftToInstall(ops.Seen)) == 0
		return r.applyServices(ctx, has)
	case plan.SyncManifests:
		return ops.Updates.SyncManifests(ctx)
	case plan.PointDNS:
		err := ops.DNS.Point(ctx, ops.Nodes)
		if err == nil {
			ops.Record.Did(task.Steps...)
		}
		return err
	case plan.CheckVIP:
		return ops.Health.AwaitVIP(ctx)
	case plan.RestoreEtcd:
		dead := lists.Filter(task.Steps, func(s change.Step) bool { return s.Action == change.Delete || s.Action == change.Replace })
		return ops.Etcd.Restore(ctx, r.backup, r.backupSum, r.nodesOf(dead))
	case plan.Inherit:
		if err := ops.Volumes.Inherit(ctx); err != nil {
			return err
		}
		return ops.Volumes.Forget(ctx, task.Steps)
	case plan.SaveRecord:
		return ops.Volumes.Save(ctx, task.Steps[0])
	case plan.DeleteRecords:
		return ops.Volumes.Forget(ctx, task.Steps)
	case plan.Mark:
		return oneByOne(ctx, nodes, ops.VMs.Mark)
	case plan.Unmark:
		return ops.VMs.Unmark(ctx, nodes)
	case plan.ShutDown:
		return ops.Life.ShutDown(ctx, nodes)
	case plan.RemoveDNS:
		return ops.DNS.Remove(ctx)
	case plan.DeleteVMs:
		return ops.Life.DeleteVMs(ctx, nodes)
	case plan.ConfirmDestroyed:
		return ops.Life.ConfirmDestroyed(ctx)
	}
	return r.doMaintenance(ctx, task)
}

func (r *run) nodesOf(steps []change.Step) (nodes []*state.Node) {
	for _, step := range steps {
		if n := r.nodes[step.Name]; n != nil && step.Kind == change.Node {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func oneByOne[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	for _, item := range items {
		if err := do(ctx, item); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) createSecrets(step change.Step) error {
	r.ops.Record.Begin(step.Kind, step.Name)
	r.cluster.ignoreCredentials()
	secrets, err := r.cluster.createSecrets()
	if err != nil {
		return err
	}
	r.ops.Record.Did(step)
	r.ops.OnEvent.Report("secrets", progress.Done, "saved in %s", step.Name)
	return r.ops.UseSecrets(secrets)
}

// applyServices runs those of the services' tasks whose steps are all chosen.
func (r *run) applyServices(ctx context.Context, chosen func(change.Kind, string) bool) error {
	for _, task := range r.services {
		if slices.ContainsFunc(task.Steps, func(s change.Step) bool { return !chosen(s.Kind, s.Name) }) {
			continue
		}
		for _, step := range task.Steps {
			r.ops.Record.Begin(step.Kind, step.Name)
		}
		clients := r.cluster.serviceClients(r.ops.Clients, r.ops.Lease.Held())
		clients.NoPodsYet = !r.ops.Networked
		done, err := task.Do(ctx, clients)
		if r.ops.Record.Did(done...); err != nil {
			return err
		}
		r.ops.Record.Did(task.Steps...) // with those that another run has taken
	}
	return nil
}
