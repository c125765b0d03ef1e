package nodeops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/talos"
)

// bootstrap starts etcd unless a control plane has it. Talos would bootstrap a
// second node without complaint, and split the cluster.
func (o Etcd) bootstrap(ctx context.Context, planes []*state.Node) error {
	o.Record.Begin(change.Etcd, state.BootstrapStep)
	// Nodes find each other by the endpoint's name.
	if err := o.DNS.Point(ctx, planes); err != nil {
		return err
	}
	started := false
	err := wait.For(ctx, o.File.Timeouts.Boot.Std(), "every control plane to say whether it has etcd data", func(ctx context.Context) error {
		if err := o.ProbeAll(ctx, planes); err != nil {
			return err
		}
		started = slices.ContainsFunc(planes, func(n *state.Node) bool { return n.Talos.EtcdData || !n.At(marker.New) })
		if n := lists.Find(planes, func(n *state.Node) bool { return !n.Talos.EtcdEmpty }); n != nil && !started {
			return fmt.Errorf("%s has not: %w", n.Name(), n.Talos.Healthy())
		}
		return nil
	})
	if err == nil && !started {
		first := firstControlPlane(planes)
		o.report(first, StepBootstrap, "bootstrapping etcd")
		err = o.retryTalos(ctx, o.File.Timeouts.Boot.Std(), first.Name()+" to bootstrap etcd", func(ctx context.Context) error {
			if err := o.Talos.Bootstrap(ctx, first.Target()); !errors.Is(err, talos.ErrBootstrapped) {
				return err
			}
			return nil
		})
	}
	if err == nil {
		o.Record.Finish(change.Etcd, state.BootstrapStep)
	}
	return err
}

// firstControlPlane is the same for every run, whatever the order of the file.
func firstControlPlane(planes []*state.Node) *state.Node {
	return slices.MinFunc(planes, func(a, b *state.Node) int { return cmp.Compare(a.VM.Ref.VMID, b.VM.Ref.VMID) })
}

// awaitMembers waits until each of the control planes is a voting member of one and the same etcd.
func (o Etcd) awaitMembers(ctx context.Context, joining []*state.Node) error {
	if len(joining) == 0 {
		return nil
	}
	o.OnEvent.In(StepJoin).Report("etcd", progress.Working, "waiting for %s to join", state.Names(joining))
	var members []talos.EtcdMember
	rebooted := map[string]bool{}
	err := wait.For(ctx, o.File.Timeouts.Ready.Std(), "etcd's members", func(ctx context.Context) (err error) {
		if members, err = o.members(ctx); err != nil {
			return err
		}
		for _, n := range lists.Filter(joining, func(n *state.Node) bool { return n.Talos.EtcdGaveUp() && !rebooted[n.Talos.BootID] }) {
			o.report(n, StepJoin, "rebooting, since it has stopped trying to join etcd")
			rebooted[n.Talos.BootID] = o.Talos.Reboot(ctx, n.Target()) == nil
		}
		for _, n := range joining {
			if member := state.MemberOf(members, n); member == nil || member.Learner || !n.EtcdHealthy() {
				return fmt.Errorf("%s is not a healthy voting member: %w", n.Name(), cmp.Or(n.Talos.Healthy(), errors.New("the others do not list it")))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	o.Route(o.Nodes, nil)
	o.OnEvent.Report("etcd", progress.Done, "has %s", words.Count(len(members), "member"))
	return nil
}

func (o Etcd) members(ctx context.Context) ([]talos.EtcdMember, error) {
	if err := o.ProbeAll(ctx, state.ControlPlanes(o.Nodes)); err != nil {
		return nil, err
	}
	return o.EtcdMembers(ctx, o.Nodes)
}

// leave takes a control plane out of etcd, and reads back that it is out.
func (o Etcd) leave(ctx context.Context, n *state.Node) error {
	members, err := o.checkQuorum(ctx, n)
	member := state.MemberOf(members, n)
	if err != nil || member == nil {
		return err
	}
	o.report(n, StepLeave, "leaving etcd")
	o.Route(o.Nodes, n)
	if n.EtcdHealthy() {
		ask, cancel := o.taskContext(ctx)
		defer cancel()
		// Leaving hands over the leadership first. If it fails, the others remove the member.
		_ = o.Talos.EtcdLeave(ask, n.Target())
	}
	return o.removeMember(ctx, n, member.ID)
}

func (o Etcd) checkQuorum(ctx context.Context, leaving *state.Node) ([]talos.EtcdMember, error) {
	members, err := o.members(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading etcd's members: %w", err)
	}
	return members, guard.QuorumWithout(o.Want.Commands, members, o.Nodes, 0, leaving)
}

func (o Etcd) removeMember(ctx context.Context, n *state.Node, id uint64) error {
	others := lists.Filter(state.ControlPlanes(o.Nodes), func(other *state.Node) bool { return other != n && other.VM != nil })
	return wait.For(ctx, o.File.Timeouts.Ready.Std(), "etcd to drop "+n.Name(), func(ctx context.Context) error {
		if err := o.ProbeAll(ctx, others); err != nil {
			return err
		}
		members, err := o.EtcdMembers(ctx, others)
		if err != nil || !slices.ContainsFunc(members, func(m talos.EtcdMember) bool { return m.ID == id }) {
			return err
		}
		return cmp.Or(o.Talos.EtcdRemoveMember(ctx, lists.Find(others, (*state.Node).EtcdHealthy).Target(), id), errors.New("it is still listed"))
	})
}
