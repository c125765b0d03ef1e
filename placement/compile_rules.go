package placement

import (
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// groupRoles are the rules that a group's VMs come under. Affinity asks nothing
// of a VM that exists, since it cannot be moved.
type groupRoles struct{ pending, existing []model.Role }

type ruleCompiler struct {
	*compiled
	hosts []*model.HostSet // by group
	roles []groupRoles     // by group
}

func (c *compiled) addRules(hosts []*model.HostSet) []groupRoles {
	rc := ruleCompiler{c, hosts, make([]groupRoles, len(c.Groups))}
	var controlPlanes []int
	for i, g := range c.Groups {
		if g.ControlPlane && g.count() > 0 {
			controlPlanes = append(controlPlanes, i)
		}
	}
	rc.addLimits(model.None, controlPlanes, c.controlPlaneLimits())
	for i, g := range c.Groups {
		rc.addLimits(i, []int{i}, g.Limits)
		for _, peer := range g.AntiAffinity {
			r := rc.add(ruleSource{i, peer.Domain}, model.Rule{Kind: model.Apart})
			rc.join(i, r, 0)
			rc.join(c.groupIndex[peer.Group], r, 1)
		}
		for _, peer := range g.Affinity {
			rc.addAffinity(i, peer)
		}
	}
	return rc.roles
}

func (rc ruleCompiler) add(source ruleSource, rule model.Rule) int {
	rule.Domains = rc.domainsOf(source.label)
	rc.model.Rules, rc.rules = append(rc.model.Rules, rule), append(rc.rules, source)
	return len(rc.rules) - 1
}

func (rc ruleCompiler) join(group, rule, side int) {
	roles, role := &rc.roles[group], model.Role{Rule: rule, Side: side}
	roles.pending, roles.existing = append(roles.pending, role), append(roles.existing, role)
	rc.model.Rules[rule].Members[side] += rc.Groups[group].count()
}

func (rc ruleCompiler) addLimits(owner int, groups []int, limits Limits) {
	members := 0
	for _, i := range groups {
		members += rc.Groups[i].count()
	}
	if members < 2 {
		return
	}
	byLabel := limits.byLabel()
	for _, label := range sortedKeys(byLabel) {
		if byLabel[label] >= members {
			continue
		}
		rule := model.Rule{Kind: model.AtMost, Max: byLabel[label], ControlPlane: owner == model.None, Open: rc.hosts[groups[0]]}
		if len(groups) > 1 {
			rule.Open = rc.hostSet(func(h int) bool {
				return slices.ContainsFunc(groups, func(i int) bool { return rc.hosts[i].Has[h] })
			})
		}
		domains := rc.domainsOf(label)
		seen := make([]bool, domains.Count)
		for _, h := range rule.Open.List {
			if !seen[domains.Of[h]] {
				seen[domains.Of[h]] = true
				rule.OpenDomains++
			}
		}
		r := rc.add(ruleSource{owner, label}, rule)
		for _, i := range groups {
			rc.join(i, r, 0)
		}
	}
}

func (rc ruleCompiler) addAffinity(i int, peer Peer) {
	g := rc.Groups[i]
	pending := len(rc.pendingIn(g))
	if peer.Group == g.Name {
		// With existing VMs, besideExisting has the rule.
		if pending == g.count() {
			rc.join(i, rc.add(ruleSource{i, peer.Domain}, model.Rule{Kind: model.Together}), 0)
		}
		return
	}
	r := rc.add(ruleSource{i, peer.Domain}, model.Rule{Kind: model.Near, Members: [2]int{pending}})
	rc.roles[i].pending = append(rc.roles[i].pending, model.Role{Rule: r})
	rc.join(rc.groupIndex[peer.Group], r, 1)
}

// besideExisting narrows the hosts of a group that must stay together to the
// domains that its existing VMs are in.
func (c *compiled) besideExisting(g Group, hosts *model.HostSet) *model.HostSet {
	for _, peer := range g.Affinity {
		if peer.Group != g.Name {
			continue
		}
		held := map[string]bool{}
		for _, name := range g.names() {
			if on, exists := c.Current[name]; exists {
				held[c.Hosts[c.hostIndex[on]].domain(peer.Domain)] = true
			}
		}
		if wider := hosts; len(held) > 0 {
			hosts = c.hostSet(func(h int) bool { return wider.Has[h] && held[c.Hosts[h].domain(peer.Domain)] })
		}
	}
	return hosts
}

func (c *compiled) domainsOf(label string) *model.Domains {
	if c.domains[label] == nil {
		domains, index := &model.Domains{Of: make([]int, len(c.Hosts))}, map[string]int{}
		for h, host := range c.Hosts {
			name := host.domain(label)
			if _, ok := index[name]; !ok {
				index[name] = len(index)
			}
			domains.Of[h] = index[name]
		}
		domains.Count = len(index)
		c.domains[label] = domains
	}
	return c.domains[label]
}

// pendingIn returns the names of a group's VMs that do not exist yet.
func (p Problem) pendingIn(g Group) []string {
	var pending []string
	for _, name := range g.names() {
		if _, exists := p.Current[name]; !exists {
			pending = append(pending, name)
		}
	}
	return pending
}
