package placement

import (
	"context"
	"maps"

	"github.com/kubepve/kubepve/placement/internal/model"
	"github.com/kubepve/kubepve/placement/internal/moves"
	"github.com/kubepve/kubepve/placement/internal/search"
)

// A Migration moves existing VMs, and then places the new ones.
type Migration struct {
	// Moves are to be made one at a time, in this order. Each then finds room, and
	// breaks no limit or anti-affinity. A VM may move twice, to make way for another.
	Moves []Move `json:"moves"`
	// Fewest says that fewer moves are proved not to do.
	Fewest bool `json:"fewest"`
	// Plan is the plan for the problem whose Current has the moves made.
	Plan *Plan `json:"plan"`
}

// A Move takes an existing VM to another host. If From is offline, that means
// starting or creating it anew.
type Move struct {
	VM   string `json:"vm"`
	From string `json:"from"`
	To   string `json:"to"`
}

// Repair returns the fewest moves after which every VM keeps every rule, as if it
// were new, and the new VMs fit too. To drain a host, exclude it and repair.
//
// If no layout keeps the rules, the [*Refusal] is that of the problem with no Current.
func Repair(ctx context.Context, p Problem, opts Options) (*Migration, error) {
	return migrate(ctx, p, opts, false)
}

// Rebalance is like [Repair], but the layout must also follow the strategies as
// well as one that is made from nothing.
func Rebalance(ctx context.Context, p Problem, opts Options) (*Migration, error) {
	return migrate(ctx, p, opts, true)
}

func migrate(ctx context.Context, p Problem, o Options, rebalance bool) (*Migration, error) {
	c, budget, err := prepare(ctx, p, o)
	if err != nil {
		return nil, err
	}
	migration, err := c.migrate(rebalance, budget)
	return unlessCancelled(ctx, migration, err)
}

func (c *compiled) migrate(rebalance bool, budget model.Budget) (*Migration, error) {
	p, given := c.Problem, budget.Left()
	p.Current = nil
	fresh := compile(p)
	result := fresh.find(budget)
	if result.State == nil {
		refusal := fresh.refuse(result, budget, given)
		refusal.Reason = "even with every VM placed anew, " + refusal.Reason
		return nil, refusal
	}
	if rebalance {
		search.Improve(result.State, budget)
	}
	route, complete := moves.Find(result.State, model.NewState(c.model).HostOf, rebalance, budget)
	if route == nil {
		return nil, &Refusal{
			Proved: complete, Constraint: MoveOrder, Wanted: len(c.vms), Fit: len(c.vms),
			Reason: "the VMs fit in another layout, but no order of moves to it was found in which each move fits; free some room for the time of the moves",
		}
	}
	migration := &Migration{Moves: []Move{}, Fewest: complete}
	p.Current = maps.Clone(c.Current)
	for _, m := range route.Moves {
		move := Move{VM: c.vms[m.VM].name, From: c.Hosts[m.From].Name, To: c.Hosts[m.To].Name}
		migration.Moves, p.Current[move.VM] = append(migration.Moves, move), move.To
	}
	after := compile(p)
	s := model.NewState(after.model)
	s.Load(route.HostOf)
	migration.Plan = after.plan(s, budget)
	return migration, nil
}
