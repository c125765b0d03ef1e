package moves

import (
	"cmp"
	"container/heap"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
	"github.com/kubepve/kubepve/placement/internal/search"
)

// A step is a layout that some sequence of moves reaches.
type step struct {
	before   *step
	move     Move
	moves    int
	estimate int // no route through here is shorter
	serial   int
}

func (s *step) path() []Move {
	path := make([]Move, s.moves)
	for ; s.before != nil; s = s.before {
		path[s.moves-1] = s.move
	}
	return path
}

// frontier is a heap of steps, the lowest estimate and then the deepest first.
type frontier []*step

func (f frontier) Len() int      { return len(f) }
func (f frontier) Swap(i, j int) { f[i], f[j] = f[j], f[i] }
func (f frontier) Less(i, j int) bool {
	a, b := f[i], f[j]
	return cmp.Or(a.estimate-b.estimate, b.moves-a.moves, a.serial-b.serial) < 0
}
func (f *frontier) Push(s any) { *f = append(*f, s.(*step)) }
func (f *frontier) Pop() any {
	last := (*f)[len(*f)-1]
	*f = (*f)[:len(*f)-1]
	return last
}

// shortest runs an A* search over single moves for a route shorter than the best,
// and says whether it was complete.
func (p *planner) shortest() (complete bool) {
	s, classes := p.at(p.home), p.Pending()
	floor := newFloor(s, p.target)
	cost := 300 + 8*len(p.VMs) + 4*len(p.Hosts)*(1+len(p.Rules)+p.Sets)
	reached := map[string]int{layout(s, classes): 0}
	open := frontier{{estimate: floor.moves()}}
	shorter := func(moves int) bool { return p.best == nil || moves < len(p.best.Moves) }
	complete = true
	for len(open) > 0 && shorter(open[0].estimate) {
		if !p.budget.Spend(cost) {
			return false
		}
		at := heap.Pop(&open).(*step)
		path := at.path()
		s.Load(p.home)
		for _, move := range path {
			s.Move(move.VM, move.To)
		}
		if floor.moves() == 0 {
			plan, proved := p.finish(s)
			if plan != nil {
				p.best = &Route{Moves: path, HostOf: plan}
				return complete
			}
			complete = complete && proved
		}
		if !shorter(at.moves + 1) {
			continue
		}
		for move := range possibleMoves(s, classes) {
			if !p.budget.Spend(cost) {
				return false
			}
			next := step{before: at, move: move, moves: at.moves + 1, serial: len(reached)}
			if next.estimate = next.moves + floor.moves(); !shorter(next.estimate) {
				continue
			}
			key := layout(s, classes)
			if moves, seen := reached[key]; !seen || next.moves < moves {
				reached[key] = next.moves
				heap.Push(&open, &next)
			}
		}
	}
	return complete
}

// finish returns the plan that ends a route at s, or else whether there is
// proved to be none. The VMs of s keep all constraints that the floor counts.
func (p *planner) finish(s *model.State) (hostOf []int, proved bool) {
	if !slices.Contains(s.HostOf, model.None) {
		if s.Accompanied() && p.goodEnough(s) && (!s.Tolerate || search.Survives(s, p.budget)) {
			return slices.Clone(s.HostOf), false
		}
		return nil, true
	}
	plan, proved := p.complete(s.HostOf, p.budget.Part(p.budget.Left()/16))
	if plan == nil {
		return nil, proved
	}
	if !p.goodEnough(plan) {
		return nil, true
	}
	return plan.HostOf, false
}

// possibleMoves yields each move that fits, with the move made in s. Of VMs that
// are interchangeable and on one host, only the last moves.
func possibleMoves(s *model.State, classes [][]int) iter.Seq[Move] {
	return func(yield func(Move) bool) {
		for c, vms := range classes {
			tried := map[int]bool{model.None: true}
			for _, v := range slices.Backward(vms) {
				from := s.HostOf[v]
				if tried[from] {
					continue
				}
				tried[from] = true
				for _, to := range s.Classes[c].Fallback.List {
					if to == from || !canMove(s, v, to) {
						continue
					}
					s.Move(v, to)
					more := yield(Move{v, from, to})
					if s.Move(v, from); !more {
						return
					}
				}
			}
		}
	}
}

// layout is a key that is the same for states that differ only by interchangeable VMs.
func layout(s *model.State, classes [][]int) string {
	var key []byte
	var hosts []int
	for _, vms := range classes {
		hosts = hosts[:0]
		for _, v := range vms {
			hosts = append(hosts, s.HostOf[v])
		}
		slices.Sort(hosts)
		for _, h := range hosts {
			key = binary.AppendVarint(key, int64(h))
		}
	}
	return string(key)
}
