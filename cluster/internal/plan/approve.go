package plan

import (
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
)

// Approve holds a fresh plan against p, which was approved. It returns the part
// of fresh that may run, and the approved steps that are done already. If fresh does
// more than was approved, the error wraps [change.ErrStalePlan].
func (p *Plan) Approve(fresh *Plan) (run *Plan, done []change.Step, err error) {
	var later []change.Step
	for _, step := range fresh.Steps {
		switch {
		case fresh.tidies(step) || slices.ContainsFunc(p.Steps, func(was change.Step) bool { return p.covers(was, step, fresh.seen) }):
		case p.Partial && (step.Kind != change.Node || step.Action == change.Update):
			later = append(later, step) // the plan that follows a partial one shows it
		default:
			return nil, nil, fmt.Errorf("the cluster has changed, and the plan does not show all of %q: %w", step, change.ErrStalePlan)
		}
	}
	for _, step := range p.Steps {
		if slices.ContainsFunc(fresh.Steps, step.SameObject) {
			continue
		}
		n := fresh.seen.Node(step.Name)
		// A destroy must not go on without the record that it promised.
		unrecorded := step.Kind == change.Record && step.Action == change.Create && fresh.seen.KubeErr != nil && len(fresh.seen.Ours) > 0
		if unrecorded || step.Kind == change.Node && n != nil && n.Exists() && !state.IsConfigured(n) || step.Kind != change.Node && fresh.Partial && !p.Partial {
			return nil, nil, fmt.Errorf("a part of the cluster has gone down, so %q cannot be done: %w", step, change.ErrStalePlan)
		}
		done = append(done, step)
	}
	return fresh.without(later), done, nil
}

func (p *Plan) without(steps []change.Step) *Plan {
	keep := func(s change.Step) bool { return !slices.ContainsFunc(steps, s.SameObject) }
	rest := *p
	rest.Steps, rest.Tasks = lists.Filter(p.Steps, keep), nil
	for _, task := range p.Tasks {
		if kept := lists.Filter(task.Steps, keep); len(rest.Steps) > 0 && (len(kept) > 0 || len(task.Steps) == 0) {
			rest.Tasks = append(rest.Tasks, Task{task.Op, kept})
		}
	}
	return &rest
}

func (p *Plan) covers(shown, step change.Step, now *state.Cluster) bool {
	if !shown.SameObject(step) {
		return false
	}
	was, is := p.seen.Node(step.Name), now.Node(step.Name)
	switch {
	case step.Kind == change.DNS, step.Name == state.ManifestsStep && shown.Summary != "":
		step.Fields = nil // the records and the manifests follow the nodes
	case step.Kind != change.Node || was == nil || was.VM == nil:
	case step.Action == change.Delete || step.Action == change.Replace:
		if is.VM.UUID != was.VM.UUID {
			return false
		}
	case !state.IsConfigured(was) || shown.Reboots && !state.IsConfigured(is):
		step.Fields = nil // one of the two plans could not see them
	}
	return change.Covered(shown, step)
}

// tidies reports whether a step only deletes a cidata ISO or a twin that nothing uses.
func (p *Plan) tidies(step change.Step) bool {
	return step.Action == change.Delete && (step.Kind == change.Image || step.Kind == change.Node && p.seen.Node(step.Name) == nil)
}
