package search

import (
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

const (
	// polishWork keeps the polishing of a plan that was quickly found to milliseconds.
	polishWork = 500_000
	// A tree search for the best score gets exactWork, on up to exactVMs pending VMs.
	exactWork = 10_000_000
	exactVMs  = 64
)

// Improve lowers the score of a plan, in a small model to the lowest there is.
func Improve(s *model.State, budget model.Budget) {
	Polish(s, budget.Part(polishWork+budget.Spent()/4))
	if len(slices.Concat(s.Pending()...)) > exactVMs {
		return
	}
	score := s.Score()
	if better, _ := exhaust(model.NewState(s.Model), classOrder(s.Model), &score, budget.Part(exactWork)); better != nil {
		s.Load(better)
		Polish(s, budget.Part(polishWork))
	}
}

// Polish moves and swaps pending VMs for as long as the strategies gain by it.
func Polish(s *model.State, budget model.Budget) {
	pending, order := s.Pending(), classOrder(s.Model)
	for again := true; again; {
		again = false
		for _, c := range order {
			for _, v := range pending[c] {
				if budget.Exhausted() {
					return
				}
				again = rehome(s, v, budget) || again
			}
		}
	}
}

// rehome gives a VM a host that its strategy prefers, if need be in exchange for
// another VM, and says whether it did.
func rehome(s *model.State, v int, budget model.Budget) bool {
	class, home, before := s.ClassOf(v), s.HostOf[v], s.Evenness()
	s.Take(v)
	crowd, room := crowding(s, class, home), roominess(s, class, home)
	better := make([]int, 0, 128)
	for _, h := range class.Allowed.List {
		if crowding(s, class, h) < crowd || class.Strategy == model.Balance && roominess(s, class, h) > room {
			better = append(better, h)
		}
	}
	s.Put(v, home)
	if budget.Spend(20 + len(class.Allowed.List)); len(better) == 0 {
		return false
	}
	score := before
	if class.Strategy != model.Spread {
		score = s.Score()
		budget.Spend(3 * len(s.Hosts))
	}
	keep := func() bool {
		if class.Strategy == model.Spread {
			return s.Evenness().Less(before) && (!s.Tolerate || survives(s, budget) == yes)
		}
		budget.Spend(3 * len(s.Hosts))
		return !score.Less(s.Score()) && (!s.Tolerate || survives(s, budget) == yes)
	}
	for _, h := range better {
		if budget.Spend(2) && model.Fits(class.Size, s.Free(h)) && TryExchange(s, v, h, model.None, keep) {
			return true
		}
	}
	if class.Strategy != model.Spread {
		return false
	}
	for _, h := range better {
		// A failed exchange reorders the host's list.
		for _, u := range append(make([]int, 0, 64), s.On[h]...) {
			if !budget.Spend(3) {
				return false
			}
			if swapFits(s, v, u) && budget.Spend(30) && TryExchange(s, v, h, u, keep) {
				return true
			}
		}
	}
	return false
}

// swapFits says whether two VMs would each find room in the other's place.
func swapFits(s *model.State, v, u int) bool {
	here, there, other := s.Free(s.HostOf[v]), s.Free(s.HostOf[u]), s.ClassOf(u).Size
	for d, size := range s.ClassOf(v).Size {
		if size-other[d] > max(there[d], 0) || other[d]-size > max(here[d], 0) {
			return false
		}
	}
	return true
}

// TryExchange moves the pending VM v to a host, and back, unless it is None,
// from there to where v was. It undoes that unless the result is a plan to keep.
func TryExchange(s *model.State, v, to, back int, keep func() bool) bool {
	from := s.HostOf[v]
	if from == to || s.VMs[v].Host != model.None {
		return false
	}
	if back != model.None && (s.VMs[back].Host != model.None || s.VMs[back].Class == s.VMs[v].Class) {
		return false
	}
	put := func(v, h int) bool {
		ok := s.Admits(s.ClassOf(v), h)
		s.Put(v, h)
		return ok
	}
	s.Take(v)
	if back != model.None {
		s.Take(back)
	}
	if put(v, to) && (back == model.None || put(back, from)) && s.Accompanied() && keep() {
		return true
	}
	s.Move(v, from)
	if back != model.None {
		s.Move(back, to)
	}
	return false
}
