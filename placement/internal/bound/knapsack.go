package bound

import (
	"cmp"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// An item is a class of pending VMs, with what one of them is worth.
type item struct {
	row   int
	class *model.Class
	vms   []int
	worth int64
	bulk  float64 // as a share of the host being filled
}

// knapsack finds the most valuable filling of one host, by branch and bound.
type knapsack struct {
	state  *model.State
	host   int
	budget model.Budget
	units  []float64 // turn each resource into bulk

	best     int64   // the worth to beat
	found    [][]int // fillings that beat it in turn, as rows
	patience int     // work after which any find is good enough
	cutShort bool

	chosen []int
	stack  []*item
}

// fill looks for fillings that are worth more than k.best. Unless it was cut
// short, none is worth more than k.best afterwards.
func (k *knapsack) fill(items []item) {
	free := k.state.Free(k.host)
	k.units = make([]float64, len(free))
	for d := range free {
		// A resource counts by how hard it is fought over.
		demand := 0.0
		for _, it := range items {
			demand += float64(float64(it.class.Size[d]) * float64(len(it.vms)))
		}
		if free[d] > 0 {
			k.units[d] = demand / float64(free[d]) / float64(free[d])
		}
	}
	for i := range items {
		if it := &items[i]; it.worth > 0 && k.state.Admits(it.class, k.host) {
			it.bulk = k.bulk(it.class.Size)
			k.stack = append(k.stack, it)
		}
	}
	slices.SortStableFunc(k.stack, func(a, b *item) int {
		return cmp.Compare(a.bulk/float64(a.worth), b.bulk/float64(b.worth))
	})
	k.budget.Spend(20 * len(items))
	k.extend(k.stack, 0)
}

func (k *knapsack) bulk(size []int64) float64 {
	sum := 0.0
	for d, n := range size {
		sum += float64(float64(max(n, 0)) * k.units[d])
	}
	return sum
}

// extend adds to the present filling from items, which all fit and are sorted
// by worth for their bulk.
func (k *knapsack) extend(items []*item, worth int64) {
	if worth > k.best {
		k.best = worth
		k.found = append(k.found, slices.Clone(k.chosen))
	}
	room := k.bulk(k.state.Free(k.host))
	for i, it := range items {
		if k.cutShort || !k.promising(items[i:], room, worth) {
			return
		}
		n := k.state.Slots(it.class, k.host, len(it.vms))
		for _, v := range it.vms[:n] {
			k.state.Put(v, k.host)
			k.chosen = append(k.chosen, it.row)
		}
		for ; n > 0; n-- {
			work := 12 + len(items) - i
			k.patience -= work
			k.cutShort = k.cutShort || !k.budget.Spend(work) || k.patience < 0 && len(k.found) > 0
			if !k.cutShort {
				mark, free := len(k.stack), k.state.Free(k.host)
				for _, next := range items[i+1:] {
					if model.Fits(next.class.Size, free) {
						k.stack = append(k.stack, next)
					}
				}
				k.extend(k.stack[mark:], worth+int64(n)*it.worth)
				k.stack = k.stack[:mark]
			}
			k.state.Take(it.vms[n-1])
			k.chosen = k.chosen[:len(k.chosen)-1]
		}
	}
}

// promising says whether items could beat the best filling if they could be cut
// to fit. The margin is far above any rounding error.
func (k *knapsack) promising(items []*item, room float64, worth int64) bool {
	const margin = 1 + 1e-9
	limit := float64(worth)
	room = float64(room * margin)
	for _, it := range items {
		n := float64(len(it.vms))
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
