package talos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// EtcdMember is one member of etcd.
type EtcdMember struct {
	ID uint64 `json:"id"`
	// Hostname is empty for a member that was added and has not started.
	Hostname string `json:"hostname"`
	// Learner means that the member is still catching up, and has no vote.
	Learner bool `json:"learner,omitempty"`
	// Addresses are where its peers reach it.
	Addresses []netip.Addr `json:"addresses"`
}

// Bootstrap starts a new etcd cluster on one control plane, which the others
// then join. It waits until the node is ready to, and returns before etcd is up.
// If the node has etcd data already, the error matches [ErrBootstrapped].
//
// Talos looks no further than that node. Bootstrapping one that has not yet
// joined an existing cluster makes a second cluster, so first make sure that
// every control plane reports [Status.EtcdEmpty].
func (c *Client) Bootstrap(ctx context.Context, node Node) error {
	return c.bootstrap(ctx, node, "bootstrap etcd", &machineapi.BootstrapRequest{})
}

func (c *Client) bootstrap(ctx context.Context, node Node, op string, request *machineapi.BootstrapRequest) error {
	return retry(ctx, notReady, func() error {
		return c.call(ctx, node, op, func(ctx context.Context, conn *conn) error {
			_, err := conn.machine.Bootstrap(ctx, request)
			switch message := status.Convert(err).Message(); {
			case strings.Contains(message, "etcd data directory is not empty"):
				return ErrBootstrapped
			// Older versions refuse a worker with the code for "not yet".
			case strings.Contains(message, "control plane node"):
				return errors.New("the node is a worker")
			}
			return err
		})
	})
}

// notReady reports whether a node turned a request down because it is still
// booting or setting its clock, and so did nothing.
func notReady(err error) bool { return status.Code(err) == codes.FailedPrecondition }

// EtcdMembers lists etcd's members as one control plane knows them, sorted by
// hostname. It fails while that node is cut off from a quorum.
func (c *Client) EtcdMembers(ctx context.Context, node Node) ([]EtcdMember, error) {
	var members []EtcdMember
	err := c.call(ctx, node, "list etcd's members", func(ctx context.Context, conn *conn) (err error) {
		members, err = conn.etcdMembers(ctx)
		return err
	})
	return members, err
}

func (c *conn) etcdMembers(ctx context.Context) ([]EtcdMember, error) {
	// Without QueryLocal the node would ask any control plane, and hide a split.
	reply, err := c.machine.EtcdMemberList(ctx, &machineapi.EtcdMemberListRequest{QueryLocal: true})
	if err != nil {
		return nil, err
	}
	var members []EtcdMember
	for _, m := range only(reply.GetMessages()).GetMembers() {
		member := EtcdMember{ID: m.GetId(), Hostname: m.GetHostname(), Learner: m.GetIsLearner()}
		for _, peer := range m.GetPeerUrls() {
			if u, err := url.Parse(peer); err == nil {
				if address, err := netip.ParseAddr(u.Hostname()); err == nil {
					member.Addresses = append(member.Addresses, address)
				}
			}
		}
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b EtcdMember) int {
		return cmp.Or(strings.Compare(a.Hostname, b.Hostname), cmp.Compare(a.ID, b.ID))
	})
	return members, nil
}

// EtcdHealth returns what a control plane's own member says is wrong, such as
// the alarm that makes a full database read-only.
func (c *Client) EtcdHealth(ctx context.Context, node Node) error {
	return c.call(ctx, node, "check etcd", func(ctx context.Context, conn *conn) error {
		reply, err := conn.machine.EtcdStatus(ctx, &emptypb.Empty{})
		if err != nil {
			return err
		}
		return memberHealth(only(reply.GetMessages()).GetMemberStatus())
	})
}

func memberHealth(s *machineapi.EtcdMemberStatus) error {
	switch {
	case len(s.GetErrors()) > 0:
		return errors.New(strings.Join(s.GetErrors(), "; "))
	case s.GetLeader() == 0:
		return errors.New("it knows no leader")
	}
	return nil
}

// EtcdLeave takes a control plane out of etcd and deletes its copy of the data.
// It does nothing to one that has no data, and refuses the last member with
// [ErrEtcdUnsafe]. A node that is rebooted afterwards joins again.
func (c *Client) EtcdLeave(ctx context.Context, node Node) error {
	return c.longCall(ctx, node, "leave etcd", func(ctx context.Context, conn *conn) error {
		var s Status
		if err := conn.readServices(ctx, &s); err != nil || s.EtcdEmpty {
			return err
		}
		members, err := conn.etcdMembers(ctx)
		if err != nil {
			return err
		}
		if len(members) == 1 {
			return fmt.Errorf("%w: it is the last", ErrEtcdUnsafe)
		}
		// This only spares the others an election, so its failure stops nothing.
		_, _ = conn.machine.EtcdForfeitLeadership(ctx, &machineapi.EtcdForfeitLeadershipRequest{})
		_, err = conn.machine.EtcdLeaveCluster(ctx, &machineapi.EtcdLeaveClusterRequest{})
		return err
	})
}

// EtcdRemoveMember has a healthy control plane remove a member that cannot
// leave by itself. That the member is gone already is not an error.
func (c *Client) EtcdRemoveMember(ctx context.Context, via Node, id uint64) error {
	return c.call(ctx, via, fmt.Sprintf("remove etcd member %016x", id), func(ctx context.Context, conn *conn) error {
		_, err := conn.machine.EtcdRemoveMemberByID(ctx, &machineapi.EtcdRemoveMemberByIDRequest{MemberId: id})
		if status.Code(err) == codes.NotFound {
			return nil
		}
		return err
	})
}

// checkEtcdCanSpare applies Talos's own rule for an upgrade: not exactly two
// members, and all of them healthy.
func (c *conn) checkEtcdCanSpare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	members, err := c.etcdMembers(ctx)
	if err != nil {
		return fmt.Errorf("%w: its members cannot be listed: %s", ErrEtcdUnsafe, status.Convert(err).Message())
	}
	if len(members) == 2 {
		return fmt.Errorf("%w: with two members, it loses quorum when either stops; add a third", ErrEtcdUnsafe)
	}
	for _, member := range members {
		if member.Hostname == "" || member.Learner {
			return fmt.Errorf("%w: member %016x is still joining", ErrEtcdUnsafe, member.ID)
		}
		if err := c.checkMember(ctx, member); err != nil {
			return fmt.Errorf("%w: member %s is not healthy: %s", ErrEtcdUnsafe, member.Hostname, status.Convert(err).Message())
		}
	}
	return nil
}

// checkMember asks through the connected node, since the addresses that members
// use among themselves may be out of our reach.
func (c *conn) checkMember(ctx context.Context, member EtcdMember) error {
	err := errors.New("it has no address")
	for _, address := range member.Addresses {
		var reply *machineapi.EtcdStatusResponse
		if reply, err = c.machine.EtcdStatus(metadata.AppendToOutgoingContext(ctx, "node", address.String()), &emptypb.Empty{}); err != nil {
			continue
		}
		s := only(reply.GetMessages()).GetMemberStatus()
		if s.GetMemberId() != member.ID {
			return errors.New("another member has its address")
		}
		return memberHealth(s)
	}
	return err
}
