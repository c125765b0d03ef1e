package placement

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Check returns an error that lists each way in which a plan breaks the rules of
// a problem, or nil. It reads the problem as written and shares no logic with the
// search, so it can vouch for a plan of [Solve] or of any other placer.
//
// Existing VMs must be where they are, and are forgiven any rule that they break
// there. New VMs must keep every rule.
//
// Only Assignments is needed, unless a host failure is to be tolerated. Then each
// host needs an entry in HostLoss whose Failover shows where its VMs would go.
func Check(p Problem, plan *Plan) error {
	if err := p.Validate(); err != nil {
		return err
	}
	if plan == nil {
		return errors.New("there is no plan to check")
	}
	return errors.Join(check(p, plan)...)
}

func check(p Problem, plan *Plan) []error {
	c := newChecker(p, plan.Assignments)
	if c.checkAssignments(); len(c.faults) > 0 {
		return c.faults
	}
	arrivals := map[string]string{}
	for vm, host := range plan.Assignments {
		if _, exists := p.Current[vm]; !exists {
			arrivals[vm] = host
		}
	}
	c.checkArrivals(arrivals, "")
	c.checkShared(arrivals)
	c.checkAffinity(arrivals)
	c.checkFailovers(plan.HostLoss, p.TolerateHostFailures > 0 && len(arrivals) > 0)
	return c.faults
}

type checker struct {
	Problem
	faults []error

	hosts         map[string]*Host
	groupOf       map[string]*Group // by VM
	members       map[string][]string
	controlPlanes []string
	repels        map[string][]Peer // anti-affinity by group, from both sides
	assigned      map[string]string
	on            map[string][]string // VMs by host
}

func newChecker(p Problem, assigned map[string]string) *checker {
	c := &checker{
		Problem: p, assigned: assigned,
		hosts: map[string]*Host{}, groupOf: map[string]*Group{},
		members: map[string][]string{}, repels: map[string][]Peer{}, on: map[string][]string{},
	}
	for i, h := range p.Hosts {
		c.hosts[h.Name] = &p.Hosts[i]
	}
	for i, g := range p.Groups {
		c.members[g.Name] = g.names()
		for _, vm := range c.members[g.Name] {
			c.groupOf[vm] = &p.Groups[i]
			c.on[assigned[vm]] = append(c.on[assigned[vm]], vm)
		}
		if g.ControlPlane {
			c.controlPlanes = append(c.controlPlanes, c.members[g.Name]...)
		}
		for _, peer := range g.AntiAffinity {
			c.repels[g.Name] = append(c.repels[g.Name], peer)
			c.repels[peer.Group] = append(c.repels[peer.Group], Peer{g.Name, peer.Domain})
		}
	}
	return c
}

func (c *checker) fault(format string, args ...any) {
	if len(c.faults) < maxFaults {
		c.faults = append(c.faults, fmt.Errorf(format, args...))
	}
}

func (c *checker) checkAssignments() {
	for _, vm := range sortedKeys(c.groupOf) {
		host, placed := c.assigned[vm]
		current, exists := c.Current[vm]
		pin, pinned := c.groupOf[vm].Pins[vm]
		switch {
		case !placed:
			c.fault("%s has no host", vm)
		case c.hosts[host] == nil:
			c.fault("%s is on %q, which is not a host", vm, host)
		case exists && host != current:
			c.fault("%s is moved from %s to %s", vm, current, host)
		case !exists && pinned && host != pin:
			c.fault("%s is on %s, but is pinned to %s", vm, host, pin)
		}
	}
	for _, vm := range sortedKeys(c.assigned) {
		if c.groupOf[vm] == nil {
			c.fault("%s is placed, but is in no group", vm)
		}
	}
}

// checkArrivals checks VMs that come to a host: new ones, or those of a lost host.
func (c *checker) checkArrivals(arrivals map[string]string, lost string) {
	when := ""
	if lost != "" {
		when = "after the loss of " + lost + ", "
	}
	where := func(vm string) string {
		if host, ok := arrivals[vm]; ok || c.assigned[vm] == lost {
			return host
		}
		return c.assigned[vm]
	}
	coming := map[string][]string{}
	for _, vm := range sortedKeys(arrivals) {
		coming[arrivals[vm]] = append(coming[arrivals[vm]], vm)
	}
	census := census{c, where, map[censusKey]map[string]int{}}
	for _, name := range sortedKeys(coming) {
		h, vms := c.hosts[name], coming[name]
		c.checkRoom(when, h, vms, slices.DeleteFunc(slices.Clone(c.on[name]), func(vm string) bool { return arrivals[vm] != "" }))
		for _, vm := range vms {
			g := c.groupOf[vm]
			if !c.suits(vm, h) || name == lost {
				c.fault("%s%s is on %s, where group %s may not go", when, vm, name, g.Name)
			}
			limits := func(set string, vms []string, limits Limits) {
				byLabel := limits.byLabel()
				for _, label := range sortedKeys(byLabel) {
					n, most := census.count(set, vms, label, h), byLabel[label]
					if n > most && (lost == "" || n > c.leastPossible(vms, label, lost)) {
						c.fault("%s%s is one of %d %s, where the limit is %d", when, vm, n, domainPlace(label, h.domain(label)), most)
					}
				}
			}
			limits(g.Name, c.members[g.Name], g.Limits)
			if g.ControlPlane {
				limits("", c.controlPlanes, c.controlPlaneLimits())
			}
			for _, peer := range c.repels[g.Name] {
				if census.count(peer.Group, c.members[peer.Group], peer.Domain, h) > 0 {
					c.fault("%s%s is %s with group %s, against their anti-affinity", when, vm, domainPlace(peer.Domain, h.domain(peer.Domain)), peer.Group)
				}
			}
		}
	}
}

func (c *checker) suits(vm string, h *Host) bool {
	g := c.groupOf[vm]
	size := g.sizeOf(vm)
	ok := h.usable() && (len(g.Hosts) == 0 || slices.Contains(g.Hosts, h.Name)) && (h.MaxCPUPerVM == 0 || size.CPU <= h.MaxCPUPerVM)
	ok = ok && (c.MemoryOvercommit <= 1 || size.Memory == 0 || size.Memory+h.Reserve.Memory <= h.Capacity.Memory)
	for label, want := range g.HostSelector {
		value, has := h.Labels[label]
		ok = ok && has && value == want
	}
	for _, bridge := range g.Bridges {
		ok = ok && slices.Contains(h.Bridges, bridge)
	}
	for _, s := range c.SharedStorage {
		ok = ok && (size.Storage[s.Name] == 0 || len(s.Hosts) == 0 || slices.Contains(s.Hosts, h.Name))
	}
	return ok
}

func (c *checker) sum(r resource, vms []string) (sum int64) {
	for _, vm := range vms {
		sum += r.of(c.groupOf[vm].sizeOf(vm))
	}
	return sum
}

func (c *checker) checkRoom(when string, h *Host, coming, staying []string) {
	local, devices := map[string]int64{}, map[string]int{}
	for _, vm := range coming {
		size := c.groupOf[vm].sizeOf(vm)
		maps.Copy(local, size.Storage)
		maps.Copy(devices, size.Devices)
	}
	for _, s := range c.SharedStorage {
		delete(local, s.Name)
	}
	for _, r := range (Resources{Storage: local, Devices: devices}).resources() {
		need, free := c.sum(r, coming), max(c.usage(*h, r).Free()-c.sum(r, staying), 0)
		if c.counts(r) && need > free {
			c.fault("%s%s gets %s, needing %s, but has %s free", when, h.Name, list(coming), r.amount(need), r.figure(free))
		}
	}
}

func (c *checker) checkShared(arrivals map[string]string) {
	for _, s := range c.SharedStorage {
		r := resource{storage: s.Name}
		if need := c.sum(r, sortedKeys(c.assigned)); c.sum(r, sortedKeys(arrivals)) > 0 && need > s.Capacity-s.Used {
			c.fault("the VMs need %s, which has room for %s", r.amount(need), r.figure(max(s.Capacity-s.Used, 0)))
		}
	}
}

func (c *checker) checkAffinity(arrivals map[string]string) {
	census := census{c, func(vm string) string { return c.assigned[vm] }, map[censusKey]map[string]int{}}
	for _, g := range c.Groups {
		for _, peer := range g.Affinity {
			set, company := peer.Group, c.members[peer.Group]
			if peer.Group == g.Name && len(company) > 0 {
				// A group gathers round its existing VMs, or else round its first.
				existing := slices.DeleteFunc(slices.Clone(company), func(vm string) bool { return arrivals[vm] != "" })
				if set, company = "\x00"+set, company[:1]; len(existing) > 0 {
					company = existing
				}
			}
			for _, vm := range c.members[g.Name] {
				if h := c.hosts[arrivals[vm]]; h != nil && census.count(set, company, peer.Domain, h) == 0 {
					c.fault("%s is %s, away from group %s, against their affinity", vm, domainPlace(peer.Domain, h.domain(peer.Domain)), peer.Group)
				}
			}
		}
	}
}

func (c *checker) checkFailovers(losses []HostLoss, required bool) {
	failovers := map[string]map[string]string{}
	for _, loss := range losses {
		failovers[loss.Host] = loss.Failover
	}
	for _, lost := range sortedKeys(c.hosts) {
		failover, sound := failovers[lost], true
		for _, vm := range sortedKeys(failover) {
			if c.assigned[vm] != lost || c.hosts[failover[vm]] == nil {
				c.fault("the failover of %s sends %s to %q, but that is no VM of its own or no host", lost, vm, failover[vm])
				sound = false
			}
		}
		if sound {
			c.checkArrivals(failover, lost)
		}
		for _, vm := range c.on[lost] {
			if required && !c.hosts[lost].Offline && failover[vm] == "" {
				c.fault("%s has nowhere to go if %s is lost", vm, lost)
			}
		}
	}
}

// leastPossible returns the lowest limit for each domain that some VMs could
// meet on the hosts that remain.
func (c *checker) leastPossible(vms []string, label, lost string) int {
	domains, seen := map[string]bool{}, map[*Group]bool{}
	for _, vm := range vms {
		g := c.groupOf[vm]
		if _, own := g.Sizes[vm]; own || !seen[g] {
			seen[g] = seen[g] || !own
			for name, h := range c.hosts {
				if name != lost && c.suits(vm, h) {
					domains[h.domain(label)] = true
				}
			}
		}
	}
	return (len(vms) + len(domains) - 1) / max(len(domains), 1)
}

// A census counts sets of VMs by domain, each set once.
type census struct {
	*checker
	where  func(vm string) string
	counts map[censusKey]map[string]int
}

type censusKey struct{ set, label string }

// count returns how many of the vms, known as set, are in the domain of a host.
func (c census) count(set string, vms []string, label string, h *Host) int {
	key := censusKey{set, label}
	if c.counts[key] == nil {
		c.counts[key] = map[string]int{}
		for _, vm := range vms {
			if host := c.hosts[c.where(vm)]; host != nil {
				c.counts[key][host.domain(label)]++
			}
		}
	}
	return c.counts[key][h.domain(label)]
}
