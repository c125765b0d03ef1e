package plan_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/cluster/spec"
)

func tasks(p *plan.Plan) (lines []string) {
	for _, task := range p.Tasks {
		var names []string
		for _, step := range task.Steps {
			names = append(names, strings.TrimPrefix(step.Name, "lab-"))
		}
		// Every apply has these, and they change nothing.
		if len(names) > 0 && task.Op != plan.AwaitReady && task.Op != plan.Finish {
			lines = append(lines, string(task.Op)+" "+strings.Join(names, " "))
		}
	}
	return lines
}

func TestWhatAnEditLeadsTo(t *testing.T) {
	for name, test := range map[string]struct {
		edit    func(*model)
		tasks   string
		refusal string
	}{
		"none":        {func(*model) {}, "", ""},
		"more memory": {func(m *model) { m.pool(1).Memory = 8 * spec.GiB }, "update worker-1 worker-2", ""},
		"new nodes come before old ones go": {func(m *model) { m.pool(1).Name, m.pool(1).Count = "hand", 1 },
			"bring up hand-1; join hand-1; remove worker-1 worker-2", ""},
		"a dead member goes before one joins": {func(m *model) { m.machine("lab-cp-3").dead, m.pool(0).Skip = true, []int{3} },
			"remove cp-3; bring up cp-4; join cp-4", ""},
		"nodes are renamed one at a time": {func(m *model) { m.pool(1).NamePattern = "w{index}" },
			"remove worker-1; bring up worker-1; join worker-1; remove worker-2; bring up worker-2; join worker-2", ""},
		"a stopped node is started, and then updated": {func(m *model) { m.machine("lab-cp-2").running = false }, "bring up cp-2; update cp-2", ""},
		"workers go before control planes":            {func(m *model) { m.pool(0).Count, m.pool(1).Count = 2, 1 }, "remove worker-2 cp-3", ""},
		"with the API down, the control planes are updated before it is waited for": {func(m *model) {
			m.machine("lab-cp-2").dead, m.machine("lab-cp-3").dead, m.pool(0).Memory = true, true, 8*spec.GiB
		}, "update cp-1 cp-2 cp-3", ""},

		"a removal that costs the quorum": {func(m *model) { m.machine("lab-cp-1").dead, m.pool(0).Count = true, 2 }, "", "which is no quorum"},
		"a removal while Kubernetes is down": {func(m *model) {
			m.machine("lab-cp-1").dead, m.machine("lab-cp-2").dead, m.pool(1).Count = true, true, 1
		}, "", "cannot be removed safely"},
		"a removal that strands a volume": {func(m *model) {
			m.volumes, m.pool(1).Count = []string{m.machine("lab-worker-2").vm.Ref.Host}, 1
		}, "", "no node left to run the pods of shop/db-0"},
		"every control plane deleted by hand": {func(m *model) { m.machines = m.machines[3:] }, "", "bootstrapping again would give an empty cluster"},
		"another region":                      {func(m *model) { m.file.Spec.Proxmox.Region = "far" }, "", "it cannot change"},
		"a storage that is not there":         {func(m *model) { m.file.Spec.Proxmox.ISOStorage = "isos" }, "", "Proxmox has no storage isos"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel(t)
			_, err := m.apply()
			must(t, err)
			test.edit(m)
			p, err := plan.Apply(t.Context(), m.observe())
			if err != nil && test.refusal != "" && strings.Contains(err.Error(), test.refusal) {
				return
			}
			must(t, err)
			if got := strings.Join(tasks(p), "; "); got != test.tasks || test.refusal != "" {
				t.Errorf("got %q, want %q", got, test.tasks+test.refusal)
			}
		})
	}
}

func TestAnExtraDiskIsErasedOnlyIfItsNodeIsNamed(t *testing.T) {
	m := newModel(t)
	m.pool(1).ExtraDisks = []spec.Disk{{Storage: "data", Size: spec.GiB}}
	_, err := m.apply()
	must(t, err)
	m.pool(1).Count = 0
	m.eraseDisks = []string{"lab-worker-1"}
	if _, err := m.apply(); !strings.Contains(fmt.Sprint(err), "the VM of lab-worker-2 would be deleted") || strings.Contains(fmt.Sprint(err), "worker-1") {
		t.Errorf("got %v", err)
	}
	m.eraseDisks = []string{"lab-worker-1", "lab-worker-2"}
	_, err = m.apply()
	must(t, err)
}

func TestAPlanThatDoesMoreThanWasApprovedIsStale(t *testing.T) {
	m := newModel(t)
	_, err := m.apply()
	must(t, err)
	m.pool(1).Count = 3
	approved, err := plan.Apply(t.Context(), m.observe())
	must(t, err)

	m.machines = m.machines[:4]
	fresh, err := plan.Apply(t.Context(), m.observe())
	must(t, err)
	if _, _, err := approved.Approve(fresh); !errors.Is(err, change.ErrStalePlan) {
		t.Errorf("with a second node to make: %v", err)
	}

	_, err = m.apply()
	must(t, err)
	fresh, err = plan.Apply(t.Context(), m.observe())
	must(t, err)
	if run, done, err := approved.Approve(fresh); err != nil || len(run.Tasks) > 0 || len(done) != 1 {
		t.Errorf("once another run has done it: %v, %v, %v", run, done, err)
	}
}
