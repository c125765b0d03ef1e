package talos

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
)

// ErrBadSnapshot means that an etcd snapshot does not end in its own checksum.
var ErrBadSnapshot = errors.New("the etcd snapshot is cut short, damaged, or not a snapshot")

// EtcdSnapshot writes a snapshot of etcd, taken on a control plane, and returns
// its size. After an error, what was written is of no use. The snapshot holds
// every Kubernetes object, Secrets in encrypted form.
func (c *Client) EtcdSnapshot(ctx context.Context, node Node, w io.Writer) (int64, error) {
	check := newSnapshotCheck()
	err := c.longCall(ctx, node, "take an etcd snapshot", func(ctx context.Context, conn *conn) error {
		stream, err := conn.machine.EtcdSnapshot(ctx, &machineapi.EtcdSnapshotRequest{})
		if err != nil {
			return err
		}
		both := io.MultiWriter(w, check)
		if err := receive(stream, func(data *common.Data) error {
			_, err := both.Write(data.GetBytes())
			return err
		}); err != nil {
			return err
		}
		// Talos ends the stream without an error when etcd stops halfway.
		return check.verify()
	})
	return check.size, err
}

// EtcdRecover is [Client.Bootstrap] from a snapshot. No control plane may have
// etcd data: reset each with KeepConfig and Reboot, and wait for
// [Status.EtcdEmpty] on all of them.
func (c *Client) EtcdRecover(ctx context.Context, node Node, snapshot io.Reader) error {
	const op = "recover etcd"
	// The snapshot can be read only once, so the node must be ready for it.
	status, err := c.Wait(ctx, node, "etcd to be ready for recovery", func(s Status) bool {
		return s.EtcdEmpty || s.EtcdData || s.State == Foreign || s.State == Configured && !s.Config.ControlPlane()
	})
	if err != nil {
		return err
	}
	err = c.longCall(ctx, node, op, func(ctx context.Context, conn *conn) error {
		if status.EtcdData {
			return ErrBootstrapped
		}
		return conn.upload(ctx, snapshot)
	})
	if err != nil {
		return err
	}
	return c.bootstrap(ctx, node, op, &machineapi.BootstrapRequest{RecoverEtcd: true})
}

func (c *conn) upload(ctx context.Context, snapshot io.Reader) error {
	// The node deletes an upload that is abandoned.
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	stream, err := c.machine.EtcdRecover(ctx)
	if err != nil {
		return err
	}
	check := newSnapshotCheck()
	snapshot = io.TeeReader(snapshot, check)
	for {
		// gRPC may hold on to a message after Send, so each has its own buffer.
		chunk, err := io.ReadAll(io.LimitReader(snapshot, 256<<10))
		if err != nil {
			return fmt.Errorf("read the etcd snapshot: %w", err)
		}
		if len(chunk) == 0 {
			break
		}
		if err := stream.Send(&common.Data{Bytes: chunk}); err != nil {
			// The reason comes with the reply.
			_, reason := stream.CloseAndRecv()
			if reason == nil {
				return err
			}
			return reason
		}
	}
	if err := check.verify(); err != nil {
		return err
	}
	_, err = stream.CloseAndRecv()
	return err
}

// snapshotCheck follows a snapshot, which is a database and then its SHA-256.
type snapshotCheck struct {
	hash hash.Hash
	// tail is held back from the hash, since it may be the checksum.
	tail []byte
	size int64
}

func newSnapshotCheck() *snapshotCheck { return &snapshotCheck{hash: sha256.New()} }

func (c *snapshotCheck) Write(p []byte) (int, error) {
	c.size += int64(len(p))
	c.tail = append(c.tail, p...)
	if body := len(c.tail) - sha256.Size; body > 0 {
		c.hash.Write(c.tail[:body])
		c.tail = append(c.tail[:0], c.tail[body:]...)
	}
	return len(p), nil
}

func (c *snapshotCheck) verify() error {
	if c.size <= sha256.Size || !bytes.Equal(c.hash.Sum(nil), c.tail) {
		return ErrBadSnapshot
	}
	return nil
}
