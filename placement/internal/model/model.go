// Package model is a placement problem in numbers: hosts, VMs and rules are
// indexes, and resources are vectors.
//
// Here and in the packages built on it, a product of floats that feeds a sum is
// wrapped in float64(). That forbids a fused multiply-add, so that every
// processor computes the same plan.
package model

import "slices"

// None stands for no host, no set or no dimension.
const None = -1

// The dimensions. Local storages and devices follow.
const (
	Memory = iota
	CPU
)

// A Model is never changed once it is built.
type Model struct {
	Dims    int
	Hosts   []Host
	Classes []Class
	VMs     []VM
	Rules   []Rule
	Sets    int // how many sets are spread

	// Tolerate asks that the VMs of any one host fit on the others.
	Tolerate bool
}

// A Host has Room for the model's VMs, which may be negative, out of a Total.
type Host struct {
	Room, Total []int64
	Online      bool
}

// A VM with a Host is fixed there. The others have None, and are pending.
type VM struct{ Class, Host int }

// A Strategy says which hosts a class prefers.
type Strategy int

// The strategies, in the order in which they get to choose.
const (
	Spread Strategy = iota
	Balance
	Pack
)

// A Class describes VMs that are interchangeable.
type Class struct {
	Size []int64
	// Allowed has the hosts for a new VM, and Fallback those for one whose host is lost.
	Allowed, Fallback *HostSet
	Roles             []Role
	Set               int // the set that it is spread with, or None
	Strategy          Strategy
	ControlPlane      bool
}

// A HostSet is shared by all classes that allow the same hosts.
type HostSet struct {
	Has  []bool
	List []int
}

// NewHostSet returns the set of the hosts h for which has[h] holds.
func NewHostSet(has []bool) *HostSet {
	set := &HostSet{Has: has}
	for h, ok := range has {
		if ok {
			set.List = append(set.List, h)
		}
	}
	return set
}

// Slots returns how many VMs of a size fit in free, up to most.
func Slots(size, free []int64, most int) int {
	for d, need := range size {
		switch {
		case need == 0:
		case need > free[d]:
			return 0
		case most > 1:
			most = int(min(int64(most), free[d]/need))
		}
	}
	return most
}

// Fits says whether a VM of a size fits in free. Nothing always fits, even
// where free is negative.
func Fits(size, free []int64) bool {
	free = free[:len(size)]
	for d, need := range size {
		if need > free[d] && need > 0 {
			return false
		}
	}
	return true
}

// Pending returns the VMs that are not fixed, by class.
func (m *Model) Pending() [][]int {
	pending := make([][]int, len(m.Classes))
	for v, vm := range m.VMs {
		if vm.Host == None {
			pending[vm.Class] = append(pending[vm.Class], v)
		}
	}
	return pending
}

// Units returns for each dimension the reciprocal of a mean host's room, by
// which amounts of different resources become comparable.
func (m *Model) Units() []float64 {
	units := make([]float64, m.Dims)
	for d := range units {
		sum, hosts := 1.0, 0.0
		for _, host := range m.Hosts {
			if host.Online && host.Room[d] > 0 {
				sum += float64(host.Room[d])
				hosts++
			}
		}
		units[d] = max(hosts, 1) / sum
	}
	return units
}

// Bulk returns the size of each class as one number, in mean hosts.
func (m *Model) Bulk() []float64 {
	units := m.Units()
	bulk := make([]float64, len(m.Classes))
	for c, class := range m.Classes {
		for d, need := range class.Size {
			bulk[c] += float64(float64(need) * units[d])
		}
	}
	return bulk
}

// Fixing returns a copy of m in which each VM is fixed on its host in hostOf,
// unless that is None.
func (m *Model) Fixing(hostOf []int) *Model {
	fixed := *m
	fixed.VMs = slices.Clone(m.VMs)
	for v, h := range hostOf {
		fixed.VMs[v].Host = h
	}
	return &fixed
}

// AfterLoss returns the model of placing all VMs without one host. It has a
// plan whenever m has one that survives the loss of that host.
func (m *Model) AfterLoss(lost int) *Model {
	after := m.WithoutAttraction()
	after.Tolerate = false
	after.VMs = slices.Clone(m.VMs)
	for v, vm := range m.VMs {
		if vm.Host == lost {
			after.VMs[v].Host = None
		}
	}
	after.Rules = slices.Clone(m.Rules)
	for r := range after.Rules {
		after.Rules[r].Max = m.Rules[r].MaxAfterLoss(lost)
	}
	remaining := map[*HostSet]*HostSet{}
	for c := range after.Classes {
		class := &after.Classes[c]
		if remaining[class.Fallback] == nil {
			has := slices.Clone(class.Fallback.Has)
			has[lost] = false
			remaining[class.Fallback] = NewHostSet(has)
		}
		class.Allowed = remaining[class.Fallback]
	}
	return after
}

// WithoutAttraction returns a copy of m in which no class is drawn to another.
func (m *Model) WithoutAttraction() *Model {
	loose := *m
	loose.Classes = slices.Clone(m.Classes)
	for c, class := range m.Classes {
		loose.Classes[c].Roles = slices.DeleteFunc(slices.Clone(class.Roles), func(role Role) bool {
			return m.Rules[role.Rule].Attracts()
		})
	}
	return &loose
}
