package bound

import (
	"cmp"
	"math"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

const (
	// maxRows keeps the dense inverse small enough to be of use.
	maxRows = 800
	// worthScale turns the prices of the linear program into whole numbers.
	worthScale = 1 << 30
)

// A Relaxation is the Gilmore-Gomory linear program of a model: it chooses whole
// fillings of hosts, but may use a fraction of each. Columns are generated as
// needed.
//
// Its proofs do not rest on floating point. The program only suggests a worth
// for each VM, in whole numbers; if the best filling of every host adds up to
// less than the VMs are worth, they cannot all be placed.
type Relaxation struct {
	state *model.State
	items []item
	gains []float64 // by item
	kinds [][]int   // hosts that are alike
	lp    *simplex

	// Done says that more work would change nothing, and Infeasible that the
	// model was proved to have no plan.
	Done, Infeasible bool
}

// NewRelaxation prepares the program. Work solves it.
func NewRelaxation(m *model.Model) *Relaxation {
	// What draws VMs together cannot be judged one host at a time.
	m = m.WithoutAttraction()
	r := &Relaxation{state: model.NewState(m)}
	var limits []float64
	bulk := m.Bulk()
	for c, vms := range m.Pending() {
		if len(vms) == 0 {
			continue
		}
		r.items = append(r.items, item{row: len(limits), class: &m.Classes[c], vms: vms})
		r.gains = append(r.gains, min(max(bulk[c], 0.01), 100))
		limits = append(limits, float64(len(vms)))
	}
	kindOf := make([]int, len(m.Hosts))
	for h, twin := range r.state.Twins() {
		if twin == h {
			kindOf[h] = len(r.kinds)
			r.kinds = append(r.kinds, nil)
		}
		r.kinds[kindOf[twin]] = append(r.kinds[kindOf[twin]], h)
	}
	for _, hosts := range r.kinds {
		limits = append(limits, float64(len(hosts)))
	}
	if r.Done = len(limits) > maxRows; !r.Done {
		r.lp = newSimplex(limits)
	}
	return r
}

// Work goes on until the program is solved or the budget ends.
func (r *Relaxation) Work(budget model.Budget) {
	wanted := 0.0
	for i, it := range r.items {
		wanted += float64(r.gains[i] * float64(len(it.vms)))
	}
	for !r.Done && !budget.Exhausted() {
		if work, improved := r.lp.pivot(); !budget.Spend(work) || improved {
			continue
		}
		if r.Done = r.lp.gain() > wanted-1e-6; !r.Done {
			r.generate(budget)
		}
	}
}

// generate adds the fillings that would improve the program, and looks for a proof.
func (r *Relaxation) generate(budget model.Budget) {
	var need, have int64
	for i := range r.items {
		it := &r.items[i]
		it.worth = int64(min(max(r.gains[i]-r.lp.price[i], 0), 1000) * worthScale)
		need += it.worth * int64(len(it.vms))
	}
	columns, exact := len(r.lp.columns), true
	for kind, hosts := range r.kinds {
		row := len(r.items) + kind
		k := knapsack{state: r.state, host: hosts[0], budget: budget, patience: 30 * len(r.items) * 30}
		k.best = int64((min(max(r.lp.price[row], 0), 1e6) + 1e-6) * worthScale)
		k.fill(r.items)
		exact = exact && !k.cutShort
		have += k.best * int64(len(hosts))
		for _, rows := range k.found {
			col := column{rows: append(rows, row)}
			for _, i := range rows {
				col.gain += r.gains[i]
			}
			r.lp.columns = append(r.lp.columns, col)
		}
	}
	r.Infeasible = exact && have < need
	r.Done = r.Infeasible || exact && columns == len(r.lp.columns)
}

// Rounded returns a host for as many VMs as the fillings that the program uses
// most can take, and None for the others. It returns nil if there is no program.
func (r *Relaxation) Rounded() []int {
	if r.lp == nil {
		return nil
	}
	s := r.state
	defer s.Reset()
	level := slices.Clone(r.lp.level)
	positions := make([]int, 0, len(level))
	for i, j := range r.lp.basis {
		if j >= len(level) {
			positions = append(positions, i)
		}
	}
	next, used := make([]int, len(r.items)), make([]int, len(r.kinds))
	fill := func(position int) {
		rows := r.lp.columns[r.lp.basis[position]].rows
		kind := rows[len(rows)-1] - len(r.items)
		if used[kind] == len(r.kinds[kind]) {
			return
		}
		h := r.kinds[kind][used[kind]]
		used[kind]++
		for _, i := range rows[:len(rows)-1] {
			if it := r.items[i]; next[i] < len(it.vms) && s.Admits(it.class, h) {
				s.Put(it.vms[next[i]], h)
				next[i]++
			}
		}
	}
	for _, i := range positions {
		whole := math.Floor(level[i] + 1e-4)
		for range int(min(whole, float64(len(s.Hosts)))) {
			fill(i)
		}
		level[i] -= whole
	}
	slices.SortStableFunc(positions, func(a, b int) int { return cmp.Compare(level[b], level[a]) })
	for _, i := range positions {
		if level[i] > 0.5 {
			fill(i)
		}
	}
	return slices.Clone(s.HostOf)
}
