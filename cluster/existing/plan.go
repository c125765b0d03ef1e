package existing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/review"
	"github.com/kubepve/kubepve/cluster/internal/services"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/progress"
)

// Plan is a list of changes, for [Cluster.Apply] to carry out. It holds no
// secret that printing or marshalling would show.
type Plan struct {
	Cluster string `json:"cluster"`
	// ID is the same for two plans that would do the same, whichever machine and
	// token made them. It is safe to publish.
	ID string `json:"id"`
	// Server is the Kubernetes API that the plan is for, and Proxmox its endpoints.
	Server  string   `json:"server"`
	Proxmox []string `json:"proxmox"`
	// Steps is empty when there is nothing to do. Apply refuses them once edited.
	Steps    []change.Step `json:"steps"`
	Warnings []string      `json:"warnings,omitempty"`
	// Rights are what the Proxmox token needs to carry out the Steps.
	Rights []change.Right `json:"rights,omitempty"`

	made *made
}

// made is what a plan was made by and from.
type made struct {
	by        *Cluster
	inputs    inputs
	clusterID string
	steps     []change.Step
}

// Plan compares the file with Proxmox and the cluster, and changes nothing. Its
// error lists every problem that it found.
func (c *Cluster) Plan(ctx context.Context) (*Plan, error) {
	in := inputs{c.opts.Lookup.Once(), &chart.Loader{CacheDir: c.opts.ChartCache}}
	clients, err := c.connect(ctx, in)
	if err != nil {
		return nil, err
	}
	defer clients.pve.Close()
	p, err := clients.plan(ctx)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Cluster: c.file.Name, Server: c.config.Host, Proxmox: clients.pve.Endpoints(), Steps: []change.Step{}}
	plan.Steps = append(plan.Steps, services.Steps(p.tasks)...)
	for _, warning := range c.file.Warnings() {
		plan.Warnings = append(plan.Warnings, warning.Error())
	}
	plan.Warnings = append(plan.Warnings, p.warnings...)
	if len(plan.Steps) > 0 {
		plan.Rights = review.Rights(p.rights, p.site.Permissions)
	}
	if plan.ID, err = clients.planID(ctx, plan.Steps); err != nil {
		return nil, err
	}
	plan.made = &made{c, in, clients.services.ClusterID, change.Clone(plan.Steps)}
	return plan, nil
}

// planID is keyed by the UID of kube-system, which is random and in no plan.
func (c *clients) planID(ctx context.Context, steps []change.Step) (string, error) {
	d := review.NewDigest([]byte(c.services.ClusterID))
	if d.Add(c.file.Name, steps); len(steps) > 0 {
		file := *c.file
		file.Proxmox = file.Proxmox.Portable()
		d.Add(file)
		d.AddAddons(ctx, c.addons, steps, c.charts, c.lookup)
	}
	return d.ID()
}

// Apply carries out a plan that this Cluster made. The result is never nil, and
// after an error says what was changed before it. If the driver does not come up
// within the file's timeout, an upgrade is rolled back and a first install is removed.
//
// Apply takes the cluster's Lease and plans again. If the plan was edited, or there
// is more to do than it shows, Apply changes nothing and fails with [change.ErrStalePlan].
func (c *Cluster) Apply(ctx context.Context, plan *Plan) (*change.Result, error) {
	result := &change.Result{Done: []change.Step{}}
	if plan == nil || plan.made == nil || plan.made.by != c {
		return result, errors.New("the plan was not made by this Cluster's Plan")
	}
	if c.opts.PlanOnly {
		return result, change.ErrPlanOnly
	}
	approved := plan.made.steps
	if err := change.Unedited(plan.Steps, approved); err != nil || len(approved) == 0 {
		return result, err
	}
	clients, err := c.connect(ctx, plan.made.inputs)
	if err != nil {
		return result, err
	}
	defer clients.pve.Close()
	if clients.services.ClusterID != plan.made.clusterID {
		return result, fmt.Errorf("another cluster answers at %s: %w", c.config.Host, change.ErrStalePlan)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	lease, err := kube.AcquireLease(ctx, clients.kube, kube.LeaseOptions{
		Holder: uuid.NewString(), Timeout: max(c.file.Timeout.Std(), time.Minute), OnLost: cancel,
		OnWait: func(holder string) {
			c.opts.OnEvent.Report("lease", progress.Working, "waiting for the lock held by %s", holder)
		},
	})
	if err != nil {
		return result, err
	}
	defer lease.Release(ctx)
	err = clients.apply(ctx, approved, result)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, kube.ErrLeaseLost) {
		err = cause
	}
	return result, err
}

func (c *clients) apply(ctx context.Context, approved []change.Step, result *change.Result) error {
	p, err := c.plan(ctx)
	if _, refused := errors.AsType[*spec.Error](err); refused {
		return fmt.Errorf("%w\n%w", err, change.ErrStalePlan)
	} else if err != nil {
		return err
	}
	for _, task := range p.tasks {
		for _, step := range task.Steps {
			// With the Lease held, what is half made is not this plan's to finish.
			if !slices.ContainsFunc(approved, func(a change.Step) bool { return a.Action == step.Action && change.Covered(a, step) }) {
				return fmt.Errorf("the cluster has changed, and %q would do more than was shown: %w", step, change.ErrStalePlan)
			}
		}
	}
	for _, task := range p.tasks {
		done, err := task.Do(ctx, c.services)
		result.Done = append(result.Done, done...)
		if err != nil {
			result.Unfinished = slices.DeleteFunc(task.Steps, func(s change.Step) bool {
				return slices.ContainsFunc(done, func(d change.Step) bool { return d.Name == s.Name })
			})
			return err
		}
	}
	return nil
}

// planner gathers the tasks of a plan. They use its connections.
type planner struct {
	*clients
	site    services.Site
	matched []matched

	tasks    []services.Task
	warnings []string
	rights   []rights.Grant
}

func (c *clients) plan(ctx context.Context) (_ *planner, err error) {
	p := &planner{clients: c, site: services.Site{TokenID: c.pve.TokenID(), Major: c.major, PlanOnly: c.opts.PlanOnly}}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { p.site.Permissions, err = c.pve.Permissions(groupCtx, ""); return err })
	group.Go(func() (err error) { p.site.Hosts, err = c.pve.Hosts(groupCtx); return err })
	group.Go(func() (err error) { p.site.Storages, err = c.pve.Storages(groupCtx); return err })
	group.Go(func() (err error) { p.site.Guests, err = c.pve.Guests(groupCtx); return err })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	file := services.ForProxmoxCSI(c.file, c.addons, c.lookup)
	seen, err := services.Observe(ctx, c.services, file, p.site)
	if err != nil {
		return nil, err
	}
	planned, err := services.Plan(file, seen)
	if c.file.On() {
		// The labels come first, because the driver reads them only as it starts.
		err = errors.Join(err, p.planNodes(ctx))
	}
	if err != nil {
		return nil, err
	}
	p.tasks, p.warnings = slices.Concat(p.tasks, planned.Tokens, planned.Addons), append(p.warnings, planned.Warnings...)
	p.rights = append([]rights.Grant{rights.SeeVMs()}, planned.Rights...)
	return p, p.planPlugins(ctx)
}

func (p *planner) add(step change.Step, do func(context.Context, progress.Func) error) {
	steps := []change.Step{step}
	p.tasks = append(p.tasks, services.Task{Steps: steps, Do: func(ctx context.Context, c services.Clients) ([]change.Step, error) {
		if err := do(ctx, c.OnEvent.In(progress.Step(step.Kind))); err != nil {
			return nil, err
		}
		return steps, nil
	}})
}
