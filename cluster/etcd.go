package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/talos"
)

// bootstrap starts etcd if the plan says so and no control plane has it. Talos
// would bootstrap a second node without complaint, and split the cluster.
func (r *run) bootstrap(ctx context.Context, planes []*node) error {
	if _, planned := r.planned(change.Etcd, bootstrapStep); !planned {
		return nil
	}
	return r.once(bootstrapStep, func() error {
		r.begin(change.Etcd, bootstrapStep)
		// Nodes find each other by the endpoint's name.
		if err := r.pointDNS(ctx, planes); err != nil {
			return err
		}
		started := false
		err := wait.For(ctx, r.file.Timeouts.Boot.Std(), "every control plane to say whether it has etcd data", func(ctx context.Context) error {
			if err := r.probeAll(ctx, planes); err != nil {
				return err
			}
			started = slices.ContainsFunc(planes, func(n *node) bool { return n.talos.EtcdData || !n.at(marker.New) })
			if n := find(planes, func(n *node) bool { return !n.talos.EtcdEmpty }); n != nil && !started {
				return fmt.Errorf("%s has not: %w", n.name(), n.talos.Healthy())
			}
			return nil
		})
		if err == nil && !started {
			first := firstControlPlane(planes)
			r.report(first, "bootstrapping etcd")
			err = r.persist(ctx, r.file.Timeouts.Boot.Std(), first.name()+" to bootstrap etcd", func(ctx context.Context) error {
				if err := r.talos.Bootstrap(ctx, first.target()); !errors.Is(err, talos.ErrBootstrapped) {
					return err
				}
				return nil
			})
		}
		if err == nil {
			r.finish(change.Etcd, bootstrapStep)
		}
		return err
	})
}

// firstControlPlane is the same for every run, whatever the order of the file.
func firstControlPlane(planes []*node) *node {
	return slices.MinFunc(planes, func(a, b *node) int { return cmp.Compare(a.vm.Ref.VMID, b.vm.Ref.VMID) })
}

// persist repeats a Talos call that is safe to repeat, while the node cannot be reached.
func (r *run) persist(ctx context.Context, timeout time.Duration, what string, call func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return wait.For(ctx, timeout, what, func(context.Context) error {
		err := call(limited)
		if err != nil && !errors.Is(err, talos.ErrUnreachable) {
			return wait.Final(err)
		}
		return err
	})
}

// confirmMembers waits until each of the control planes is a voting member of one and the same etcd.
func (r *run) confirmMembers(ctx context.Context, joining []*node) error {
	if len(joining) == 0 {
		return nil
	}
	r.onEvent.Report("etcd", progress.Working, "waiting for %s to join", names(joining))
	var members []talos.EtcdMember
	err := wait.For(ctx, r.file.Timeouts.Ready.Std(), "etcd's members", func(ctx context.Context) (err error) {
		if members, err = r.readMembers(ctx); err != nil {
			return err
		}
		for _, n := range joining {
			if member := memberOf(members, n); member == nil || member.Learner || !n.etcdHealthy() {
				return fmt.Errorf("%s is not a healthy voting member: %w", n.name(), cmp.Or(n.talos.Healthy(), errors.New("the others do not list it")))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	r.route(r.nodes, nil)
	r.onEvent.Report("etcd", progress.Done, "has %s", words.Count(len(members), "member"))
	return nil
}

func (r *run) readMembers(ctx context.Context) ([]talos.EtcdMember, error) {
	if err := r.probeAll(ctx, controlPlanes(r.nodes)); err != nil {
		return nil, err
	}
	return r.etcdMembers(ctx, r.nodes)
}

// leaveEtcd takes a control plane out of etcd, and reads back that it is out.
func (r *run) leaveEtcd(ctx context.Context, n *node) error {
	members, err := r.checkQuorum(ctx, n)
	member := memberOf(members, n)
	if err != nil || member == nil {
		return err
	}
	r.report(n, "leaving etcd")
	r.route(r.nodes, n)
	if n.etcdHealthy() {
		ask, cancel := r.taskContext(ctx)
		defer cancel()
		// Leaving hands over the leadership first. If it fails, the others remove the member.
		_ = r.talos.EtcdLeave(ask, n.target())
	}
	return r.removeMember(ctx, n, member.ID)
}

func (r *run) checkQuorum(ctx context.Context, leaving *node) ([]talos.EtcdMember, error) {
	members, err := r.readMembers(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading etcd's members: %w", err)
	}
	return members, r.quorumWithout(members, r.nodes, 0, leaving)
}

func (r *run) removeMember(ctx context.Context, n *node, id uint64) error {
	others := filter(controlPlanes(r.nodes), func(other *node) bool { return other != n && other.vm != nil })
	return wait.For(ctx, r.file.Timeouts.Ready.Std(), "etcd to drop "+n.name(), func(ctx context.Context) error {
		if err := r.probeAll(ctx, others); err != nil {
			return err
		}
		members, err := r.etcdMembers(ctx, others)
		if err != nil || !slices.ContainsFunc(members, func(m talos.EtcdMember) bool { return m.ID == id }) {
			return err
		}
		return cmp.Or(r.talos.EtcdRemoveMember(ctx, find(others, (*node).etcdHealthy).target(), id), errors.New("it is still listed"))
	})
}
