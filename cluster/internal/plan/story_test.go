package plan_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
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

// Edits, faults, maintenance and runs that are cut short follow each other in any order. The model
// fails the test if a removal or a drain costs etcd its quorum, etcd is bootstrapped twice, a node
// that is to stay off is started, or a VM is made on a host that is drained or evacuated.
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
			func() { m.checkMaintenance(t) },
			func() { m.checkMaintenance(t) },
			func() { m.checkEvacuation(t) },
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
	if !m.checkRun(t, in, p) {
		return
	}
	if m.reachable() < reachable {
		t.Fatalf("a volume on one of %q has lost its last worker", m.volumes)
	}
	if again, err := plan.Apply(context.Background(), m.observe()); !p.Partial && (err != nil || len(again.Steps) > 0) {
		t.Fatalf("a second plan gives %+v, %v", again, err)
	}
}

// checkRun runs some or all of a plan, and reports whether it came to its end.
func (m *model) checkRun(t *rapid.T, in plan.Input, p *plan.Plan) bool {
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
		return false
	}
	return m.run(in, p, len(p.Tasks))
}

// checkMaintenance drains or resumes a host, stops or starts the cluster, or reboots a node.
func (m *model) checkMaintenance(t *rapid.T) {
	m.host = rapid.SampledFrom(hostNames).Draw(t, "host")
	node := rapid.SampledFrom(m.machines).Draw(t, "machine").vm.Marker.Node
	command := rapid.SampledFrom([]string{"drain " + m.host, "drain " + m.host, "resume " + m.host, "stop", "start", "reboot " + node}).Draw(t, "command")
	in, had := m.observe(), m.hasQuorum()
	p, err := m.plan(command, in)
	if err != nil {
		t.Log("refused:", err)
		return
	}
	ended := m.checkRun(t, in, p)
	if had && !m.hasQuorum() && command != "stop" {
		t.Fatalf("%s costs etcd its quorum", command)
	}
	// A node that is dead is waited for every time.
	if !ended || strings.HasPrefix(command, "reboot") || slices.ContainsFunc(m.machines, func(c *machine) bool { return c.dead }) || !m.hasQuorum() && command != "stop" {
		return
	}
	if again, err := m.plan(command, m.observe()); err != nil || len(again.Steps) > 0 {
		t.Fatalf("a second %s gives %+v, %v", command, again, err)
	}
}

// checkEvacuation also runs an evacuation again that was cut short, which must then go on.
func (m *model) checkEvacuation(t *rapid.T) {
	m.host = rapid.SampledFrom(hostNames).Draw(t, "host")
	in, reachable := m.observe(), m.reachable()
	p, err := plan.Evacuate(context.Background(), in, m.host)
	if err != nil {
		t.Log("refused:", err)
		return
	}
	if !m.checkRun(t, in, p) {
		if slices.ContainsFunc(m.machines, func(c *machine) bool { return !c.up() }) || rapid.Bool().Draw(t, "given up") {
			return
		}
		must(t, m.command("evacuate "+m.host))
	}
	if slices.Contains(m.volumes, m.host) || slices.ContainsFunc(m.machines, func(c *machine) bool { return c.vm.Ref.Host == m.host }) {
		t.Fatalf("%s is not empty", m.host)
	}
	if m.reachable() < reachable {
		t.Fatalf("a volume on one of %q has lost its last worker", m.volumes)
	}
}
