package search

import (
	"cmp"
	"math"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// A stage says how early a class gets to choose its hosts.
type stage int

const (
	noChoice stage = iota
	controlPlanes
	related   // has affinity or anti-affinity
	following // must be near a class that has chosen already
	unrelated // and then by strategy
)

func stageOf(m *model.Model, class *model.Class) stage {
	at := unrelated + stage(class.Strategy)
	for _, role := range class.Roles {
		switch kind := m.Rules[role.Rule].Kind; {
		case kind == model.Near && role.Side == 0 && len(class.Allowed.List) > 1:
			return following
		case kind != model.AtMost:
			at = related
		}
	}
	switch {
	case len(class.Allowed.List) == 1:
		return noChoice
	case class.ControlPlane:
		return controlPlanes
	}
	return at
}

// classOrder returns the classes in the order in which they get to choose: by
// stage, then those with the fewest hosts, then the largest.
func classOrder(m *model.Model) []int { return orderBy(m, m.Bulk()) }

func orderBy(m *model.Model, priority []float64) []int {
	order, stages := make([]int, len(m.Classes)), make([]stage, len(m.Classes))
	for c := range m.Classes {
		order[c], stages[c] = c, stageOf(m, &m.Classes[c])
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(
			int(stages[a]-stages[b]),
			len(m.Classes[a].Allowed.List)-len(m.Classes[b].Allowed.List),
			cmp.Compare(priority[b], priority[a]),
			a-b)
	})
	return order
}

// A chooser returns a host that admits a VM of a class, or None. The caller
// puts the VM there before it asks again.
type chooser func(s *model.State, class *model.Class) (host, work int)

// greedy places the VMs that have no host one by one, and says whether the
// result is a plan.
func greedy(s *model.State, order []int, choose chooser, budget model.Budget) bool {
	pending, all := s.Pending(), true
	for _, c := range order {
		class := &s.Classes[c]
		for _, v := range pending[c] {
			if s.HostOf[v] != model.None {
				continue
			}
			h, work := choose(s, class)
			if budget.Spend(work); budget.Cancelled() {
				return false
			}
			if h == model.None {
				all = false
				break
			}
			s.Put(v, h)
		}
	}
	return all && s.Accompanied()
}

// roomiest chooses the host with the most free memory, which leaves the room
// for a failover in large pieces.
func roomiest(s *model.State, class *model.Class) (host, work int) {
	best, most := model.None, int64(math.MinInt64)
	for _, h := range class.Allowed.List {
		if free := s.Free(h)[model.Memory]; free > most && s.Admits(class, h) {
			best, most = h, free
		}
	}
	return best, len(class.Allowed.List)
}

// bestAligned chooses the host whose free room has most of what the VM needs,
// which uses up the resources of each host in step.
func bestAligned(m *model.Model) chooser {
	units := m.Units()
	weights := make([]float64, m.Dims)
	return func(s *model.State, class *model.Class) (host, work int) {
		for d, need := range class.Size {
			weights[d] = float64(need) * units[d] * units[d]
		}
		best, most := model.None, math.Inf(-1)
		for _, h := range class.Allowed.List {
			match := 0.0
			for d, free := range s.Free(h) {
				match += float64(weights[d] * float64(free))
			}
			if match > most && s.Admits(class, h) {
				best, most = h, match
			}
		}
		return best, len(class.Allowed.List)
	}
}
