// Package bound proves that a model has no plan, without trying plans.
package bound

import (
	"cmp"
	"math"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// A Kind is a way of counting.
type Kind int

// The kinds of proof.
const (
	NoHost Kind = iota // no host admits one VM of Class
	Limit              // Rule has places for Have of Need VMs
	Total              // the VMs need more of Dim than the hosts have; with a Class, those confined to its hosts
	Slots              // the hosts have places for Have of the Need VMs of Class
	Large              // Need VMs take Size or more of Dim, and there are places for Have
)

// A Proof shows by counting that there is no plan.
type Proof struct {
	Kind             Kind
	Class, Rule, Dim int
	Size             int64
	Need, Have       int64
	// Lost is the host whose loss the count assumes, or None.
	Lost int
}

// Count returns a proof that the pending VMs cannot be added to a state of the
// fixed ones, or nil. It charges the budget, but does not stop for it.
func Count(s *model.State, budget model.Budget) *Proof {
	m := s.Model
	if proof := count(s, budget); proof != nil {
		proof.Lost = model.None
		return proof
	}
	if !m.Tolerate {
		return nil
	}
	for _, lost := range WorstLosses(m) {
		if proof := count(model.NewState(m.AfterLoss(lost)), budget); proof != nil {
			proof.Lost = lost
			return proof
		}
	}
	return nil
}

// WorstLosses returns the hosts whose loss is likeliest to be fatal: the
// largest in memory and in CPU, and in a small model all the others too.
func WorstLosses(m *model.Model) []int {
	const few = 16
	var online, worst []int
	for h, host := range m.Hosts {
		if host.Online {
			online = append(online, h)
		}
	}
	for _, d := range []int{model.Memory, model.CPU} {
		if len(online) > 0 {
			largest := slices.MaxFunc(online, func(a, b int) int { return cmp.Compare(m.Hosts[a].Room[d], m.Hosts[b].Room[d]) })
			worst = append(worst, largest)
			online = slices.DeleteFunc(online, func(h int) bool { return h == largest })
		}
	}
	if len(online) <= few {
		worst = append(worst, online...)
	}
	return worst
}

type counter struct {
	*model.State
	pending [][]int
	classes []int // those with pending VMs
	budget  model.Budget
}

// count tries the proofs in the order in which they best explain a refusal.
func count(s *model.State, budget model.Budget) *Proof {
	c := counter{State: s, pending: s.Pending(), budget: budget}
	for class, vms := range c.pending {
		if len(vms) > 0 {
			c.classes = append(c.classes, class)
		}
	}
	for _, prove := range []func() *Proof{
		c.noHost,
		func() *Proof { return c.limits(true) },
		c.totals,
		c.slots,
		func() *Proof { return c.limits(false) },
		c.large,
	} {
		if proof := prove(); proof != nil || budget.Cancelled() {
			return proof
		}
	}
	return nil
}

func (c counter) noHost() *Proof {
	for _, i := range c.classes {
		class := &c.Classes[i]
		if !slices.ContainsFunc(class.Allowed.List, func(h int) bool { return model.Fits(class.Size, c.Free(h)) }) {
			return &Proof{Kind: NoHost, Class: i, Need: int64(len(c.pending[i]))}
		}
	}
	return nil
}

func (c counter) slots() *Proof {
	for _, i := range c.classes {
		class, need, have := &c.Classes[i], len(c.pending[i]), 0
		for _, h := range class.Allowed.List {
			c.budget.Spend(2)
			if have += model.Slots(class.Size, c.Free(h), need); have >= need {
				break
			}
		}
		if have < need {
			return &Proof{Kind: Slots, Class: i, Need: int64(need), Have: int64(have)}
		}
	}
	return nil
}

func (c counter) limits(controlPlane bool) *Proof {
	members := make([][]int, len(c.Rules))
	for _, i := range c.classes {
		for _, role := range c.Classes[i].Roles {
			members[role.Rule] = append(members[role.Rule], i)
		}
	}
	for r, rule := range c.Rules {
		if rule.Kind != model.AtMost || rule.ControlPlane != controlPlane || len(members[r]) == 0 {
			continue
		}
		need, have := 0, 0
		places := make([]int, rule.Domains.Count)
		for _, i := range members[r] {
			class := &c.Classes[i]
			need += len(c.pending[i])
			c.budget.Spend(len(class.Allowed.List))
			for _, h := range class.Allowed.List {
				places[rule.Domains.Of[h]] += model.Slots(class.Size, c.Free(h), min(len(c.pending[i]), rule.Max))
			}
		}
		for domain, n := range places {
			have += min(n, max(rule.Max-int(c.Counts[r][domain][0]), 0))
		}
		if have < need {
			return &Proof{Kind: Limit, Rule: r, Class: members[r][0], Need: int64(need), Have: int64(have)}
		}
	}
	return nil
}

// reach returns the hosts that some pending VM may use.
func (c counter) reach() *model.HostSet {
	has := make([]bool, len(c.Hosts))
	seen := map[*model.HostSet]bool{}
	for _, i := range c.classes {
		if set := c.Classes[i].Allowed; !seen[set] {
			seen[set] = true
			for _, h := range set.List {
				has[h] = true
			}
		}
	}
	return model.NewHostSet(has)
}

// totals compares demand with room, on all hosts and then on each set of hosts
// to which some VMs are confined.
func (c counter) totals() *Proof {
	const maxNested = 200 // sets that are still compared with each other
	type demand struct {
		class int
		hosts *model.HostSet
		size  []int64
	}
	var demands []demand
	index := map[*model.HostSet]int{}
	for _, i := range c.classes {
		class := &c.Classes[i]
		if _, ok := index[class.Allowed]; !ok {
			index[class.Allowed] = len(demands)
			demands = append(demands, demand{i, class.Allowed, make([]int64, c.Dims)})
		}
		for d, need := range class.Size {
			demands[index[class.Allowed]].size[d] += need * int64(len(c.pending[i]))
		}
	}
	for i, outer := range append([]demand{{class: model.None, hosts: c.reach()}}, demands...) {
		need := make([]int64, c.Dims)
		inners := demands
		if len(demands) > maxNested && i > 0 {
			inners = demands[i-1 : i]
		}
		c.budget.Spend(len(inners) + len(outer.hosts.List))
		for _, inner := range inners {
			if !slices.ContainsFunc(inner.hosts.List, func(h int) bool { return !outer.hosts.Has[h] }) {
				for d := range need {
					need[d] += inner.size[d]
				}
			}
		}
		for d := range need {
			var have int64
			for _, h := range outer.hosts.List {
				have += min(max(c.Free(h)[d], 0), math.MaxInt64-have)
			}
			if need[d] > have {
				return &Proof{Kind: Total, Class: outer.class, Dim: d, Need: need[d], Have: have}
			}
		}
	}
	return nil
}

// large counts, for each size, the VMs that are at least that large against the
// places for one of that size. A VM of over half a host thus takes a whole one.
func (c counter) large() *Proof {
	hosts := c.reach().List
	classes := slices.Clone(c.classes)
	for d := range c.Dims {
		sizeOf := func(i int) int64 { return c.Classes[i].Size[d] }
		slices.SortStableFunc(classes, func(a, b int) int { return cmp.Compare(sizeOf(b), sizeOf(a)) })
		var need, have int64
		for k, i := range classes {
			need += int64(len(c.pending[i]))
			size := sizeOf(i)
			// Places only grow as the size falls, so the last count may still do.
			if size == 0 || need <= have || k+1 < len(classes) && sizeOf(classes[k+1]) == size {
				continue
			}
			have = 0
			c.budget.Spend(len(hosts))
			for _, h := range hosts {
				have += min(max(c.Free(h)[d], 0)/size, int64(len(c.VMs)))
			}
			if need > have {
				return &Proof{Kind: Large, Class: i, Dim: d, Size: size, Need: need, Have: have}
			}
		}
	}
	return nil
}
