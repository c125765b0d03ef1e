package fillings

import (
	"cmp"
	"slices"
)

// nearly is how far a level may be from a whole number and still count as one.
const nearly = 0.005

// diveAll dives with ever more freedom to depart from the program's first choice.
func (p *Program) diveAll() {
	const mostDepartures = 8
	d := diver{Program: p, shunned: map[int]bool{}}
	for departures := 0; departures <= mostDepartures && !p.closed && p.solve(false); departures++ {
		d.dive(departures)
	}
}

// A diver commits to the filling that the program uses most, solves the program
// for what is left, and so on.
type diver struct {
	*Program
	fixed   []int        // the columns committed to, once for each host
	shunned map[int]bool // columns that were tried further up
	deepest int          // the most hosts filled in any finding so far
}

// A choice is a filling in the present solution.
type choice struct {
	column int
	level  float64
}

func (d *diver) choices() (choices []choice) {
	for i, j := range d.lp.basis {
		if !d.isFilling(j) || d.lp.level[i] < nearly || d.shunned[j] {
			continue
		}
		items, kind := d.filling(j)
		if kind.left > 0 && slices.ContainsFunc(items, func(row int) bool { return d.items[row].left > 0 }) {
			choices = append(choices, choice{j, d.lp.level[i]})
		}
	}
	slices.SortFunc(choices, func(a, b choice) int { return cmp.Or(cmp.Compare(b.level, a.level), a.column-b.column) })
	return choices
}

func (d *diver) filling(column int) (items []int, of *kind) {
	rows := d.lp.columns[column].rows
	return rows[:len(rows)-1], &d.kinds[rows[len(rows)-1]-len(d.items)]
}

func (d *diver) dive(departures int) {
	const mostTries = 6
	choices := d.choices()
	d.spend(4 * len(d.lp.basis))
	deadEnd := true
	for i, c := range choices[:min(len(choices), mostTries)] {
		// A whole filling leaves the solution as it is.
		whole := i == 0 && c.level > 1-nearly
		undo := d.commit(c)
		if whole || d.solve(false) {
			d.dive(departures)
			deadEnd = false
			departures--
		}
		undo()
		d.shunned[c.column] = true
		defer delete(d.shunned, c.column)
		if whole || departures < 0 || d.closed {
			break
		}
	}
	if deadEnd && (len(d.fixed) > d.deepest || len(choices) == 0) {
		d.deepest = len(d.fixed)
		d.report(Finding{HostOf: d.assignment()})
	}
}

// commit gives a filling to as many hosts as its level says, and at least one.
func (d *diver) commit(c choice) (undo func()) {
	items, kind := d.filling(c.column)
	copies := min(max(int(c.level+nearly), 1), kind.left)
	taken := map[int]int{}
	for _, row := range items {
		taken[row] = min(taken[row]+copies, d.items[row].left)
	}
	take := func(sign int) {
		for _, row := range slices.Compact(slices.Clone(items)) {
			d.items[row].left -= sign * taken[row]
			d.lp.shift(row, float64(-sign*taken[row]))
		}
		kind.left -= sign * copies
		d.lp.shift(d.lp.columns[c.column].rows[len(items)], float64(-sign*copies))
	}
	take(1)
	d.fixed = append(d.fixed, slices.Repeat([]int{c.column}, copies)...)
	return func() {
		take(-1)
		d.fixed = d.fixed[:len(d.fixed)-copies]
	}
}

// assignment puts VMs into the fillings committed to. It leaves out any that a
// rule across hosts forbids.
func (d *diver) assignment() []int {
	s := d.state
	defer s.Reset()
	next, used := make([]int, len(d.items)), map[*kind]int{}
	for _, column := range d.fixed {
		items, kind := d.filling(column)
		h := kind.hosts[used[kind]]
		used[kind]++
		for _, row := range items {
			if it := d.items[row]; next[row] < len(it.vms) && s.Admits(it.class, h) {
				s.Put(it.vms[next[row]], h)
				next[row]++
			}
		}
	}
	return slices.Clone(s.HostOf)
}
