package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
	"github.com/kubepve/kubepve/placement/internal/search"
)

// countFit finds few VMs without which there is a plan, and suggests that.
func (e *explainer) countFit() []Suggestion {
	// The VMs that are the first to be left out come first: those that a greedy
	// pass leaves out, workers before control planes, the last of a group first.
	placed := search.Partial(e.model, e.budget)
	rank := func(v int) (n int) {
		if placed[v] != model.None {
			n += 2
		}
		if e.Groups[e.vms[v].group].ControlPlane {
			n++
		}
		return n
	}
	pending := slices.Concat(e.model.Pending()...)
	slices.SortFunc(pending, func(a, b int) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b, a)) })
	unplaced := 0
	for unplaced < len(pending) && placed[pending[unplaced]] == model.None {
		unplaced++
	}

	// One plan is secured first, in case the budget ends before a better one.
	out := pending
	if !e.works(e.without(pending[:unplaced])) {
		more := least(int64(len(pending)-unplaced), func(n int64) bool {
			return int(n) == len(pending)-unplaced || e.works(e.without(pending[:unplaced+int(n)]))
		})
		out = pending[:unplaced+int(more)]
	} else if unplaced > 0 {
		out = pending[:unplaced]
	}
	if fromOne := e.trimOneGroup(e.byGroup(pending), out); fromOne != nil {
		out = fromOne
	} else {
		out = e.takeBack(out)
	}
	return e.reportFit(out)
}

// byGroup splits VMs by group, and keeps their order.
func (e *explainer) byGroup(vms []int) [][]int {
	var groups [][]int
	index := map[int]int{}
	for _, v := range vms {
		i, ok := index[e.vms[v].group]
		if !ok {
			i, groups = len(groups), append(groups, nil)
			index[e.vms[v].group] = i
		}
		groups[i] = append(groups[i], v)
	}
	return groups
}

// trimOneGroup returns the fewest VMs of a single group without which there is a
// plan, or nil if that is no better than leaving out the VMs known.
func (e *explainer) trimOneGroup(groups [][]int, known []int) (out []int) {
	const candidates = 8
	isControlPlane := func(v int) bool { return e.Groups[e.vms[v].group].ControlPlane }
	bulk := e.model.Bulk()
	weight := func(vms []int) float64 {
		if e.vms[vms[0]].group == e.blamed {
			return 1e9
		}
		return bulk[e.model.VMs[vms[0]].Class]
	}
	slices.SortStableFunc(groups, func(a, b []int) int { return cmp.Compare(weight(b), weight(a)) })
	most := len(known)
	for _, controlPlanes := range []bool{false, true} {
		tried := 0
		for _, vms := range groups {
			if isControlPlane(vms[0]) != controlPlanes || tried == candidates {
				continue
			}
			tried++
			if n := least(int64(min(len(vms), most)), func(n int64) bool { return e.works(e.without(vms[:n])) }); n > 0 {
				out, most = vms[:n], int(n)-1
			}
		}
		// A control plane is given up only if nothing else will do.
		if out != nil || !slices.ContainsFunc(known, isControlPlane) {
			break
		}
	}
	return out
}

// takeBack returns to each group, control planes first, as many of the VMs left
// out as it can.
func (e *explainer) takeBack(out []int) []int {
	groups := e.byGroup(out)
	for i := len(groups) - 1; i >= 0 && !e.budget.Exhausted(); i-- {
		vms, others := groups[i], slices.Concat(slices.Concat(groups[:i]...), slices.Concat(groups[i+1:]...))
		// least counts from 1, and none may have to go.
		n := least(int64(len(vms))+1, func(n int64) bool {
			return int(n) > len(vms) || len(others)+int(n) > 1 && e.works(e.without(slices.Concat(others, vms[:n-1])))
		})
		groups[i] = vms[:n-1]
	}
	return slices.Concat(groups...)
}

// without returns the problem less some of its VMs.
func (e *explainer) without(vms []int) Problem {
	p := e.Problem
	p.Groups = slices.Clone(p.Groups)
	for _, vms := range e.byGroup(vms) {
		g := &p.Groups[e.vms[vms[0]].group]
		gone := make(map[string]bool, len(vms))
		for _, v := range vms {
			gone[e.vms[v].name] = true
		}
		all := g.names()
		kept := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return gone[name] })
		if len(g.VMs) == 0 && slices.Equal(kept, all[:len(kept)]) {
			g.Count = len(kept)
		} else {
			g.Count, g.VMs = 0, kept
		}
		g.Pins = maps.Clone(g.Pins)
		maps.DeleteFunc(g.Pins, func(name, _ string) bool { return gone[name] })
		g.Sizes = maps.Clone(g.Sizes)
		maps.DeleteFunc(g.Sizes, func(name string, _ Resources) bool { return gone[name] })
	}
	return p
}

func (e *explainer) reportFit(out []int) []Suggestion {
	e.Wanted, e.Fit = len(e.vms), len(e.vms)-len(out)
	var changes []string
	for _, vms := range e.byGroup(slices.Sorted(slices.Values(out))) {
		g := e.Groups[e.vms[vms[0]].group]
		e.Short = append(e.Short, Shortfall{Group: g.Name, Wanted: g.count(), Fit: g.count() - len(vms)})
		changes = append(changes, e.leaveOut(g, vms)...)
	}
	if e.Fit == 0 {
		return nil
	}
	smaller := e.without(out)
	return []Suggestion{{Change: list(changes) + e.caveat(smaller), Problem: smaller}}
}

// leaveOut says how to change a group so that it lacks some of its VMs.
func (e *explainer) leaveOut(g Group, vms []int) (changes []string) {
	var pinned []string
	for _, v := range vms {
		name := e.vms[v].name
		changes = append(changes, name+" left out")
		if g.Pins[name] != "" {
			pinned = append(pinned, name)
		}
	}
	// A lower count drops the last VMs, and no others.
	if e.vms[vms[0]].name == g.names()[g.count()-len(vms)] {
		changes = []string{fmt.Sprintf("%s fewer in %s", plural(len(vms), "VM"), g.Name)}
	}
	switch {
	case len(pinned) == 0:
		return changes
	case len(vms) == 1:
		return append(changes, "its pin removed")
	default:
		return append(changes, fmt.Sprintf("the %s of %s removed", agree(len(pinned), "pin", "pins"), list(pinned)))
	}
}

// caveat qualifies a variant that has a plan only because no VM is new in it,
// since a layout that tolerates no loss then stands.
func (e *explainer) caveat(p Problem) string {
	if p.TolerateHostFailures == 0 {
		return ""
	}
	c := compile(p)
	if len(slices.Concat(c.model.Pending()...)) > 0 {
		return ""
	}
	for _, loss := range c.hostLosses(model.NewState(c.model), e.budget.Extra(e.probeWork)) {
		if len(loss.NoRoom) > 0 {
			return fmt.Sprintf(" (but losing %s would still leave no room for %s)", loss.Host, list(loss.NoRoom))
		}
	}
	return ""
}
