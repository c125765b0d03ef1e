package placement_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kubepve/kubepve/placement"
)

func TestHeadroomIsTheLastCountThatFits(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := drawProblem(t, tiny)
		// A group that takes nothing would grow to the largest problem there is.
		p.Groups[0].Size.Memory += 2 * GiB
		room, err := placement.Headroom(t.Context(), p, "a", quick)
		if plan, _ := solve(t, p); plan == nil {
			if _, refused := errors.AsType[*placement.Refusal](err); !refused {
				t.Fatalf("got %+v, %v for a problem that has no plan", room, err)
			}
			return
		}
		if err != nil || room.Reason == "" {
			t.Fatalf("got %+v, %v", room, err)
		}
		p.Groups[0].Count += room.More
		if _, refusal := solve(t, p); refusal != nil {
			t.Fatalf("%+v, but: %v", room, refusal)
		}
		p.Groups[0].Count++
		if plan, _ := solve(t, p); plan != nil && room.Exact {
			t.Fatalf("%+v, but one more fits", room)
		}
	})
}

func TestWithoutAHostOnlyItsVMsMove(t *testing.T) {
	t.Parallel()
	p := lab(3, 32, pool("cp", 2, 4), pool("worker", 3, 8))
	before, _ := solve(t, p)
	p.Current = maps.Clone(before.Assignments)
	without, err := p.Without("pve1")
	if err != nil {
		t.Fatal(err)
	}
	after, _ := solve(t, without)
	for vm, host := range before.Assignments {
		if moved := after.Assignments[vm] != host; moved != (host == "pve1") {
			t.Errorf("%s went from %s to %s", vm, host, after.Assignments[vm])
		}
	}
	if p.Hosts[0].Excluded || !maps.Equal(p.Current, before.Assignments) {
		t.Error("Without changed the problem that it was called on")
	}
	if _, err := p.Without("pve9"); err == nil || !strings.Contains(err.Error(), "pve1, pve2 and pve3") {
		t.Errorf("got %v, want an error that lists the hosts", err)
	}
}

// moveFits asks Check whether a VM could be created where it is to go, with the
// other existing VMs where they are, and with no pins or affinity.
func moveFits(p placement.Problem, layout map[string]string, vm, to string) bool {
	p.Groups, p.TolerateHostFailures, p.Current = slices.Clone(p.Groups), 0, maps.Clone(layout)
	for i, g := range p.Groups {
		g.VMs = slices.DeleteFunc(names(g), func(vm string) bool { return layout[vm] == "" })
		g.Count, g.Pins, g.Affinity = 0, nil, nil
		p.Groups[i] = g
	}
	delete(p.Current, vm)
	moved := maps.Clone(layout)
	moved[vm] = to
	return placement.Passes(p, &placement.Plan{Assignments: moved})
}

// fewestMoves searches breadth first for a layout that some plan completes, and
// that is no more uneven than most, if that is given. It returns -1 for none.
func fewestMoves(p placement.Problem, most []int) int {
	fresh := p
	fresh.Current = nil
	seen := map[string]bool{fmt.Sprint(p.Current): true}
	for moves, layouts := 0, []map[string]string{p.Current}; len(layouts) > 0; moves++ {
		var next []map[string]string
		for _, layout := range layouts {
			for assigned := range assignments(p, newVMs(p), layout) {
				if (most == nil || slices.Compare(unevenness(p, assigned), most) <= 0) && valid(fresh, assigned) {
					return moves
				}
			}
			for vm := range layout {
				for _, h := range p.Hosts {
					moved := maps.Clone(layout)
					moved[vm] = h.Name
					if key := fmt.Sprint(moved); !seen[key] && moveFits(p, layout, vm, h.Name) {
						seen[key], next = true, append(next, moved)
					}
				}
			}
		}
		layouts = next
	}
	return -1
}

// replay makes the moves, and fails unless each fits and the end keeps every rule.
func replay(t tester, p placement.Problem, m *placement.Migration) {
	t.Helper()
	layout := maps.Clone(p.Current)
	for _, move := range m.Moves {
		if layout[move.VM] != move.From || !moveFits(p, layout, move.VM, move.To) {
			t.Fatalf("%+v of %+v does not fit\n%+v", move, m.Moves, p)
		}
		layout[move.VM] = move.To
	}
	for _, p.Current = range []map[string]string{layout, nil} {
		if err := placement.Check(p, m.Plan); err != nil {
			t.Fatalf("after %+v: %v\n%+v", m.Moves, err, p)
		}
	}
}

// drawLayout draws a problem in which most VMs exist, wherever chance put them.
func drawLayout(t *rapid.T, s scale) placement.Problem {
	d, p := dice{t}, drawProblem(t, s)
	for _, vm := range allVMs(p) {
		if !d.oneIn(6) {
			p.Current[vm] = pick(d, p.Hosts...).Name
		}
	}
	return p
}

func TestRepairAndRebalanceTakeTheFewestMoves(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := drawLayout(t, scale{hosts: 3, groups: 3, vms: 5})
		migrate, most := placement.Repair, []int(nil)
		if rapid.Bool().Draw(t, "rebalance") {
			for i := range p.Groups {
				p.Groups[i].Strategy = ""
			}
			fresh := p
			fresh.Current = nil
			migrate, most = placement.Rebalance, bruteForce(fresh)
		}
		want := fewestMoves(p, most)
		m, err := migrate(t.Context(), p, quick)
		if refusal, ok := errors.AsType[*placement.Refusal](err); ok && refusal.Proved && want < 0 {
			return
		}
		if err != nil || len(m.Moves) != want || !m.Fewest {
			t.Fatalf("got %+v, %v; want %d moves\n%+v", m, err, want, p)
		}
		replay(t, p, m)
	})
}

func TestEachMoveOfALargerMigrationFits(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := drawLayout(t, medium)
		m, err := pick(dice{t}, placement.Repair, placement.Rebalance)(t.Context(), p, placement.Options{Budget: 500_000})
		if err == nil {
			replay(t, p, m)
		} else if _, refused := errors.AsType[*placement.Refusal](err); !refused {
			t.Fatal(err)
		}
	})
}

func TestVMsThatMustTradePlacesUseAThirdHost(t *testing.T) {
	t.Parallel()
	p := lab(3, 8, pool("db", 2, 8))
	p.Groups[0].Pins = map[string]string{"db-1": "pve1", "db-2": "pve2"}
	p.Current = map[string]string{"db-1": "pve2", "db-2": "pve1"}
	m, err := placement.Repair(t.Context(), p, quick)
	if err != nil || len(m.Moves) != 3 || !m.Fewest {
		t.Fatalf("got %+v, %v; want three moves", m, err)
	}
	replay(t, p, m)

	p.Hosts = p.Hosts[:2]
	if _, err := placement.Repair(t.Context(), p, quick); err == nil || !strings.Contains(err.Error(), "no order of moves") {
		t.Errorf("with no third host got %v, want a refusal", err)
	}
}

func TestALargeLayoutIsDrainedAndRebalancedInTheFewestMoves(t *testing.T) {
	t.Parallel()
	p := lab(30, 256, pool("web", 200, 4), pool("db", 100, 16))
	p.Hosts[0].Excluded = true
	plan, _ := solve(t, p)
	p.Current, p.Hosts[0].Excluded = plan.Assignments, false
	// An even layout has at least 6 of web and 3 of db on the empty host, and 10 in all.
	m, err := placement.Rebalance(t.Context(), p, quick)
	if err != nil || len(m.Moves) != 10 || !m.Fewest {
		t.Fatalf("rebalance: got %+v, %v; want 10 moves", m.Moves, err)
	}
	replay(t, p, m)

	p.Hosts[5].Excluded = true
	m, err = placement.Repair(t.Context(), p, quick)
	if want := len(vmsOn(p.Current, "pve6")); err != nil || len(m.Moves) != want || !m.Fewest {
		t.Fatalf("repair: got %+v, %v; want %d moves", m.Moves, err, want)
	}
	replay(t, p, m)
}
