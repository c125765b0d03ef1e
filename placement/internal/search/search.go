// Package search finds plans for a model, and improves them.
//
// The steps and their shares of work never depend on the size of the budget,
// which only says when to stop. What a small budget finds, a larger one finds too.
package search

import (
	"github.com/kubepve/kubepve/placement/internal/bound"
	"github.com/kubepve/kubepve/placement/internal/model"
)

// A Result has a State if there is a plan. Otherwise it may be Proved that there
// is none, with a Proof if counting did it.
type Result struct {
	State  *model.State
	Proved bool
	Proof  *bound.Proof
}

// firstEffort is the work that each method gets in the first round. It doubles
// from round to round, so that whichever method suits a problem soon has enough.
const firstEffort = 50_000

// Find looks for any plan. The counting bounds and the greedy passes run
// whatever the budget.
func Find(m *model.Model, budget model.Budget) Result {
	if proof := bound.Count(m, budget); proof != nil {
		return Result{Proved: true, Proof: proof}
	}
	s := model.NewState(m)
	order := classOrder(m)
	fits := greedy(s, order, byStrategy, budget)
	if fits && (!m.Tolerate || survives(s, budget) == yes) {
		return Result{State: s}
	}
	if m.Tolerate {
		s.Reset()
		if greedy(s, order, roomiest, budget) && survives(s, budget) == yes {
			return Result{State: s}
		}
	}
	if !fits {
		s.Reset()
		if fits = greedy(s, order, bestAligned(m), budget); fits && (!m.Tolerate || survives(s, budget) == yes) {
			return Result{State: s}
		}
	}
	return rounds(s, order, budget)
}

// rounds takes turns between the methods that can go on for long.
func rounds(start *model.State, order []int, budget model.Budget) Result {
	m := start.Model
	if budget.Exhausted() {
		return Result{}
	}
	relaxed := bound.NewRelaxation(m)
	relaxations := []*bound.Relaxation{relaxed}
	if m.Tolerate {
		relaxations = append(relaxations, bound.NewRelaxation(m.AfterLoss(bound.WorstLosses(m)[0])))
	}
	walk := newWalk(start, order, budget)
	scratch := model.NewState(m)
	var plan *model.State // meets every constraint, but may not survive a loss
	rounded := false
	for effort := int64(firstEffort); !budget.Exhausted(); effort = min(2*effort, 1<<40) {
		if found, complete := exhaust(scratch, order, nil, budget.Part(effort/4)); found != nil {
			scratch.Load(found)
			return Result{State: scratch}
		} else if complete {
			return Result{Proved: true}
		}
		if plan == nil && walk.run(budget.Part(effort)) {
			plan = walk.State
		}
		if plan != nil && (!m.Tolerate || harden(plan, walk.random, budget.Part(2*effort))) {
			return Result{State: plan}
		}
		for _, r := range relaxations {
			if r.Work(budget.Part(effort / 2)); r.Infeasible {
				return Result{Proved: true}
			}
		}
		if relaxed.Done && !rounded {
			rounded = true
			if hostOf := relaxed.Rounded(); hostOf != nil && !m.Tolerate {
				s := model.NewState(m)
				s.Load(hostOf)
				if newWalk(s, order, budget).run(budget.Part(effort)) {
					return Result{State: s}
				}
			}
		}
	}
	return Result{}
}

// Mend turns a state into a plan close to it, and says whether it could. The
// state may break any constraint, and lack hosts for some VMs.
func Mend(s *model.State, budget model.Budget) bool {
	for v, h := range s.HostOf {
		if h != model.None && s.VMs[v].Host == model.None && !s.ClassOf(v).Allowed.Has[h] {
			s.Take(v)
		}
	}
	w := newWalk(s, classOrder(s.Model), budget)
	return w.run(budget) && (!s.Tolerate || harden(s, w.random, budget))
}

// Partial places what VMs it can in one greedy pass, and returns their hosts.
func Partial(m *model.Model, budget model.Budget) []int {
	s := model.NewState(m)
	greedy(s, classOrder(m), byStrategy, budget)
	return s.HostOf
}
