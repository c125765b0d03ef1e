package talos

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubepve/kubepve/internal/wait"
)

// Node says where a machine is, and which machine it must be.
type Node struct {
	// Name is used in errors. It may be empty.
	Name    string
	Address netip.Addr
	// UUID is the machine's SMBIOS UUID. If it is set, each call first checks it
	// on the connection that it then uses, so an address that has passed to
	// another machine gives a [*WrongNodeError] and harms nothing.
	UUID string
}

func (n Node) String() string {
	if n.Name == "" {
		return n.Address.String()
	}
	return fmt.Sprintf("%s (%s)", n.Name, n.Address)
}

// Client operates the nodes of one cluster, through the Talos API on port 50000
// of each. Every call makes its own connection, so there is nothing to close and
// a reboot between calls does not matter. A Client is safe for concurrent use.
//
// Each error is a [*NodeError]. Calls that wait, or that move much data, end
// only with their context; the others give up after a minute.
type Client struct {
	ca          *x509.Certificate
	admin       *tls.Certificate
	dialTimeout time.Duration
}

const defaultDialTimeout = 5 * time.Second

// Option changes how a [Client] works.
type Option func(*Client)

// WithDialTimeout sets how long a node may take to accept a connection before
// it counts as unreachable. The default is five seconds.
func WithDialTimeout(timeout time.Duration) Option {
	return func(c *Client) { c.dialTimeout = timeout }
}

// New returns an administrator's client of the cluster that has the secrets.
func New(s *Secrets, opts ...Option) (*Client, error) {
	if s == nil || s.bundle == nil {
		return nil, errors.New("a Talos client needs the cluster's secrets")
	}
	ca, err := s.bundle.Certs.OS.GetCert()
	if err != nil {
		return nil, fmt.Errorf("read the Talos CA: %w", err)
	}
	admin, err := s.talosClient(DefaultLifetime, role.MakeSet(role.Admin))
	if err != nil {
		return nil, err
	}
	c := &Client{ca: ca, admin: admin.Certificate, dialTimeout: defaultDialTimeout}
	for _, opt := range opts {
		opt(c)
	}
	return c, nil
}

// callTimeout bounds a request that a working node answers at once.
const callTimeout = time.Minute

// call runs a short exchange with a configured node.
func (c *Client) call(ctx context.Context, node Node, op string, exchange func(context.Context, *conn) error) error {
	return c.longCall(ctx, node, op, func(ctx context.Context, conn *conn) error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return exchange(ctx, conn)
	})
}

// longCall runs an exchange of any length with a configured node.
func (c *Client) longCall(ctx context.Context, node Node, op string, exchange func(context.Context, *conn) error) error {
	return c.session(ctx, node, op, func(conn *conn) error {
		if conn.maintenance {
			return ErrMaintenance
		}
		return exchange(ctx, conn)
	})
}

// session runs an exchange with a node that is ours or in maintenance mode.
func (c *Client) session(ctx context.Context, node Node, op string, exchange func(*conn) error) error {
	conn, err := c.connect(ctx, node)
	if err == nil {
		defer conn.Close()
		err = exchange(conn)
	}
	if err != nil {
		return &NodeError{Node: node, Op: op, Err: explain(ctx, err)}
	}
	return nil
}

// retry repeats a call until it succeeds, fails for good, or ctx ends. Its
// error is then the last reason that said more than that ctx had ended.
func retry(ctx context.Context, isRetryable func(error) bool, call func() error) error {
	var last *NodeError
	err := wait.For(ctx, math.MaxInt64, "", func(context.Context) error {
		err := call()
		failure, failed := errors.AsType[*NodeError](err)
		if !failed || !isRetryable(err) {
			return wait.Final(err)
		}
		last = failure
		return err
	})
	if err == nil || last == nil || ended(ctx) == nil {
		return err
	}
	return &NodeError{Node: last.Node, Op: last.Op, Err: fmt.Errorf("%w (%w)", last.Err, ended(ctx))}
}

// ended is ctx.Err, but for the moment after a deadline in which a socket has
// timed out and the context has not yet.
func ended(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// explain turns a gRPC error into one for people and for errors.Is.
func explain(ctx context.Context, err error) error {
	reply, fromGRPC := err.(interface{ GRPCStatus() *status.Status })
	if !fromGRPC && !errors.Is(err, ErrUnreachable) {
		return err
	}
	if err := ended(ctx); err != nil {
		return err
	}
	if !fromGRPC {
		return err
	}
	switch s := reply.GRPCStatus(); s.Code() {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled:
		return fmt.Errorf("%w: %s", ErrUnreachable, s.Message())
	default:
		return nodeReply{s}
	}
}

// nodeReply is an error that a node sent. It prints without gRPC's preamble.
type nodeReply struct{ status *status.Status }

func (r nodeReply) Error() string              { return r.status.Message() }
func (r nodeReply) GRPCStatus() *status.Status { return r.status }
