package placement_test

import (
	"maps"
	"slices"

	"github.com/kubepve/kubepve/placement"
)

// assignments yields every way to add the vms to fixed. It reuses the map.
func assignments(p placement.Problem, vms []string, fixed map[string]string) func(func(map[string]string) bool) {
	return func(yield func(map[string]string) bool) {
		assigned := map[string]string{}
		maps.Copy(assigned, fixed)
		var from func(i int) bool
		from = func(i int) bool {
			if i == len(vms) {
				return yield(assigned)
			}
			for _, h := range p.Hosts {
				if assigned[vms[i]] = h.Name; !from(i + 1) {
					return false
				}
			}
			return true
		}
		from(0)
	}
}

func allVMs(p placement.Problem) (vms []string) {
	for _, g := range p.Groups {
		vms = append(vms, names(g)...)
	}
	return vms
}

func newVMs(p placement.Problem) []string {
	return slices.DeleteFunc(allVMs(p), func(vm string) bool { return p.Current[vm] != "" })
}

// valid asks Check alone. If a host failure is to be tolerated, it tries every
// failover of every host.
func valid(p placement.Problem, assigned map[string]string) bool {
	tolerate := p.TolerateHostFailures > 0 && len(newVMs(p)) > 0
	p.TolerateHostFailures = 0
	if !placement.Passes(p, &placement.Plan{Assignments: assigned}) {
		return false
	}
	return !tolerate || !slices.ContainsFunc(p.Hosts, func(h placement.Host) bool {
		return !h.Offline && !canFailOver(p, assigned, h.Name, vmsOn(assigned, h.Name))
	})
}

func vmsOn(assigned map[string]string, host string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(assigned)), func(vm string) bool { return assigned[vm] != host })
}

func canFailOver(p placement.Problem, assigned map[string]string, lost string, vms []string) bool {
	p.TolerateHostFailures = 0
	for failover := range assignments(p, vms, nil) {
		if slices.Contains(slices.Collect(maps.Values(failover)), lost) {
			continue
		}
		if placement.Passes(p, &placement.Plan{Assignments: assigned, HostLoss: []placement.HostLoss{{Host: lost, Failover: failover}}}) {
			return true
		}
	}
	return false
}

// unevenness sums the squares of the VMs on each host, as Spread describes: for
// the control planes, for each group that has several, and for all spread VMs.
func unevenness(p placement.Problem, assigned map[string]string) []int {
	squares := func(vms []string) (sum int) {
		on := map[string]int{}
		for _, vm := range vms {
			sum += 2*on[assigned[vm]] + 1
			on[assigned[vm]]++
		}
		return sum
	}
	var controlPlanes, spread []string
	groups := 0
	for _, g := range p.Groups {
		if g.ControlPlane {
			controlPlanes = append(controlPlanes, names(g)...)
		}
		if g.ControlPlane || g.Strategy == "" {
			spread = append(spread, names(g)...)
			groups += squares(names(g))
		}
	}
	return []int{squares(controlPlanes), groups, squares(spread)}
}

// bruteForce returns the least unevenness of any plan, or nil if there is none.
func bruteForce(p placement.Problem) (least []int) {
	for assigned := range assignments(p, newVMs(p), p.Current) {
		if u := unevenness(p, assigned); (least == nil || slices.Compare(u, least) < 0) && valid(p, assigned) {
			least = u
		}
	}
	return least
}
