package fillings

import (
	"cmp"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// patience is the work for each item after which a search may settle for what it has.
const patience = 1000

// knapsack finds valuable fillings of one host, by branch and bound.
type knapsack struct {
	*Program
	kind, host int
	price      int64 // what a filling must be worth to be of use
	thorough   bool
	units      []float64 // turn each resource into bulk

	best     int64 // the worth to beat
	found    []int // the filling of that worth, as rows
	foundAny bool
	patience int // work after which the search may stop
	cutShort bool

	chosen []int
	stack  []*item
}

// fill adds to the program, for each item in turn, the best filling that begins
// with it. Unless it is cut short, no filling is worth more than it returns.
func (k *knapsack) fill() (most int64) {
	free := k.state.Free(k.host)
	k.units = make([]float64, len(free))
	for d := range free {
		// A resource counts by how hard it is fought over.
		for _, it := range k.items {
			k.units[d] += float64(float64(it.class.Size[d]) * float64(it.left) * float64(it.worth))
		}
		k.units[d] /= float64(max(free[d], 1)) * float64(max(free[d], 1))
	}
	for i := range k.items {
		if it := &k.items[i]; it.worth > 0 && it.left > 0 && k.state.Admits(it.class, k.host) {
			it.bulk = weigh(it.class.Size, k.units)
			k.stack = append(k.stack, it)
		}
	}
	slices.SortStableFunc(k.stack, func(a, b *item) int {
		return cmp.Compare(a.bulk/float64(a.worth), b.bulk/float64(b.worth))
	})
	k.cutShort = !k.spend(20 * len(k.items))
	k.patience, most = patience*len(k.items), k.price
	for items := k.stack; len(items) > 0 && !k.cutShort; items = items[1:] {
		k.best, k.found = k.price, k.found[:0]
		if !k.promising(items, weigh(free, k.units), 0) {
			break
		}
		if k.branch(items, 0); len(k.found) > 0 {
			k.add(k.kind, k.found)
			most = max(most, k.best)
		}
	}
	return most
}

// branch tries the fillings that have some of the first item, and then any of the
// others. The items all fit, and are sorted by worth for their bulk.
func (k *knapsack) branch(items []*item, worth int64) {
	it := items[0]
	n := k.state.Slots(it.class, k.host, it.left)
	for _, v := range it.vms[:n] {
		k.state.Put(v, k.host)
		k.chosen = append(k.chosen, it.row)
	}
	for ; n > 0; n-- {
		work := 10 + len(items)
		k.patience -= work
		k.cutShort = k.cutShort || !k.spend(work) || k.patience < 0 && (k.foundAny || !k.thorough)
		if !k.cutShort {
			k.extend(items[1:], worth+int64(n)*it.worth)
		}
		k.state.Take(it.vms[n-1])
		k.chosen = k.chosen[:len(k.chosen)-1]
	}
}

func (k *knapsack) extend(items []*item, worth int64) {
	if worth > k.best {
		k.best, k.found, k.foundAny = worth, append(k.found[:0], k.chosen...), true
	}
	mark, free := len(k.stack), k.state.Free(k.host)
	for _, it := range items {
		if model.Fits(it.class.Size, free) {
			k.stack = append(k.stack, it)
		}
	}
	room := weigh(free, k.units)
	for items = k.stack[mark:]; len(items) > 0 && !k.cutShort && k.promising(items, room, worth); items = items[1:] {
		k.branch(items, worth)
	}
	k.stack = k.stack[:mark]
}

// promising says whether items could beat the best filling if they could be cut
// to fit. The margin is far above any rounding error.
func (k *knapsack) promising(items []*item, room float64, worth int64) bool {
	const margin = 1 + 1e-9
	limit := float64(worth)
	room = float64(room * margin)
	for _, it := range items {
		n := float64(it.left)
		bulk := float64(n * it.bulk)
		if bulk > room {
			limit += float64(room / it.bulk * float64(it.worth))
			break
		}
		room -= bulk
		limit += float64(n * float64(it.worth))
	}
	return limit*margin >= float64(k.best+1)
}
