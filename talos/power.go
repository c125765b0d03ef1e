package talos

import (
	"context"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

// Reboot restarts Talos, without draining the node, and returns before it is
// down. The VM keeps running, so its pending hardware changes stay pending.
func (c *Client) Reboot(ctx context.Context, node Node) error {
	return c.call(ctx, node, "reboot", func(ctx context.Context, conn *conn) error {
		_, err := conn.machine.Reboot(ctx, &machineapi.RebootRequest{})
		return err
	})
}

// Shutdown has a node end its pods, unmount its volumes and power off, and
// returns before it has. It does not drain, as the node would for its power
// button: a disruption budget can hold that up for five minutes.
func (c *Client) Shutdown(ctx context.Context, node Node) error {
	return c.call(ctx, node, "shut down", func(ctx context.Context, conn *conn) error {
		_, err := conn.machine.Shutdown(ctx, &machineapi.ShutdownRequest{Force: true})
		return err
	})
}

// ResetOptions says how [Client.Reset] wipes a node.
type ResetOptions struct {
	// Graceful has the node drain itself and leave etcd first. Without it, a
	// control plane stays on etcd's list of members.
	Graceful bool
	// Reboot starts the node again afterwards. Without it, the node powers off.
	Reboot bool
	// KeepConfig wipes only the node's data, etcd's included, and keeps Talos
	// and its config.
	KeepConfig bool
}

// Reset wipes a node's system disk, and returns before it has. It never touches
// another disk, so attached volumes are safe.
func (c *Client) Reset(ctx context.Context, node Node, opts ResetOptions) error {
	request := &machineapi.ResetRequest{Graceful: opts.Graceful, Reboot: opts.Reboot, Mode: machineapi.ResetRequest_SYSTEM_DISK}
	if opts.KeepConfig {
		request.SystemPartitionsToWipe = []*machineapi.ResetPartitionSpec{{Label: constants.EphemeralPartitionLabel, Wipe: true}}
	}
	return c.call(ctx, node, "reset", func(ctx context.Context, conn *conn) error {
		// From 1.14 on, etcd's data may have a partition of its own.
		minor, err := conn.minor(ctx)
		if err != nil {
			return err
		}
		if config, err := conn.config(ctx); err != nil {
			return err
		} else if opts.KeepConfig && minor >= 14 && config.ControlPlane() {
			request.SystemPartitionsToWipe = append(request.SystemPartitionsToWipe, &machineapi.ResetPartitionSpec{Label: "ETCD", Wipe: true})
		}
		_, err = conn.machine.Reset(ctx, request)
		return err
	})
}
