package moves

import (
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// A floor counts moves that a state cannot do without. The count is zero only if
// the VMs that are placed keep every constraint but Near rules and tolerance.
type floor struct {
	*model.State
	target *model.Score
	usable []bool  // hosts that some VM may go on
	sizes  []int64 // scratch
}

func newFloor(s *model.State, target *model.Score) *floor {
	f := &floor{State: s, target: target, usable: make([]bool, len(s.Hosts))}
	for _, class := range s.Classes {
		for _, h := range class.Allowed.List {
			f.usable[h] = true
		}
	}
	return f
}

func (f *floor) moves() int {
	moves := 0
	for h := range f.Hosts {
		moves += f.departures(h)
	}
	for r := range f.Rules {
		moves = max(moves, f.forRule(r))
	}
	if f.target == nil {
		return moves
	}
	now := f.Evenness()
	over := func(figure int) int64 { return now[figure] - f.target[figure] }
	return max(moves,
		f.levelling(over(model.ControlPlaneSquares), f.ControlPlanes),
		f.levelling(over(model.SetSquares), f.BySet...),
		f.levelling(over(model.SpreadSquares), f.ByStrategy[model.Spread]),
		f.emptying())
}

// departures counts the VMs that must leave a host: those not allowed there, and
// the largest of the others until the rest fit.
func (f *floor) departures(h int) int {
	misplaced, most := 0, 0
	for _, v := range f.On[h] {
		if !f.ClassOf(v).Allowed.Has[h] {
			misplaced++
		}
	}
	for d, free := range f.Free(h) {
		if free >= 0 {
			continue
		}
		f.sizes = f.sizes[:0]
		for _, v := range f.On[h] {
			if class := f.ClassOf(v); !class.Allowed.Has[h] {
				free += class.Size[d]
			} else if class.Size[d] > 0 {
				f.sizes = append(f.sizes, class.Size[d])
			}
		}
		slices.Sort(f.sizes)
		n := 0
		for ; free < 0 && n < len(f.sizes); n++ {
			free += f.sizes[len(f.sizes)-1-n]
		}
		most = max(most, n)
	}
	return misplaced + most
}

func (f *floor) forRule(r int) (moves int) {
	rule, largest := &f.Rules[r], 0
	for _, n := range f.Counts[r] {
		switch rule.Kind {
		case model.AtMost:
			moves += rule.Breach(n)
		case model.Apart:
			moves += int(min(n[0], n[1]))
		case model.Together:
			moves, largest = moves+int(n[0]), max(largest, int(n[0]))
		}
	}
	return moves - largest
}

// levelling counts the moves that lower the sum of the squares of some counts by
// so much, if each could go from the fullest host to the emptiest.
func (f *floor) levelling(by int64, sets ...[]int16) (moves int) {
	if by <= 0 {
		return 0
	}
	var gains []int64
	for _, counts := range sets {
		// The n-th VM to leave a host is its top one, and the n-th to come lands on top.
		var leave, land []int16
		highest := slices.Max(counts)
		for h, n := range counts {
			for level := n; level > 0; level-- {
				leave = append(leave, level)
			}
			for level := n + 1; level < highest && f.usable[h]; level++ {
				land = append(land, level)
			}
		}
		slices.Sort(leave)
		slices.Sort(land)
		for i := range min(len(leave), len(land)) {
			if gain := 2 * int64(leave[len(leave)-1-i]-land[i]); gain > 0 {
				gains = append(gains, gain)
			}
		}
	}
	slices.Sort(gains)
	for ; by > 0 && moves < len(gains); moves++ {
		by -= gains[len(gains)-1-moves]
	}
	return moves
}

// emptying counts the packed VMs on the hosts that have fewest, as many hosts as
// must be rid of them.
func (f *floor) emptying() (moves int) {
	counts := slices.DeleteFunc(slices.Clone(f.ByStrategy[model.Pack]), func(n int16) bool { return n == 0 })
	slices.Sort(counts)
	for _, n := range counts[:max(len(counts)-int(f.target[model.PackedHosts]), 0)] {
		moves += int(n)
	}
	return moves
}
