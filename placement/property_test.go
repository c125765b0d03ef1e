package placement_test

import (
	"context"
	"errors"
	"flag"
	"maps"
	"os"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kubepve/kubepve/placement"
)

// TestMain seeds the properties. To explore further, pass -rapid.seed=0 and a
// larger -rapid.checks.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// quick is ample for the problems that the properties draw.
var quick = placement.Options{Budget: 20_000_000}

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	rapid.TB
	Context() context.Context
}

// solve returns a plan that passes Check, or a refusal.
func solve(t tester, p placement.Problem) (*placement.Plan, *placement.Refusal) {
	t.Helper()
	plan, err := placement.Solve(t.Context(), p, quick)
	if refusal, ok := errors.AsType[*placement.Refusal](err); ok && plan == nil {
		return nil, refusal
	}
	if err != nil {
		t.Fatalf("Solve: %v", err)
	}
	if err := placement.Check(p, plan); err != nil {
		t.Fatalf("the plan %v fails Check: %v\n%+v", plan.Assignments, err, p)
	}
	return plan, nil
}

func TestEveryPlanPassesCheckAndEverySuggestionGivesOne(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := drawProblem(t, medium)
		plan, refusal := solve(t, p)
		if plan != nil {
			if len(plan.Assignments) != len(allVMs(p)) {
				t.Fatalf("placed %d of %d VMs", len(plan.Assignments), len(allVMs(p)))
			}
			return
		}
		missing := 0
		for _, s := range refusal.Short {
			missing += s.Wanted - s.Fit
		}
		if refusal.Reason == "" || refusal.Constraint == "" || missing == 0 || refusal.Fit+missing != len(allVMs(p)) {
			t.Fatalf("the refusal does not add up: %#v", refusal)
		}
		if refusal.Fit > 0 && len(refusal.Suggestions) == 0 {
			t.Fatalf("no suggestion: %v", refusal)
		}
		for _, s := range refusal.Suggestions {
			if _, again := solve(t, s.Problem); again != nil {
				t.Fatalf("with %s: %v", s.Change, again)
			}
		}
	})
}

func TestSolveAgreesWithBruteForce(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := drawProblem(t, tiny)
		want := bruteForce(p)
		plan, refusal := solve(t, p)
		switch {
		case plan == nil && (want != nil || !refusal.Proved):
			t.Fatalf("brute force reaches %v, but: %v\n%+v", want, refusal, p)
		case plan != nil && !slices.Equal(unevenness(p, plan.Assignments), want):
			t.Fatalf("%v has unevenness %v, and brute force reaches %v\n%+v", plan.Assignments, unevenness(p, plan.Assignments), want, p)
		}
	})
}

func TestHostLossStrandsNoMoreVMsThanItMust(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := drawProblem(t, tiny)
		plan, _ := solve(t, p)
		if plan == nil {
			return
		}
		for _, loss := range plan.HostLoss {
			vms := vmsOn(plan.Assignments, loss.Host)
			if len(loss.Failover)+len(loss.NoRoom) != len(vms) {
				t.Fatalf("%+v does not account for %v", loss, vms)
			}
			for subset := range 1 << len(vms) {
				var saved []string
				for i, vm := range vms {
					if subset>>i&1 == 1 {
						saved = append(saved, vm)
					}
				}
				if len(saved) == len(loss.Failover)+1 && canFailOver(p, plan.Assignments, loss.Host, saved) {
					t.Fatalf("%+v, but %v could be saved", loss, saved)
				}
			}
		}
	})
}

func TestInputOrderDoesNotMatter(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := drawProblem(t, medium)
		shuffled := p
		shuffled.Hosts = rapid.Permutation(p.Hosts).Draw(t, "hosts")
		shuffled.Groups = rapid.Permutation(p.Groups).Draw(t, "groups")
		plan, refusal := solve(t, p)
		otherPlan, otherRefusal := solve(t, shuffled)
		if !reflect.DeepEqual(plan, otherPlan) || !reflect.DeepEqual(refusal, otherRefusal) {
			t.Fatalf("%+v %v\nbecame\n%+v %v", plan, refusal, otherPlan, otherRefusal)
		}
	})
}

func TestExistingVMsStayThroughGrowthShrinkingAndDrift(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		d, p := dice{t}, drawProblem(t, medium)
		for range 4 {
			plan, refusal := solve(t, p)
			if refusal != nil {
				if len(newVMs(p)) == 0 {
					t.Fatalf("nothing is new, yet: %v", refusal)
				}
				return
			}
			for vm, host := range p.Current {
				if plan.Assignments[vm] != host && !slices.Contains(plan.Removed, vm) {
					t.Fatalf("%s went from %s to %q", vm, host, plan.Assignments[vm])
				}
			}
			p.Current = maps.Clone(plan.Assignments)
			g, h := &p.Groups[d.between(0, len(p.Groups)-1)], &p.Hosts[d.between(0, len(p.Hosts)-1)]
			g.Count, g.Pins = max(g.Count+d.between(-2, 2), 0), nil
			h.Used.Memory, h.Offline = d.gibibytes(0, 24), d.oneIn(4)
		}
	})
}

func TestTheMethodsForLargeProblemsAreRightOnSmallOnes(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := drawProblem(t, scale{hosts: 5, groups: 4, vms: 12})
		plan, refusal := solve(t, p)
		infeasible, other := placement.WithoutTreeSearch(t.Context(), p)
		if infeasible && plan != nil {
			t.Fatalf("proved infeasible, but %v is a plan\n%+v", plan.Assignments, p)
		}
		if other == nil {
			return
		}
		if err := placement.Check(p, other); err != nil || refusal != nil && refusal.Proved {
			t.Fatalf("%v: Check says %v, and Solve %v\n%+v", other.Assignments, err, refusal, p)
		}
	})
}
