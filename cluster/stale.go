package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
)

// ErrStalePlan is wrapped by the error of an Apply whose plan was edited, or
// that found the cluster so changed that it would have had to do something else.
var ErrStalePlan = change.ErrStalePlan

// replan takes the Lease if Kubernetes answers, and then makes the plan again.
func (r *run) replan(ctx context.Context) (*Plan, error) {
	approved := r.work
	if r.kube != nil && !r.holding() {
		ask, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		if r.kube.Ready(ask) == nil {
			if err := r.hold(ctx); err != nil {
				return nil, err
			}
		}
	}
	again := approved.request
	again.hosts = approved.destinations
	fresh, err := r.makePlan(ctx, again)
	if err != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("%w: %w", ErrStalePlan, err)
	}
	return fresh, err
}

// approves returns the steps of a later plan that may run, and those of its
// own that are done already, unless the later plan does more.
func (w *work) approves(fresh *work) (run, done []change.Step, err error) {
	for _, step := range fresh.steps {
		switch {
		case fresh.tidies(step) || slices.ContainsFunc(w.steps, func(approved change.Step) bool { return w.covers(approved, step, fresh.seen) }):
			run = append(run, step)
		case w.partial && (step.Kind != change.Node || step.Action == change.Update):
			// The plan that follows a partial one shows it.
		default:
			return nil, nil, fmt.Errorf("the cluster has changed, and the plan does not show all of %q: %w", step, ErrStalePlan)
		}
	}
	for _, step := range w.steps {
		if slices.ContainsFunc(fresh.steps, isStep(step.Kind, step.Name)) {
			continue
		}
		n := fresh.seen.node(step.Name)
		if step.Kind == change.Node && n != nil && n.exists() && !isConfigured(n) || step.Kind != change.Node && fresh.partial && !w.partial {
			return nil, nil, fmt.Errorf("a part of the cluster has gone down, so %q cannot be done: %w", step, ErrStalePlan)
		}
		done = append(done, step)
	}
	return run, done, nil
}

func (w *work) covers(approved, step change.Step, now *observation) bool {
	was, is := w.seen.node(step.Name), now.node(step.Name)
	switch {
	case step.Kind == change.DNS:
		step.Fields = nil // the records follow the nodes
	case step.Kind != change.Node || was == nil || was.vm == nil:
	case step.Action == change.Delete || step.Action == change.Replace:
		if is.vm.UUID != was.vm.UUID {
			return false
		}
	case !isConfigured(was) || approved.Reboots && !isConfigured(is):
		step.Fields = nil // one of the two plans could not see them
	}
	return change.Covered(approved, step)
}

// tidies reports whether a step only deletes a cidata ISO or a twin that nothing uses.
func (w *work) tidies(step change.Step) bool {
	return step.Action == change.Delete && (step.Kind == change.Image || step.Kind == change.Node && w.seen.node(step.Name) == nil)
}

func (o *observation) node(name string) *node {
	return find(o.nodes, func(n *node) bool { return n.name() == name })
}
