package search

import (
	"math/rand/v2"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

var (
	Growth = 0.2
	Decay  = 0.98
	Flat   = 0.02
	Period = 1
	Pairs  = 0
)

// sampledHosts is how many partners one step of a walk considers.
const sampledHosts = 200

// A walk is a local search. It puts every VM somewhere, lets hosts overflow and
// rules break, and then moves and swaps VMs to lower a weighted sum of these
// faults. Where it is stuck, the weights of the faults that remain grow, until
// it pays to push them elsewhere.
type walk struct {
	*model.State
	random *rand.Rand

	movable [][]int   // pending VMs by host, sorted by class
	excess  []int64   // load beyond the room, by host, then dimension
	weights []float64 // likewise
	units   []float64
	flat    []int64

	ruleWeights []float64
	inherited   [][]model.Count // the rules' counts of the fixed VMs alone
	breaches    float64         // the weighted sum over all rules

	faulty      []int
	marked      []bool
	here, there []int64 // scratch, by dimension
}

// An exchange sends a VM to another host, and takes one or None back.
type exchange struct {
	out, to, back int
	gain          float64
}

// newWalk starts from the VMs that s has placed, and takes s over.
func newWalk(s *model.State, order []int, budget model.Budget) *walk {
	base := model.NewState(s.Model)
	w := &walk{
		State: s, random: rand.New(rand.NewPCG(1, 2)), units: s.Units(), inherited: base.Counts,
		movable:     make([][]int, len(s.Hosts)),
		marked:      make([]bool, len(s.Hosts)),
		ruleWeights: slices.Repeat([]float64{1}, len(s.Rules)),
		here:        make([]int64, s.Dims), there: make([]int64, s.Dims),
	}
	for d := range s.Dims {
		w.flat = append(w.flat, int64(Flat/w.units[d]))
	}
	for h := range s.Hosts {
		for d, free := range base.Free(h) {
			w.excess = append(w.excess, min(free, 0)-s.Free(h)[d])
			w.weights = append(w.weights, w.units[d])
		}
	}
	pending := s.Pending()
	for _, c := range order {
		for _, v := range pending[c] {
			if h := s.HostOf[v]; h != model.None {
				w.list(v, h)
			}
		}
	}
	for _, c := range order {
		for _, v := range pending[c] {
			if s.HostOf[v] == model.None {
				budget.Spend(2 * len(s.Hosts))
				w.move(v, w.cheapestHost(&s.Classes[c]))
			}
		}
	}
	return w
}

func (w *walk) cheapestHost(class *model.Class) int {
	best, least := model.None, 0.0
	for _, h := range class.Allowed.List {
		for d, load := range w.excessOf(h) {
			w.here[d] = load + class.Size[d]
		}
		cost := w.cost(h, w.here) - w.cost(h, w.excessOf(h)) + float64(1-w.RuleSlots(class, h, 1))
		if best == model.None || cost < least {
			best, least = h, cost
		}
	}
	return best
}

func (w *walk) excessOf(h int) []int64 { return w.excess[h*w.Dims : (h+1)*w.Dims] }

func (w *walk) cost(h int, excess []int64) float64 {
	weights, sum := w.weights[h*len(excess):][:len(excess)], 0.0
	for d, load := range excess {
		if load > 0 {
			sum += float64(weights[d] * float64(load+w.flat[d]))
		}
	}
	return sum
}

func (w *walk) list(v, h int) {
	i, _ := slices.BinarySearchFunc(w.movable[h], w.VMs[v].Class, func(u, class int) int { return w.VMs[u].Class - class })
	w.movable[h] = slices.Insert(w.movable[h], i, v)
}

func (w *walk) move(v, to int) {
	size := w.ClassOf(v).Size
	if from := w.HostOf[v]; from != model.None {
		i := slices.Index(w.movable[from], v)
		w.movable[from] = slices.Delete(w.movable[from], i, i+1)
		for d, need := range size {
			w.excessOf(from)[d] -= need
		}
	}
	for d, need := range size {
		w.excessOf(to)[d] += need
	}
	w.list(v, to)
	w.Move(v, to)
}

// run walks on, and says whether it has reached a plan.
func (w *walk) run(budget model.Budget) bool {
	for {
		budget.Spend(w.findFaults())
		if len(w.faulty) == 0 {
			return true
		}
		w.random.Shuffle(len(w.faulty), func(i, j int) { w.faulty[i], w.faulty[j] = w.faulty[j], w.faulty[i] })
		stuck := true
		for _, h := range w.faulty {
			if budget.Exhausted() {
				return false
			}
			best, work := w.bestExchange(h)
			budget.Spend(work)
			if best.out == model.None {
				continue
			}
			stuck = false
			w.move(best.out, best.to)
			if best.back != model.None {
				w.move(best.back, h)
			}
		}
		if stuck || Period == 0 {
			w.reweigh()
		}
	}
}

// findFaults lists the hosts that overflow or hold a VM that breaks a rule.
func (w *walk) findFaults() (work int) {
	w.faulty, w.breaches = w.faulty[:0], 0
	for h, vms := range w.movable {
		faulty := slices.ContainsFunc(w.excessOf(h), func(load int64) bool { return load > 0 })
		if len(w.Rules) > 0 {
			work += len(vms)
			for _, v := range vms {
				for _, role := range w.ClassOf(v).Roles {
					if breach := w.breach(role.Rule, h); breach > 0 {
						w.breaches += float64(w.ruleWeights[role.Rule] * float64(breach))
						faulty = true
					}
				}
			}
		}
		if faulty {
			w.faulty = append(w.faulty, h)
		}
	}
	return work + len(w.Hosts)
}

// breach returns by how much the pending VMs break a rule in the domain of a host.
func (w *walk) breach(r, h int) int {
	rule := &w.Rules[r]
	domain := rule.Domains.Of[h]
	return rule.Breach(w.Counts[r][domain]) - rule.Breach(w.inherited[r][domain])
}

func (w *walk) reweigh() {
	for h := range w.Hosts {
		weights := w.weights[h*w.Dims:]
		for d, load := range w.excessOf(h) {
			if load > 0 {
				weights[d] = min(weights[d]*(1+float64(Growth*w.random.Float64())), 1e12*w.units[d])
			} else {
				weights[d] = max(weights[d]*Decay, w.units[d])
			}
		}
	}
	for r := range w.ruleWeights {
		w.ruleWeights[r] = max(w.ruleWeights[r]*Decay, 1)
	}
	for _, h := range w.faulty {
		for _, v := range w.movable[h] {
			for _, role := range w.ClassOf(v).Roles {
				if w.breach(role.Rule, h) > 0 {
					w.ruleWeights[role.Rule] = min(w.ruleWeights[role.Rule]*(1+Growth), 1e12)
				}
			}
		}
	}
}

// bestExchange returns the move or swap of a VM on host h that gains most. Its
// out is None if none gains.
func (w *walk) bestExchange(h int) (best exchange, work int) {
	best = exchange{out: model.None, gain: 1e-9}
	hosts := len(w.Hosts)
	first := w.random.IntN(hosts)
	before := w.cost(h, w.excessOf(h))
	weightsHere := w.weights[h*w.Dims:][:w.Dims]
	for i, v := range w.movable[h] {
		if i > 0 && w.VMs[v].Class == w.VMs[w.movable[h][i-1]].Class {
			continue
		}
		class := w.ClassOf(v)
		for d, load := range w.excessOf(h) {
			w.here[d] = load - class.Size[d]
		}
		relief := before - w.cost(h, w.here)
		for k := range min(hosts, sampledHosts) {
			g := first + k
			if g >= hosts {
				g -= hosts
			}
			if g == h || !class.Allowed.Has[g] {
				continue
			}
			theirs := w.cost(g, w.excessOf(g))
			work += 2
			if relief+theirs+w.breaches <= best.gain {
				continue
			}
			for d, load := range w.excessOf(g) {
				w.there[d] = load + class.Size[d]
			}
			if gain := relief + theirs - w.cost(g, w.there); gain+w.breaches > best.gain {
				work += w.consider(&best, exchange{v, g, model.None, gain})
			}
			weightsThere := w.weights[g*w.Dims:][:w.Dims]
			last := w.VMs[v].Class
			work += 2 * len(w.movable[g])
			for _, u := range w.movable[g] {
				c := w.VMs[u].Class
				if c == last || c == w.VMs[v].Class {
					continue
				}
				last = c
				gain := before + theirs
				for d, need := range w.Classes[c].Size {
					if load := w.here[d] + need; load > 0 {
						gain -= float64(weightsHere[d] * float64(load+w.flat[d]))
					}
					if load := w.there[d] - need; load > 0 {
						gain -= float64(weightsThere[d] * float64(load+w.flat[d]))
					}
				}
				if gain+w.breaches > best.gain && w.Classes[c].Allowed.Has[h] {
					work += w.consider(&best, exchange{v, g, u, gain})
				}
			}
		}
	}
	return best, work
}

// consider adds what the rules gain to what the hosts gain, and keeps the better exchange.
func (w *walk) consider(best *exchange, e exchange) (work int) {
	from := w.HostOf[e.out]
	if len(w.ClassOf(e.out).Roles) > 0 || e.back != model.None && len(w.ClassOf(e.back).Roles) > 0 {
		work = 20
		e.gain += w.ruleGain(e.out, e.to)
		if e.back != model.None {
			e.gain += w.ruleGain(e.back, from)
			w.Move(e.back, e.to)
		}
		w.Move(e.out, from)
	}
	if e.gain > best.gain {
		*best = e
	}
	return work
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
