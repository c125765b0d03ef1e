package talostest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

const (
	modeAuto     = machineapi.ApplyConfigurationRequest_AUTO
	modeReboot   = machineapi.ApplyConfigurationRequest_REBOOT
	modeNoReboot = machineapi.ApplyConfigurationRequest_NO_REBOOT
	modeStaged   = machineapi.ApplyConfigurationRequest_STAGED
)

func (machineService) ApplyConfiguration(ctx context.Context, in *machineapi.ApplyConfigurationRequest) (*machineapi.ApplyConfigurationResponse, error) {
	b := requestOf(ctx)
	cfg, warnings, err := b.load(in.GetData(), !b.admin)
	if err != nil {
		return nil, err
	}
	reply := &machineapi.ApplyConfiguration{Warnings: warnings}
	err = b.change(func() error {
		if !b.admin {
			return b.applyFirst(cfg, in, reply)
		}
		return b.apply(cfg, in, reply)
	})
	return &machineapi.ApplyConfigurationResponse{Messages: []*machineapi.ApplyConfiguration{reply}}, err
}

func (b *boot) applyFirst(cfg config.Provider, in *machineapi.ApplyConfigurationRequest, reply *machineapi.ApplyConfiguration) error {
	if b.config != nil {
		return errNotAuthorized
	}
	if mode := in.GetMode(); b.image.minor() >= 13 {
		reply.Mode = modeNoReboot
	} else if mode == modeNoReboot || mode == modeStaged {
		return status.Errorf(codes.Unimplemented, "apply configuration --mode='%s' is not supported in maintenance mode",
			strings.ReplaceAll(strings.ToLower(mode.String()), "_", "-"))
	}
	if !in.GetDryRun() {
		b.config = cfg
		b.machine.record(Applied)
		b.enqueue(b.install)
	}
	return nil
}

func (b *boot) apply(cfg config.Provider, in *machineapi.ApplyConfigurationRequest, reply *machineapi.ApplyConfiguration) error {
	if b.ending != nil || b.machine.disk == nil {
		return status.Error(codes.FailedPrecondition, "configuration was already applied and node is rebooting, cannot apply more configuration changes until next reboot")
	}
	// From 1.14 on, every config is taken at once, and what is read at boot waits for one.
	live := appliesLive(b.config.RawV1Alpha1(), cfg.RawV1Alpha1()) || b.image.minor() >= 14
	// Talos's diff quotes the config without hiding secrets. This one quotes it all.
	diff := "+" + strings.ReplaceAll(string(in.GetData()), "\n", "\n+")
	refusal := "this config change can't be applied in immediate mode\ndiff:\n" + diff
	switch reply.Mode = in.GetMode(); {
	case reply.Mode == modeReboot && b.image.minor() >= 14:
		return status.Error(codes.Unimplemented, "the reboot mode is no longer supported")
	case reply.Mode == modeAuto && live:
		reply.Mode = modeNoReboot
	case reply.Mode == modeAuto:
		reply.Mode, reply.ModeDetails = modeReboot, "Applied configuration with a reboot: "+refusal
	case reply.Mode == modeNoReboot && !live:
		return status.Error(codes.InvalidArgument, refusal)
	case reply.Mode == machineapi.ApplyConfigurationRequest_TRY:
		return status.Error(codes.Unimplemented, "talostest has no try mode")
	}
	if in.GetDryRun() {
		reply.ModeDetails = "Dry run summary:\nConfig diff:\n\n" + diff
		return nil
	}
	b.machine.disk.config = cfg
	b.machine.record(Applied)
	switch reply.Mode {
	case modeReboot:
		b.end(ending{stage: runtime.MachineStageRebooting, reboot: true})
	case modeNoReboot:
		b.config = cfg
		b.enqueue(func() error {
			tell(b.lab.hooks.Configured, b.machine.Info())
			return b.serveConfigured()
		})
	}
	return nil
}

// load parses and validates a config as this version of Talos would.
func (b *boot) load(data []byte, first bool) (config.Provider, []string, error) {
	cfg, err := documents.Load(data, b.image.minor())
	if err != nil && first && b.image.minor() < 13 {
		return nil, nil, fmt.Errorf("failed to parse config: %w", err)
	}
	if err == nil && cfg.RawV1Alpha1() == nil {
		err = errors.New("the applied machine configuration doesn't contain v1alpha1 config")
	}
	var warnings []string
	if err == nil {
		warnings, err = cfg.Validate(b.mode(!first))
	}
	if err == nil {
		err = b.checkKubernetes(cfg)
	}
	if err != nil {
		return nil, nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return cfg, warnings, nil
}

// checkKubernetes stands in for machinery's RuntimeValidate, which would judge
// by machinery's own version and not the machine's.
func (b *boot) checkKubernetes(cfg config.Provider) error {
	images := []string{cfg.Machine().Kubelet().Image()}
	if c := cfg.Cluster(); cfg.Machine().Type().IsControlPlane() {
		images = append(images, c.APIServer().Image(), c.ControllerManager().Image(), c.Scheduler().Image())
	}
	for _, image := range images {
		version, err := v1alpha1.KubernetesVersionFromImageRef(image)
		if err == nil {
			err = b.image.runs(version)
		}
		if err != nil {
			return fmt.Errorf("%s image is not valid: %w", image, err)
		}
	}
	return nil
}

// mode is Talos's runtime mode. Only on metal are install settings validated.
type mode struct{ metal, installed bool }

func (b *boot) mode(installed bool) mode { return mode{b.image.Platform == "metal", installed} }

func (m mode) RequiresInstall() bool { return m.metal && !m.installed }
func (m mode) InContainer() bool     { return false }

func (m mode) String() string {
	if m.metal {
		return "metal"
	}
	return "cloud"
}

// appliesLive reports whether two configs differ only where Talos needs no reboot.
func appliesLive(running, next *v1alpha1.Config) bool {
	return reflect.DeepEqual(readAtBoot(running), readAtBoot(next))
}

//nolint:staticcheck // Talos still reads its deprecated fields.
func readAtBoot(cfg *v1alpha1.Config) *v1alpha1.Config {
	cfg = cfg.DeepCopy()
	cfg.ConfigDebug, cfg.ClusterConfig = nil, nil
	m := cfg.MachineConfig
	m.MachineCA, m.MachineAcceptedCAs, m.MachineCertSANs = nil, nil, nil
	m.MachineTime, m.MachineInstall, m.MachineNetwork, m.MachineLogging = nil, nil, nil, nil
	m.MachineSysfs, m.MachineSysctls, m.MachineKernel = nil, nil, nil
	m.MachineControlPlane, m.MachineKubelet, m.MachinePods, m.MachineSeccompProfiles = nil, nil, nil, nil
	m.MachineNodeAnnotations, m.MachineNodeLabels, m.MachineNodeTaints = nil, nil, nil
	m.MachineRegistries = v1alpha1.RegistriesConfig{}
	if f := m.MachineFeatures; f != nil {
		f.KubernetesTalosAPIAccessConfig, f.KubePrismSupport, f.HostDNSSupport, f.ImageCacheSupport = nil, nil, nil, nil
		f.FeatureNodeAddressSortAlgorithm = ""
	}
	return cfg
}
