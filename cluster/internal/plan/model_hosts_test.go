package plan_test

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/internal/lists"
)

func (m *machine) keptOff() bool { return m.vm.Marker.Stopped || m.vm.Marker.Maintenance != "" }

// mark leaves the VM of an earlier observation as it was.
func (m *machine) mark(edit func(*marker.Marker)) {
	m.vm = new(*m.vm)
	edit(&m.vm.Marker)
}

func (m *model) isClosed(host string) bool {
	return slices.Contains(m.evacuated, host) || slices.ContainsFunc(m.machines, func(c *machine) bool { return c.vm.Marker.Maintenance == host })
}

func (m *model) switchPower(op plan.Op, c *machine) bool {
	switch op {
	case plan.BeginMaintenance:
		c.mark(func(k *marker.Marker) { k.Maintenance = m.host })
	case plan.EndMaintenance:
		c.mark(func(k *marker.Marker) { k.Maintenance = "" })
	case plan.BeginStop, plan.EndStop:
		c.mark(func(k *marker.Marker) { k.Stopped = op == plan.BeginStop })
	case plan.SwitchOff:
		if c.running = false; !c.keptOff() {
			m.t.Fatalf("%s is shut down, and nothing keeps it off", c.vm.Marker.Node)
		}
	case plan.SwitchOn, plan.Start, plan.Reboot:
		c.running = true
	}
	return true
}

func (m *model) doToHost(op plan.Op, step change.Step) {
	switch op {
	case plan.CloseHost, plan.OpenHost:
		if m.evacuated = lists.Filter(m.evacuated, func(host string) bool { return host != step.Name }); op == plan.CloseHost {
			m.evacuated = append(m.evacuated, step.Name)
		}
		for _, c := range m.machines {
			c.mark(func(k *marker.Marker) { k.Evacuated = m.evacuated })
		}
	case plan.MoveVolumes:
		i, err := strconv.Atoi(strings.TrimPrefix(step.Name, "shop/db-"))
		must(m.t, err)
		m.volumes[i] = step.Fields[0].To
		if !slices.ContainsFunc(m.machines, func(c *machine) bool { return c.up() && !c.vm.Marker.ControlPlane && c.vm.Ref.Host == m.volumes[i] }) {
			m.t.Fatalf("%s moves to %s, where no worker runs", step.Name, m.volumes[i])
		}
	}
}

// plan plans a command such as "drain pve1".
func (m *model) plan(command string, in plan.Input) (*plan.Plan, error) {
	verb, name, _ := strings.Cut(command, " ")
	switch m.host = name; verb {
	case "drain", "force-drain":
		return plan.DrainHost(in, name, verb != "drain")
	case "resume":
		return plan.ResumeHost(in, name)
	case "evacuate":
		return plan.Evacuate(context.Background(), in, name)
	case "stop":
		return plan.StopCluster(in)
	case "start":
		return plan.StartCluster(in)
	case "reboot":
		return plan.RebootNode(in, name)
	case "replace":
		return plan.Replace(context.Background(), in, name)
	}
	return plan.Apply(context.Background(), in)
}

// command plans one, and runs all of it.
func (m *model) command(command string) error {
	in := m.observe()
	p, err := m.plan(command, in)
	if err == nil && !m.run(in, p, len(p.Tasks)) {
		err = errStuck
	}
	return err
}
