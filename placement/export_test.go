package placement

import (
	"context"

	"github.com/kubepve/kubepve/placement/internal/bound"
	"github.com/kubepve/kubepve/placement/internal/fillings"
	"github.com/kubepve/kubepve/placement/internal/model"
	"github.com/kubepve/kubepve/placement/internal/search"
)

// Passes is Check for a problem that is known to be valid. Brute force calls it
// too often to validate each time.
func Passes(p Problem, plan *Plan) bool { return len(check(p, plan)) == 0 }

// WithoutTreeSearch runs the linear program and then the local search, which in
// Solve never get a turn at a small problem. It returns the program's verdict,
// and the plan, if they found one.
func WithoutTreeSearch(ctx context.Context, p Problem) (infeasible bool, plan *Plan) {
	c, budget := compile(p.sorted()), model.NewBudget(ctx, 1_000_000)
	program := fillings.New(c.model, true)
	defer program.Close()
	finding := program.Work(budget)
	s := model.NewState(c.model)
	s.Load(finding.HostOf)
	if _, short := c.sharedShortage(); short || bound.Count(model.NewState(c.model), budget) != nil || !search.Mend(s, budget.Extra(50_000)) {
		return finding.Infeasible, nil
	}
	return finding.Infeasible, c.plan(s, budget)
}
