package placement_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/placement"
)

// layoutOf writes a plan as "cp-1 worker-1 | cp-2 |", host by host.
func layoutOf(plan *placement.Plan) string {
	var hosts []string
	for _, h := range plan.Hosts {
		hosts = append(hosts, strings.Join(h.VMs, " "))
	}
	return strings.TrimSpace(strings.Join(hosts, " | "))
}

// with returns a problem after a change.
func with(p placement.Problem, change func(*placement.Problem)) placement.Problem {
	change(&p)
	return p
}

func withMemory(p placement.Problem, gibibytes ...int64) placement.Problem {
	for i, n := range gibibytes {
		p.Hosts[i].Capacity.Memory = n * GiB
	}
	return p
}

func withRacks(p placement.Problem, racks ...string) placement.Problem {
	for i, rack := range racks {
		p.Hosts[i].Labels = map[string]string{"rack": rack}
	}
	return p
}

func TestPlans(t *testing.T) {
	t.Parallel()
	type problem = placement.Problem
	for name, c := range map[string]struct {
		problem problem
		want    string
	}{
		"spreading is the default, and ties go by name": {
			lab(3, 32, pool("cp", 3, 4), pool("w", 3, 8)), "cp-1 w-1 | cp-2 w-2 | cp-3 w-3",
		},
		"a control plane makes way where the workers need its host": {
			withMemory(lab(2, 0, pool("cp", 1, 4), pool("w", 2, 8)), 16, 6), "w-1 w-2 | cp-1",
		},
		"packing fills the roomiest host first, across pools, but not with control planes": {
			with(withMemory(lab(3, 0, pool("cp", 3, 4), pool("w", 3, 8), pool("x", 1, 4)), 24, 28, 20), func(p *problem) { p.Strategy = placement.Pack }),
			"cp-2 x-1 | cp-1 w-1 w-2 w-3 | cp-3",
		},
		"balancing follows the free share, not the count": {
			with(withMemory(lab(2, 0, pool("w", 4, 8)), 96, 32), func(p *problem) { p.Strategy = placement.Balance }), "w-1 w-2 w-3 | w-4",
		},
		"control planes of several groups keep apart": {
			with(withMemory(lab(3, 0, pool("cp", 2, 4), pool("etcd", 1, 4)), 64, 4, 4), func(p *problem) { p.Groups[1].ControlPlane = true }), "cp-1 | cp-2 | etcd-1",
		},
		"a rack limit counts the hosts of a rack together": {
			with(withRacks(lab(3, 32, pool("w", 2, 8)), "a", "a", "b"), func(p *problem) { p.Groups[0].Limits.MaxPerDomain = map[string]int{"rack": 1} }),
			"w-1 |  | w-2",
		},
		"others' guests and the reserve take room": {
			with(lab(3, 16, pool("w", 2, 8)), func(p *problem) { p.Hosts[0].Used.Memory, p.Hosts[1].Reserve.Memory = 9*GiB, 9*GiB }), "|  | w-1 w-2",
		},
		"the overcommit ratio is exact": {
			with(lab(1, 32, pool("w", 1, 8)), func(p *problem) { p.CPUOvercommit, p.Hosts[0].Capacity.CPU, p.Groups[0].Size.CPU = 1.15, 100, 115 }), "w-1",
		},
		"an infinite ratio leaves vCPUs uncounted": {
			with(lab(1, 32, pool("w", 1, 8)), func(p *problem) { p.CPUOvercommit, p.Hosts[0].Capacity.CPU = math.Inf(1), 0 }), "w-1",
		},
		"a VM that needs no memory fits where there is none": {
			with(lab(1, 8, pool("w", 1, 0)), func(p *problem) { p.Hosts[0].Used.Memory = 9 * GiB }), "w-1",
		},
		"affinity follows, and anti-affinity shuns": {
			with(lab(2, 64, pool("cache", 2, 2), pool("db", 1, 8), pool("job", 2, 2)), func(p *problem) {
				p.Groups[0].Affinity, p.Groups[2].AntiAffinity = []placement.Peer{{Group: "db"}}, []placement.Peer{{Group: "db"}}
			}), "cache-1 cache-2 db-1 | job-1 job-2",
		},
		"a freed name is used again, and the others keep theirs": {
			with(lab(3, 32, pool("w", 3, 8)), func(p *problem) { p.Current = map[string]string{"w-1": "pve3", "w-3": "pve1"} }), "w-3 | w-2 | w-1",
		},
		"a VM on its way out leaves its room": {
			with(lab(1, 8, pool("w", 1, 8)), func(p *problem) { p.Current = map[string]string{"old-1": "pve1"} }), "w-1",
		},
		"tolerating a failure keeps one host free enough, however that spreads": {
			with(lab(3, 16, pool("big", 1, 16), pool("w", 2, 4)), func(p *problem) { p.TolerateHostFailures = 1 }), "big-1 | w-1 w-2 |",
		},
		"three control planes on three hosts can tolerate a failure": {
			with(lab(3, 8, pool("cp", 3, 4)), func(p *problem) { p.TolerateHostFailures = 1 }), "cp-1 | cp-2 | cp-3",
		},
	} {
		t.Run(name, func(t *testing.T) {
			plan, refusal := solve(t, c.problem)
			if refusal != nil {
				t.Fatal(refusal)
			}
			if got := layoutOf(plan); got != c.want || len(plan.Warnings) > 0 {
				t.Errorf("got %q with warnings %v, want %q and none", got, plan.Warnings, c.want)
			}
		})
	}
}

func TestWhatIsAmissStaysWithAWarning(t *testing.T) {
	t.Parallel()
	type problem = placement.Problem
	for want, change := range map[string]func(*problem){
		"w-1 and w-2 stay on pve1, which is offline":                      func(p *problem) { p.Hosts[0] = placement.Host{Name: "pve1", Offline: true} },
		"w-1 and w-2 stay on pve1, which is excluded":                     func(p *problem) { p.Hosts[0].Excluded = true },
		"w-1 and w-2 stay on pve1, which is over-full by 4 GiB of memory": func(p *problem) { p.Hosts[0].Used.Memory = 20 * GiB },
		"w-1 and w-2 stay on pve1, above the limit of 1 for each host":    func(p *problem) { p.Groups[1].Limits.MaxPerHost = 1 },
		"w-2 stays on pve1, although it is pinned to pve2":                func(p *problem) { p.Groups[1].Pins = map[string]string{"w-2": "pve2"} },
		"db-1 stays on pve2, which lacks the bridge vmbr1":                func(p *problem) { p.Groups[0].Bridges = []string{"vmbr1"} },
		"db-1 stays on pve2, where there is no VM of w": func(p *problem) {
			p.Groups[0].Affinity, p.Groups[1].Count = []placement.Peer{{Group: "w"}}, 2
		},
		"losing pve1 would leave no room for w-2, although one host failure is to be tolerated": func(p *problem) {
			p.TolerateHostFailures, p.Groups[1].Count, p.Hosts[1].Used.Memory = 1, 2, 16*GiB
		},
	} {
		p := lab(2, 32, pool("db", 1, 8), pool("w", 3, 8))
		p.Current = map[string]string{"w-1": "pve1", "w-2": "pve1", "db-1": "pve2"}
		plan, refusal := solve(t, with(p, change))
		if refusal != nil {
			t.Errorf("%s: %v", want, refusal)
		} else if len(plan.Warnings) != 1 || plan.Warnings[0].Message != want {
			t.Errorf("got %q, want %q", plan.Warnings, want)
		}
	}
}

func TestRelaxedControlPlanesAreToldWhatALossCosts(t *testing.T) {
	t.Parallel()
	p := lab(2, 12, pool("cp", 3, 4), pool("w", 1, 8))
	p.ControlPlanes.MaxPerHost = 2
	plan, _ := solve(t, p)
	if len(plan.Warnings) != 1 || plan.Warnings[0].Constraint != placement.Quorum || !strings.Contains(plan.Warnings[0].Message, "losing pve1 would leave 1 of 3") {
		t.Errorf("warnings: %q", plan.Warnings)
	}
	var got []string
	for _, loss := range plan.HostLoss {
		got = append(got, fmt.Sprint(loss.Host, " ", loss.KeepsQuorum, loss.NoRoom))
	}
	if want := []string{"pve1 false [cp-1 cp-3]", "pve2 true [w-1]"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSharedStorageCountsOnce(t *testing.T) {
	t.Parallel()
	p := lab(3, 32, pool("w", 3, 1))
	p.Groups[0].Size.Storage = map[string]int64{"ceph": 40 * GiB}
	p.SharedStorage = []placement.SharedStorage{{Name: "ceph", Capacity: 130 * GiB, Used: 10 * GiB}}
	if plan, _ := solve(t, p); plan.SharedStorage["ceph"].Free() != 0 {
		t.Errorf("got %+v, want ceph just full", plan.SharedStorage)
	}
	p.SharedStorage[0].Used += GiB
	if _, refusal := solve(t, p); refusal == nil || refusal.Resource != "storage ceph" || refusal.Suggestions[0].Change != "1 GiB more on ceph" {
		t.Errorf("got %v, want a refusal over ceph", refusal)
	}
}

func TestSolveLeavesTheProblemAlone(t *testing.T) {
	t.Parallel()
	build := func() placement.Problem {
		p := withRacks(lab(2, 8, pool("w", 5, 4), pool("cp", 3, 1)), "a", "b")
		p.Groups[0].Pins, p.Groups[0].Limits.MaxPerDomain = map[string]string{"w-5": "pve1"}, map[string]int{"rack": 2}
		p.Current = map[string]string{"w-1": "pve2"}
		slices.Reverse(p.Hosts)
		return p
	}
	p := build()
	if _, refusal := solve(t, p); refusal == nil {
		t.Fatal("want a refusal, whose explanation tries many variants")
	}
	if got, want := fmt.Sprint(p), fmt.Sprint(build()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// endingContext is cancelled after it has been asked a number of times.
type endingContext struct {
	context.Context
	looks *int
}

func (c endingContext) Err() error {
	if *c.looks--; *c.looks < 0 {
		return context.Canceled
	}
	return nil
}

func TestAContextEndsASearchWhateverTheBudget(t *testing.T) {
	t.Parallel()
	looks := 10
	ctx := endingContext{t.Context(), &looks}
	plan, err := placement.Solve(ctx, planted(1, 40, 6, 1_000_000).on(40), placement.Options{Budget: math.MaxInt64})
	if plan != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, %v", plan, err)
	}
}

func TestCheckCatchesEachBreach(t *testing.T) {
	t.Parallel()
	type problem = placement.Problem
	good := map[string]string{"cp-1": "pve1", "cp-2": "pve2", "w-1": "pve1", "w-2": "pve1"}
	for want, breach := range map[string]func(p *problem, plan map[string]string){
		"w-1 has no host":                         func(_ *problem, plan map[string]string) { delete(plan, "w-1") },
		`w-1 is on "pve9"`:                        func(_ *problem, plan map[string]string) { plan["w-1"] = "pve9" },
		"x-1 is placed, but is in no group":       func(_ *problem, plan map[string]string) { plan["x-1"] = "pve1" },
		"cp-2 is one of 2 on pve1":                func(_ *problem, plan map[string]string) { plan["cp-2"] = "pve1" },
		"w-1 is moved from pve2 to pve1":          func(p *problem, _ map[string]string) { p.Current = map[string]string{"w-1": "pve2"} },
		"but is pinned to pve2":                   func(p *problem, _ map[string]string) { p.Groups[1].Pins = map[string]string{"w-1": "pve2"} },
		"needing 20 GiB of memory, but has 19":    func(p *problem, _ map[string]string) { p.Hosts[0].Reserve.Memory = 13 * GiB },
		"needing 6 vCPUs, but has 5":              func(p *problem, _ map[string]string) { p.Hosts[0].Used.CPU = 59 },
		"needing 2 GiB of ssd":                    func(p *problem, _ map[string]string) { p.Groups[1].Size.Storage = map[string]int64{"ssd": GiB} },
		"cp-2 is on pve2, where group cp may not": func(p *problem, _ map[string]string) { p.Hosts[1].Offline = true },
		"w-1 is on pve1, where group w may not":   func(p *problem, _ map[string]string) { p.Groups[1].Bridges = []string{"vmbr1"} },
		"one of 2 in rack a":                      func(p *problem, _ map[string]string) { p.ControlPlanes.MaxPerDomain = map[string]int{"rack": 1} },
		"against their anti-affinity":             func(p *problem, _ map[string]string) { p.Groups[0].AntiAffinity = []placement.Peer{{Group: "w"}} },
		"cp-2 is on pve2, away from group w":      func(p *problem, _ map[string]string) { p.Groups[0].Affinity = []placement.Peer{{Group: "w"}} },
		"w-1 has nowhere to go if pve1 is lost":   func(p *problem, _ map[string]string) { p.TolerateHostFailures = 1 },
	} {
		p, plan := withRacks(lab(2, 32, pool("cp", 2, 4), pool("w", 2, 8)), "a", "a"), &placement.Plan{Assignments: maps.Clone(good)}
		if err := placement.Check(p, plan); err != nil {
			t.Fatal(err)
		}
		breach(&p, plan.Assignments)
		if err := placement.Check(p, plan); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
