package placement

import (
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/placement/internal/model"
)

func stay(vms []string) string { return list(vms) + agree(len(vms), " stays", " stay") }

// hostWarnings covers existing VMs whose host would not get them today.
func (c *compiled) hostWarnings(plan *Plan) (warnings []Warning) {
	existing := make([][]vm, len(c.Hosts))
	for v, placed := range c.model.VMs {
		if placed.Host != model.None {
			existing[placed.Host] = append(existing[placed.Host], c.vms[v])
		}
	}
	for h, host := range c.Hosts {
		if len(existing[h]) == 0 {
			continue
		}
		warn := func(constraint Constraint, vms []string, why string) {
			warnings = append(warnings, Warning{constraint, host.Name, vms, stay(vms) + " on " + host.Name + ", " + why})
		}
		names := make([]string, len(existing[h]))
		for i, vm := range existing[h] {
			names[i] = vm.name
		}
		if host.Offline {
			// Nothing else that is known about an offline host can be trusted.
			warn(HostOnline, names, "which is offline")
			continue
		}
		if host.Excluded {
			warn(HostOnline, names, "which is excluded")
		}
		for _, r := range c.dims {
			if u := plan.Hosts[h].of(r); c.counts(r) && u.Existing > 0 && u.Free() < 0 {
				warn(Capacity, names, "which is over-full by "+r.amount(-u.Free()))
			}
		}
		for _, vm := range existing[h] {
			g := c.Groups[vm.group]
			if pin, pinned := g.Pins[vm.name]; pinned && pin != host.Name {
				warn(HostAllowed, []string{vm.name}, "although it is pinned to "+pin)
			} else if objection := c.objection(g.sizedFor(vm.name), host); objection != "" {
				warn(HostAllowed, []string{vm.name}, "which "+objection)
			}
		}
	}
	for _, s := range c.SharedStorage {
		if u := plan.SharedStorage[s.Name]; u.Existing > 0 && u.Free() < 0 {
			warnings = append(warnings, Warning{Constraint: Capacity, Message: fmt.Sprintf("the shared storage %s is over-full by %s", s.Name, words.Size(-u.Free()))})
		}
	}
	return warnings
}

// ruleWarnings covers existing VMs that break a limit or an affinity rule.
func (c *compiled) ruleWarnings(plan *Plan) (warnings []Warning) {
	if len(c.Current) == 0 {
		return nil
	}
	byDomain := func(vms []string, label string) map[string][]string {
		domains := map[string][]string{}
		for _, name := range vms {
			domain := c.Hosts[c.hostIndex[plan.Assignments[name]]].domain(label)
			domains[domain] = append(domains[domain], name)
		}
		return domains
	}
	warn := func(constraint Constraint, vms []string, label, domain, why string) {
		vms = slices.DeleteFunc(slices.Clone(vms), func(name string) bool { return c.Current[name] == "" })
		if len(vms) == 0 || domain == "" {
			return
		}
		w := Warning{Constraint: constraint, VMs: vms, Message: stay(vms) + " " + domainPlace(label, domain) + ", " + why}
		if label == "" {
			w.Host = domain
		}
		warnings = append(warnings, w)
	}
	limits := func(constraint Constraint, vms []string, limits Limits) {
		byLabel := limits.byLabel()
		for _, label := range sortedKeys(byLabel) {
			domains := byDomain(vms, label)
			for _, domain := range sortedKeys(domains) {
				if len(domains[domain]) > byLabel[label] {
					warn(constraint, domains[domain], label, domain, fmt.Sprintf("above the limit of %d for each %s", byLabel[label], domainWord(label)))
				}
			}
		}
	}
	var controlPlanes []string
	for _, g := range c.Groups {
		vms := g.names()
		if g.ControlPlane {
			controlPlanes = append(controlPlanes, vms...)
		}
		limits(GroupLimit, vms, g.Limits)
		for i, peer := range slices.Concat(g.Affinity, g.AntiAffinity) {
			ours, theirs := byDomain(vms, peer.Domain), byDomain(c.Groups[c.groupIndex[peer.Group]].names(), peer.Domain)
			for _, domain := range sortedKeys(ours) {
				switch attracts := i < len(g.Affinity); {
				case !attracts && len(theirs[domain]) > 0:
					warn(AntiAffinity, ours[domain], peer.Domain, domain, "beside "+list(theirs[domain])+" in spite of their anti-affinity")
				case attracts && peer.Group == g.Name && len(ours) > 1:
					warn(Affinity, ours[domain], peer.Domain, domain, "apart from the rest of "+g.Name)
				case attracts && len(theirs[domain]) == 0:
					warn(Affinity, ours[domain], peer.Domain, domain, "where there is no VM of "+peer.Group)
				}
			}
		}
	}
	limits(ControlPlaneLimit, controlPlanes, c.controlPlaneLimits())
	return warnings
}
