package existing

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Plan is a list of changes, for [Cluster.Apply] to carry out. It holds no
// secret. Editing it has no effect.
type Plan struct {
	Cluster string `json:"cluster"`
	// Steps is empty when there is nothing to do.
	Steps    []change.Step `json:"steps"`
	Warnings []string      `json:"warnings,omitempty"`

	of    *Cluster
	tasks []task
}

// task is a step, and how to take it.
type task struct {
	steps []change.Step
	do    func(context.Context, *clients) error
}

// planner gathers a plan, and every reason why there cannot be one.
type planner struct {
	*clients
	permissions proxmox.Permissions
	hosts       []proxmox.Host
	matched     []placed

	plan     Plan
	problems []error
}

// Plan compares the file with Proxmox and the cluster, and changes nothing. Its
// error lists every problem that it found.
func (c *Cluster) Plan(ctx context.Context) (*Plan, error) {
	clients, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer clients.pve.Close()
	p := &planner{clients: clients, plan: Plan{Cluster: c.file.Name, Steps: []change.Step{}, of: c}}
	if p.permissions, err = p.pve.Permissions(ctx, ""); err != nil {
		return nil, err
	}
	if p.hosts, err = p.pve.Hosts(ctx); err != nil {
		return nil, err
	}
	for _, warning := range c.file.Warnings() {
		p.warn("%v", warning)
	}
	// The labels come first, because the driver reads them only as it starts.
	parts := []func(context.Context) error{p.driver, p.oldTokens, p.snapshots}
	if c.file.On() {
		parts = []func(context.Context) error{
			p.checkStorages, p.checkOwner, p.checkSecrets, p.nodes, p.token, p.driver, p.plugins, p.oldTokens, p.snapshots,
		}
	}
	for _, part := range parts {
		p.problems = append(p.problems, part(ctx))
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	if err := errors.Join(p.problems...); err != nil {
		return nil, err
	}
	return &p.plan, nil
}

// Apply carries out a plan that this Cluster made. The result is never nil, and
// after an error says what was changed before it. If the driver does not come up
// within the file's timeout, an upgrade is rolled back and a first install is removed.
func (c *Cluster) Apply(ctx context.Context, plan *Plan) (*change.Result, error) {
	result := &change.Result{Done: []change.Step{}}
	if plan == nil || plan.of != c {
		return result, errors.New("the plan was not made by this Cluster's Plan")
	}
	if len(plan.tasks) == 0 {
		return result, nil
	}
	clients, err := c.connect(ctx)
	if err != nil {
		return result, err
	}
	defer clients.pve.Close()
	for _, t := range plan.tasks {
		if err := t.do(ctx, clients); err != nil {
			result.Unfinished = slices.Clone(t.steps)
			return result, err
		}
		result.Done = append(result.Done, t.steps...)
	}
	return result, nil
}

func (p *planner) add(do func(context.Context, *clients) error, steps ...change.Step) {
	if len(steps) > 0 {
		p.plan.Steps = append(p.plan.Steps, steps...)
		p.plan.tasks = append(p.plan.tasks, task{steps, do})
	}
}

func (p *planner) warn(format string, args ...any) {
	p.plan.Warnings = append(p.plan.Warnings, fmt.Sprintf(format, args...))
}

func (p *planner) refuse(field, format string, args ...any) {
	p.problems = append(p.problems, &spec.Error{Problems: []spec.Problem{p.file.Problem(field, format, args...)}})
}

func (p *planner) token(ctx context.Context) error {
	for _, credential := range p.addons.Credentials() {
		if lacking := p.lacks(rights.Tokens()...); lacking != nil && credential.Token.IsZero() {
			return lacking
		}
		steps, err := p.tokens.Plan(ctx, credential)
		if err != nil {
			return err
		}
		p.add(func(ctx context.Context, c *clients) error { return c.tokens.Ensure(ctx, credential) }, steps...)
	}
	return nil
}

// oldTokens removes the token that was made for the driver, once that has
// another or is gone. A Secret that is no longer ours to write may still hold it.
func (p *planner) oldTokens(ctx context.Context) error {
	keep := p.addons.Credentials()
	removed := slices.ContainsFunc(p.plan.Steps, func(s change.Step) bool { return s.Name == addons.CSI && s.Action == change.Delete })
	if !removed && !p.file.On() { // an earlier run may have got only as far as that
		_, err := csi.Find(ctx, p.kube)
		removed = errors.Is(err, csi.ErrNotInstalled)
	}
	if allowed := p.lacks(rights.Tokens()...) == nil; !allowed || len(keep) == 0 && !removed {
		return nil
	}
	steps, err := p.tokens.PlanRemove(ctx, keep...)
	p.add(func(ctx context.Context, c *clients) error {
		_, err := c.tokens.Remove(ctx, keep...)
		return err
	}, steps...)
	return err
}

func (p *planner) driver(ctx context.Context) error {
	plan, err := p.delivery.Plan(ctx, p.addons)
	p.plan.Warnings = append(p.plan.Warnings, plan.Warnings...)
	p.add(func(ctx context.Context, c *clients) error {
		_, err := c.delivery.Apply(ctx, c.addons)
		return err
	}, plan.Steps...)
	return err
}

func (p *planner) snapshots(ctx context.Context) error {
	var fenceErr error
	if len(p.addons.Snapshots.Fence) > 0 {
		fenceErr = p.fence(ctx)
	}
	return errors.Join(fenceErr, p.checkExternal(ctx),
		p.objects(ctx, "restore-access", "the ServiceAccount for restores", p.addons.Snapshots.Access),
		p.objects(ctx, "snapshot-schedule", "the CronJobs that take and prune snapshots", p.addons.Snapshots.Schedule))
}

func (p *planner) fence(ctx context.Context) error {
	missing, err := fence.Missing(ctx, p.config)
	if errors.Is(err, storage.ErrNewerFormat) {
		p.plan.Warnings = append(p.plan.Warnings, fmt.Sprintf("the restore fence is left as it is: %v", err))
		return nil
	}
	if err != nil || len(missing) == 0 {
		return err
	}
	step := change.Step{Action: change.Create, Kind: change.Kubernetes, Name: "restore-fence", Summary: "what keeps pods off a claim while it is restored"}
	for _, name := range missing {
		step.Fields = append(step.Fields, change.Field{Path: name, To: "present"})
	}
	p.add(func(ctx context.Context, c *clients) error {
		err := fence.Install(ctx, c.config)
		if errors.Is(err, fence.ErrNoPolicy) {
			return fmt.Errorf("%w; to have restores scale workloads instead, set spec.restore.fence to false", err)
		}
		return err
	}, step)
	return nil
}

func (p *planner) objects(ctx context.Context, name, summary string, objects []*unstructured.Unstructured) error {
	fields, err := p.delivery.PlanObjects(ctx, objects)
	if err != nil || len(fields) == 0 {
		return err
	}
	step := change.Step{Action: change.Update, Kind: change.Kubernetes, Name: name, Summary: summary, Fields: fields}
	if len(fields) == len(objects) && !slices.ContainsFunc(fields, func(f change.Field) bool { return f.From != "" }) {
		step.Action = change.Create
	}
	p.add(func(ctx context.Context, c *clients) error { return c.delivery.ApplyObjects(ctx, objects) }, step)
	return nil
}
