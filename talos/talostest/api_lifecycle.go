package talostest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

func (b *boot) endWith(how ending) error {
	return b.change(func() error {
		// An installation holds the sequencer, so that nothing else starts.
		if b.machine.disk != nil {
			b.end(how)
		}
		return nil
	})
}

func (machineService) Reboot(ctx context.Context, _ *machineapi.RebootRequest) (*machineapi.RebootResponse, error) {
	return &machineapi.RebootResponse{Messages: []*machineapi.Reboot{{}}},
		requestOf(ctx).endWith(ending{stage: runtime.MachineStageRebooting, reboot: true})
}

func (machineService) Shutdown(ctx context.Context, in *machineapi.ShutdownRequest) (*machineapi.ShutdownResponse, error) {
	return &machineapi.ShutdownResponse{Messages: []*machineapi.Shutdown{{}}},
		requestOf(ctx).endWith(ending{stage: runtime.MachineStageShuttingDown, drain: !in.GetForce()})
}

// etcdVolume is, from Talos 1.14 on, a directory of EPHEMERAL or a partition of its own.
const etcdVolume = "ETCD"

func hasEtcdVolume(cfg config.Provider) bool {
	data, _ := cfg.Bytes() // it was loaded from them
	roots, _ := documents.Split(data)
	return slices.ContainsFunc(roots, func(root *yaml.Node) bool {
		kind, name := documents.Name(root)
		return kind == "VolumeConfig" && name == etcdVolume
	})
}

func (machineService) Reset(ctx context.Context, in *machineapi.ResetRequest) (*machineapi.ResetResponse, error) {
	b := requestOf(ctx)
	partitions := in.GetSystemPartitionsToWipe()
	wipes := func(label string) bool {
		return slices.ContainsFunc(partitions, func(p *machineapi.ResetPartitionSpec) bool { return p.GetWipe() && p.GetLabel() == label })
	}
	if wipes(etcdVolume) && b.image.minor() < 14 {
		return nil, fmt.Errorf("failed to get volume status with label %q", etcdVolume)
	}
	wipe := func() error {
		b.lab.update(func() {
			m := b.machine
			m.record(Wiped)
			if wipes(etcdVolume) || wipes(constants.EphemeralPartitionLabel) && !hasEtcdVolume(m.disk.config) {
				m.disk.etcd = nil
			}
			if wipes(constants.StatePartitionLabel) {
				m.disk.config = nil
			}
			if len(partitions) == 0 && in.GetMode() != machineapi.ResetRequest_USER_DISKS {
				m.disk = nil
			}
		})
		return nil
	}
	return &machineapi.ResetResponse{Messages: []*machineapi.Reset{{}}}, b.endWith(ending{
		stage: runtime.MachineStageResetting, drain: in.GetGraceful(), leaveEtcd: in.GetGraceful(), work: wipe, reboot: in.GetReboot(),
	})
}

// Upgrade answers after its checks, and then drains, installs and reboots.
func (machineService) Upgrade(ctx context.Context, in *machineapi.UpgradeRequest) (*machineapi.UpgradeResponse, error) {
	b := requestOf(ctx)
	installer, err := b.installer(in.GetImage())
	if err != nil {
		return nil, fmt.Errorf("error validating installer image %q: %w", in.GetImage(), err)
	}
	if read(b.lab, b.controlPlane) && !in.GetForce() {
		if err := b.withEtcd("upgrade", false, (*etcdCluster).validateForUpgrade); err != nil {
			return nil, fmt.Errorf("error validating etcd for upgrade: %w", err)
		}
	}
	install := func() error {
		// After a failure the machine reboots into what it had, and nobody is told.
		_ = b.upgrade(b.ctx, installer)
		return b.ctx.Err()
	}
	return &machineapi.UpgradeResponse{Messages: []*machineapi.Upgrade{{Ack: "Upgrade request received"}}},
		b.endWith(ending{stage: runtime.MachineStageUpgrading, drain: true, work: install, reboot: true})
}

func (c *etcdCluster) validateForUpgrade() error {
	if len(c.members) == 2 {
		return errors.New("etcd member count(2) is insufficient to maintain quorum if upgrade commences")
	}
	for _, m := range c.members {
		if !m.healthy() {
			return fmt.Errorf("etcd member %016x is not healthy; all members must be healthy to perform an upgrade", m.id)
		}
	}
	return nil
}

func (b *boot) upgrade(ctx context.Context, installer image) error {
	if err := b.runInstaller(ctx, installer); err != nil {
		return err
	}
	return b.change(func() error {
		b.machine.disk.image = installer
		b.machine.record(Upgraded)
		return nil
	})
}

// Upgrade only installs. It looks at no etcd, drains nothing and does not reboot.
func (lifecycleService) Upgrade(in *machineapi.LifecycleServiceUpgradeRequest, out grpc.ServerStreamingServer[machineapi.LifecycleServiceUpgradeResponse]) error {
	b, name := requestOf(out.Context()), in.GetSource().GetImageName()
	if err := b.change(func() error {
		switch {
		case b.installing:
			return status.Error(codes.FailedPrecondition, "another installation/upgrade is already in progress")
		case b.machine.disk == nil:
			return status.Error(codes.FailedPrecondition, "machine is not installed")
		case !b.pulled[name]:
			return status.Errorf(codes.Internal, "upgrade failed: image %q: not found", name)
		}
		b.installing = true
		return nil
	}); err != nil {
		return err
	}
	defer b.lab.update(func() { b.installing = false })

	installer, err := b.installer(name)
	if err == nil {
		err = b.upgrade(out.Context(), installer)
	}
	message, code := "installation of "+installer.Version+" complete", int32(0)
	if err != nil {
		message, code = "Error: "+err.Error(), 1
	}
	for _, progress := range []*machineapi.LifecycleServiceInstallProgress{
		{Response: &machineapi.LifecycleServiceInstallProgress_Message{Message: message}},
		{Response: &machineapi.LifecycleServiceInstallProgress_ExitCode{ExitCode: code}},
	} {
		if err := out.Send(&machineapi.LifecycleServiceUpgradeResponse{Progress: progress}); err != nil {
			return err
		}
	}
	return nil
}

func (imageService) Pull(in *machineapi.ImageServicePullRequest, out grpc.ServerStreamingServer[machineapi.ImageServicePullResponse]) error {
	if err := requestOf(out.Context()).pull(in.GetImageRef()); err != nil {
		return err
	}
	return out.Send(&machineapi.ImageServicePullResponse{Response: &machineapi.ImageServicePullResponse_Name{Name: in.GetImageRef()}})
}

func (machineService) ImagePull(ctx context.Context, in *machineapi.ImagePullRequest) (*machineapi.ImagePullResponse, error) {
	return &machineapi.ImagePullResponse{Messages: []*machineapi.ImagePull{{}}}, requestOf(ctx).pull(in.GetReference())
}

// pull finds every image but an installer that the factory does not have.
func (b *boot) pull(reference string) error {
	if strings.Contains(reference, "installer") {
		if _, err := b.installer(reference); err != nil {
			return status.Error(codes.NotFound, err.Error())
		}
	}
	return b.change(func() error {
		b.pulled[reference] = true
		return nil
	})
}
