// Package fillings treats a model as a choice among whole fillings of hosts: the
// linear program of Gilmore and Gomory, which may use a fraction of a filling.
// Its bound is far stronger than any count, and rounding it step by step finds
// plans where hosts hold few VMs or VMs come in few sizes.
//
// Its proofs do not rest on floating point. The program only suggests a worth
// for each VM, in whole numbers; if the best fillings of all hosts add up to less
// than the VMs are worth, they cannot all be placed.
package fillings

import (
	"iter"

	"github.com/kubepve/kubepve/placement/internal/model"
)

const (
	// maxRows keeps the inverse small enough to be of use.
	maxRows = 800
	// worthScale turns prices into whole numbers.
	worthScale = 1 << 30
	// omissionCost is the cost of leaving a VM out. No host costs more than 1.
	omissionCost = 1.5
)

// An item is a class of pending VMs, and a row of the program.
type item struct {
	row   int
	class *model.Class
	vms   []int
	left  int // those that the dive has not yet given a host

	worth int64
	bulk  float64 // as a share of the host being filled
}

// A kind is a set of hosts that are alike, and a row after those of the items.
type kind struct {
	hosts []int
	left  int
	cost  float64
}

// A Program is solved in instalments, by Work. It must be closed.
type Program struct {
	state *model.State
	items []item
	kinds []kind
	lp    *simplex

	budget model.Budget
	next   func() (Finding, bool)
	stop   func()
	yield  func(Finding) bool
	closed bool
}

// A Finding is what an instalment of work has led to, if anything.
type Finding struct {
	Infeasible bool
	// HostOf places all or most of the VMs within the room of the hosts.
	HostOf []int
}

// New prepares the program of a model. Unless dive is set, it only looks for a proof.
func New(m *model.Model, dive bool) *Program {
	// What draws VMs together cannot be judged one host at a time.
	p := &Program{state: model.NewState(m.WithoutAttraction())}
	p.next, p.stop = iter.Pull(func(yield func(Finding) bool) {
		p.yield = yield
		if !p.build() {
			return
		}
		p.seed()
		if p.root() && dive {
			p.diveAll()
		}
	})
	return p
}

// Work goes on from where it stopped, until it has a finding or the budget ends.
func (p *Program) Work(budget model.Budget) Finding {
	p.budget = budget
	finding, _ := p.next()
	return finding
}

// Close frees the program.
func (p *Program) Close() { p.stop() }

// spend waits for the next instalment if this one is used up. It returns false
// once the program is closed.
func (p *Program) spend(work int) bool {
	if !p.closed && !p.budget.Spend(work) {
		p.report(Finding{})
	}
	return !p.closed
}

func (p *Program) report(f Finding) { p.closed = p.closed || !p.yield(f) }

func (p *Program) build() bool {
	s := p.state
	var sums, costs []float64
	for c, vms := range s.Pending() {
		if len(vms) > 0 {
			p.items = append(p.items, item{row: len(sums), class: &s.Classes[c], vms: vms, left: len(vms)})
			sums, costs = append(sums, float64(len(vms))-jitter(c)), append(costs, omissionCost)
		}
	}
	kindOf, units, dearest := make([]int, len(s.Hosts)), s.Units(), tolerance
	for h, twin := range s.Twins() {
		if twin == h {
			kindOf[h] = len(p.kinds)
			p.kinds = append(p.kinds, kind{cost: weigh(s.Free(h), units)})
			dearest = max(dearest, p.kinds[kindOf[h]].cost)
		}
		k := &p.kinds[kindOf[twin]]
		k.hosts, k.left = append(k.hosts, h), k.left+1
	}
	for i, k := range p.kinds {
		p.kinds[i].cost /= dearest
		sums, costs = append(sums, float64(k.left)), append(costs, 0)
	}
	if len(sums) > maxRows {
		return false
	}
	p.lp = newSimplex(sums, costs)
	for _, it := range p.items {
		// A filling may have places to spare.
		p.lp.columns = append(p.lp.columns, column{sign: -1, rows: []int{it.row}})
	}
	return true
}

// jitter is a small amount that differs from one n to the next. It breaks the ties
// on which the simplex method would spend most of its pivots.
func jitter(n int) float64 { return float64(1+n*7919%1009) / 1009 / 1e5 }

func weigh(size []int64, units []float64) (sum float64) {
	for d, n := range size {
		sum += float64(float64(max(n, 0)) * units[d])
	}
	return sum
}

// add makes a filling a column. Its last row is that of the kind of host.
func (p *Program) add(kind int, items []int) {
	rows := append(append(make([]int, 0, len(items)+1), items...), len(p.items)+kind)
	p.lp.columns = append(p.lp.columns, column{float64(p.kinds[kind].cost * (1 - jitter(len(p.lp.columns)))), 1, rows})
}

func (p *Program) isFilling(column int) bool { return column >= 2*len(p.items)+len(p.kinds) }

// root solves the program, and says whether it places all VMs.
func (p *Program) root() bool {
	if p.solve(true) {
		return true
	}
	// Leaving a VM out may have been cheaper than a host. Now only that counts.
	for k := range p.kinds {
		p.kinds[k].cost = 0
	}
	for j := len(p.items); j < len(p.lp.columns); j++ {
		p.lp.columns[j].cost = 0
	}
	p.lp.reprice()
	return p.solve(true)
}

// solve generates fillings, and says whether the program then places all VMs. At
// the root it goes on while fillings that save room are easily found; in a dive,
// those at hand are good enough.
func (p *Program) solve(atRoot bool) bool {
	for p.optimise() {
		placed := p.placesAll()
		if placed && !atRoot {
			return true
		}
		added, infeasible := p.generate(!placed)
		if infeasible && atRoot {
			p.report(Finding{Infeasible: true})
			p.closed = true
		}
		if infeasible || !added {
			return placed && !infeasible
		}
	}
	return false
}

// optimise solves the program over the fillings at hand. It gives up if rounding
// errors keep it from ending.
func (p *Program) optimise() bool {
	for range 100 * len(p.lp.basis) {
		work, moved := p.lp.pivot()
		if !p.spend(work) || !moved {
			return !p.closed
		}
	}
	return false
}

func (p *Program) placesAll() bool {
	omitted := 0.0
	for i, j := range p.lp.basis {
		if j < len(p.items) {
			omitted += p.lp.level[i]
		}
	}
	return omitted < 100*tolerance
}

// generate adds fillings that would improve the program. If it is to be thorough
// it finds one whenever there is one, and may prove that the VMs left do not fit.
func (p *Program) generate(thorough bool) (added, infeasible bool) {
	var need, have int64
	for i := range p.items {
		it := &p.items[i]
		it.worth = int64(min(max(p.lp.price[i], 0), omissionCost) * worthScale)
		need += it.worth * int64(it.left)
	}
	columns, exact := len(p.lp.columns), true
	for i, kind := range p.kinds {
		if kind.left == 0 {
			continue
		}
		price := min(max(kind.cost-p.lp.price[len(p.items)+i], 0), 1e5)
		k := knapsack{Program: p, kind: i, host: kind.hosts[0], thorough: thorough, price: int64((price + 10*tolerance) * worthScale)}
		have += k.fill() * int64(kind.left)
		exact = exact && !k.cutShort
	}
	return len(p.lp.columns) > columns, exact && have < need
}
