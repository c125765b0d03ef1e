package search

import (
	"cmp"
	"math"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// A tree search tries every plan, but for those that mirror one it has tried
// and those that a bound rules out.
type tree struct {
	*model.State
	budget model.Budget
	order  []int
	left   [][]int // VMs to place, by class
	twins  []int
	// banned marks, by class and host, where one more VM has been tried already.
	banned []bool
	slots  []int // by class and host, at the present node

	toBeat *model.Score // nil if any plan will do
	found  []int
	// doubtful says that some plan was dropped without being ruled out.
	doubtful bool

	need, room []int64 // scratch, by dimension
	caps       []int   // scratch, by host
	levels     []int16 // scratch, by host
}

// maxTreeCells bounds classes times hosts. Beyond it a tree search gets nowhere.
const maxTreeCells = 1 << 16

// exhaust completes a state that holds only the fixed VMs, and leaves it as it
// was. It returns any plan or, given a score to beat, the best one that does.
// If the search was complete, there is no plan, or no better one.
func exhaust(s *model.State, order []int, toBeat *model.Score, budget model.Budget) (hostOf []int, complete bool) {
	hosts := len(s.Hosts)
	if len(s.Classes)*hosts > maxTreeCells {
		return nil, false
	}
	t := tree{
		State: s, budget: budget, order: order, left: s.Pending(), twins: s.Twins(), toBeat: toBeat,
		banned: make([]bool, len(s.Classes)*hosts),
		slots:  make([]int, len(s.Classes)*hosts),
		need:   make([]int64, s.Dims), room: make([]int64, s.Dims),
		caps: make([]int, hosts), levels: make([]int16, hosts),
	}
	t.descend()
	return t.found, !t.doubtful
}

func (t *tree) finished() bool {
	if t.found != nil && t.toBeat == nil {
		return true
	}
	t.doubtful = t.doubtful || t.budget.Exhausted()
	return t.budget.Exhausted()
}

func (t *tree) slotsOf(c int) []int { return t.slots[c*len(t.Hosts) : (c+1)*len(t.Hosts)] }

func (t *tree) descend() {
	c, alive := t.tightestClass()
	if !alive || t.toBeat != nil && !t.floor().Less(*t.toBeat) {
		return
	}
	if t.Tolerate {
		// More VMs never make a loss easier to bear, so this holds for the subtree.
		verdict := survives(t.State, t.budget)
		if verdict == no {
			return
		}
		if verdict == maybe && c == model.None {
			t.doubtful = true
			return
		}
	}
	if c == model.None {
		t.record()
		return
	}
	vms, hosts := t.left[c], t.candidates(c)
	banned := t.banned[c*len(t.Hosts):]
	t.left[c] = vms[1:]
	for _, h := range hosts {
		if banned[h] {
			continue
		}
		if t.finished() {
			break
		}
		t.Put(vms[0], h)
		t.descend()
		t.Take(vms[0])
		for _, g := range hosts {
			if g == h || t.twins[g] == t.twins[h] && len(t.On[g]) == 0 && len(t.On[h]) == 0 {
				banned[g] = true
			}
		}
	}
	for _, h := range hosts {
		banned[h] = false
	}
	t.left[c] = vms
}

func (t *tree) record() {
	if !t.Accompanied() {
		return
	}
	t.found = slices.Clone(t.HostOf)
	if t.toBeat != nil {
		*t.toBeat = t.Score()
	}
}

// tightestClass counts the slots, and returns the class with the fewest hosts
// to choose from, or None if all is placed. The node is not alive if the slots
// or the room on hosts that can still take a VM fall short.
func (t *tree) tightestClass() (tightest int, alive bool) {
	tightest, fewest := model.None, math.MaxInt
	clear(t.need)
	clear(t.caps)
	t.budget.Spend(20 + len(t.order))
	for _, c := range t.order {
		n := len(t.left[c])
		if n == 0 {
			continue
		}
		class, slots, total, hosts := &t.Classes[c], t.slotsOf(c), 0, 0
		t.budget.Spend(2 * len(slots))
		for h := range slots {
			slots[h] = 0
			if !t.banned[c*len(slots)+h] {
				slots[h] = t.Slots(class, h, n)
			}
			total += slots[h]
			hosts += min(slots[h], 1)
			t.caps[h] += slots[h]
		}
		if total < n {
			return model.None, false
		}
		if hosts < fewest {
			tightest, fewest = c, hosts
		}
		for d, need := range class.Size {
			t.need[d] += need * int64(n)
		}
	}
	clear(t.room)
	for h, slots := range t.caps {
		if slots > 0 {
			for d, free := range t.Free(h) {
				t.room[d] = min(t.room[d]+max(free, 0), t.need[d])
			}
		}
	}
	return tightest, slices.Equal(t.room, t.need)
}

// candidates returns the hosts for a VM of class c, the most promising first.
func (t *tree) candidates(c int) []int {
	var hosts []int
	for h, slots := range t.slotsOf(c) {
		if slots > 0 {
			hosts = append(hosts, h)
		}
	}
	class := &t.Classes[c]
	t.budget.Spend(10 * len(hosts))
	slices.SortStableFunc(hosts, func(a, b int) int {
		return cmp.Or(
			cmp.Compare(crowding(t.State, class, a), crowding(t.State, class, b)),
			cmp.Compare(roominess(t.State, class, b), roominess(t.State, class, a)))
	})
	return hosts
}

// floor returns a score that no completion of the node is below, in any figure.
func (t *tree) floor() model.Score {
	score := t.Score()
	score[model.ControlPlaneSquares] += t.waterFill(t.ControlPlanes, func(c *model.Class) bool { return c.ControlPlane })
	for set, counts := range t.BySet {
		score[model.SetSquares] += t.waterFill(counts, func(c *model.Class) bool { return c.Set == set })
	}
	score[model.SpreadSquares] += t.waterFill(t.ByStrategy[model.Spread], func(c *model.Class) bool { return c.Strategy == model.Spread })
	return score
}

// waterFill returns the least by which the remaining VMs of some classes can
// raise the sum of the squares of counts.
func (t *tree) waterFill(counts []int16, member func(*model.Class) bool) (rise int64) {
	clear(t.caps)
	vms := 0
	for c, left := range t.left {
		if len(left) > 0 && member(&t.Classes[c]) {
			vms += len(left)
			for h, slots := range t.slotsOf(c) {
				t.caps[h] += slots
			}
		}
	}
	t.budget.Spend(len(t.left) + vms*len(counts)/2)
	copy(t.levels, counts)
	for range vms {
		lowest := model.None
		for h, level := range t.levels {
			if t.caps[h] > 0 && (lowest == model.None || level < t.levels[lowest]) {
				lowest = h
			}
		}
		rise += 2*int64(t.levels[lowest]) + 1
		t.levels[lowest]++
		t.caps[lowest]--
	}
	return rise
}
