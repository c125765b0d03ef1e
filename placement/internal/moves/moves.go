// Package moves finds short sequences of moves that lead from one layout of VMs
// to a good one, such that each move fits when its turn comes.
package moves

import (
	"cmp"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
	"github.com/kubepve/kubepve/placement/internal/search"
)

// A Move takes a VM from one host to another.
type Move struct{ VM, From, To int }

// A Route leads to a plan. The VMs that had no host get theirs after the last move.
type Route struct {
	Moves  []Move
	HostOf []int
}

type planner struct {
	*model.Model
	home   []int        // by VM; None for a new one
	target *model.Score // nil if any plan will do
	budget model.Budget
	best   *Route
}

// Find returns the shortest route that it can from the hosts in home, or nil.
// The plan is one that is known to exist, for a model without fixed VMs. With
// rebalance, the route must end in a plan that scores as well as the best found.
// If the search was complete, there is no shorter route, or none at all.
func Find(plan *model.State, home []int, rebalance bool, budget model.Budget) (route *Route, complete bool) {
	p := planner{Model: plan.Model, home: home, budget: budget}
	share := budget.Left() / 8
	ends := append(p.nearbyPlans(share), plan)
	if rebalance {
		for _, end := range ends {
			search.Polish(end, budget.Part(share/2))
		}
		for _, end := range ends {
			if score := end.Score(); p.target == nil || score.Less(*p.target) {
				p.target = &score
			}
		}
	}
	for _, end := range ends {
		if p.goodEnough(end) {
			p.pullHome(end, budget.Part(share/2))
			p.order(end.HostOf)
		}
	}
	complete = p.shortest()
	return p.best, complete
}

func (p *planner) goodEnough(s *model.State) bool {
	return p.target == nil || s.Score().Within(*p.target)
}

func (p *planner) at(hostOf []int) *model.State {
	s := model.NewState(p.Model)
	s.Load(hostOf)
	return s
}

// nearbyPlans returns plans that differ little from home: one that places anew
// only the VMs that cannot stay, and one that a local search reaches.
func (p *planner) nearbyPlans(work int64) (plans []*model.State) {
	if s, _ := p.complete(p.staying(), p.budget.Part(work)); s != nil {
		plans = append(plans, s)
	}
	if s := p.at(p.home); search.Mend(s, p.budget.Part(work)) {
		plans = append(plans, s)
	}
	return plans
}

// staying returns home less the VMs that must leave. The small ones get to stay
// first, so that few leave.
func (p *planner) staying() []int {
	s, bulk := model.NewState(p.Model), p.Bulk()
	vms := make([]int, len(p.VMs))
	for v := range vms {
		vms[v] = v
	}
	slices.SortStableFunc(vms, func(a, b int) int { return cmp.Compare(bulk[p.VMs[a].Class], bulk[p.VMs[b].Class]) })
	for _, v := range vms {
		if h := p.home[v]; h != model.None && s.Admits(s.ClassOf(v), h) {
			s.Put(v, h)
		}
	}
	return s.HostOf
}

// complete adds the VMs that have no host to those that have, which must keep
// every constraint among themselves. If it returns nil, it says whether that is
// proved impossible.
func (p *planner) complete(hostOf []int, budget model.Budget) (plan *model.State, proved bool) {
	budget.Spend(500 + 50*len(hostOf))
	result := search.Find(p.Fixing(hostOf), budget)
	if result.State == nil {
		return nil, result.Proved
	}
	search.Improve(result.State, budget)
	// The local search forgives a fixed VM that lacks company.
	if plan = p.at(result.State.HostOf); !plan.Accompanied() {
		return nil, false
	}
	return plan, false
}

// pullHome undoes moves that the plan does not need.
func (p *planner) pullHome(s *model.State, budget model.Budget) {
	keep := func() bool {
		budget.Spend(len(s.Hosts))
		return p.goodEnough(s) && (!s.Tolerate || search.Survives(s, budget))
	}
	for again := true; again; {
		again = false
		p.relabel(s)
		for v, home := range p.home {
			if home == model.None || s.HostOf[v] == home || budget.Exhausted() {
				continue
			}
			for _, back := range append([]int{model.None}, s.On[home]...) {
				if (back == model.None || p.home[back] != home) && budget.Spend(25) && search.TryExchange(s, v, home, back, keep) {
					again = true
					break
				}
			}
		}
	}
}

// relabel lets interchangeable VMs trade places so that as many as can are at home.
func (p *planner) relabel(s *model.State) {
	for _, vms := range p.Pending() {
		places := map[int]int{}
		hosts := make([]int, len(vms))
		for i, v := range vms {
			hosts[i] = s.HostOf[v]
			places[hosts[i]]++
		}
		var displaced []int
		for _, v := range vms {
			if home := p.home[v]; places[home] > 0 {
				places[home]--
				s.Move(v, home)
			} else {
				displaced = append(displaced, v)
			}
		}
		for _, h := range hosts {
			if places[h] > 0 {
				places[h]--
				s.Move(displaced[0], h)
				displaced = displaced[1:]
			}
		}
	}
}

// order looks for an order of the moves to a plan, and keeps the route if it is
// the shortest so far. Where moves wait for each other, one VM steps aside.
func (p *planner) order(end []int) {
	s := p.at(p.home)
	var moves []Move
	var waiting []int
	for v, home := range p.home {
		if home != model.None && home != end[v] {
			waiting = append(waiting, v)
		}
	}
	stepped := map[int]bool{}
	for len(waiting) > 0 {
		before := len(waiting)
		p.budget.Spend(10 * before)
		waiting = slices.DeleteFunc(waiting, func(v int) bool {
			if !canMove(s, v, end[v]) {
				return false
			}
			moves = append(moves, Move{v, s.HostOf[v], end[v]})
			s.Move(v, end[v])
			return true
		})
		if len(waiting) < before {
			continue
		}
		aside, ok := p.stepAside(s, waiting, end, stepped)
		if !ok {
			return
		}
		stepped[aside.VM] = true
		moves = append(moves, aside)
	}
	if p.best == nil || len(moves) < len(p.best.Moves) {
		p.best = &Route{Moves: moves, HostOf: slices.Clone(end)}
	}
}

// stepAside moves a waiting VM to a third host, so that another can go on.
func (p *planner) stepAside(s *model.State, waiting, end []int, stepped map[int]bool) (Move, bool) {
	for _, v := range waiting {
		from := s.HostOf[v]
		if stepped[v] || !p.budget.Spend(10*len(s.Hosts)) {
			continue
		}
		for _, h := range s.ClassOf(v).Fallback.List {
			if h == from || !canMove(s, v, h) {
				continue
			}
			s.Move(v, h)
			p.budget.Spend(10 * len(waiting))
			if slices.ContainsFunc(waiting, func(u int) bool { return u != v && canMove(s, u, end[u]) }) {
				return Move{v, from, h}, true
			}
			s.Move(v, from)
		}
	}
	return Move{}, false
}

func canMove(s *model.State, v, to int) bool {
	from := s.HostOf[v]
	s.Take(v)
	defer s.Put(v, from)
	return s.Shelters(s.ClassOf(v), to, model.None)
}
