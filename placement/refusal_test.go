package placement_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kubepve/kubepve/placement"
)

func TestCountingRefusesWithoutSearchAndSaysWhy(t *testing.T) {
	t.Parallel()
	type problem = placement.Problem
	halves := lab(50, 64)
	for i := range 51 {
		g := pool(fmt.Sprint("g", i), 1, 33)
		g.Size.Memory += int64(i) << 20
		halves.Groups = append(halves.Groups, g)
	}
	for _, c := range []struct {
		problem    problem
		constraint placement.Constraint
		reason     string
		fit        int
		suggestion string
	}{
		{
			with(lab(2, 32, pool("w", 1, 8)), func(p *problem) { p.Hosts[0].Offline, p.Hosts[1].Offline = true, true }),
			placement.HostOnline, "no host is online (0 of 2: pve1 and pve2)", 0, "pve1 back online",
		},
		{
			withMemory(lab(3, 32, pool("cp", 3, 4)), 3), placement.ControlPlaneLimit,
			"3 new control planes need a place, at most 1 for each host, and only 2 hosts can take one", 2, "1 GiB more memory on pve1",
		},
		{
			lab(1, 32, pool("cp", 3, 4)), placement.ControlPlaneLimit,
			"3 new control planes need a place, at most 1 for each host, and only 1 host can take one", 1, "up to 3 control planes for each host",
		},
		{
			lab(3, 32, pool("cp", 3, 4), pool("w", 12, 8)), placement.Capacity,
			"the new VMs need 108 GiB of memory, and the hosts have 96 GiB free", 12, "20 GiB more memory on pve1",
		},
		{
			with(withRacks(lab(3, 32, pool("w", 5, 4)), "a", "a", "b"), func(p *problem) { p.Groups[0].Limits.MaxPerDomain = map[string]int{"rack": 2} }),
			placement.GroupLimit, "5 new VMs of w need a place, at most 2 for each rack, and there is room for 4", 4, "up to 3 VMs of w for each rack",
		},
		{
			halves, placement.Capacity,
			"51 new VMs need 33 GiB of memory or more each, and the hosts have room for 50 of that size", 50, "",
		},
		{
			withMemory(lab(2, 0, pool("db", 1, 24)), 16, 20), placement.Capacity,
			"no host has room for db-1 (24 GiB of memory and 2 vCPUs): pve2 has 20 GiB of memory free and pve1 has 16 GiB of memory free", 0, "4 GiB more memory on pve2",
		},
		{
			with(lab(2, 32, pool("w", 2, 8)), func(p *problem) { p.Hosts[1].Excluded, p.Groups[0].Pins = true, map[string]string{"w-1": "pve2"} }),
			placement.HostAllowed, "no host suits w-1, which is pinned to pve2: pve2 is excluded", 1, "pve2 no longer excluded",
		},
		{
			with(lab(2, 32, pool("w", 5, 8)), func(p *problem) { p.TolerateHostFailures = 1 }), placement.HostFailure,
			"the loss of pve1 cannot be tolerated: the new or displaced VMs need 40 GiB of memory, and the other hosts have 32 GiB free", 4, "8 GiB more memory on each host",
		},
	} {
		_, err := placement.Solve(t.Context(), c.problem, placement.Options{Budget: 1})
		r, ok := errors.AsType[*placement.Refusal](err)
		if !ok || !r.Proved || r.Constraint != c.constraint || r.Reason != c.reason || r.Fit != c.fit {
			t.Errorf("got %#v\nwant %s: %s, and %d to fit", err, c.constraint, c.reason, c.fit)
		} else if c.suggestion != "" && r.Suggestions[0].Change != c.suggestion {
			t.Errorf("got %v\nwant first %q", r, c.suggestion)
		}
	}
}

func TestASuggestionOfFewerVMsTellsAllThatItTakes(t *testing.T) {
	t.Parallel()
	type problem = placement.Problem
	existing := func(memory int64) problem {
		return with(lab(2, 16, pool("w", 2, memory), pool("s", 1, 1)), func(p *problem) {
			p.TolerateHostFailures, p.Current = 1, map[string]string{"w-1": "pve1", "w-2": "pve2"}
		})
	}
	pinned := func(count int, pins map[string]string) problem {
		return with(withMemory(lab(2, 0, pool("w", count, 8)), 8, 4), func(p *problem) { p.Groups[0].Pins = pins })
	}
	for want, p := range map[string]problem{
		"1 VM fewer in s (but losing pve1 would still leave no room for w-1)": existing(12),
		"1 VM fewer in s":                             existing(8),
		"1 VM fewer in w and its pin removed":         pinned(2, map[string]string{"w-2": "pve2"}),
		"2 VMs fewer in w and the pin of w-3 removed": pinned(3, map[string]string{"w-3": "pve2"}),
	} {
		if _, r := solve(t, p); r == nil || r.Suggestions[len(r.Suggestions)-1].Change != want {
			t.Errorf("got %v\nwant last %q", r, want)
		}
	}
}

func TestARefusalBySearchNamesTheKindOfRule(t *testing.T) {
	t.Parallel()
	apart := lab(2, 16, pool("a", 3, 8), pool("b", 1, 8))
	apart.Groups[0].AntiAffinity = []placement.Peer{{Group: "b"}}
	together := lab(2, 16, pool("a", 3, 8))
	together.Groups[0].Affinity = []placement.Peer{{Group: "a"}}
	for want, p := range map[placement.Constraint]placement.Problem{
		placement.AntiAffinity: apart,
		placement.Affinity:     together,
		placement.Capacity:     lab(2, 10, pool("a", 2, 7), pool("b", 1, 4)),
	} {
		if _, r := solve(t, p); r == nil || !r.Proved || r.Constraint != want || !strings.Contains(r.Reason, " GiB free") {
			t.Errorf("got %#v, want %s with figures", r, want)
		}
	}
}

func TestAnExhaustedBudgetIsNoProof(t *testing.T) {
	t.Parallel()
	_, err := placement.Solve(t.Context(), planted(1, 10, 3, 100).on(10), placement.Options{Budget: 1})
	if r, ok := errors.AsType[*placement.Refusal](err); !ok || r.Proved || !strings.Contains(r.Error(), "budget ran out") {
		t.Errorf("got %v", err)
	}
}

func TestNoHostNeedsLessMemoryThanIsSuggested(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		d := dice{t}
		p := lab(3, 0, pool("a", d.between(1, 3), int64(d.between(2, 9))), pool("b", d.between(1, 3), int64(d.between(2, 9))))
		withMemory(p, int64(d.between(4, 12)), int64(d.between(4, 12)), int64(d.between(4, 12)))
		_, refusal := solve(t, p)
		if refusal == nil {
			return
		}
		var more int64
		if _, err := fmt.Sscanf(refusal.Suggestions[0].Change, "%d GiB more memory on", &more); err != nil {
			t.Fatalf("%v: %v", refusal, err)
		}
		for i := range p.Hosts {
			p.Hosts[i].Capacity.Memory += more*GiB - 1
			if plan, _ := solve(t, p); plan != nil {
				t.Fatalf("%v\nbut a byte less on %s will do", refusal, p.Hosts[i].Name)
			}
			p.Hosts[i].Capacity.Memory -= more*GiB - 1
		}
	})
}

func TestBadInputIsRefusedByName(t *testing.T) {
	t.Parallel()
	type problem = placement.Problem
	for want, spoil := range map[string]func(*problem){
		"groups[0].memory: group w: memory is -1, and must not be negative": func(p *problem) { p.Groups[0].Size.Memory = -1 },
		"groups[0].count: group w: count is -1":                             func(p *problem) { p.Groups[0].Count = -1 },
		"hosts[1].used.storage.ssd: host pve2":                              func(p *problem) { p.Hosts[1].Used.Storage = map[string]int64{"ssd": -5} },
		"hosts[0].memory: host pve1: memory is 9223372036854775807":         func(p *problem) { p.Hosts[0].Capacity.Memory = math.MaxInt64 },
		"groups[0]: with group w the VMs need over 1 EiB of memory":         func(p *problem) { p.Groups[0].Size.Memory = placement.MaxBytes },
		"hosts[1].name: there is more than one host named pve1":             func(p *problem) { p.Hosts[1].Name = "pve1" },
		"groups[1].name: there is more than one group named w":              func(p *problem) { p.Groups = append(p.Groups, p.Groups[0]) },
		"the VM name w-2 is already taken in group w":                       func(p *problem) { p.Groups = append(p.Groups, placement.Group{Name: "x", VMs: []string{"w-2"}}) },
		"at most 20000 can be handled":                                      func(p *problem) { p.Groups[0].Count = math.MaxInt },
		"hosts: there are 2001 hosts":                                       func(p *problem) { p.Hosts = make([]placement.Host, placement.MaxHosts+1) },
		"cpuOvercommit: the CPU overcommit is NaN":                          func(p *problem) { p.CPUOvercommit = math.NaN() },
		`hosts[0].used.storage.sdd: host pve1: it has no storage "sdd"`:     func(p *problem) { p.Hosts[0].Used.Storage = map[string]int64{"sdd": GiB} },
		"hosts[0].reserve.storage.ceph: host pve1: storage ceph is shared; count this in its sharedStorage[].used": func(p *problem) {
			p.SharedStorage = []placement.SharedStorage{{Name: "ceph"}}
			p.Hosts[0].Reserve.Storage = map[string]int64{"ceph": GiB}
		},
		"it can be 0 or 1":                                        func(p *problem) { p.TolerateHostFailures = 2 },
		`strategy: there is no strategy "tight"`:                  func(p *problem) { p.Strategy = "tight" },
		`current.w-1: w-1 is on "pve9"`:                           func(p *problem) { p.Current = map[string]string{"w-1": "pve9"} },
		"w-7 is pinned, but is not one of its VMs":                func(p *problem) { p.Groups[0].Pins = map[string]string{"w-7": "pve1"} },
		`no host "pve9"; the hosts are pve1 and pve2`:             func(p *problem) { p.Groups[0].Hosts = []string{"pve9"} },
		`groups[0].affinity[0]: group w: there is no group "db"`:  func(p *problem) { p.Groups[0].Affinity = []placement.Peer{{Group: "db"}} },
		"needs that label on every host; add it to pve1 and pve2": func(p *problem) { p.ControlPlanes.MaxPerDomain = map[string]int{"rack": 1} },
	} {
		_, err := placement.Solve(t.Context(), with(lab(2, 32, pool("w", 2, 8)), spoil), quick)
		if input, ok := errors.AsType[*placement.InputError](err); !ok || !strings.Contains(input.Field+": "+input.Message, want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheLargestSizesDoNotOverflow(t *testing.T) {
	t.Parallel()
	p := lab(16, placement.MaxBytes/GiB, pool("w", 4, placement.MaxBytes/GiB/4))
	p.CPUOvercommit, p.TolerateHostFailures = 1000, 1
	for i := range p.Hosts {
		p.Hosts[i].Capacity.CPU = placement.MaxCPU
	}
	p.Hosts[0].Used.Memory, p.Hosts[0].Reserve.Memory = placement.MaxBytes, placement.MaxBytes
	if plan, refusal := solve(t, p); refusal != nil || len(plan.Hosts[0].VMs) > 0 {
		t.Errorf("got %+v, %v", plan, refusal)
	}
}
