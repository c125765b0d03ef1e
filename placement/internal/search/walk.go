package search

import (
	"math/rand/v2"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

const (
	// A weight grows by a random factor of up to 1+growth while its fault lasts, and
	// afterwards fades by decay a time. Long memories do far better than short ones.
	growth = 1.0
	decay  = 0.995
	// maxWeight keeps a weight finite where a fault cannot be cured.
	maxWeight = 1e12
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
	pairs  bool // whether two VMs may move together

	movable [][]int   // pending VMs by host, sorted by class
	excess  []int64   // load beyond the room, by host, then dimension
	weights []float64 // likewise
	units   []float64
	bundles []bundles // by host

	ruleWeights []float64
	inherited   [][]model.Count // the rules' counts of the fixed VMs alone
	breaches    float64         // the weighted sum over all rules

	faulty  []int
	visited int  // how many of faulty this sweep has dealt with
	stuck   bool // whether none of those had an exchange

	here, there []float64 // scratch, by dimension
}

// newWalk starts from the VMs that s has placed, and takes s over.
func newWalk(s *model.State, order []int, pairs bool, budget model.Budget) *walk {
	base := model.NewState(s.Model)
	w := &walk{
		State: s, pairs: pairs, random: rand.New(rand.NewPCG(1, 2)), units: s.Units(), inherited: base.Counts,
		movable:     make([][]int, len(s.Hosts)),
		bundles:     make([]bundles, len(s.Hosts)),
		ruleWeights: slices.Repeat([]float64{1}, len(s.Rules)),
		here:        make([]float64, s.Dims), there: make([]float64, s.Dims),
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
		cost := float64(1 - w.RuleSlots(class, h, 1))
		for d, load := range w.excessOf(h) {
			cost += float64(w.units[d] * float64(max(load+class.Size[d], 0)-max(load, 0)))
		}
		if best == model.None || cost < least {
			best, least = h, cost
		}
	}
	return best
}

func (w *walk) excessOf(h int) []int64 { return w.excess[h*w.Dims : (h+1)*w.Dims] }

func (w *walk) cost(h int) float64 {
	weights, sum := w.weights[h*w.Dims:], 0.0
	for d, load := range w.excessOf(h) {
		if load > 0 {
			sum += float64(weights[d] * float64(load))
		}
	}
	return sum
}

func (w *walk) list(v, h int) {
	i, _ := slices.BinarySearchFunc(w.movable[h], w.VMs[v].Class, func(u, class int) int { return w.VMs[u].Class - class })
	w.movable[h] = slices.Insert(w.movable[h], i, v)
	w.bundles[h].clear()
}

func (w *walk) move(v, to int) {
	size := w.ClassOf(v).Size
	if from := w.HostOf[v]; from != model.None {
		i := slices.Index(w.movable[from], v)
		w.movable[from] = slices.Delete(w.movable[from], i, i+1)
		w.bundles[from].clear()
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
		if w.visited == len(w.faulty) {
			if w.stuck {
				w.reweigh()
			}
			budget.Spend(w.findFaults())
			w.visited, w.stuck = 0, true
			w.random.Shuffle(len(w.faulty), func(i, j int) { w.faulty[i], w.faulty[j] = w.faulty[j], w.faulty[i] })
		}
		if len(w.faulty) == 0 || budget.Exhausted() {
			return len(w.faulty) == 0
		}
		h := w.faulty[w.visited]
		w.visited++
		best, work := w.bestExchange(h)
		if budget.Spend(work); best.to == model.None {
			continue
		}
		w.stuck = false
		for _, v := range best.out.vms() {
			w.move(v, best.to)
		}
		for _, v := range best.back.vms() {
			w.move(v, h)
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
	return work + 3*len(w.Hosts)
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
				weights[d] = min(weights[d]*(1+float64(growth*w.random.Float64())), maxWeight*w.units[d])
			} else {
				weights[d] = max(weights[d]*decay, w.units[d])
			}
		}
	}
	for r := range w.ruleWeights {
		w.ruleWeights[r] = max(w.ruleWeights[r]*decay, 1)
	}
	for _, h := range w.faulty {
		for _, v := range w.movable[h] {
			for _, role := range w.ClassOf(v).Roles {
				if w.breach(role.Rule, h) > 0 {
					w.ruleWeights[role.Rule] = min(w.ruleWeights[role.Rule]*(1+growth), maxWeight)
				}
			}
		}
	}
}
