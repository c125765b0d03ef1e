package search

import (
	"slices"

	"github.com/kubepve/kubepve/placement/internal/bound"
	"github.com/kubepve/kubepve/placement/internal/fillings"
	"github.com/kubepve/kubepve/placement/internal/model"
)

// The work for one turn starts small, for the sake of small models, and doubles.
const (
	firstTurn   = 50_000
	longestTurn = 2_000_000
)

// From crowded VMs to a host on, pairs do better than fillings.
const crowded = 4

// turns lets several methods take turns, since each is quick where the others
// are slow: the tree search on small models, a walk of single VMs where VMs are
// large, a walk of pairs where they are small, and fillings on few sizes.
type turns struct {
	*model.Model
	order  []int
	budget model.Budget

	scratch        *model.State
	single, paired *walk // paired is nil where hosts hold few VMs
	// whole is the program of the model, and afterLoss that without its largest host.
	whole, afterLoss *fillings.Program
	// plan meets every constraint, but may not yet survive a loss.
	plan *model.State
}

func takeTurns(start *model.State, order []int, budget model.Budget) Result {
	m := start.Model
	t := turns{Model: m, order: order, budget: budget, scratch: model.NewState(m), whole: fillings.New(m, true)}
	defer t.whole.Close()
	if m.Tolerate {
		t.afterLoss = fillings.New(m.AfterLoss(bound.WorstLosses(m)[0]), false)
		defer t.afterLoss.Close()
	}
	t.single = newWalk(start, order, false, budget)
	if len(slices.Concat(m.Pending()...)) >= crowded*len(m.Hosts) {
		second := model.NewState(m)
		second.Load(start.HostOf)
		t.paired = newWalk(second, order, true, budget)
	}
	// The tree search cannot go on from where it stopped, so it starts afresh
	// whenever it has earned twice its last turn.
	var earned, lastTree int64
	for work := int64(firstTurn); !budget.Exhausted(); work = min(2*work, longestTurn) {
		if earned += work / 4; earned >= 2*lastTree {
			lastTree, earned = earned, 0
			found, complete := exhaust(t.scratch, order, nil, budget.Part(lastTree))
			if found != nil {
				t.scratch.Load(found)
				return Result{State: t.scratch}
			}
			if complete {
				return Result{Proved: true}
			}
		}
		if t.plan == nil && t.seek(work) {
			return Result{Proved: true}
		}
		if t.plan == nil {
			continue
		}
		if !m.Tolerate || harden(t.plan, t.single.random, budget.Part(2*work)) {
			return Result{State: t.plan}
		}
		if t.afterLoss.Work(budget.Part(work)).Infeasible {
			return Result{Proved: true}
		}
	}
	return Result{}
}

// seek gives the walks and the program a turn each at finding t.plan.
func (t *turns) seek(work int64) (infeasible bool) {
	if t.single.run(t.budget.Part(work)) {
		t.plan = t.single.State
		return false
	}
	share := 4 * work
	if t.paired != nil {
		if share /= 2; t.paired.run(t.budget.Part(share)) {
			t.plan = t.paired.State
			return false
		}
	}
	finding := t.whole.Work(t.budget.Part(share))
	if finding.HostOf != nil {
		s := model.NewState(t.Model)
		s.Load(finding.HostOf)
		if newWalk(s, t.order, false, t.budget).run(t.budget.Part(work)) {
			t.plan = s
		}
	}
	return finding.Infeasible
}
