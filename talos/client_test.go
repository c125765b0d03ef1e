package talos_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/testenv"
)

func TestStatusTellsTheFourStatesApart(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		r := newRig(t, version, talostest.Options{})
		v := r.newVM("cp-1", true)
		off := must(r.client.Status(r.ctx, v.Node))
		if off.State != talos.Unreachable || !strings.Contains(off.Reason, "refused") {
			t.Errorf("a machine that is off is %s (%s)", off.State, off.Reason)
		}

		r.powerOn(v)
		equal(t, "UUID in maintenance mode", must(r.client.Status(r.ctx, talos.Node{Address: v.Address})).UUID, v.UUID)
		fails(t, r.client.Reboot(r.ctx, v.Node), talos.ErrMaintenance, "cp-1", "reboot")

		check(t, r.client.Install(r.ctx, v.Node, v.config()))
		status := r.wait(v, "its first boot", etcdEmpty)
		equal(t, "hostname", status.Hostname, "cp-1")
		equal(t, "extensions", status.Extensions, []string{"qemu-guest-agent"})
		equal(t, "image", status.Image, talos.Image{Schematic: talos.Schematic{Extensions: []string{talos.GuestAgent}}.ID(), Version: version})
		equal(t, "boot ID", status.BootID, v.machine.Info().BootID)
		equal(t, "config", string(status.Config.Bytes()), string(v.config().Bytes()))
		fails(t, status.Healthy(), nil, "booting", "etcd is preparing")
		fails(t, r.client.Install(r.ctx, v.Node, v.config()), talos.ErrConfigured)

		stranger := must(talos.New(theirs(), talos.WithDialTimeout(time.Minute)))
		equal(t, "state under other secrets", must(stranger.Status(r.ctx, v.Node)).State, talos.Foreign)
		fails(t, stranger.Reset(r.ctx, v.Node, talos.ResetOptions{}), talos.ErrForeign)
	})
}

func TestNothingIsAskedOfAMachineWithAnotherUUID(t *testing.T) {
	var writes atomic.Int32
	r := newRig(t, v113, talostest.Options{})
	fresh, configured := r.powerOn(r.newVM("new", true)), r.cluster(1)[0]
	r.lab.SetIntercept(func(call talostest.Request) talostest.Fault {
		if call.Write {
			writes.Add(1)
		}
		return talostest.Fault{}
	})
	at := func(v *vm) talos.Node { return talos.Node{Address: v.Address, UUID: uuid.NewString()} }

	_, waitErr := r.client.Wait(r.ctx, at(configured), "health", healthy)
	for _, err := range []error{
		r.client.Install(r.ctx, at(fresh), fresh.config()),
		r.client.Reset(r.ctx, at(configured), talos.ResetOptions{}),
		r.client.Bootstrap(r.ctx, at(configured)),
		waitErr,
	} {
		if wrong, ok := errors.AsType[*talos.WrongNodeError](err); !ok || wrong.Got != fresh.UUID && wrong.Got != configured.UUID {
			t.Errorf("got %v, want a WrongNodeError with the machine's own UUID", err)
		}
	}
	fails(t, r.client.Install(r.ctx, talos.Node{Address: fresh.Address}, fresh.config()), nil, "UUID is needed")
	equal(t, "writes", writes.Load(), 0)
}

func TestACallNeverMovesToTheMachineThatTookOverTheAddress(t *testing.T) {
	r := newRig(t, v113, talostest.Options{})
	first := r.cluster(1)[0]
	second := r.newVM("cp-2", true)
	second.hardware.Drives[2] = first.hardware.Drives[2]
	second.Address = first.Address

	// A recovery reads its snapshot between the identity check and the upload.
	r.lab.ResetHistory()
	check(t, r.client.Reset(r.ctx, first.Node, talos.ResetOptions{KeepConfig: true, Reboot: true}))
	var asked atomic.Int32
	err := r.client.EtcdRecover(r.ctx, first.Node, readerFunc(func(p []byte) (int, error) {
		if second.machine.Info().Phase == talostest.Off {
			first.machine.PowerOff()
			r.wait(r.install(second), "its first boot", etcdEmpty)
			r.lab.SetIntercept(func(talostest.Request) talostest.Fault { asked.Add(1); return talostest.Fault{} })
		}
		return len(p), nil
	}))
	fails(t, err, talos.ErrUnreachable)
	equal(t, "requests to the other machine", asked.Load(), 0)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestApplyRebootsExactlyWhenDiffSaysSo(t *testing.T) {
	r := newRig(t, v113, talostest.Options{})
	v := r.cluster(1)[0]
	for patch, reboot := range map[string]bool{
		"machine: {sysctls: {vm.swappiness: '1'}}":                            false,
		"machine: {kubelet: {extraArgs: {max-pods: '200'}}}":                  false,
		"machine: {nodeLabels: {tier: gold}, certSANs: [talos.example.com]}":  false,
		"machine: {features: {hostDNS: {resolveMemberNames: true}}}":          false,
		"machine: {kernel: {modules: [{name: drbd}]}, install: {wipe: true}}": false,
		"cluster: {apiServer: {extraArgs: {v: '2'}}}":                         false,
		"debug: true": false,
		"{apiVersion: v1alpha1, kind: KmsgLogConfig, name: a, url: 'tcp://192.0.2.1:514'}": false,
		"machine: {env: {GRPC_GO_LOG_SEVERITY_LEVEL: info}}":                               true,
		"machine: {files: [{path: /var/a, op: create, content: x}]}":                       true,
		"machine: {udev: {rules: ['KERNEL==\"a\"']}}":                                      true,
		"machine: {features: {diskQuotaSupport: false}}":                                   true,
	} {
		next := v.config(patch)
		diff := must(talos.Diff(v.config(), next))
		result := must(r.client.Apply(r.ctx, v.Node, next, talos.ApplyOptions{DryRun: true}))
		if len(diff.Changes) == 0 || diff.Reboot != reboot || result.Reboot != reboot {
			t.Errorf("%s: Diff gives %v and the node says reboot=%t, want %t", patch, diff, result.Reboot, reboot)
		}
	}
	equal(t, "events of dry runs", r.lab.History().Events, nil)
}

func TestANodeRefusesAConfigForALaterTalos(t *testing.T) {
	r := newRig(t, v111, talostest.Options{})
	v := r.powerOn(r.newVM("cp-1", true))
	v.options.TalosVersion = v112
	fails(t, r.client.Install(r.ctx, v.Node, v.config()), talos.ErrInvalidConfig, "HostnameConfig")
	fails(t, r.client.Install(r.ctx, v.Node, talos.Config{}), talos.ErrInvalidConfig, "empty")
	equal(t, "phase", v.machine.Info().Phase, talostest.Maintenance)
}

func TestWaitSaysWhatItWaitedForAndWhatItSaw(t *testing.T) {
	r := newRig(t, v113, talostest.Options{})
	v := r.cluster(1)[0]
	v.machine.SetServiceHealth("kubelet", false)
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	status, err := r.client.Wait(ctx, v.Node, "the node to recover", func(s talos.Status) bool {
		cancel()
		return healthy(s)
	})
	fails(t, err, context.Canceled, "cp-1 (127.", "wait for the node to recover", "kubelet is unhealthy")
	equal(t, "last state", status.State, talos.Configured)
}

func TestAWorkerBehindAVIPAnswersOnlyAfterBootstrap(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		r := newRig(t, version, talostest.Options{})
		cp, worker := r.newVM("cp-1", true), r.newVM("worker-1", false)
		cp.options.VIP = loopbackNetwork()
		r.wait(r.install(cp), "its first boot", etcdEmpty)
		r.install(worker)
		r.until("the worker's boot", func() bool { return worker.machine.Info().Phase == talostest.Running })
		equal(t, "state before bootstrap", must(r.client.Status(r.ctx, worker.Node)).State, talos.Unreachable)

		check(t, r.client.Bootstrap(r.ctx, cp.Node))
		r.wait(worker, "health", healthy)
		fails(t, r.client.Bootstrap(r.ctx, worker.Node), nil, "is a worker")
		links, _ := cp.machine.Agent()
		equal(t, "second address of eth0", links[1].Addresses[1].Addr(), cp.options.VIP)
	})
}

func TestRealTalosctlWorksWithOurTalosconfig(t *testing.T) {
	talosctl := testenv.Tool(t, "talosctl")
	r := newRig(t, v112, talostest.Options{})
	cp, worker := r.cluster(1)[0], r.install(r.newVM("worker-1", false))
	r.wait(worker, "health", healthy)
	path := filepath.Join(t.TempDir(), "talosconfig")
	check(t, os.WriteFile(path, must(ours().Talosconfig(talos.TalosconfigOptions{
		Cluster: "lab", Endpoints: []string{cp.Address.String()}, Nodes: []string{cp.Address.String(), worker.Address.String()},
	})), 0o600))

	out, err := exec.CommandContext(r.ctx, talosctl, "--talosconfig", path, "version").CombinedOutput()
	_, servers, _ := strings.Cut(string(out), "Server:")
	if err != nil || strings.Count(servers, v112) != 2 || !strings.Contains(servers, worker.Address.String()) {
		t.Errorf("talosctl version: %v\n%s", err, out)
	}

	// This is the first step in getting lost secrets back.
	out, err = exec.CommandContext(r.ctx, talosctl, "--talosconfig", path, "-n", cp.Address.String(),
		"get", "machineconfig", "v1alpha1", "-o", "jsonpath={.spec}").Output()
	check(t, err)
	equal(t, "changes from the applied config", must(talos.Diff(cp.config(), must(talos.ParseConfig(out)))).Changes, nil)
}

func TestEachApplyModeTakesEffectWhenItSays(t *testing.T) {
	eachVersion(t, applyInEachMode)
}

func applyInEachMode(t *testing.T, version string) {
	r := newRig(t, version, talostest.Options{})
	v := r.cluster(1)[0]
	running := func(s talos.Status, want talos.Config) {
		t.Helper()
		equal(t, "changes from the running config", must(talos.Diff(s.Config, want)).Changes, nil)
	}
	before := r.wait(v, "health", healthy)
	live, cold := v.config("machine: {nodeLabels: {a: b}}"), v.config("machine: {env: {https_proxy: "+marker+"}}")

	equal(t, "reboot for a label", must(r.client.Apply(r.ctx, v.Node, live, talos.ApplyOptions{})).Reboot, false)
	_, err := r.client.Apply(r.ctx, v.Node, cold, talos.ApplyOptions{Mode: talos.ApplyNoReboot})
	fails(t, err, talos.ErrNeedsReboot)
	must(r.client.Apply(r.ctx, v.Node, cold, talos.ApplyOptions{Mode: talos.ApplyStaged}))
	running(r.wait(v, "health", healthy), live)

	check(t, r.client.Reboot(r.ctx, v.Node))
	before = r.wait(v, "the reboot", rebootedSince(before))
	running(before, cold)

	equal(t, "reboot for the environment", must(r.client.Apply(r.ctx, v.Node, live, talos.ApplyOptions{})).Reboot, true)
	running(r.wait(v, "the reboot", rebootedSince(before)), live)
	equal(t, "reboots", len(r.lab.History().Machines(talostest.Rebooted)), 2)
}
