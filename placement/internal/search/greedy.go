package search

import (
	"cmp"
	"math"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// classOrder returns the classes in the order in which they get to choose:
// those with no choice, control planes, then by strategy and the largest first.
// Classes that must be near others come after them.
func classOrder(m *model.Model) []int {
	bulk := m.Bulk()
	order, stage := make([]int, len(m.Classes)), make([]int, len(m.Classes))
	for c, class := range m.Classes {
		order[c] = c
		follows := slices.ContainsFunc(class.Roles, func(role model.Role) bool {
			return m.Rules[role.Rule].Kind == model.Near && role.Side == 0
		})
		switch {
		case len(class.Allowed.List) == 1:
			stage[c] = -2
		case follows:
			stage[c] = int(model.Pack) + 1
		case class.ControlPlane:
			stage[c] = -1
		default:
			stage[c] = int(class.Strategy)
		}
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(
			cmp.Compare(stage[a], stage[b]),
			cmp.Compare(len(m.Classes[a].Allowed.List), len(m.Classes[b].Allowed.List)),
			cmp.Compare(bulk[b], bulk[a]),
			cmp.Compare(a, b))
	})
	return order
}

// A chooser returns a host that admits a VM of a class, or None.
type chooser func(s *model.State, class *model.Class) int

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
			if budget.Spend(len(class.Allowed.List)); budget.Cancelled() {
				return false
			}
			h := choose(s, class)
			if h == model.None {
				all = false
				break
			}
			s.Put(v, h)
		}
	}
	return all && s.Accompanied()
}

// crowding is the first thing that a strategy asks of a host. Lower is better.
func crowding(s *model.State, class *model.Class, h int) int64 {
	switch class.Strategy {
	case model.Pack:
		return -int64(s.ByStrategy[model.Pack][h])
	case model.Balance:
		return 0
	}
	n := int64(s.ByStrategy[model.Spread][h])
	if class.Set != model.None {
		n |= int64(s.BySet[class.Set][h]) << 16
	}
	if class.ControlPlane {
		n |= int64(s.ControlPlanes[h]) << 32
	}
	return n
}

// roominess decides between hosts that are equally crowded. Higher is better.
func roominess(s *model.State, class *model.Class, h int) float64 {
	if class.Strategy == model.Balance {
		return s.FreeShare(h, class.Size)
	}
	return float64(s.Free(h)[model.Memory])
}

// byStrategy chooses the host that the class prefers, and the first of equals.
func byStrategy(s *model.State, class *model.Class) int {
	best, leastCrowded, mostRoom := model.None, int64(math.MaxInt64), 0.0
	for _, h := range class.Allowed.List {
		crowd := crowding(s, class, h)
		if crowd > leastCrowded {
			continue
		}
		if room := roominess(s, class, h); (crowd < leastCrowded || room > mostRoom) && s.Admits(class, h) {
			best, leastCrowded, mostRoom = h, crowd, room
		}
	}
	return best
}

// roomiest chooses the host with the most free memory, which leaves the room
// for a failover in large pieces.
func roomiest(s *model.State, class *model.Class) int {
	best, most := model.None, int64(math.MinInt64)
	for _, h := range class.Allowed.List {
		if free := s.Free(h)[model.Memory]; free > most && s.Admits(class, h) {
			best, most = h, free
		}
	}
	return best
}

// bestAligned chooses the host whose free room has most of what the VM needs,
// which uses up the resources of each host in step.
func bestAligned(m *model.Model) chooser {
	units := m.Units()
	weights := make([]float64, m.Dims)
	return func(s *model.State, class *model.Class) int {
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
		return best
	}
}
