package search

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

type verdict int

const (
	no verdict = iota
	maybe
	yes
)

// failoverWork is the search that all hosts of one state get together. It is no
// part of the budget, so that one state always gets one answer.
const failoverWork = 1_000_000

// An evacuation looks for room for the VMs of one host on the others.
type evacuation struct {
	*model.State
	bulk    []float64
	targets []int   // hosts, the one with the most free memory first
	memory  []int64 // their free memory before any VM arrives

	lost     int
	vms      []int
	best     []int // a host or None for each of vms
	stranded int   // the fewest VMs left without one so far
	work     int
	limit    int
}

func newEvacuation(s *model.State) *evacuation {
	e := &evacuation{State: s, bulk: s.Bulk()}
	for h, host := range s.Hosts {
		if host.Online {
			e.targets = append(e.targets, h)
		}
	}
	slices.SortStableFunc(e.targets, func(a, b int) int { return cmp.Compare(s.Free(b)[model.Memory], s.Free(a)[model.Memory]) })
	for _, h := range e.targets {
		e.memory = append(e.memory, max(s.Free(h)[model.Memory], 0))
	}
	return e
}

// run looks for a failover that strands fewer than so many VMs, and the fewest.
// The state is as before when it returns.
func (e *evacuation) run(lost, fewerThan int, budget model.Budget) verdict {
	e.lost, e.best, e.stranded = lost, nil, fewerThan
	e.vms = append(e.vms[:0], e.On[lost]...)
	slices.SortFunc(e.vms, func(a, b int) int {
		ca, cb := e.VMs[a].Class, e.VMs[b].Class
		return cmp.Or(cmp.Compare(e.bulk[cb], e.bulk[ca]), cmp.Compare(ca, cb), cmp.Compare(a, b))
	})
	for _, v := range e.vms {
		e.Take(v)
	}
	// The limit always allows one greedy descent.
	e.work, e.limit = 0, failoverWork/len(e.targets)+len(e.vms)*(len(e.targets)+10)
	e.place(0, 0, 0)
	for _, v := range e.vms {
		e.Put(v, lost)
	}
	budget.Spend(e.work + 20*len(e.vms))
	switch {
	case e.stranded == 0:
		return yes
	case e.work > e.limit:
		return maybe
	}
	return no
}

// place finds hosts for the VMs from the i-th on. That one tries the targets
// from the first-th on, since a like VM before it has tried the earlier ones.
func (e *evacuation) place(i, first, stranded int) {
	if i == len(e.vms) {
		e.stranded, e.best = stranded, e.best[:0]
		for _, v := range e.vms {
			e.best = append(e.best, e.HostOf[v])
		}
		return
	}
	v := e.vms[i]
	class := e.ClassOf(v)
	if i > 0 && e.VMs[v].Class != e.VMs[e.vms[i-1]].Class {
		first = 0
	}
	hopeful := func() bool { return stranded < e.stranded && e.work <= e.limit }
	e.work += 5
	for t := first; t < len(e.targets) && e.memory[t] >= class.Size[model.Memory] && hopeful(); t++ {
		e.work++
		if h := e.targets[t]; h != e.lost && e.Shelters(class, h, e.lost) {
			e.Put(v, h)
			e.place(i+1, t, stranded)
			e.Take(v)
		}
	}
	if stranded++; hopeful() {
		e.place(i+1, len(e.targets), stranded)
	}
}

// survives says whether the VMs of each host would fit on the others.
func survives(s *model.State, budget model.Budget) verdict {
	e, result := newEvacuation(s), yes
	budget.Spend(20*len(s.Hosts) + len(s.Classes))
	for _, h := range e.targets {
		if result = min(result, e.run(h, 1, budget)); result == no {
			break
		}
	}
	return result
}

// Survives says whether the VMs of each host were found to fit on the others.
func Survives(s *model.State, budget model.Budget) bool { return survives(s, budget) == yes }

// Failovers returns for each VM the host that would take it if its own were
// lost, or None. It strands as few VMs as it can find a way to.
func Failovers(s *model.State, budget model.Budget) []int {
	to := slices.Repeat([]int{model.None}, len(s.VMs))
	e := newEvacuation(s)
	for _, h := range e.targets {
		if e.run(h, 1, budget) != yes {
			e.run(h, len(s.On[h])+1, budget)
		}
		for i, target := range e.best {
			to[e.vms[i]] = target
		}
	}
	return to
}

// harden exchanges pending VMs at random, keeping each plan that leaves no more
// hosts exposed than the last, and says whether it reached one with none.
func harden(s *model.State, random *rand.Rand, budget model.Budget) bool {
	exposed := func(most int) (hosts []int) {
		e := newEvacuation(s)
		budget.Spend(20*len(s.Hosts) + len(s.Classes))
		for _, h := range e.targets {
			if len(hosts) <= most && e.run(h, 1, budget) != yes {
				hosts = append(hosts, h)
			}
		}
		return hosts
	}
	pending := slices.Concat(s.Pending()...)
	weak := exposed(len(s.Hosts))
	for len(weak) > 0 && len(pending) > 0 && budget.Spend(30) {
		v := pending[random.IntN(len(pending))]
		if on := s.On[weak[random.IntN(len(weak))]]; random.IntN(2) == 0 && len(on) > 0 {
			v = on[random.IntN(len(on))]
		}
		to, back := random.IntN(len(s.Hosts)), model.None
		if on := s.On[to]; random.IntN(2) == 0 && len(on) > 0 {
			back = on[random.IntN(len(on))]
		}
		TryExchange(s, v, to, back, func() bool {
			now := exposed(len(weak))
			if len(now) > len(weak) {
				return false
			}
			weak = now
			return true
		})
	}
	return len(weak) == 0
}
