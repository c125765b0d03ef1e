package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
)

// resumeCommand returns the command line that ends the maintenance of all hosts.
func (p *planner) resumeCommand() string {
	var commands []string
	for _, host := range p.InMaintenance() {
		commands = append(commands, p.want.Commands.Plugin("host resume", host))
	}
	return strings.Join(commands, " && ")
}

// checkSwitchedOn refuses a plan that needs Kubernetes, while that is off on purpose.
func (p *planner) checkSwitchedOn() error {
	switch hosts := p.InMaintenance(); {
	case p.Stopped():
		return fmt.Errorf("cluster %s is stopped, and is left as it is; to start it: %s", p.file.Name, p.want.Commands.Plugin("start"))
	case p.KubeErr != nil && len(hosts) > 0 && !p.quorumOnceStarted(lists.Filter(p.Nodes, func(n *state.Node) bool { return !n.KeptOff() })):
		return fmt.Errorf("cluster %s is down for the maintenance of %s, and is left as it is; to end that: %s", p.file.Name, words.List(hosts, "and"), p.resumeCommand())
	}
	return nil
}

// quorumOnceStarted reports whether most control planes run once nodes are started.
func (p *planner) quorumOnceStarted(nodes []*state.Node) bool {
	planes := lists.Filter(state.ControlPlanes(p.Nodes), (*state.Node).Exists)
	running := lists.Filter(planes, func(n *state.Node) bool { return n.VM != nil && (n.Running || slices.Contains(nodes, n)) })
	return len(running) > len(planes)/2
}

// warnOfMaintenance takes the place of a step for a node that is kept off.
func (p *planner) warnOfMaintenance(n *state.Node, d state.Diff) {
	waiting := ""
	// Its cordon and its onboot option differ because of the maintenance itself.
	differs := slices.ContainsFunc(d.VM.Fields, func(f change.Field) bool { return f.Path != "vm.onboot" })
	if n.Want == nil || d.Replace != "" || d.Unseen || differs {
		waiting = ", although the file asks for changes to it"
	}
	p.Warn("%s is left as it is%s, because host %s is in maintenance", n.Name(), waiting, n.Maintenance())
}

// checkMaintenance refuses steps that could only wait in vain for the nodes that are kept off.
func (p *planner) checkMaintenance() {
	off := lists.Filter(p.Nodes, func(n *state.Node) bool { return n.KeptOff() && n.Host != p.evacuating })
	if len(off) == 0 {
		return
	}
	refuse := func(what string, off []*state.Node) {
		p.Refuse("", "%s during the maintenance of %s; first run: %s", what, state.Names(off), p.resumeCommand())
	}
	if len(p.stepsOf(change.Kubernetes)) > 0 {
		refuse("Kubernetes is not upgraded", off)
	}
	planes, workers := state.ControlPlanes(off), lists.Filter(off, (*state.Node).Worker)
	for _, step := range p.stepsOf(change.Node, change.Create, change.Update, change.Replace) {
		switch n := p.Node(step.Name); {
		case step.Action != change.Update:
			if n.Want.Role == spec.ControlPlane && len(planes) > 0 {
				refuse(n.Name()+" cannot join etcd, which takes no new member while one is down,", planes)
			}
		case n.Healthy() != nil:
			// It is down already, and waits for no turn.
		case n.ControlPlane() && len(planes) > 0 && (step.Reboots || len(p.Diffs[n.ID].Changes.Changes) > 0):
			refuse(n.Name()+" is not disturbed", planes)
		case n.Worker() && step.Reboots && len(workers) >= p.file.Rollout.MaxUnavailable:
			refuse(fmt.Sprintf("spec.rollout.maxUnavailable is %d, so no other worker is rebooted", p.file.Rollout.MaxUnavailable), workers)
		}
	}
	if len(p.stepsOf(change.Addon, change.Update)) > 0 {
		p.Warn("a DaemonSet that tolerates every taint cannot finish an update during the maintenance of %s", state.Names(off))
	}
}

// isEvacuated reports whether a host was emptied for good, or is by this plan.
func (p *planner) isEvacuated(host string) bool {
	return host != "" && host == p.evacuating || slices.Contains(state.Evacuated(p.Nodes), host)
}

// whyClosed says why a host that is fit for new VMs gets none, or is empty.
func (p *planner) whyClosed(host string) string {
	switch {
	case host == p.evacuating:
		return "host " + host + " is being emptied, and gets no new VM"
	case p.isEvacuated(host):
		return fmt.Sprintf("host %s gets no new VM, because it was evacuated; to use it again: %s", host, p.want.Commands.Plugin("host resume", host))
	case slices.Contains(p.InMaintenance(), host):
		return "host " + host + " gets no new VM, because it is in maintenance"
	}
	return ""
}
