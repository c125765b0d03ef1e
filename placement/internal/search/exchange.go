package search

import (
	"math"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// maxPaired is the most VMs on a host of which pairs are still formed.
const maxPaired = 24

// A bundle is up to two VMs of one host that move together.
type bundle struct {
	n  int
	vm [2]int
}

func (b *bundle) vms() []int { return b.vm[:b.n] }

// bundles lists what can leave a host: nothing, then single VMs, then pairs. Of
// bundles that are interchangeable, it has one.
type bundles struct {
	list  []bundle
	sizes []float64 // by bundle, then dimension
}

func (b *bundles) clear() { b.list, b.sizes = b.list[:0], b.sizes[:0] }

func (w *walk) bundlesOf(h int) *bundles {
	b := &w.bundles[h]
	if len(b.list) > 0 {
		return b
	}
	add := func(next bundle) {
		b.list = append(b.list, next)
		for d := range w.Dims {
			var size int64
			for _, v := range next.vms() {
				size += w.ClassOf(v).Size[d]
			}
			b.sizes = append(b.sizes, float64(size))
		}
	}
	vms := w.movable[h]
	repeats := func(i int) bool { return i > 0 && w.VMs[vms[i]].Class == w.VMs[vms[i-1]].Class }
	add(bundle{})
	for i, v := range vms {
		if !repeats(i) {
			add(bundle{1, [2]int{v}})
		}
	}
	paired := w.pairs && len(b.list)-1 <= maxPaired
	for i := 0; paired && i < len(vms); i++ {
		for j := i + 1; j < len(vms) && !repeats(i); j++ {
			if j == i+1 || !repeats(j) {
				add(bundle{2, [2]int{vms[i], vms[j]}})
			}
		}
	}
	return b
}

// An exchange sends a bundle to another host, and takes one back.
type exchange struct {
	out, back bundle
	to        int
	gain      float64
}

// bestExchange returns the exchange of host h that gains most. It is to None if
// none gains.
func (w *walk) bestExchange(h int) (best exchange, work int) {
	dims, hosts, before := w.Dims, len(w.Hosts), w.cost(h)
	// A gain within the rounding error would let the walk go round in circles.
	best = exchange{to: model.None, gain: float64(1e-9 * (before + w.breaches))}
	here, there := w.here[:dims], w.there[:dims]
	ourWeights, ours := w.weights[h*dims:][:dims], w.bundlesOf(h)
	first := w.random.IntN(hosts)
	for k := range min(hosts, sampledHosts) {
		g := first + k
		if g >= hosts {
			g -= hosts
		}
		if g == h {
			continue
		}
		// What overflows both hosts together stays, on one or the other.
		theirWeights, both, stays := w.weights[g*dims:][:dims], before, 0.0
		for d, load := range w.excessOf(g) {
			both += float64(theirWeights[d] * float64(max(load, 0)))
			stays += float64(min(ourWeights[d], theirWeights[d]) * max(float64(load)+float64(w.excess[h*dims+d]), 0))
		}
		if work += 2; both-stays+w.breaches <= best.gain {
			continue
		}
		theirs := w.bundlesOf(g)
		for i := 1; i < len(ours.list); i++ {
			// hope is the gain if nothing came back and the other host had room.
			hope := both + w.breaches
			for d, size := range ours.sizes[i*dims:][:dims] {
				here[d], there[d] = float64(w.excess[h*dims+d])-size, float64(w.excess[g*dims+d])+size
				hope -= float64(ourWeights[d] * (here[d] + math.Abs(here[d])) / 2)
			}
			if work += 2; hope <= best.gain {
				continue
			}
			work += len(theirs.list)
			for j := range theirs.list {
				// x+|x| is twice the positive part of x, without a branch.
				twice := 0.0
				for d, size := range theirs.sizes[j*dims:][:dims] {
					x, y := here[d]+size, there[d]-size
					twice += float64(ourWeights[d]*(x+math.Abs(x))) + float64(theirWeights[d]*(y+math.Abs(y)))
				}
				if gain := both - float64(twice/2); gain+w.breaches > best.gain {
					work += w.consider(&best, h, exchange{ours.list[i], theirs.list[j], g, gain})
				}
			}
		}
	}
	return best, work
}

// consider adds what the rules gain to what the hosts gain, and keeps the better exchange.
func (w *walk) consider(best *exchange, from int, e exchange) (work int) {
	sides := [2]struct {
		vms      []int
		from, to int
	}{{e.out.vms(), from, e.to}, {e.back.vms(), e.to, from}}
	ruled := false
	for _, side := range sides {
		for _, v := range side.vms {
			if !w.ClassOf(v).Allowed.Has[side.to] {
				return 1
			}
			ruled = ruled || len(w.ClassOf(v).Roles) > 0
		}
	}
	if ruled {
		for _, side := range sides {
			for _, v := range side.vms {
				e.gain += w.ruleGain(v, side.to)
				work += 10
			}
		}
		for _, side := range sides {
			for _, v := range side.vms {
				w.Move(v, side.from)
			}
		}
	}
	if e.gain > best.gain {
		*best = e
	}
	return work + 2
}

// ruleGain moves a VM in the state alone, and returns how much the weighted breaches fall.
func (w *walk) ruleGain(v, to int) float64 {
	from := w.HostOf[v]
	weighted := func() (sum float64) {
		for _, role := range w.ClassOf(v).Roles {
			sum += float64(w.ruleWeights[role.Rule] * float64(w.breach(role.Rule, from)+w.breach(role.Rule, to)))
		}
		return sum
	}
	before := weighted()
	w.Move(v, to)
	return before - weighted()
}
