package placement

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
	"github.com/kubepve/kubepve/placement/internal/search"
)

// DefaultBudget is about two seconds of work on one core. Few problems need a
// thousandth of it.
const DefaultBudget = 300_000_000

// Options tune a call. The zero value is fine.
type Options struct {
	// Budget limits the search, in units of about one test of whether a VM fits
	// a host. It counts work and not time, so a result is the same on every
	// machine. Zero means DefaultBudget. Explaining a refusal takes about a
	// quarter as much again.
	Budget int64
}

// Solve gives every VM a host, or none. VMs that exist stay where they are.
//
// If there is no plan, the error is a [*Refusal]. A problem that makes no sense
// gets [*InputError] values, and a cancelled call the context's error.
func Solve(ctx context.Context, p Problem, opts Options) (*Plan, error) {
	c, budget, err := prepare(ctx, p, opts)
	if err != nil {
		return nil, err
	}
	plan, err := c.solve(budget)
	return unlessCancelled(ctx, plan, err)
}

func prepare(ctx context.Context, p Problem, o Options) (*compiled, model.Budget, error) {
	if o.Budget < 0 {
		return nil, model.Budget{}, fmt.Errorf("the budget is %d, and must not be negative", o.Budget)
	}
	if err := p.Validate(); err != nil {
		return nil, model.Budget{}, err
	}
	if o.Budget == 0 {
		o.Budget = DefaultBudget
	}
	return compile(p.sorted()), model.NewBudget(ctx, o.Budget), nil
}

// unlessCancelled drops a result that cancellation may have cut short, since it
// would depend on timing.
func unlessCancelled[T any](ctx context.Context, result T, err error) (T, error) {
	if ctx.Err() != nil {
		var none T
		return none, fmt.Errorf("placing VMs: %w", ctx.Err())
	}
	return result, err
}

func (c *compiled) solve(budget model.Budget) (*Plan, error) {
	given := budget.Left()
	result := c.find(budget)
	if result.State == nil {
		return nil, c.refuse(result, budget, given)
	}
	search.Improve(result.State, budget)
	return c.plan(result.State, budget), nil
}

// find looks for any plan.
func (c *compiled) find(budget model.Budget) search.Result {
	if _, short := c.sharedShortage(); short {
		return search.Result{Proved: true}
	}
	// With nothing to decide, even a layout that would not survive a loss stands.
	if !slices.ContainsFunc(c.model.VMs, func(vm model.VM) bool { return vm.Host == model.None }) {
		return search.Result{State: model.NewState(c.model)}
	}
	return search.Find(c.model, budget)
}

// sharedUsage needs no plan, because it is the same wherever the VMs go.
func (c *compiled) sharedUsage(s SharedStorage) Usage {
	u := Usage{Total: s.Capacity, Others: s.Used}
	for v, vm := range c.vms {
		u.add(vm.size.Storage[s.Name], c.model.VMs[v].Host != model.None)
	}
	return u
}

func (c *compiled) sharedShortage() (SharedStorage, bool) {
	for _, s := range c.SharedStorage {
		if u := c.sharedUsage(s); u.New > 0 && u.Free() < 0 {
			return s, true
		}
	}
	return SharedStorage{}, false
}

func (u *Usage) add(n int64, existing bool) {
	if existing {
		u.Existing += n
	} else {
		u.New += n
	}
}
