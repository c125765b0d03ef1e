package model

import (
	"encoding/binary"
	"slices"
)

// A State is a model with some of its VMs on hosts. Put does not ask whether a
// VM fits, so a state can break constraints. Callers only read the fields.
type State struct {
	*Model
	HostOf []int   // by VM; None if it is not placed
	On     [][]int // the VMs of each host, in no order

	// VMs on each host: control planes, by strategy, and by spread set.
	ControlPlanes []int16
	ByStrategy    [3][]int16
	BySet         [][]int16
	// Counts has the VMs of each rule in each of its domains.
	Counts [][]Count

	free    []int64  // by host, then dimension
	placed  []Count  // by rule
	lonely  int      // breaches of Near rules
	squares [3]int64 // the first three figures of the score
}

// NewState returns a state with the fixed VMs on their hosts.
func NewState(m *Model) *State {
	hosts := len(m.Hosts)
	s := &State{
		Model:         m,
		HostOf:        slices.Repeat([]int{None}, len(m.VMs)),
		On:            make([][]int, hosts),
		ControlPlanes: make([]int16, hosts),
		BySet:         make([][]int16, m.Sets),
		Counts:        make([][]Count, len(m.Rules)),
		free:          make([]int64, 0, hosts*m.Dims),
		placed:        make([]Count, len(m.Rules)),
	}
	for i := range s.ByStrategy {
		s.ByStrategy[i] = make([]int16, hosts)
	}
	for i := range s.BySet {
		s.BySet[i] = make([]int16, hosts)
	}
	for r, rule := range m.Rules {
		s.Counts[r] = make([]Count, rule.Domains.Count)
	}
	for _, host := range m.Hosts {
		s.free = append(s.free, host.Room...)
	}
	for v, vm := range m.VMs {
		if vm.Host != None {
			s.Put(v, vm.Host)
		}
	}
	return s
}

// Load moves every VM to its host in hostOf, which may be None.
func (s *State) Load(hostOf []int) {
	for v, h := range hostOf {
		s.Move(v, h)
	}
}

// Reset takes away all VMs but the fixed ones.
func (s *State) Reset() {
	for v, vm := range s.VMs {
		s.Move(v, vm.Host)
	}
}

// ClassOf returns the class of a VM.
func (s *State) ClassOf(v int) *Class { return &s.Classes[s.VMs[v].Class] }

// Free returns what is left on a host. It changes with the state.
func (s *State) Free(h int) []int64 { return s.free[h*s.Dims : (h+1)*s.Dims] }

// Put places a VM that has no host.
func (s *State) Put(v, h int) {
	s.HostOf[v] = h
	s.On[h] = append(s.On[h], v)
	s.count(s.ClassOf(v), h, 1)
}

// Take removes a VM from its host.
func (s *State) Take(v int) {
	h := s.HostOf[v]
	on := s.On[h]
	last := len(on) - 1
	i := last
	for on[i] != v {
		i--
	}
	on[i] = on[last]
	s.On[h] = on[:last]
	s.HostOf[v] = None
	s.count(s.ClassOf(v), h, -1)
}

// Move gives a VM another host. Either host may be None.
func (s *State) Move(v, h int) {
	if s.HostOf[v] == h {
		return
	}
	if s.HostOf[v] != None {
		s.Take(v)
	}
	if h != None {
		s.Put(v, h)
	}
}

func (s *State) count(class *Class, h int, step int16) {
	free := s.Free(h)
	for d, need := range class.Size {
		free[d] -= int64(step) * need
	}
	for _, role := range class.Roles {
		rule := &s.Rules[role.Rule]
		n := &s.Counts[role.Rule][rule.Domains.Of[h]]
		before := *n
		if n[role.Side] += step; rule.Kind == Near {
			s.lonely += rule.Breach(*n) - rule.Breach(before)
		}
		s.placed[role.Rule][role.Side] += step
	}
	if class.ControlPlane {
		s.squares[0] += bump(&s.ControlPlanes[h], step)
	}
	if class.Set != None {
		s.squares[1] += bump(&s.BySet[class.Set][h], step)
	}
	if change := bump(&s.ByStrategy[class.Strategy][h], step); class.Strategy == Spread {
		s.squares[2] += change
	}
}

// bump adds 1 or -1 to n, and returns the change in its square.
func bump(n *int16, step int16) int64 {
	change := 2*int64(*n)*int64(step) + 1
	*n += step
	return change
}

// Admits says whether one more VM of a class may go on a host.
func (s *State) Admits(class *Class, h int) bool {
	return class.Allowed.Has[h] && Fits(class.Size, s.Free(h)) && s.RuleSlots(class, h, 1) > 0
}

// Slots returns how many more VMs of a class may go on a host, up to most.
func (s *State) Slots(class *Class, h, most int) int {
	if !class.Allowed.Has[h] {
		return 0
	}
	if most = Slots(class.Size, s.Free(h), most); most == 0 {
		return 0
	}
	return s.RuleSlots(class, h, most)
}

// RuleSlots is like Slots, but asks the rules only. It gives a Near rule the
// benefit of the doubt while a VM of its other side is still to be placed.
func (s *State) RuleSlots(class *Class, h, most int) int {
	for _, role := range class.Roles {
		rule := &s.Rules[role.Rule]
		n, placed := s.Counts[role.Rule][rule.Domains.Of[h]], s.placed[role.Rule]
		switch rule.Kind {
		case AtMost:
			most = min(most, max(rule.Max-int(n[0]), 0))
		case Apart:
			if n[1-role.Side] > 0 {
				return 0
			}
		case Near:
			if role.Side == 0 && n[1] == 0 && int(placed[1]) == rule.Members[1] {
				return 0
			}
		case Together:
			if n[0] < placed[0] {
				return 0
			}
		}
	}
	return most
}

// Shelters is like Admits for a VM that is on the move, for which pins and
// affinity do not count. It may be fleeing a lost host, or else lost is None.
func (s *State) Shelters(class *Class, h, lost int) bool {
	if !class.Fallback.Has[h] || !Fits(class.Size, s.Free(h)) {
		return false
	}
	for _, role := range class.Roles {
		rule := &s.Rules[role.Rule]
		n := s.Counts[role.Rule][rule.Domains.Of[h]]
		full := rule.Kind == AtMost && int(n[0]) >= rule.Max && int(n[0]) >= rule.MaxAfterLoss(lost)
		if full || rule.Kind == Apart && n[1-role.Side] > 0 {
			return false
		}
	}
	return true
}

// Accompanied says whether every Near rule holds. Admits alone cannot ensure it.
func (s *State) Accompanied() bool { return s.lonely == 0 }

// Twins returns for each host the first host that nothing tells apart from it.
func (s *State) Twins() []int {
	var sets []*HostSet
	var domains []*Domains
	seen := map[any]bool{}
	for _, class := range s.Classes {
		for _, set := range []*HostSet{class.Allowed, class.Fallback} {
			if !seen[set] {
				seen[set], sets = true, append(sets, set)
			}
		}
	}
	for _, rule := range s.Rules {
		if d := rule.Domains; d.Count < len(s.Hosts) && !seen[d] {
			seen[d], domains = true, append(domains, d)
		}
	}
	twins := make([]int, len(s.Hosts))
	first := map[string]int{}
	var key []byte
	for h, host := range s.Hosts {
		key = key[:0]
		for d := range s.Dims {
			key = binary.AppendVarint(binary.AppendVarint(key, host.Room[d]), host.Total[d])
		}
		for _, d := range domains {
			key = binary.AppendVarint(key, int64(d.Of[h]))
		}
		for i, set := range sets {
			if set.Has[h] {
				key = binary.AppendVarint(key, int64(i))
			}
		}
		twins[h] = h
		if twin, ok := first[string(key)]; ok && len(s.On[h]) == 0 {
			twins[h] = twin
		} else if len(s.On[h]) == 0 {
			first[string(key)] = h
		}
	}
	return twins
}
