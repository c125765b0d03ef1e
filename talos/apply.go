package talos

import (
	"context"
	"errors"
	"fmt"
	"strings"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ApplyMode says when a new config takes effect.
type ApplyMode int

// The ways to apply a config.
const (
	// ApplyAuto reboots the node only if the change needs it.
	ApplyAuto ApplyMode = iota
	// ApplyNoReboot fails with [ErrNeedsReboot] if the change needs one.
	ApplyNoReboot
	// ApplyStaged saves the config for the next boot.
	ApplyStaged
)

var applyModes = map[ApplyMode]machineapi.ApplyConfigurationRequest_Mode{
	ApplyAuto:     machineapi.ApplyConfigurationRequest_AUTO,
	ApplyNoReboot: machineapi.ApplyConfigurationRequest_NO_REBOOT,
	ApplyStaged:   machineapi.ApplyConfigurationRequest_STAGED,
}

// ApplyOptions says how [Client.Apply] applies a config.
type ApplyOptions struct {
	Mode ApplyMode
	// DryRun has the node check the config and change nothing.
	DryRun bool
}

// ApplyResult is what a node did with a config, or in a dry run would do.
type ApplyResult struct {
	// Reboot means that the node is on its way down. Talos does not drain first.
	Reboot   bool
	Warnings []string
}

// Install gives a node in maintenance mode its first config. The node then
// installs Talos on its disk and reboots. Install returns before that.
//
// Nothing vouches for a node in maintenance mode, and a control plane's config
// holds the cluster's keys. So node.UUID is required, and is checked before the
// config is sent. If the node is already this cluster's, the error matches
// [ErrConfigured].
func (c *Client) Install(ctx context.Context, node Node, config Config) error {
	const op = "install"
	if node.UUID == "" {
		return &NodeError{Node: node, Op: op, Err: errors.New("its SMBIOS UUID is needed, so that the config goes to no other machine")}
	}
	return c.session(ctx, node, op, func(conn *conn) error {
		if !conn.maintenance {
			return ErrConfigured
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		_, err := conn.apply(ctx, config, ApplyOptions{})
		return err
	})
}

// Apply replaces the config of a configured node.
func (c *Client) Apply(ctx context.Context, node Node, config Config, opts ApplyOptions) (ApplyResult, error) {
	var result ApplyResult
	err := c.call(ctx, node, "apply its config", func(ctx context.Context, conn *conn) error {
		running, err := conn.config(ctx)
		if err != nil {
			return err
		}
		// Talos takes some settings at once that count only from its next boot, and 1.14 never reboots by itself.
		diff, _ := Diff(running, config) // the node says what is wrong with a config that cannot be read
		if !diff.Reboot || opts.Mode != ApplyAuto && opts.Mode != ApplyNoReboot {
			result, err = conn.apply(ctx, config, opts)
			return err
		}
		if opts.Mode == ApplyNoReboot {
			return ErrNeedsReboot
		}
		result, err = conn.apply(ctx, config, ApplyOptions{Mode: ApplyStaged, DryRun: opts.DryRun})
		if result.Reboot = err == nil; result.Reboot && !opts.DryRun {
			_, err = conn.machine.Reboot(ctx, &machineapi.RebootRequest{})
		}
		return err
	})
	return result, err
}

func (c *conn) apply(ctx context.Context, config Config, opts ApplyOptions) (ApplyResult, error) {
	mode, ok := applyModes[opts.Mode]
	if !ok {
		return ApplyResult{}, fmt.Errorf("%d is not an ApplyMode", opts.Mode)
	}
	if config.IsZero() {
		return ApplyResult{}, fmt.Errorf("%w: it is empty", ErrInvalidConfig)
	}
	reply, err := c.machine.ApplyConfiguration(ctx, &machineapi.ApplyConfigurationRequest{Data: config.raw(), Mode: mode, DryRun: opts.DryRun})
	// Refusals and mode details can quote the config, secrets and all.
	switch message := status.Convert(err).Message(); {
	case strings.Contains(message, "can't be applied in immediate mode"):
		return ApplyResult{}, ErrNeedsReboot
	case status.Code(err) == codes.InvalidArgument || strings.HasPrefix(message, "failed to parse config"):
		return ApplyResult{}, fmt.Errorf("%w: %s", ErrInvalidConfig, withoutValues(errors.New(message)))
	case err != nil:
		return ApplyResult{}, err
	}
	done := only(reply.GetMessages())
	return ApplyResult{Reboot: done.GetMode() == machineapi.ApplyConfigurationRequest_REBOOT, Warnings: done.GetWarnings()}, nil
}
