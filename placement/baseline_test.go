package placement_test

import (
	"cmp"
	"context"
	"slices"

	"github.com/kubepve/kubepve/placement"
)

// A placer returns a host for each VM that it places. Check judges the result.
type placer struct {
	name  string
	place func(placement.Problem) map[string]string
}

// The baselines are written from descriptions of the methods, faults included.
var placers = []placer{
	{"solve", func(p placement.Problem) map[string]string {
		plan, err := placement.Solve(context.Background(), p, placement.Options{})
		if err != nil {
			return nil
		}
		return plan.Assignments
	}},
	{"water-fill", waterFill},
	{"fewest-of-its-kind", fewestOfItsKind},
	{"first-fit-decreasing", firstFitDecreasing},
}

// A bin is a host as a baseline sees it.
type bin struct {
	name                   string
	cpu, memory, disk      int64 // free
	controlPlanes, workers int
}

func (b *bin) kind(g placement.Group) *int {
	if g.ControlPlane {
		return &b.controlPlanes
	}
	return &b.workers
}

func bins(p placement.Problem) (all []bin) {
	for _, h := range p.Hosts {
		all = append(all, bin{
			name: h.Name, cpu: int64(float64(h.Capacity.CPU) * cmp.Or(p.CPUOvercommit, 1)),
			memory: h.Capacity.Memory - h.Used.Memory, disk: h.Capacity.Storage["local"],
		})
	}
	return all
}

func roomiestFirst(a, b bin) int {
	return cmp.Or(cmp.Compare(b.memory, a.memory), cmp.Compare(a.name, b.name))
}

// waterFill is a common Terraform recipe. The roomiest hosts get a control plane
// each, and then each pool fills the roomiest host before the next. It looks at
// memory only, and every pool starts from the same remainder.
func waterFill(p placement.Problem) map[string]string {
	assigned, hosts := map[string]string{}, bins(p)
	for _, controlPlanes := range []bool{true, false} {
		slices.SortFunc(hosts, roomiestFirst)
		for _, g := range p.Groups {
			if g.ControlPlane != controlPlanes {
				continue
			}
			vms := names(g)
			for i := 0; i < len(hosts) && len(vms) > 0; i++ {
				n := min(int64(len(vms)), hosts[i].memory/max(g.Size.Memory, 1))
				if controlPlanes {
					n = min(n, 1)
					hosts[i].memory -= n * g.Size.Memory
				}
				for _, vm := range vms[:n] {
					assigned[vm] = hosts[i].name
				}
				vms = vms[n:]
			}
		}
	}
	return assigned
}

// fewestOfItsKind is the Cluster API provider's method. Each VM in turn takes,
// among hosts with more free memory than it needs, the one with the fewest control
// planes or workers, as it is one or the other, and else the roomiest.
func fewestOfItsKind(p placement.Problem) map[string]string {
	assigned, hosts := map[string]string{}, bins(p)
	for _, g := range p.Groups {
		for _, vm := range names(g) {
			var roomiest, fewest *bin
			for i := range hosts {
				h := &hosts[i]
				if roomiest == nil || h.memory > roomiest.memory {
					roomiest = h
				}
				if h.memory > g.Size.Memory && (fewest == nil || cmp.Or(*h.kind(g)-*fewest.kind(g), cmp.Compare(fewest.memory, h.memory)) < 0) {
					fewest = h
				}
			}
			if h := cmp.Or(fewest, roomiest); h.memory >= g.Size.Memory {
				assigned[vm], h.memory = h.name, h.memory-g.Size.Memory
				*h.kind(g)++
			}
		}
	}
	return assigned
}

// firstFitDecreasing gives each VM, the largest first, the first host with room in
// every resource. It is given the limit of one control plane to a host.
func firstFitDecreasing(p placement.Problem) map[string]string {
	assigned, hosts := map[string]string{}, bins(p)
	first := p.Hosts[0].Capacity
	bulk := func(g placement.Group) float64 {
		return float64(g.Size.CPU)/float64(hosts[0].cpu) + float64(g.Size.Memory)/float64(first.Memory) + float64(g.Size.Storage["local"])/float64(first.Storage["local"])
	}
	for _, g := range slices.SortedStableFunc(slices.Values(p.Groups), func(a, b placement.Group) int { return cmp.Compare(bulk(b), bulk(a)) }) {
		cpu, memory, disk := int64(g.Size.CPU), g.Size.Memory, g.Size.Storage["local"]
		for _, vm := range names(g) {
			for i := range hosts {
				if h := &hosts[i]; cpu <= h.cpu && memory <= h.memory && disk <= h.disk && (!g.ControlPlane || h.controlPlanes == 0) {
					assigned[vm], h.cpu, h.memory, h.disk = h.name, h.cpu-cpu, h.memory-memory, h.disk-disk
					*h.kind(g)++
					break
				}
			}
		}
	}
	return assigned
}
