package plan

import (
	"context"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
)

func (p *planner) planEtcd() {
	if !p.Bootstrapped() {
		p.step(change.Step{Action: change.Create, Kind: change.Etcd, Name: state.BootstrapStep, Summary: "start a new, empty Kubernetes"})
		return
	}
	planes := state.ControlPlanes(p.Nodes)
	if !slices.ContainsFunc(planes, func(n *state.Node) bool { return n.Exists() && !n.Talos.EtcdEmpty }) {
		p.Refuse("", "no control plane has etcd's data any more, and bootstrapping again would give an empty cluster: destroy the cluster, or restore a backup: %s",
			p.want.Commands.Plugin("etcd restore", "BACKUP"))
		return
	}
	p.Warnings = lists.AppendNew(p.Warnings, p.UnknownMembers()...)
	if p.KubeErr != nil {
		p.Warn("Nodes and add-ons could not be compared with the file: %v", p.KubeErr)
	}
}

// checkRemovals refuses a plan that would cost etcd its quorum or strand a volume.
func (p *planner) checkRemovals() {
	deleted, replaced := p.nodesTo(change.Delete), p.nodesTo(change.Replace)
	going := slices.Concat(deleted, replaced)
	if len(going) == 0 || !p.Bootstrapped() {
		return
	}
	if p.KubeErr != nil {
		p.Refuse("", "%s cannot be removed safely while Kubernetes is down (%v): %s", state.Names(going), p.KubeErr, guard.RestoreAdvice(p.want.Commands))
		return
	}
	joining := len(lists.Filter(state.ControlPlanes(p.nodesTo(change.Create, change.Update)), func(n *state.Node) bool {
		return !n.Running || n.StandsInFor != "" && !n.EtcdHealthy()
	}))
	if planes := state.ControlPlanes(deleted); len(planes) > 0 {
		p.Add(guard.QuorumWithout(p.want.Commands, p.Members, p.Nodes, joining, planes...))
	}
	for _, n := range state.ControlPlanes(replaced) {
		p.Add(guard.QuorumWithout(p.want.Commands, p.Members, p.Nodes, joining, append(state.ControlPlanes(deleted), n)...))
	}

	var after []*state.Node
	for _, n := range lists.Filter(p.Nodes, func(n *state.Node) bool { return n.Want != nil }) {
		if host, made := p.plan.Hosts[n.ID]; made {
			n = &state.Node{Want: n.Want, Host: host}
		}
		after = append(after, n)
	}
	p.Add(guard.LocalVolumes(p.file, p.Volumes, p.Datacenter).CheckStranded(p.want.Commands, lists.Filter(p.Nodes, (*state.Node).Exists), after))
}

func (p *planner) planPlaneRestore(n *state.Node, made bool) {
	switch {
	case n.Unread != nil:
		p.Refuse("", "%s would come back with the old etcd data, since its host %s is offline: bring the host back, or remove it and its VMs from Proxmox", n.Name(), n.Host)
	case n.KeptOff():
		p.Add(p.errKeptOff(n))
	case n.Want == nil:
		p.planDelete(n)
	case n.VM == nil:
		p.planCreate(n)
	case made:
		p.planReplace(n, "it does not answer")
	default:
		p.step(change.Step{Action: change.Update, Kind: change.Node, Name: n.Name(), Summary: "erase its /var: etcd's data, and any hostPath volumes",
			Fields: bootOrderChange(n), Reboots: true})
	}
}

// EtcdRestore plans to put Kubernetes back to the backup at path.
func EtcdRestore(ctx context.Context, in Input, path string) (*Plan, error) {
	p := newPlanner(in)
	p.Nodes = lists.Filter(p.Nodes, func(n *state.Node) bool { return n.Exists() || n.ControlPlane() })
	planes := state.ControlPlanes(p.Nodes)
	made := lists.Filter(planes, func(n *state.Node) bool {
		dead := n.VM != nil && (n.At(marker.Leaving) || n.Running && !n.At(marker.New) && !state.IsConfigured(n))
		return n.Want != nil && (!n.Exists() || dead)
	})
	p.makeRoom(ctx, made)
	for _, n := range planes {
		p.planPlaneRestore(n, slices.Contains(made, n))
	}
	p.step(change.Step{Action: change.Replace, Kind: change.Etcd, Name: state.RestoreStep, Summary: "from " + path + "; what was changed in Kubernetes since is lost"})
	p.Warn("volumes made since the backup keep their disks but lose their claims, and those moved since go back to their old disks; afterwards run apply, and then doctor")
	return p.finish(func() { p.task(RestoreEtcd, p.plan.Steps) })
}
