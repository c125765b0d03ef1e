package fillings

import (
	"cmp"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

const (
	// Seeding is for models with this little room to spare, in mean hosts, in
	// every resource, and with this few VMs to a host.
	snugSpare = 0.1
	snugVMs   = 5

	maxSeeds    = 20_000
	maxSeedWork = 30_000_000
)

// seed adds the fillings that waste no more than all hosts together can afford.
// Where that is next to nothing they are few, and prices would be slow to find them.
func (p *Program) seed() {
	s := p.state
	spare, vms := make([]float64, s.Dims), 0
	for h := range s.Hosts {
		for d, free := range s.Free(h) {
			spare[d] += float64(max(free, 0))
		}
	}
	var items []*item
	for i, it := range p.items {
		items, vms = append(items, &p.items[i]), vms+it.left
		for d, size := range it.class.Size {
			spare[d] -= float64(float64(size) * float64(it.left))
		}
	}
	for d, unit := range s.Units() {
		if spare[d]*unit > snugSpare || vms > snugVMs*len(s.Hosts) {
			return
		}
	}
	bulk := s.Bulk()
	slices.SortStableFunc(items, func(a, b *item) int {
		return cmp.Compare(bulk[s.VMs[b.vms[0]].Class], bulk[s.VMs[a.vms[0]].Class])
	})
	seeder := seeder{Program: p, spare: spare}
	for seeder.kind = range p.kinds {
		seeder.extend(items)
	}
}

type seeder struct {
	*Program
	spare  []float64
	kind   int
	work   int
	chosen []int
	stack  []*item
}

func (s *seeder) extend(items []*item) {
	host := s.kinds[s.kind].hosts[0]
	free, snug, mark := s.state.Free(host), true, len(s.stack)
	for d, n := range free {
		snug = snug && float64(n) <= s.spare[d]
	}
	if snug && len(s.chosen) > 0 {
		s.add(s.kind, s.chosen)
	}
	for _, it := range items {
		if it.left > 0 && model.Fits(it.class.Size, free) {
			s.stack = append(s.stack, it)
		}
	}
	work := 6 + len(items)/2
	s.work += work
	s.spend(work)
	for items = s.stack[mark:]; len(items) > 0 && !s.closed && s.work < maxSeedWork && len(s.lp.columns) < maxSeeds; items = items[1:] {
		if it := items[0]; s.state.Admits(it.class, host) {
			it.left--
			s.state.Put(it.vms[it.left], host)
			s.chosen = append(s.chosen, it.row)
			s.extend(items)
			s.chosen = s.chosen[:len(s.chosen)-1]
			s.state.Take(it.vms[it.left])
			it.left++
		}
	}
	s.stack = s.stack[:mark]
}
