package placement

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/placement/internal/model"
)

const (
	maxSuggestions = 3 // besides fewer VMs
	// maxCandidates is how many hosts, rules or groups are tried for one kind of change.
	maxCandidates = 12
)

// suggest tries each kind of change, the cheaper kinds first.
func (e *explainer) suggest() {
	for _, kind := range []func(){
		e.suggestHostBack, e.suggestSharedStorage, e.suggestResources, e.suggestOvercommit,
		e.suggestLimit, e.suggestFreedom, e.suggestHosts,
	} {
		if len(e.Suggestions) < maxSuggestions {
			kind()
		}
	}
	e.Suggestions = e.Suggestions[:min(len(e.Suggestions), maxSuggestions)]
}

// offer suggests a variant if it is valid and has a plan.
func (e *explainer) offer(p Problem, format string, args ...any) bool {
	return e.works(p) && e.accept(p, format, args...)
}

// accept suggests a variant that is known to have a plan, if it is valid.
func (e *explainer) accept(p Problem, format string, args ...any) bool {
	if p.Validate() != nil {
		return false
	}
	e.Suggestions = append(e.Suggestions, Suggestion{Change: fmt.Sprintf(format, args...), Problem: p})
	return true
}

// smallest returns the lowest n up to most whose variant has a plan, or 0.
func (e *explainer) smallest(most int64, variant func(n int64) Problem) int64 {
	return least(most, func(n int64) bool { return e.works(variant(n)) })
}

func (e *explainer) suggestHostBack() {
	tried := 0
	for i, h := range e.Hosts {
		if h.usable() || tried == maxCandidates {
			continue
		}
		tried++
		state := "no longer excluded"
		if h.Offline {
			state = "back online"
		}
		if e.offer(e.withHost(i, func(h *Host) { h.Offline, h.Excluded = false, false }), "%s %s", h.Name, state) {
			return
		}
	}
}

func (e *explainer) suggestSharedStorage() {
	p := e.Problem
	p.SharedStorage = slices.Clone(p.SharedStorage)
	var changes []string
	for i, s := range p.SharedStorage {
		if u := e.sharedUsage(s); u.New > 0 && u.Free() < 0 {
			more := roundUp(-u.Free(), u.New)
			p.SharedStorage[i].Capacity += more
			changes = append(changes, words.Size(more)+" more on "+s.Name)
		}
	}
	if len(changes) > 0 {
		e.offer(p, "%s", list(changes))
	}
}

// roundUp gives whole mebibytes, unless the VMs' sizes are finer than that.
func roundUp(n, size int64) int64 {
	if size%mebibyte != 0 {
		return n
	}
	return (n + mebibyte - 1) / mebibyte * mebibyte
}

func (e *explainer) suggestResources() {
	for d, r := range e.dims {
		// Room matters only in steps that divide every VM's size.
		var step, total int64
		for _, vm := range e.model.VMs {
			size := e.model.Classes[vm.Class].Size[d]
			total += size
			for size > 0 {
				step, size = size, step%size
			}
		}
		if total == 0 || e.Resource != "" && e.Resource != r.String() {
			continue
		}
		if !e.suggestOnOneHost(d, step, total) {
			e.suggestOnEachHost(r, step, total)
		}
	}
}

func (r resource) more(n int64) string {
	switch r {
	case cpu:
		return plural(n, "more CPU")
	case memory:
		return words.Size(n) + " more memory"
	}
	if r.device != "" {
		return plural(n, "more "+r.device+" device")
	}
	return words.Size(n) + " more " + r.storage
}

// cpusFor returns enough CPUs to carry so many vCPUs.
func (p Problem) cpusFor(vCPUs int64) int64 {
	return int64(min(math.Ceil(float64(vCPUs)/cmp.Or(p.CPUOvercommit, 1))+1, MaxCPU))
}

func (e *explainer) suggestOnOneHost(d int, step, total int64) bool {
	r, twins := e.dims[d], e.base.Twins()
	var hosts []int
	for h, host := range e.Hosts {
		if host.usable() && twins[h] == h {
			hosts = append(hosts, h)
		}
	}
	slices.SortStableFunc(hosts, func(a, b int) int { return cmp.Compare(e.base.Free(b)[d], e.base.Free(a)[d]) })
	grow := func(h int, amount int64) Problem {
		return e.withHost(h, func(h *Host) { h.Capacity = r.added(h.Capacity, amount) })
	}
	best, bestAmount := model.None, int64(MaxBytes)
	for _, h := range hosts[:min(len(hosts), maxCandidates)] {
		free := e.base.Free(h)[d]
		// The n-th amount brings the host's free room to the n-th next multiple of step.
		amount := func(n int64) int64 { return roundUp((max(free, 0)/step+n)*step-free, step) }
		most := min(total/step, (bestAmount-amount(0)-1)/step)
		if r == cpu {
			amount, most = func(n int64) int64 { return n }, min(e.cpusFor(total-min(free, 0)), bestAmount-1)
		}
		if n := e.smallest(most, func(n int64) Problem { return grow(h, amount(n)) }); n > 0 {
			best, bestAmount = h, amount(n)
		}
	}
	return best != model.None && e.accept(grow(best, bestAmount), "%s on %s", r.more(bestAmount), e.Hosts[best].Name)
}

func (e *explainer) suggestOnEachHost(r resource, step, total int64) {
	if r == cpu {
		step, total = 1, e.cpusFor(total)
	} else if step%gibibyte == 0 {
		step = gibibyte
	}
	variant := func(n int64) Problem {
		p := e.Problem
		p.Hosts = slices.Clone(p.Hosts)
		for i, h := range p.Hosts {
			if h.usable() {
				p.Hosts[i].Capacity = r.added(h.Capacity, n*step)
			}
		}
		return p
	}
	if n := e.smallest(total/step, variant); n > 0 {
		e.accept(variant(n), "%s on each host", r.more(n*step))
	}
}

func (e *explainer) suggestOvercommit() {
	if !e.counts(cpu) || e.Resource != "" && e.Resource != cpu.String() {
		return
	}
	tenths := math.Floor(10 * cmp.Or(e.CPUOvercommit, 1))
	variant := func(n int64) Problem {
		p := e.Problem
		p.CPUOvercommit = (tenths + float64(n)) / 10
		return p
	}
	if n := e.smallest(320-int64(tenths), variant); n > 0 {
		e.accept(variant(n), "a CPU overcommit of %g", variant(n).CPUOvercommit)
	}
}

func (e *explainer) suggestLimit() {
	tried := 0
	for r, rule := range e.model.Rules {
		source := e.rules[r]
		// Crowding the control planes is no way to make room for something else.
		relevant := rule.ControlPlane == (e.Constraint == ControlPlaneLimit)
		if e.Constraint == GroupLimit && e.blamed != model.None {
			relevant = source.group == e.blamed
		}
		if rule.Kind != model.AtMost || !relevant || tried == maxCandidates {
			continue
		}
		tried++
		variant := func(n int64) Problem {
			p, most := e.Problem, rule.Max+int(n)
			if source.group == model.None {
				p.ControlPlanes = p.ControlPlanes.with(source.label, most)
				return p
			}
			return p.withGroup(source.group, func(g *Group) { g.Limits = g.Limits.with(source.label, most) })
		}
		if n := e.smallest(int64(rule.Members[0]-rule.Max), variant); n > 0 {
			what := "control planes"
			if source.group != model.None {
				what = "VMs of " + e.Groups[source.group].Name
			}
			e.accept(variant(n), "up to %d %s for each %s", rule.Max+int(n), what, domainWord(source.label))
			return
		}
	}
}

func (l Limits) with(label string, most int) Limits {
	if label == "" {
		l.MaxPerHost = most
		return l
	}
	l.MaxPerDomain = maps.Clone(l.MaxPerDomain)
	l.MaxPerDomain[label] = most
	return l
}

// suggestFreedom drops one rule that ties VMs down.
func (e *explainer) suggestFreedom() {
	if p := e.Problem; dropTolerance(&p) && e.offer(p, "no room held back for a host failure") {
		return
	}
	tried := 0
	try := func(i int, change func(*Group), format string, args ...any) bool {
		tried++
		return tried > 2*maxCandidates || e.offer(e.withGroup(i, change), format, args...)
	}
	for i, g := range e.Groups {
		if e.Constraint == HostAllowed && i != e.blamed {
			continue
		}
		for _, name := range sortedKeys(g.Pins) {
			unpin := func(g *Group) { g.Pins = maps.Clone(g.Pins); delete(g.Pins, name) }
			if e.Current[name] == "" && try(i, unpin, "%s unpinned", name) {
				return
			}
		}
		if len(g.Affinity) > 0 && try(i, func(g *Group) { g.Affinity = nil }, "no affinity for %s", g.Name) ||
			len(g.AntiAffinity) > 0 && try(i, func(g *Group) { g.AntiAffinity = nil }, "no anti-affinity for %s", g.Name) ||
			len(g.Hosts)+len(g.HostSelector) > 0 && try(i, func(g *Group) { g.Hosts, g.HostSelector = nil, nil }, "%s allowed on any host", g.Name) {
			return
		}
	}
}

// suggestHosts adds empty copies of the usable host with the most memory.
func (e *explainer) suggestHosts() {
	usable := slices.DeleteFunc(slices.Clone(e.Hosts), func(h Host) bool { return !h.usable() })
	if len(usable) == 0 {
		return
	}
	like := slices.MaxFunc(usable, func(a, b Host) int { return cmp.Compare(a.Capacity.Memory, b.Capacity.Memory) })
	variant := func(n int64) Problem {
		p, added := e.Problem, like
		added.Used = Resources{}
		p.Hosts, p.SharedStorage = slices.Clone(p.Hosts), slices.Clone(p.SharedStorage)
		for i := range int(n) {
			added.Name = like.Name + "+" + strconv.Itoa(i+1)
			p.Hosts = append(p.Hosts, added)
			for i, s := range p.SharedStorage {
				if slices.Contains(s.Hosts, like.Name) {
					p.SharedStorage[i].Hosts = append(slices.Clip(s.Hosts), added.Name)
				}
			}
		}
		return p.sorted()
	}
	most := min(max(len(e.Hosts), maxCandidates), MaxHosts-len(e.Hosts))
	if n := e.smallest(int64(most), variant); n > 0 {
		e.accept(variant(n), "%s like %s", plural(n, "more host"), like.Name)
	}
}
