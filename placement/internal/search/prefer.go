package search

import (
	"cmp"
	"math"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// countBits holds any count of VMs.
const countBits = 16

// crowding is the first thing that a strategy asks of a host. Lower is better.
func crowding(s *model.State, class *model.Class, h int) int64 {
	switch class.Strategy {
	case model.Pack:
		return -int64(s.ByStrategy[model.Pack][h])
	case model.Balance:
		return 0
	}
	n := int64(s.ByStrategy[model.Spread][h])
	if class.Set != model.None {
		n |= int64(s.BySet[class.Set][h]) << countBits
	}
	if class.ControlPlane {
		n |= int64(s.ControlPlanes[h]) << (2 * countBits)
	}
	return n
}

// roominess decides between hosts that are equally crowded. Higher is better.
func roominess(s *model.State, class *model.Class, h int) float64 {
	if class.Strategy == model.Balance {
		return s.FreeShare(h, class.Size)
	}
	return float64(s.Free(h)[model.Memory])
}

// byStrategy chooses the host that a class prefers, and the first of equals.
func byStrategy() chooser {
	r := &ranking{moved: model.None}
	return r.choose
}

// A ranking keeps the hosts in the order in which a strategy prefers them for a
// VM that has no size and no peers. The best host for any VM is then near the front.
type ranking struct {
	plain model.Class
	hosts []rank
	moved int // the position of the host that has been given a VM since

	class *model.Class
	peers int64 // the fewest peers that the last VM of class could be put with
}

type rank struct {
	crowd int64
	room  float64
	host  int
}

func (a rank) compare(b rank) int {
	switch {
	case a.crowd != b.crowd:
		return cmp.Compare(a.crowd, b.crowd)
	case a.room != b.room:
		return cmp.Compare(b.room, a.room)
	}
	return a.host - b.host
}

func rankOf(s *model.State, class *model.Class, h int) rank {
	return rank{crowding(s, class, h), roominess(s, class, h), h}
}

func (r *ranking) update(s *model.State, strategy model.Strategy) (work int) {
	if r.hosts == nil || r.plain.Strategy != strategy {
		r.plain, r.hosts = model.Class{Strategy: strategy, Set: model.None}, r.hosts[:0]
		for h := range s.Hosts {
			r.hosts = append(r.hosts, rankOf(s, &r.plain, h))
		}
		slices.SortFunc(r.hosts, rank.compare)
		return 20 * len(r.hosts)
	}
	if r.moved != model.None {
		now := rankOf(s, &r.plain, r.hosts[r.moved].host)
		r.hosts = slices.Delete(r.hosts, r.moved, r.moved+1)
		i, _ := slices.BinarySearchFunc(r.hosts, now, rank.compare)
		r.hosts = slices.Insert(r.hosts, i, now)
	}
	return 30 + len(r.hosts)/16
}

func (r *ranking) choose(s *model.State, class *model.Class) (host, work int) {
	work = r.update(s, class.Strategy)
	if r.class != class {
		r.class, r.peers = class, 0
	}
	best := rank{crowd: math.MaxInt64, host: model.None}
	r.moved = model.None
	for i, next := range r.hosts {
		if class.Strategy == model.Balance && best.host != model.None {
			// A VM only lowers a host's free share, so no host from here on can do better.
			if next.room < best.room {
				break
			}
			// Memory alone rules out most of the others, and needs no division.
			left := s.Free(next.host)[model.Memory] - class.Size[model.Memory]
			if work++; float64(left) < (best.room-1e-9)*float64(s.Hosts[next.host].Total[model.Memory]) {
				continue
			}
		}
		if work++; !class.Allowed.Has[next.host] || !model.Fits(class.Size, s.Free(next.host)) {
			continue
		}
		if next = rankOf(s, class, next.host); next.compare(best) < 0 && s.RuleSlots(class, next.host, 1) > 0 {
			best, r.moved = next, i
			if class.Strategy != model.Balance && best.crowd>>countBits <= r.peers {
				break
			}
		}
	}
	r.peers = max(best.crowd>>countBits, 0)
	return best.host, work
}
