// Package search finds plans for a model, and improves them.
//
// The steps and their shares of work never depend on the size of the budget,
// which only says when to stop. What a small budget finds, a larger one finds too.
package search

import (
	"slices"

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

// Find looks for any plan. The counting bounds and the greedy passes run
// whatever the budget.
func Find(m *model.Model, budget model.Budget) Result {
	s := model.NewState(m)
	if proof := bound.Count(s, budget); proof != nil {
		return Result{Proved: true, Proof: proof}
	}
	order := classOrder(m)
	fits := greedy(s, order, byStrategy(), budget)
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
	if budget.Exhausted() {
		return Result{}
	}
	return takeTurns(s, order, budget)
}

// Mend turns a state into a plan close to it, and says whether it could. The
// state may break any constraint, and lack hosts for some VMs.
func Mend(s *model.State, budget model.Budget) bool {
	for v, h := range s.HostOf {
		if h != model.None && s.VMs[v].Host == model.None && !s.ClassOf(v).Allowed.Has[h] {
			s.Take(v)
		}
	}
	w := newWalk(s, classOrder(s.Model), false, budget)
	return w.run(budget) && (!s.Tolerate || harden(s, w.random, budget))
}

// Partial places what VMs it can in a greedy pass, and returns their hosts. With
// the smallest first it leaves out few, and with the largest first it wastes little.
func Partial(m *model.Model, budget model.Budget) (hostOf []int) {
	s, smallness, most := model.NewState(m), m.Bulk(), -1
	for c := range smallness {
		smallness[c] = -smallness[c]
	}
	for _, order := range [][]int{classOrder(m), orderBy(m, smallness)} {
		s.Reset()
		greedy(s, order, byStrategy(), budget)
		placed := 0
		for _, vms := range s.On {
			placed += len(vms)
		}
		if placed > most {
			hostOf, most = slices.Clone(s.HostOf), placed
		}
	}
	return hostOf
}
