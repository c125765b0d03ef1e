package talostest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Bootstrap looks at this machine's etcd directory and no other's, as Talos does.
// So it starts a second cluster on a control plane that has not joined yet.
func (machineService) Bootstrap(ctx context.Context, in *machineapi.BootstrapRequest) (*machineapi.BootstrapResponse, error) {
	b := requestOf(ctx)
	return &machineapi.BootstrapResponse{Messages: []*machineapi.Bootstrap{{}}}, b.change(func() error {
		switch {
		case !b.servicesUp:
			return status.Error(codes.FailedPrecondition, "bootstrap is not available yet")
		case !b.controlPlane() && b.image.minor() < 13:
			return status.Error(codes.FailedPrecondition, "bootstrap can only be performed on a control plane node")
		case !b.controlPlane():
			return errWorker("bootstrap")
		case b.machine.faults.ClockUnsynced:
			return status.Error(codes.FailedPrecondition, "time is not in sync yet")
		case b.member() != nil:
			return status.Error(codes.AlreadyExists, "etcd data directory is not empty")
		}
		l := b.lab
		cluster, event := &etcdCluster{number: len(l.clusters) + 1, ca: b.config.Cluster().IssuingCA().Crt}, Bootstrapped
		if in.GetRecoverEtcd() {
			var ok bool
			if cluster.snapshot, ok = unpackSnapshot(b.recovery); !ok {
				// Talos has answered by the time that etcd finds out.
				b.machine.problem = "recover: the snapshot is missing or fails its hash check"
				return nil
			}
			event = Recovered
		}
		b.etcdStopped, b.machine.problem = false, ""
		cluster.add(b.boot, false)
		l.clusters = append(l.clusters, cluster)
		l.history.Bootstraps++
		b.machine.record(event)
		b.enqueue(b.startCluster)
		return nil
	})
}

func errWorker(api string) error {
	return status.Errorf(codes.Unimplemented, "%s is only available on control plane nodes", api)
}

// withEtcd runs work on the cluster that the machine reaches. If local, that must
// be through its own member.
func (b *boot) withEtcd(api string, local bool, work func(*etcdCluster) error) error {
	return b.change(func() error {
		if !b.controlPlane() {
			return errWorker(api)
		}
		cluster := b.reachableCluster()
		if m := b.member(); cluster == nil || local && (m == nil || !m.up()) {
			return errNoEtcd
		}
		return work(cluster)
	})
}

func (machineService) EtcdMemberList(ctx context.Context, in *machineapi.EtcdMemberListRequest) (*machineapi.EtcdMemberListResponse, error) {
	b, list := requestOf(ctx), &machineapi.EtcdMembers{}
	return &machineapi.EtcdMemberListResponse{Messages: []*machineapi.EtcdMembers{list}}, b.withEtcd("member list", in.GetQueryLocal(), func(c *etcdCluster) error {
		if !c.hasQuorum() {
			return errNoLeader
		}
		if in.GetQueryLocal() && b.member().learner {
			return errors.New("etcdserver: rpc not supported for learner")
		}
		for _, m := range c.members {
			list.Members = append(list.Members, &machineapi.EtcdMember{
				Id: m.id, Hostname: m.hostname, IsLearner: m.learner,
				PeerUrls:   []string{"https://" + netip.AddrPortFrom(m.address, constants.EtcdPeerPort).String()},
				ClientUrls: []string{"https://" + netip.AddrPortFrom(m.address, constants.EtcdClientPort).String()},
			})
		}
		return nil
	})
}

func (machineService) EtcdStatus(ctx context.Context, _ *emptypb.Empty) (*machineapi.EtcdStatusResponse, error) {
	b, s := requestOf(ctx), &machineapi.EtcdMemberStatus{}
	return &machineapi.EtcdStatusResponse{Messages: []*machineapi.EtcdStatus{{MemberStatus: s}}}, b.withEtcd("etcd status", true, func(c *etcdCluster) error {
		s.MemberId, s.IsLearner = b.member().id, b.member().learner
		if leader := c.leader(); leader != nil {
			s.Leader = leader.id
		} else {
			s.Errors = []string{errNoLeader.Error()}
		}
		return nil
	})
}

func (machineService) EtcdRemoveMemberByID(ctx context.Context, in *machineapi.EtcdRemoveMemberByIDRequest) (*machineapi.EtcdRemoveMemberByIDResponse, error) {
	return &machineapi.EtcdRemoveMemberByIDResponse{Messages: []*machineapi.EtcdRemoveMemberByID{{}}},
		requestOf(ctx).withEtcd("etcd remove member", false, func(c *etcdCluster) error { return c.remove(in.GetMemberId()) })
}

func (machineService) EtcdLeaveCluster(ctx context.Context, _ *machineapi.EtcdLeaveClusterRequest) (*machineapi.EtcdLeaveClusterResponse, error) {
	b := requestOf(ctx)
	return &machineapi.EtcdLeaveClusterResponse{Messages: []*machineapi.EtcdLeaveCluster{{}}}, b.withEtcd("etcd leave", false, func(*etcdCluster) error {
		if err := b.leaveEtcd(); err != nil {
			return fmt.Errorf("failed to leave cluster: %w", err)
		}
		return nil
	})
}

func (machineService) EtcdForfeitLeadership(ctx context.Context, _ *machineapi.EtcdForfeitLeadershipRequest) (*machineapi.EtcdForfeitLeadershipResponse, error) {
	b := requestOf(ctx)
	return &machineapi.EtcdForfeitLeadershipResponse{Messages: []*machineapi.EtcdForfeitLeadership{{}}}, b.withEtcd("etcd forfeit leadership", true, func(c *etcdCluster) error {
		if len(c.members) == 1 {
			return errors.New("failed to forfeit leadership: cannot forfeit leadership, only one member")
		}
		// The oldest member leads, so this one becomes the youngest.
		m := b.member()
		c.members = append(slices.DeleteFunc(c.members, func(other *member) bool { return other == m }), m)
		return nil
	})
}

// EtcdSnapshot needs a member that is up, but no quorum.
func (machineService) EtcdSnapshot(_ *machineapi.EtcdSnapshotRequest, out grpc.ServerStreamingServer[common.Data]) error {
	b := requestOf(out.Context())
	if err := b.withEtcd("etcd snapshot", true, func(*etcdCluster) error { return nil }); err != nil {
		return err
	}
	content := make([]byte, 4096) // one empty page
	if hook := b.lab.hooks.Snapshot; hook != nil {
		var err error
		if content, err = hook(out.Context(), b.machine.Info()); err != nil {
			return fmt.Errorf("failed reading etcd snapshot: %w", err)
		}
	}
	b.lab.update(func() { b.machine.record(Snapshotted) })
	for chunk := range slices.Chunk(packSnapshot(content), 32<<10) {
		if err := out.Send(&common.Data{Bytes: chunk}); err != nil {
			return err
		}
	}
	return nil
}

func (machineService) EtcdRecover(in grpc.ClientStreamingServer[common.Data, machineapi.EtcdRecoverResponse]) error {
	b := requestOf(in.Context())
	var upload []byte
	for {
		data, err := in.Recv()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		upload = append(upload, data.GetBytes()...)
	}
	if err := b.change(func() error {
		if !b.servicesUp {
			return status.Error(codes.FailedPrecondition, "etcd service is not ready for recovery yet")
		}
		if !b.controlPlane() {
			return errWorker("etcd recover")
		}
		b.recovery = upload
		return nil
	}); err != nil {
		return err
	}
	return in.SendAndClose(&machineapi.EtcdRecoverResponse{Messages: []*machineapi.EtcdRecover{{}}})
}

// packSnapshot ends a database with its SHA-256, as etcd does.
func packSnapshot(database []byte) []byte {
	sum := sha256.Sum256(database)
	return slices.Concat(database, sum[:])
}

func unpackSnapshot(packed []byte) (database []byte, ok bool) {
	database = packed[:max(len(packed)-sha256.Size, 0)]
	return database, bytes.Equal(packSnapshot(database), packed)
}
