package plan

import (
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
)

// The ops that switch nodes off and on. A node's marker is written before it goes
// down and cleared before it comes up, so apply can mend whatever is not kept off.
const (
	// Evict drains nodes together, if etcd can spare them. EvictPastQuorum does not ask.
	Evict           Op = "evict"
	EvictPastQuorum Op = "evict past quorum"
	Cordon          Op = "cordon"
	// BeginMaintenance and BeginStop have nodes stay off, until EndMaintenance and EndStop.
	BeginMaintenance Op = "begin maintenance"
	EndMaintenance   Op = "end maintenance"
	BeginStop        Op = "begin stop"
	EndStop          Op = "end stop"
	// SwitchOff shuts workers down, and then control planes.
	SwitchOff Op = "switch off"
	// SwitchOn only starts VMs. Start begins with the control planes, and puts all back in service.
	SwitchOn Op = "switch on"
	Start    Op = "start"
	Reboot   Op = "reboot"
	// CloseHost records that a host gets no new VM, and OpenHost takes that back.
	CloseHost Op = "close the host"
	OpenHost  Op = "open the host"
)

var (
	powersOff = change.Field{Path: "vm.power", From: "running", To: "stopped"}
	powersOn  = change.Field{Path: "vm.power", From: "stopped", To: "running"}
)

// newPowerPlanner leaves out the nodes that have no VM, one of which may have the name of one that has.
func newPowerPlanner(in Input) *planner {
	p := newPlanner(in)
	p.Nodes, p.plan.seen = lists.Filter(p.Nodes, (*state.Node).Exists), &p.Cluster
	return p
}

func updateOf(n *state.Node, summary string, fields ...change.Field) change.Step {
	return change.Step{Action: change.Update, Kind: change.Node, Name: n.Name(), Summary: summary, Fields: fields}
}

// findHost returns a host of Proxmox, for a cluster that is up or once was.
func (p *planner) findHost(name string) (*state.Host, error) {
	if p.checkHost(name, ""); p.Host(name) == nil {
		return nil, p.Err()
	}
	return p.Host(name), p.checkExists()
}

func (p *planner) checkExists() error {
	if !p.Bootstrapped() && len(p.Unread) == 0 {
		return fmt.Errorf("cluster %s is not up yet; to bring it up: %s", p.file.Name, p.want.Commands.Plugin("apply"))
	}
	return nil
}

func (p *planner) nodesOn(host string) []*state.Node {
	return lists.Filter(p.Nodes, func(n *state.Node) bool { return n.Host == host })
}

// planSwitchOff adds the step of a node that is to be kept off.
func (p *planner) planSwitchOff(n *state.Node, summary string, fields ...change.Field) {
	if !n.At(marker.Joined) {
		p.Refuse("", "%s is half made or half removed; first run: %s", n.Name(), p.want.Commands.Plugin("apply"))
	}
	if n.Running {
		fields = append(fields, powersOff)
	} else {
		summary = "keep it off"
	}
	p.warnOfLock(n)
	p.step(updateOf(n, summary, fields...))
}

// DrainHost plans to shut down the nodes of a host, and to keep them off.
func DrainHost(in Input, host string, allowQuorumLoss bool) (*Plan, error) {
	p := newPowerPlanner(in)
	h, err := p.findHost(host)
	if err != nil {
		return nil, err
	}
	all := p.nodesOn(host)
	nodes := lists.Filter(all, func(n *state.Node) bool { return n.Maintenance() != host || n.Running })
	switch {
	case len(all) == 0:
		p.Warn("host %s has no node of %s, so nothing records its maintenance", host, p.file.Name)
	case slices.ContainsFunc(nodes, func(n *state.Node) bool { return n.VM == nil }):
		return nil, fmt.Errorf("host %s is offline, so %s can be neither drained nor kept off: bring the host back first", host, state.Names(nodes))
	}

	running := lists.Filter(nodes, func(n *state.Node) bool { return n.Running })
	left, voters, noQuorum := guard.QuorumWhileOff(p.Members, p.Nodes, running)
	if len(state.ControlPlanes(running)) == 0 && len(p.Members) > 0 || len(running) == 0 {
		noQuorum = nil
	}
	switch {
	case !allowQuorumLoss && noQuorum != nil:
		p.Add(noQuorum)
	case noQuorum != nil:
		p.Warn("%v", noQuorum)
	case p.KubeErr != nil && len(running) > 0:
		p.Refuse("", "%s cannot be drained: %v", state.Names(running), p.KubeErr)
	}
	waiting := p.podsLeftWaiting(running)
	for _, n := range nodes {
		summary, fields := "drain it and shut it down", []change.Field{}
		if n.Maintenance() != host {
			fields = append(fields, change.Field{Path: "maintenance", From: n.Maintenance(), To: host})
		}
		if n.ControlPlane() && n.Running && noQuorum != nil {
			fields = append(fields, change.Field{Path: "etcd", From: "has a quorum", To: "stops, and the Kubernetes API with it"})
		} else if n.ControlPlane() {
			summary += fmt.Sprintf("; etcd keeps its quorum, with %d of %d", left, voters)
		}
		if own := podsOn(n, waiting); len(own) > 0 {
			summary += "; down until the host is back, for a volume there: " + describePods(own)
		}
		p.planSwitchOff(n, summary, fields...)
	}
	if len(running) < len(p.Nodes) {
		p.warnOfDrain(running...)
	}
	p.warnOfHost(h)
	return p.finish(func() {
		if noQuorum != nil || len(running) == 0 {
			p.task(EvictPastQuorum, p.plan.Steps)
		} else {
			p.task(Evict, p.plan.Steps)
		}
		p.task(BeginMaintenance, p.plan.Steps)
		p.task(SwitchOff, p.plan.Steps)
	})
}

// warnOfHost says what else goes down with a host.
func (p *planner) warnOfHost(h *state.Host) {
	others := lists.Filter(h.Guests, func(g proxmox.Guest) bool {
		return g.State == proxmox.Running && !slices.ContainsFunc(p.Ours, func(v *state.VM) bool { return v.Ref.VMID == g.VMID })
	})
	if len(others) > 0 {
		p.Warn("beside this cluster, host %s runs %s, to which nothing is done", h.Name, words.Count(len(others), "guest"))
	}
	if left := len(lists.Filter(p.Hosts, func(other *state.Host) bool { return other.Online && other != h })); left > 0 && left <= len(p.Hosts)/2 {
		p.Warn("without %s, %d of Proxmox's %d hosts would be online: unless a QDevice votes, Proxmox then starts no VM and attaches no volume, and a host that runs HA guests reboots itself",
			h.Name, left, len(p.Hosts))
	}
}

// ResumeHost plans to end a host's maintenance, and to let an evacuated host have nodes again.
func ResumeHost(in Input, host string) (*Plan, error) {
	p := newPowerPlanner(in)
	if p.isEvacuated(host) {
		p.step(change.Step{Action: change.Update, Kind: change.Host, Name: host, Summary: "it was evacuated, and may get new VMs again"})
	} else if !slices.Contains(p.InMaintenance(), host) {
		if _, err := p.findHost(host); err != nil {
			return nil, err
		}
	}
	nodes := lists.Filter(p.Nodes, func(n *state.Node) bool { return n.Maintenance() == host || n.Host == host && n.Maintenance() == "" })
	if unread := lists.Filter(nodes, func(n *state.Node) bool { return n.Unread != nil }); len(unread) > 0 {
		return nil, fmt.Errorf("host %s is offline, so %s cannot start: try again once it is back", unread[0].Host, state.Names(unread))
	}
	if p.KubeErr != nil && len(nodes) > 0 {
		// Nodes that were started while etcd had no quorum are still cordoned.
		nodes = lists.AppendNew(nodes, lists.Filter(p.Nodes, func(n *state.Node) bool { return n.Running && !n.KeptOff() })...)
	}
	if slices.ContainsFunc(nodes, (*state.Node).Stopped) {
		p.Warn("cluster %s is stopped, so its nodes stay off until you run: %s", p.file.Name, p.want.Commands.Plugin("start"))
	}
	ends := func(n *state.Node) bool { return n.Maintenance() == host }
	return p.planSwitchOn(nodes, EndMaintenance, change.Field{Path: "maintenance", From: host}, ends, (*state.Node).Stopped)
}

// StopCluster plans to shut down every node, and to keep it off.
func StopCluster(in Input) (*Plan, error) {
	p := newPowerPlanner(in)
	if err := p.checkExists(); err != nil {
		return nil, err
	}
	for _, n := range p.Nodes {
		switch {
		case n.Unread != nil && n.Maintenance() == "":
			p.Warn("%s is left as it is, because its host %s is offline: if it was not stopped before, it may start with its host", n.Name(), n.Host)
		case n.VM == nil:
		case !n.Stopped():
			p.planSwitchOff(n, "shut it down, with its pods", change.Field{Path: "cluster", From: "running", To: "stopped"})
		case n.Running:
			p.planSwitchOff(n, "shut it down, with its pods")
		}
	}
	return p.finish(func() {
		p.task(BeginStop, p.plan.Steps)
		// Or the pods of the first nodes to go would be started on the last.
		p.task(Cordon, p.plan.Steps)
		p.task(SwitchOff, p.plan.Steps)
	})
}

// StartCluster plans to start every node that is not in maintenance.
func StartCluster(in Input) (*Plan, error) {
	p := newPowerPlanner(in)
	if err := p.checkExists(); err != nil {
		return nil, err
	}
	inMaintenance := func(n *state.Node) bool { return n.Maintenance() != "" }
	for _, n := range p.Nodes {
		if n.Unread != nil {
			p.Warn("%s is left as it is, because its host %s is offline; once that is back, run this again", n.Name(), n.Host)
		} else if inMaintenance(n) {
			p.Warn("%s stays off, because host %s is in maintenance", n.Name(), n.Maintenance())
		}
	}
	return p.planSwitchOn(p.Nodes, EndStop, change.Field{Path: "cluster", From: "stopped", To: "running"}, (*state.Node).Stopped, inMaintenance)
}

// planSwitchOn ends one reason to keep nodes off, and starts those that have no other.
// It also waits for those that an earlier run started and did not see healthy.
func (p *planner) planSwitchOn(nodes []*state.Node, end Op, ended change.Field, ends, staysOff func(*state.Node) bool) (*Plan, error) {
	nodes = lists.Filter(nodes, func(n *state.Node) bool { return n.At(marker.Joined) })
	waits := p.KubeErr == nil || p.quorumOnceStarted(state.Without(nodes, lists.Filter(nodes, staysOff)))
	for _, n := range nodes {
		var fields []change.Field
		if ends(n) {
			fields = append(fields, ended)
		}
		switch {
		case staysOff(n) && !ends(n):
		case staysOff(n):
			p.step(updateOf(n, "it stays off", fields...))
		case !n.Running:
			p.warnOfLock(n)
			p.step(updateOf(n, "start it, and put it back in service", slices.Concat(fields, bootOrderChange(n), []change.Field{powersOn})...))
		case ends(n) || waits && (kube.Cordoned(n.Kube) || n.Healthy() != nil):
			p.step(updateOf(n, "wait for it to be healthy, and put it back in service", fields...))
		}
	}
	ending, _ := p.split(p.stepsOf(change.Node), ends)
	_, starting := p.split(p.stepsOf(change.Node), staysOff)
	if !waits && len(starting) > 0 {
		p.Warn("too few control planes can start for etcd to have a quorum, so Kubernetes stays down and nothing is waited for")
	}
	return p.finish(func() {
		p.task(OpenHost, p.stepsOf(change.Host))
		p.task(end, ending)
		if waits {
			p.task(Start, starting)
		} else {
			p.task(SwitchOn, starting)
		}
	})
}

// RebootNode plans to drain one node, reboot it, and wait until it is healthy.
func RebootNode(in Input, name string) (*Plan, error) {
	p := newPowerPlanner(in)
	n := p.Node(name)
	switch err := p.checkSwitchedOn(); {
	case n == nil:
		return nil, fmt.Errorf("cluster %s has no node %s; its nodes are %s", p.file.Name, name, state.Names(p.Nodes))
	case err != nil:
		return nil, err
	case n.KeptOff():
		return nil, p.errKeptOff(n)
	case n.Unread != nil:
		return nil, fmt.Errorf("%s cannot be rebooted while its host %s is offline", name, n.Host)
	case !n.At(marker.Joined):
		return nil, fmt.Errorf("%s is not a whole node yet; first run: %s", name, p.want.Commands.Plugin("apply"))
	}
	step := updateOf(n, "drain it, reboot it, and wait until it is healthy")
	switch step.Reboots = true; {
	case !n.Running:
		step.Summary, step.Fields = "start it, and wait until it is healthy", []change.Field{powersOn}
	case !state.IsConfigured(n):
		step.Summary = "shut its VM down and start it, since Talos does not answer"
		step.Fields = []change.Field{{Path: "vm.power", From: "running", To: "stopped, then running"}}
	}
	step.Fields = append(step.Fields, bootOrderChange(n)...)
	if members := len(state.ControlPlanes(p.Nodes)); n.ControlPlane() && members < 3 {
		p.Warn("with %s, the Kubernetes API is down while one reboots", words.Count(members, "control plane"))
	} else if _, _, err := guard.QuorumWhileOff(p.Members, p.Nodes, []*state.Node{n}); n.EtcdHealthy() && len(p.Members) > 0 {
		p.Add(err)
	}
	if p.KubeErr != nil && n.Running {
		p.Warn("%s is not drained: %v", name, p.KubeErr)
	}
	p.warnOfLock(n)
	p.step(step)
	p.checkMaintenance()
	p.warnOfDrains()
	return p.finish(func() { p.task(Reboot, p.plan.Steps) })
}

func (p *planner) errKeptOff(n *state.Node) error {
	if n.Stopped() {
		return p.checkSwitchedOn()
	}
	return fmt.Errorf("%s is in maintenance with host %s; first run: %s", n.Name(), n.Maintenance(), p.want.Commands.Plugin("host resume", n.Maintenance()))
}
