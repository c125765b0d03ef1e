package plan_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/cluster/spec"
)

// The stories are the same in every run, unless -rapid.seed names others.
func init() {
	for name, value := range map[string]string{"rapid.checks": "2000", "rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// Edits, faults and applies that are cut short follow each other in any order. The
// model fails the test if a removal costs etcd its quorum, or etcd is bootstrapped twice.
func TestNoStoryLosesQuorumOrStrandsAVolume(t *testing.T) {
	if testing.Short() {
		must(t, flag.Set("rapid.checks", "200"))
	}
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		_, err := m.apply()
		must(t, err)
		somebody := func() *machine { return rapid.SampledFrom(m.machines).Draw(t, "machine") }
		somePool := func() *spec.Pool { return m.pool(rapid.IntRange(0, 1).Draw(t, "pool")) }
		happenings := []func(){
			func() { somePool().Count = rapid.IntRange(1, 5).Draw(t, "count") },
			func() { somePool().Skip = []int{rapid.IntRange(1, 3).Draw(t, "skip")} },
			func() { somePool().Name += "x" },
			func() { pool := somePool(); pool.NamePattern = fmt.Sprintf("%s%d-{index}", pool.Name, m.lastVMID) },
			func() { somePool().Memory = spec.Size(rapid.IntRange(4, 8).Draw(t, "memory")) * spec.GiB },
			func() { m.volumes = append(m.volumes, somebody().vm.Ref.Host) },
			func() { somebody().running = false },
			func() { somebody().dead = true },
			func() {
				if gone := somebody(); len(m.machines) > 1 && gone.vm.Marker.Node != m.members[0] {
					m.machines = slices.DeleteFunc(m.machines, func(c *machine) bool { return c == gone })
				}
			},
		}
		for range 3 {
			for range rapid.IntRange(1, 3).Draw(t, "happenings") {
				happenings[rapid.IntRange(0, len(happenings)-1).Draw(t, "what")]()
			}
			m.checkApply(t)
		}
	})
}

func (m *model) checkApply(t *rapid.T) {
	in, reachable := m.observe(), m.reachable()
	p, err := plan.Apply(context.Background(), in)
	if err != nil {
		t.Log("refused:", err)
		return
	}
	t.Log(tasks(p))
	for _, step := range p.Steps {
		if !slices.ContainsFunc(p.Tasks, func(task plan.Task) bool { return slices.ContainsFunc(task.Steps, step.SameObject) }) {
			t.Fatalf("no task does %q", step)
		}
	}
	if run, done, err := p.Approve(p); err != nil || len(done) > 0 || len(run.Tasks) != len(p.Tasks) {
		t.Fatalf("the plan does not approve itself: %v", err)
	}
	if rapid.Bool().Draw(t, "killed") {
		m.run(in, p, rapid.IntRange(0, len(p.Tasks)).Draw(t, "tasks done"))
		return
	}
	if !m.run(in, p, len(p.Tasks)) {
		return
	}
	if m.reachable() < reachable {
		t.Fatalf("a volume on one of %q has lost its last worker", m.volumes)
	}
	if again, err := plan.Apply(context.Background(), m.observe()); !p.Partial && (err != nil || len(again.Steps) > 0) {
		t.Fatalf("a second plan gives %+v, %v", again, err)
	}
}
