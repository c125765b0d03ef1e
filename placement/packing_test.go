package placement_test

import (
	"strings"
	"testing"

	"github.com/kubepve/kubepve/placement"
)

func mustPlace(t *testing.T, name string, p placement.Problem) {
	t.Helper()
	plan, err := placement.Solve(t.Context(), p, placement.Options{})
	if err == nil {
		err = placement.Check(p, plan)
	}
	if err != nil {
		t.Errorf("%s: %v", name, err)
	}
}

func TestPerfectFitsAreFound(t *testing.T) {
	t.Parallel()
	for _, in := range []instance{planted(1, 30, 3, 1000), planted(2, 10, 4, 100), planted(3, 4, 10, 50)} {
		mustPlace(t, in.name, in.on(in.optimum))
	}
}

// The benchmarks run all the instances. A few of each family keep this quick.
func TestPublishedInstancesFitOnTheFewestHosts(t *testing.T) {
	t.Parallel()
	for _, in := range loadInstances(t) {
		if strings.HasSuffix(in.name, "_60_3_2.vbp") {
			mustPlace(t, in.name, in.on(in.optimum))
		}
	}
}

func TestManyVMsOfFewSizesAreDecidedAtTheVeryLimit(t *testing.T) {
	t.Parallel()
	// A host holds 29+29, 29+17+17 or 17+17+17, so these need 60+20 hosts.
	mustPlace(t, "80 hosts", lab(80, 64, pool("large", 100, 29), pool("small", 120, 17)))
	if _, refusal := solve(t, lab(79, 64, pool("large", 100, 29), pool("small", 120, 17))); refusal == nil || !refusal.Proved {
		t.Errorf("79 hosts: got %v, want a proof", refusal)
	}
}

func TestALargeProblemWithEveryKindOfRuleToleratesAFailure(t *testing.T) {
	t.Parallel()
	p := datacentre(1, 60, 600, 30, 0.85)
	for i := range p.Hosts {
		p.Hosts[i].Labels = map[string]string{"rack": string(rune('a' + i%6))}
	}
	for i := range p.Groups {
		p.Groups[i].Limits = placement.Limits{MaxPerHost: 2, MaxPerDomain: map[string]int{"rack": 6}}
	}
	p.Groups[1].AntiAffinity = []placement.Peer{{Group: "pool2"}}
	p.Groups[3].Affinity = []placement.Peer{{Group: "pool4"}}
	p.TolerateHostFailures = 1
	mustPlace(t, "600 VMs", p)
}
