package talostest_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
)

func TestAMachineThatRealTalosWouldNotRunHalts(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*rig){
		"kvm64 lacks x86-64-v2":  func(r *rig) { r.hardware.CPU = "" },
		"qemu64 lacks x86-64-v2": func(r *rig) { r.hardware.CPU = "cputype=qemu64,flags=+aes" },
		"no bootable device":     func(r *rig) { r.hardware.Drives[1].Boot = 0 },
		"halt_if_installed":      func(r *rig) { r.hardware.Drives[0].Boot = 3 },
		"kernel panic":           func(r *rig) { r.machine.SetFaults(talostest.Faults{NoBoot: true}) },
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, latest, talostest.Hooks{})
			spoil(r)
			if r.powerOn(talostest.Maintenance, talostest.Halted).Phase == talostest.Maintenance {
				r.install()
			}
			if info := r.reach(talostest.Halted, talostest.Running); !strings.Contains(info.Problem, want) {
				t.Errorf("it is %s: %s", info.Phase, info.Problem)
			}
		})
	}
}

func TestAFailedInstallEndsInMaintenanceMode(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*rig){
		`"/dev/sda" does not exist`: func(r *rig) { r.options.InstallDisk = "/dev/sda" },
		"not found":                 func(r *rig) { r.options.InstallerImage = installer("nocloud-", "siderolabs/unregistered") },
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, latest, talostest.Hooks{})
			spoil(r)
			info := r.powerOn(talostest.Maintenance)
			for r.install(); info.Boots < 2; time.Sleep(time.Millisecond) {
				info = r.reach(talostest.Maintenance)
			}
			if !strings.Contains(info.Problem, want) || info.Config != nil {
				t.Errorf("it has the problem %q, want %q and no config", info.Problem, want)
			}
		})
	}
}

func TestCidataIsReadByTalossRules(t *testing.T) {
	t.Parallel()
	const meta, dhcp = "hostname: a\nprovider-id: p\n", "version: 2\nethernets: {}"
	for name, c := range map[string]struct {
		label, serial, meta, network  string
		hostname, providerID, address string
	}{
		"all is well":             {"cidata", "", meta, dhcp, "a", "p", "lease"},
		"another label":           {"config", "", meta, dhcp, "talos-8a1f0c7", "", "lease"},
		"no network config":       {"cidata", "h=b", meta, "", "talos-8a1f0c7", "", "lease"},
		"a bad gateway":           {"cidata", "", meta, "version: 2\nethernets: {eth0: {gateway4: x}}", "talos-8a1f0c7", "", "lease"},
		"bad metadata":            {"cidata", "", "[", dhcp, "talos-8a1f0c7", "", "lease"},
		"the serial's hostname":   {"cidata", "ds=nocloud;h=b", meta, dhcp, "b", "p", "lease"},
		"a card without DHCP":     {"cidata", "", meta, "version: 2\nethernets: {eth0: {}}", "a", "p", ""},
		"a card found by its MAC": {"cidata", "", meta, "network: {version: 2, ethernets: {x: {match: {macaddress: '" + mac + "'}, addresses: [192.0.2.5/24]}}}", "a", "p", "192.0.2.5/24"},
		"version 1":               {"cidata", "", meta, "version: 1\nconfig: [{type: physical, name: eth0, subnets: [{type: static, address: 192.0.2.5, netmask: 255.255.255.0}]}]", "a", "p", "192.0.2.5/24"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, latest, talostest.Hooks{})
			r.hardware.Serial = c.serial
			r.addDisc(c.label, map[string]string{"meta-data": c.meta, "network-config": c.network, "user-data": "#cloud-config\nhostname: z"})
			info := r.powerOn(talostest.Maintenance)
			got := []string{info.Hostname, info.Metadata.ProviderID, fmt.Sprint(info.Addresses)}
			if want := []string{c.hostname, c.providerID, "[" + strings.Replace(c.address, "lease", r.node.Address.String()+"/24", 1) + "]"}; !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestAConfigInUserDataSkipsMaintenanceMode(t *testing.T) {
	r := newRig(t, latest, talostest.Hooks{})
	r.addDisc("cidata", map[string]string{"user-data": string(r.config().Bytes())})
	if info := r.powerOn(talostest.Running, talostest.Maintenance, talostest.Halted); info.Phase != talostest.Running || !info.ControlPlane {
		t.Errorf("it is %s %s", info.Phase, info.Problem)
	}
}

func TestTheMetalInstallerLosesNocloud(t *testing.T) {
	r := newRig(t, latest, talostest.Hooks{})
	r.addDisc("cidata", map[string]string{"meta-data": "provider-id: p", "network-config": "version: 2"})
	r.options.InstallerImage = installer("", talos.GuestAgent)
	before := r.powerOn(talostest.Maintenance)
	r.install()
	after := r.reach(talostest.Running)
	links, _ := r.machine.Agent()
	if before.Metadata.ProviderID != "p" || after.Metadata.ProviderID != "" || after.Platform != "metal" || links[1].Name == "eth0" {
		t.Errorf("it went from %+v to %+v on %s, with %s", before.Metadata, after.Metadata, after.Platform, links[1].Name)
	}
}

func TestTheGuestAgentNeedsItsPortAndItsExtension(t *testing.T) {
	r := newRig(t, latest, talostest.Hooks{})
	runs := func(when string, want bool) {
		t.Helper()
		links, got := r.machine.Agent()
		if got != want || got && !slices.Contains(links[1].Addresses, netip.PrefixFrom(r.node.Address, 24)) {
			t.Errorf("%s, the agent gives %v, %t", when, links, got)
		}
	}
	r.hardware.GuestAgent = false
	r.powerOn(talostest.Maintenance)
	runs("without the port", false)
	r.machine.PowerOff()
	r.hardware.GuestAgent = true
	r.powerOn(talostest.Maintenance)
	runs("in maintenance mode", true)
	r.options.InstallerImage = installer("nocloud-")
	r.install()
	r.reach(talostest.Running)
	runs("installed without the extension", false)
}

func TestHooksFollowAMachineThroughAPowerCycle(t *testing.T) {
	var mu sync.Mutex
	var calls []string
	note := func(name string) func(talostest.Info) {
		return func(info talostest.Info) {
			mu.Lock()
			defer mu.Unlock()
			calls = append(calls, name+" "+info.Config.Cluster().Name())
		}
	}
	quorum, off := make(chan bool, 10), make(chan struct{}, 2)
	r := newRig(t, latest, talostest.Hooks{
		Up: note("up"), Down: note("down"), Configured: note("configured"),
		Bootstrapped: func(_ context.Context, info talostest.Info, _ []byte) error { note("bootstrapped")(info); return nil },
		Drain: func(_ context.Context, info talostest.Info) error {
			note("drain")(info)
			return errors.New("a budget forbids it")
		},
		PoweredOff: func(info talostest.Info) { note("off")(info); off <- struct{}{} },
		Quorum:     func(_ talostest.Info, has bool) { quorum <- has },
	})
	r.powerOn(talostest.Maintenance)
	r.install()
	r.reach(talostest.Running)
	check(t, r.client.Bootstrap(r.ctx, r.node))
	r.until(func(info talostest.Info) bool { return info.EtcdHealthy })
	r.options.Cluster = "renamed"
	must(r.client.Apply(r.ctx, r.node, r.config(), talos.ApplyOptions{}))
	r.machine.Shutdown()
	<-off

	// The disk alone boots, and still has the config and etcd's data.
	r.hardware.Drives = r.hardware.Drives[:1]
	if info := r.powerOn(talostest.Running); !info.EtcdHealthy || info.Boots != 3 {
		t.Errorf("after a power cycle: healthy %t, boot %d", info.EtcdHealthy, info.Boots)
	}
	must(r.dial(secrets()).Shutdown(r.ctx, &machineapi.ShutdownRequest{})) // Unlike the client's, this one drains.
	<-off

	want := []string{"up lab", "bootstrapped lab", "configured renamed", "down renamed", "off renamed", "up renamed", "drain renamed", "down renamed", "off renamed"}
	if diff := cmp.Diff(want, calls); diff != "" {
		t.Error(diff)
	}
	if got := []bool{<-quorum, <-quorum, <-quorum}; !slices.Equal(got, []bool{false, true, false}) {
		t.Errorf("quorum went %v", got)
	}
}

func TestMaintenanceModeAnswersWithEachVersionsCodes(t *testing.T) {
	t.Parallel()
	for version, want := range map[string][]codes.Code{
		"v1.12.6": {codes.Unimplemented, codes.Unimplemented, codes.Unknown, codes.InvalidArgument, codes.Unimplemented},
		latest:    {codes.OK, codes.PermissionDenied, codes.InvalidArgument, codes.InvalidArgument, codes.OK},
	} {
		t.Run(version, func(t *testing.T) {
			r := newRig(t, version, talostest.Hooks{})
			r.powerOn(talostest.Maintenance)
			api := r.dial(nil)
			apply := func(data string, mode machineapi.ApplyConfigurationRequest_Mode) error {
				return errorOf(api.ApplyConfiguration(r.ctx, &machineapi.ApplyConfigurationRequest{Data: []byte(data), Mode: mode, DryRun: true}))
			}
			expectCodes(t, want,
				errorOf(api.Version(r.ctx, nil)),
				errorOf(api.Reset(r.ctx, &machineapi.ResetRequest{})),
				apply("[", machineapi.ApplyConfigurationRequest_AUTO),
				apply("version: v1alpha1\nmachine: {type: worker}", machineapi.ApplyConfigurationRequest_AUTO),
				apply(string(r.config().Bytes()), machineapi.ApplyConfigurationRequest_NO_REBOOT))
		})
	}
}

func TestAConfiguredMachineWantsACertificateAndAnswersWithTalossCodes(t *testing.T) {
	r := newRig(t, "v1.12.6", talostest.Hooks{})
	r.powerOn(talostest.Maintenance)
	r.install()
	r.reach(talostest.Running)
	api := r.dial(secrets())
	check(t, errorOf(api.Bootstrap(r.ctx, &machineapi.BootstrapRequest{})))
	r.until(func(info talostest.Info) bool { return info.EtcdHealthy })
	tooNew := strings.ReplaceAll(string(r.config().Bytes()), "v1.34.3", "v1.36.0")

	expectCodes(t, []codes.Code{codes.Unavailable, codes.AlreadyExists, codes.NotFound, codes.InvalidArgument},
		errorOf(r.dial(nil).Version(r.ctx, nil)),
		errorOf(api.Bootstrap(r.ctx, &machineapi.BootstrapRequest{})),
		errorOf(api.EtcdRemoveMemberByID(r.ctx, &machineapi.EtcdRemoveMemberByIDRequest{MemberId: 2})),
		errorOf(api.ApplyConfiguration(r.ctx, &machineapi.ApplyConfigurationRequest{Data: []byte(tooNew)})))

	r.machine.SetServiceHealth("etcd", false)
	//nolint:staticcheck // This is the call that Talos 1.12 has.
	_, err := api.Upgrade(r.ctx, &machineapi.UpgradeRequest{Image: installer("nocloud-")})
	if status.Code(err) != codes.Unknown || !strings.Contains(err.Error(), "error validating etcd for upgrade") {
		t.Errorf("an upgrade without etcd gives %v", err)
	}
}

func expectCodes(t *testing.T, want []codes.Code, errs ...error) {
	t.Helper()
	for i, err := range errs {
		if status.Code(err) != want[i] {
			t.Errorf("request %d: got %v, want %s", i, err, want[i])
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }
