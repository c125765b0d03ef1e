package talostest

import (
	"context"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

var (
	errNotAuthorized = status.Error(codes.PermissionDenied, "not authorized")
	errGone          = status.Error(codes.Unavailable, "error reading from server: EOF")

	// readerMethods are open to every role, and adminReads change nothing either.
	readerMethods = []string{"Version", "Hostname", "ServiceList", "List", "EtcdMemberList", "EtcdStatus", "Events", "GetResource", "ListResources"}
	adminReads    = []string{"Read", "EtcdSnapshot"}
)

// gate is what a request passes before its handler: Talos's apid, which checks
// roles and forwards to other nodes, and the lab's delays and faults.
type gate struct {
	boot        *boot
	maintenance bool
}

// request is what a handler learns from the gate.
type request struct {
	*boot
	admin bool
}

type requestKey struct{}

func requestOf(ctx context.Context) request { return ctx.Value(requestKey{}).(request) }

func (g gate) unary(ctx context.Context, in any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	var all proto.Message
	nodes := metadata.ValueFromIncomingContext(ctx, "nodes")
	for _, node := range targets(ctx) {
		var reply any
		err := g.pass(ctx, info.FullMethod, node, func(ctx context.Context) (err error) {
			reply, err = handler(ctx, in)
			return err
		})
		if err != nil || len(nodes) == 0 {
			return reply, err
		}
		if message := signed(reply.(proto.Message), node); all == nil {
			all = message
		} else {
			proto.Merge(all, message)
		}
	}
	return all, nil
}

func (g gate) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	nodes := targets(stream.Context())
	if len(nodes) > 1 {
		return status.Error(codes.Unimplemented, "talostest streams from one node at a time")
	}
	return g.pass(stream.Context(), info.FullMethod, nodes[0], func(ctx context.Context) error {
		return handler(service, streamWith{stream, ctx})
	})
}

// targets returns the nodes that a request names, or one empty name.
func targets(ctx context.Context) []string {
	for _, key := range []string{"nodes", "node"} {
		if nodes := metadata.ValueFromIncomingContext(ctx, key); len(nodes) > 0 {
			return nodes
		}
	}
	return []string{""}
}

func (g gate) pass(ctx context.Context, fullMethod, node string, handle func(context.Context) error) error {
	method := path.Base(fullMethod)
	if strings.HasPrefix(fullMethod, "/cosi.") {
		method = map[string]string{"Get": "GetResource", "List": "ListResources"}[method]
	}
	admin, err := g.authorize(ctx, method)
	if err != nil {
		return err
	}
	target, err := g.route(node)
	if err != nil {
		return err
	}

	l := target.lab
	var fault Fault
	if intercept := read(l, func() func(Request) Fault { return l.intercept }); intercept != nil {
		write := !slices.Contains(readerMethods, method) && !slices.Contains(adminReads, method)
		fault = intercept(Request{Machine: target.machine, Method: method, Write: write})
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(target.ctx, cancel)()
	if !sleep(ctx, l.timing.Latency+fault.Delay) {
		return errGone
	}
	if fault.Err != nil {
		return fault.Err
	}
	err = handle(context.WithValue(ctx, requestKey{}, request{boot: target, admin: admin}))
	if fault.LoseReply {
		return errGone
	}
	return err
}

func (g gate) authorize(ctx context.Context, method string) (admin bool, err error) {
	reads := slices.Contains(readerMethods, method)
	switch {
	case !g.maintenance:
		caller, _ := peer.FromContext(ctx)
		roles, _ := role.Parse(caller.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0].Subject.Organization)
		if admin = roles.Includes(role.Admin); admin || reads && roles.IncludesAny(role.MakeSet(role.Reader, role.Operator)) {
			return admin, nil
		}
	case method == "ApplyConfiguration" || method == "GetResource" || method == "ListResources":
		return false, nil
	// Until 1.13, maintenance mode is a server of its own with few methods.
	case g.boot.image.minor() < 13:
		return false, status.Error(codes.Unimplemented, "API is not implemented in maintenance mode")
	case reads:
		return false, nil
	}
	return false, errNotAuthorized
}

func (g gate) route(node string) (*boot, error) {
	b := g.boot
	b.lab.mu.Lock()
	defer b.lab.mu.Unlock()
	if node == "" || g.maintenance || b.isCalled(node) {
		return b, nil
	}
	if !b.controlPlane() {
		return nil, status.Error(codes.PermissionDenied, "no request forwarding")
	}
	for _, m := range b.lab.machines {
		if other := m.boot; other != nil && other.server != nil && other.config != nil && other.isCalled(node) &&
			other.config.Cluster().ID() == b.config.Cluster().ID() {
			return other, nil
		}
	}
	return nil, status.Errorf(codes.Unavailable, "connection error: dial tcp %s:50000: connect: no route to host", node)
}

func (b *boot) isCalled(node string) bool {
	return node == b.hostname() || slices.ContainsFunc(b.addresses(), func(p netip.Prefix) bool { return p.Addr().String() == node })
}

// signed marks each message of a reply with the node that it is from.
func signed(reply proto.Message, node string) proto.Message {
	outer := reply.ProtoReflect()
	if field := outer.Descriptor().Fields().ByName("messages"); field != nil {
		messages := outer.Get(field).List()
		for i := range messages.Len() {
			message := messages.Get(i).Message()
			message.Set(message.Descriptor().Fields().ByName("metadata"), protoreflect.ValueOfMessage((&common.Metadata{Hostname: node}).ProtoReflect()))
		}
	}
	return reply
}

type streamWith struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWith) Context() context.Context { return s.ctx }

// change runs a handler's work under the lab's lock, unless the machine has
// stopped in the meantime.
func (b *boot) change(work func() error) (err error) {
	b.lab.update(func() {
		if err = errGone; b.machine.boot == b && b.ctx.Err() == nil {
			err = work()
		}
	})
	return err
}
