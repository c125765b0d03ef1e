package spec

import (
	"cmp"
	"slices"

	"github.com/kubepve/kubepve/internal/words"
)

// ReserveOn returns what a host keeps for itself. In a resolved spec, its CPU
// and Memory are never nil.
func (p Placement) ReserveOn(host string) Reserve {
	reserve := p.Reserve
	if i := slices.IndexFunc(p.Hosts, func(h Host) bool { return h.Name == host }); i >= 0 {
		reserve = p.Hosts[i].Reserve.over(reserve)
	}
	return reserve
}

func (r Reserve) over(base Reserve) Reserve {
	return Reserve{CPU: cmp.Or(r.CPU, base.CPU), Memory: cmp.Or(r.Memory, base.Memory), Storage: mergeMaps(base.Storage, r.Storage)}
}

// inheritReserves must run before defaults are filled in, or those would hide the common reserve.
func (p *Placement) inheritReserves() {
	for i, host := range p.Hosts {
		p.Hosts[i].Reserve = host.Reserve.over(p.Reserve)
	}
}

func (r *Resolved) resolvePlacement(c *checker) {
	p := r.Placement
	c.between("spec.placement.tolerateHostFailures", p.TolerateHostFailures, 0, 1)
	if p.MemoryOvercommit < 1 || p.MemoryOvercommit > 10 {
		c.fail("spec.placement.memoryOvercommit", "must be a ratio from 1 to 10, such as 1.25; got %g", p.MemoryOvercommit)
	}
	p.checkLimits(c, "spec.placement.controlPlanesPerDomain", p.ControlPlanesPerDomain)
	seen := names{}
	for i, host := range p.Hosts {
		field := item("spec.placement.hosts", i) + ".name"
		c.matches(field, host.Name, hostName)
		c.unique(seen, field, host.Name)
	}

	poolNames := make([]string, len(r.Pools))
	for i, pool := range r.Pools {
		poolNames[i] = pool.Name
	}
	for i := range r.Pools {
		rules, field := &r.Pools[i].Placement, r.Pools[i].Field+".placement"
		rules.Strategy = cmp.Or(rules.Strategy, p.Strategy)
		c.allMatch(field+".hosts", rules.Hosts, hostName)
		p.checkLimits(c, field+".maxPerDomain", rules.MaxPerDomain)
		for _, label := range sortedKeys(rules.HostSelector) {
			p.checkLabel(c, child(field+".hostSelector", label), label)
		}
		if rules.AffinityDomain != "" {
			p.checkLabel(c, field+".affinityDomain", rules.AffinityDomain)
		}
		for j, peer := range rules.Affinity {
			c.poolExists(item(field+".affinity", j), peer, poolNames)
		}
		for j, peer := range rules.AntiAffinity {
			c.poolExists(item(field+".antiAffinity", j), peer, poolNames)
			if peer == r.Pools[i].Name {
				c.fail(item(field+".antiAffinity", j), "to keep a pool's own VMs apart, use maxPerHost or maxPerDomain")
			} else if slices.Contains(rules.Affinity, peer) {
				c.fail(item(field+".antiAffinity", j), "%s is also under affinity; keep one", peer)
			}
		}
	}
}

func (p Placement) checkLimits(c *checker, field string, limits map[string]int) {
	for _, label := range sortedKeys(limits) {
		p.checkLabel(c, child(field, label), label)
		if limits[label] == 0 {
			c.fail(child(field, label), "must be at least 1")
		}
	}
}

func (p Placement) checkLabel(c *checker, field, label string) {
	labelled := slices.ContainsFunc(p.Hosts, func(h Host) bool { return h.Labels[label] != "" })
	if !labelled && !c.source.Rejected("spec.placement.hosts") {
		c.fail(field, "no host has the label %q; set it under spec.placement.hosts", label)
	}
}

func (c *checker) poolExists(field, name string, pools []string) {
	if !slices.Contains(pools, name) {
		c.fail(field, "there is no pool or node %q%s", name, didYouMean(name, pools))
	}
}

func didYouMean(word string, known []string) string {
	if near := words.Suggest(word, known); near != "" {
		return "; did you mean " + near + "?"
	}
	return ""
}
