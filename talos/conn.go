package talos

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	cosi "github.com/cosi-project/runtime/api/v1alpha1"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	hardwareapi "github.com/siderolabs/talos/pkg/machinery/api/resource/definitions/hardware"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/hardware"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// conn is gRPC over exactly one TLS connection. Left to itself gRPC reconnects
// in silence, perhaps to another machine than the one whose UUID was checked.
type conn struct {
	grpc      *grpc.ClientConn
	tls       net.Conn
	machine   machineapi.MachineServiceClient
	resources cosi.StateClient

	maintenance bool
	uuid        string
}

func (c *Client) connect(ctx context.Context, node Node) (*conn, error) {
	if !node.Address.IsValid() {
		return nil, fmt.Errorf("%w: the node has no address", ErrUnreachable)
	}
	socket, maintenance, err := c.handshake(ctx, node.Address)
	if err != nil {
		return nil, err
	}
	var used atomic.Bool
	client, err := grpc.NewClient("passthrough:///talos",
		grpc.WithAuthority(socket.RemoteAddr().String()),
		// The socket already speaks TLS.
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, errors.New("the node closed the connection")
			}
			return socket, nil
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(constants.GRPCMaxMessageSize)),
	)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	conn := &conn{
		grpc: client, tls: socket, maintenance: maintenance,
		machine: machineapi.NewMachineServiceClient(client), resources: cosi.NewStateClient(client),
	}
	if err := conn.identify(ctx, node.UUID); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// handshake tells from the node's certificate whose it is. Only a node of this
// cluster is shown ours.
func (c *Client) handshake(ctx context.Context, address netip.Addr) (socket net.Conn, maintenance bool, err error) {
	dialer := tls.Dialer{
		NetDialer: &net.Dialer{Timeout: c.dialTimeout},
		Config: &tls.Config{
			MinVersion: tls.VersionTLS13,
			NextProtos: []string{"h2"},
			// VerifyConnection takes the place of the usual check, which a node
			// in maintenance mode cannot pass.
			InsecureSkipVerify: true,
			VerifyConnection: func(state tls.ConnectionState) error {
				leaf := state.PeerCertificates[0]
				if leaf.CheckSignatureFrom(c.ca) == nil {
					return c.verify(leaf, address)
				}
				if maintenance = leaf.Subject.CommonName == constants.MaintenanceServiceCommonName; !maintenance {
					return ErrForeign
				}
				return nil
			},
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				if maintenance {
					return &tls.Certificate{}, nil
				}
				return c.admin, nil
			},
		},
	}
	socket, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(address, constants.ApidPort).String())
	if err != nil && !errors.Is(err, ErrForeign) {
		err = fmt.Errorf("%w: %s", ErrUnreachable, err.Error())
	}
	return socket, maintenance, err
}

func (c *Client) verify(leaf *x509.Certificate, address netip.Addr) error {
	roots := x509.NewCertPool()
	roots.AddCert(c.ca)
	// A node dates its certificate from the moment that it boots, by a clock
	// that may be ahead of ours.
	now := time.Now()
	if leaf.NotBefore.After(now) && leaf.NotBefore.Sub(now) < clockSkew {
		now = leaf.NotBefore
	}
	_, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: address.WithZone("").String(), CurrentTime: now})
	return err
}

func (c *conn) identify(ctx context.Context, want string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var system hardwareapi.SystemInformationSpec
	err := c.get(ctx, hardware.NamespaceName, hardware.SystemInformationType, hardware.SystemInformationID, &system)
	switch {
	case status.Code(err) == codes.NotFound && want == "":
		return nil
	case status.Code(err) == codes.NotFound:
		return fmt.Errorf("%w: it has not read its SMBIOS data yet", ErrUnreachable)
	case err != nil:
		return err
	case want != "" && !strings.EqualFold(want, system.GetUuid()):
		return &WrongNodeError{Want: want, Got: system.GetUuid()}
	}
	c.uuid = system.GetUuid()
	return nil
}

// get reads the spec of one of the node's resources.
func (c *conn) get(ctx context.Context, namespace, kind, id string, spec proto.Message) error {
	reply, err := c.resources.Get(ctx, &cosi.GetRequest{Namespace: namespace, Type: kind, Id: id})
	if err != nil {
		return err
	}
	return proto.Unmarshal(reply.GetResource().GetSpec().GetProtoSpec(), spec)
}

func (c *conn) Close() {
	_ = c.grpc.Close()
	_ = c.tls.Close()
}

// receive hands each message of a stream to a function.
func receive[T any](stream grpc.ServerStreamingClient[T], each func(*T) error) error {
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = each(message)
		}
		if err != nil {
			return err
		}
	}
}

// only returns the one message in a reply from one node. It is nil, which has
// getters like any other, if the node sent none.
func only[T any](messages []*T) *T {
	if len(messages) == 0 {
		return nil
	}
	return messages[0]
}
