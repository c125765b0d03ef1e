package cluster

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/talos"
)

// The names of the steps about etcd.
const (
	bootstrapStep = "bootstrap"
	restoreStep   = "restore"
)

func (c *Cluster) restoreAdvice() string {
	return "bring control planes back, or restore a backup: " + c.opts.Commands.Plugin("etcd restore", "BACKUP")
}

func (p *planner) planEtcd() {
	if !p.bootstrapped() {
		p.step(change.Step{Action: change.Create, Kind: change.Etcd, Name: bootstrapStep, Summary: "start a new, empty Kubernetes"})
		return
	}
	planes := controlPlanes(p.nodes)
	if !slices.ContainsFunc(planes, func(n *node) bool { return n.exists() && !n.talos.EtcdEmpty }) {
		p.refuse("", "no control plane has etcd's data any more, and bootstrapping again would give an empty cluster: destroy the cluster, or restore a backup: %s",
			p.opts.Commands.Plugin("etcd restore", "BACKUP"))
		return
	}
	p.warnings = appendNew(p.warnings, p.strangers()...)
	if p.kubeErr != nil {
		p.warn("Nodes and add-ons could not be compared with the file: %v", p.kubeErr)
	}
}

// memberOf returns a node's etcd member, or nil.
func memberOf(members []talos.EtcdMember, n *node) *talos.EtcdMember {
	if i := slices.IndexFunc(members, n.is); i >= 0 {
		return &members[i]
	}
	return nil
}

// is goes by the address for a member that was added and never started, which has no name.
func (n *node) is(member talos.EtcdMember) bool {
	if member.Hostname != "" {
		return member.Hostname == n.name()
	}
	return slices.ContainsFunc(append(staticAddresses(n), n.address), func(a netip.Addr) bool { return slices.Contains(member.Addresses, a) })
}

// strangers describes the members that are no node of the cluster.
func (o *observation) strangers() (found []string) {
	for _, member := range o.members {
		if !slices.ContainsFunc(o.nodes, func(n *node) bool { return n.is(member) }) {
			found = append(found, fmt.Sprintf("etcd member %s at %v is no node of this cluster; if it is gone for good, run \"talosctl etcd remove-member %x\"",
				cmp.Or(member.Hostname, "without a name"), member.Addresses, member.ID))
		}
	}
	return found
}

// checkRemovals refuses a plan that would cost etcd its quorum or strand a volume.
func (p *planner) checkRemovals() {
	deleted, replaced := plannedNodes(p.plan.Steps, p.nodes, change.Delete), plannedNodes(p.plan.Steps, p.nodes, change.Replace)
	going := slices.Concat(deleted, replaced)
	if len(going) == 0 || !p.bootstrapped() {
		return
	}
	if p.kubeErr != nil {
		p.refuse("", "%s cannot be removed safely while Kubernetes is down (%v): %s", names(going), p.kubeErr, p.restoreAdvice())
		return
	}
	joining := len(filter(controlPlanes(plannedNodes(p.plan.Steps, p.nodes, change.Create, change.Update)), func(n *node) bool { return !n.running }))
	if planes := controlPlanes(deleted); len(planes) > 0 {
		p.add(p.quorumWithout(p.members, p.nodes, joining, planes...))
	}
	for _, n := range controlPlanes(replaced) {
		p.add(p.quorumWithout(p.members, p.nodes, joining, n))
	}

	var after []*node
	for _, n := range filter(p.nodes, func(n *node) bool { return n.want != nil }) {
		if host, made := p.destinations[n.id]; made {
			n = &node{want: n.want, host: host}
		}
		after = append(after, n)
	}
	p.add(p.checkStranded(p.localVolumes(p.volumes, p.datacenter), filter(p.nodes, (*node).exists), after))
}

// quorumWithout returns an error unless most of the members that remain are
// healthy. Control planes that are about to join count as healthy members.
func (c *Cluster) quorumWithout(members []talos.EtcdMember, nodes []*node, joining int, leaving ...*node) error {
	if len(members) == 0 {
		return fmt.Errorf("%s cannot leave etcd while it has no quorum: %s", names(leaving), c.restoreAdvice())
	}
	voters, healthy := joining, joining
	for _, member := range members {
		named := func(n *node) bool { return n.is(member) }
		if member.Learner || slices.ContainsFunc(leaving, named) {
			continue
		}
		voters++
		if n := find(nodes, named); n != nil && n.etcdHealthy() {
			healthy++
		}
	}
	if voters == 0 {
		return fmt.Errorf("etcd's data would go with %s: add other control planes first", names(leaving))
	}
	if healthy <= voters/2 {
		return fmt.Errorf("without %s, only %d of etcd's %s would be healthy, which is no quorum: mend or remove the unhealthy ones first",
			names(leaving), healthy, words.Count(voters, "member"))
	}
	return nil
}

// plannedNodes returns the nodes that have a step with one of the actions.
func plannedNodes(steps []change.Step, nodes []*node, actions ...change.Action) []*node {
	planned := map[string]bool{}
	for _, step := range steps {
		if step.Kind == change.Node && slices.Contains(actions, step.Action) {
			planned[step.Name] = true
		}
	}
	return filter(nodes, func(n *node) bool { return planned[n.name()] })
}
