package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
)

// Apply carries out a plan that this Cluster made. The result is never nil, and
// after an error says what was changed before it.
//
// Apply takes the cluster's Lease and plans again. If that shows more to do than
// the plan does, or if the plan was edited, it changes nothing and returns
// [ErrStalePlan]. Steps that turn out to be done already count as done.
func (c *Cluster) Apply(ctx context.Context, plan *Plan) (*change.Result, error) {
	result := &change.Result{Done: []change.Step{}}
	if plan == nil || plan.work == nil || plan.work.of != c {
		return result, errors.New("the plan was not made by this Cluster")
	}
	if err := change.Unedited(plan.Steps, plan.work.steps); err != nil || len(plan.Steps) == 0 {
		return result, err
	}
	clients, err := plan.work.inputs.connect(ctx)
	if err != nil {
		return result, err
	}
	defer clients.close()
	clients.clusterID = plan.work.clusterID

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := &run{clients: clients, work: plan.work, abort: cancel, result: result}
	defer r.release(ctx)
	err = r.carryOut(ctx)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, kube.ErrLeaseLost) {
		err = cause
	}
	for _, step := range result.Unfinished {
		r.onEvent.Report(step.Name, progress.Failed, "not finished")
	}
	return result, err
}

func (r *run) carryOut(ctx context.Context) error {
	if _, missing := r.planned(change.Secrets, r.secretsPath()); !missing && r.work.secrets != nil {
		if err := r.useSecrets(r.work.secrets); err != nil {
			return err
		}
		r.route(r.work.seen.nodes, nil)
	}
	fresh, err := r.replan(ctx)
	if err != nil {
		return err
	}
	steps, done, err := r.work.approves(fresh.work)
	if err != nil {
		return err
	}
	r.work, r.seen, r.result.Done = fresh.work, fresh.work.seen, append(r.result.Done, done...)
	r.work.steps = steps
	for _, n := range r.seen.nodes {
		r.nodes = append(r.nodes, new(*n))
	}
	if err := r.openSecrets(); err != nil || len(steps) == 0 {
		return err
	}
	return r.work.carryOut(r, ctx)
}

// run is one Apply.
type run struct {
	*clients
	work *work
	// seen is what the plan was made from, and is never changed.
	seen *observation
	// nodes is kept up to date. A goroutine changes only the node that it works on.
	nodes []*node
	// networked is set once there is a pod network, without which no Node is Ready.
	networked bool

	abort context.CancelCauseFunc
	onces sync.Map

	leaseMu sync.Mutex
	lease   *kube.Lease

	resultMu sync.Mutex
	result   *change.Result
}

func (r *run) openSecrets() (err error) {
	secrets := r.work.secrets
	if secrets == nil {
		return nil
	}
	if _, planned := r.planned(change.Secrets, r.secretsPath()); planned {
		r.begin(change.Secrets, r.secretsPath())
		if secrets, err = r.createSecrets(); err != nil {
			return err
		}
		r.finish(change.Secrets, r.secretsPath())
		r.onEvent.Report("secrets", progress.Done, "saved in %s", r.secretsPath())
	}
	r.ignoreCredentials()
	if r.secrets == nil {
		if err := r.useSecrets(secrets); err != nil {
			return err
		}
	}
	r.route(r.nodes, nil)
	r.networked = slices.ContainsFunc(r.nodes, (*node).ready)
	return nil
}

func isStep(kind change.Kind, name string) func(change.Step) bool {
	return func(s change.Step) bool { return s.Kind == kind && s.Name == name }
}

func (r *run) planned(kind change.Kind, name string) (change.Step, bool) {
	if i := slices.IndexFunc(r.work.steps, isStep(kind, name)); i >= 0 {
		return r.work.steps[i], true
	}
	return change.Step{}, false
}

func (r *run) stepsOf(kind change.Kind) []change.Step {
	return filter(r.work.steps, func(s change.Step) bool { return s.Kind == kind })
}

func (r *run) nodesTo(actions ...change.Action) []*node {
	return plannedNodes(r.work.steps, r.nodes, actions...)
}

func (r *run) begin(kind change.Kind, name string) {
	r.resultMu.Lock()
	defer r.resultMu.Unlock()
	step, planned := r.planned(kind, name)
	if planned && !slices.ContainsFunc(slices.Concat(r.result.Done, r.result.Unfinished), isStep(kind, name)) {
		r.result.Unfinished = append(r.result.Unfinished, step)
	}
}

func (r *run) finish(kind change.Kind, name string) {
	r.begin(kind, name)
	r.resultMu.Lock()
	defer r.resultMu.Unlock()
	if i := slices.IndexFunc(r.result.Unfinished, isStep(kind, name)); i >= 0 {
		r.result.Done = append(r.result.Done, r.result.Unfinished[i])
		r.result.Unfinished = slices.Delete(r.result.Unfinished, i, i+1)
	}
}

// do runs one whole step.
func (r *run) do(kind change.Kind, name, outcome string, step func() error) error {
	r.begin(kind, name)
	if err := step(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	r.finish(kind, name)
	r.onEvent.Report(name, progress.Done, "%s", outcome)
	return nil
}

func (r *run) report(n *node, format string, args ...any) {
	r.onEvent.Report(n.name(), progress.Working, format, args...)
}

func (c *Cluster) taskContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, c.file.Timeouts.Task.Std())
}

// hold returns nil once this run is sure to hold the cluster's Lease.
func (r *run) hold(ctx context.Context) (err error) {
	r.leaseMu.Lock()
	defer r.leaseMu.Unlock()
	timeout := r.file.Timeouts.Ready.Std()
	if r.lease != nil {
		return wait.For(ctx, timeout, "the cluster's Lease to be renewed", func(ctx context.Context) error {
			err := r.lease.Renew(ctx)
			if errors.Is(err, kube.ErrLeaseLost) {
				return wait.Final(err)
			}
			return err
		})
	}
	machine, _ := os.Hostname()
	waited := false
	r.lease, err = kube.AcquireLease(ctx, r.kube, kube.LeaseOptions{
		Holder:  fmt.Sprintf("%s/%d/%s", machine, os.Getpid(), uuid.NewString()[:8]),
		Timeout: timeout,
		OnLost:  r.abort,
		OnWait: func(holder string) {
			waited = true
			r.onEvent.Report("lease", progress.Working, "waiting for %s to finish, or to fall silent", holder)
		},
	})
	if waited && err == nil {
		r.onEvent.Report("lease", progress.Done, "held")
	}
	return err
}

func (r *run) release(ctx context.Context) {
	if r.lease != nil {
		r.lease.Release(ctx)
		r.lease = nil
	}
}

// abandon stops renewing the Lease without freeing it, so that no run gets in while the API goes down.
func (r *run) abandon() {
	if r.lease != nil {
		r.lease.Abandon()
		r.lease = nil
	}
}
