package cluster_test

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
)

// These tests are about what Talos takes without putting it in force, and what it gives up on.

func TestTalosOnLaterDays(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{}, pair).withSecrets(t)
	r.file.Spec.Talos.Version = "v1.13.9"
	live(t, r,
		chapter{"registry credentials take a reboot", changeCredentials},
		chapter{"kernel arguments take an install, even after a kill", changeKernelArgs},
		chapter{"CoreDNS is restarted when its name servers change", masquerade},
		chapter{"Talos is upgraded to 1.14, and then takes its documents and a reboot", upgradeTo114},
	)
}

func changeCredentials(t *testing.T, r *rig) {
	r.pool("worker").Patches = []spec.Patch{{YAML: "{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: registry.example.com, username: lab, password: opensesame}"}}
	plan, _ := r.apply(t)
	same(t, "steps", []string{"update node lab-worker-1 (reboots)"}, headlines(plan.Steps))
	same(t, "credentials that it booted with", 1, len(r.booted(t, "lab-worker-1").BootConfig.RegistryAuthConfigs()))
}

func changeKernelArgs(t *testing.T, r *rig) {
	workers := r.pool("worker")
	workers.Patches = append(workers.Patches, spec.Patch{YAML: "machine: {install: {grubUseUKICmdline: false, extraKernelArgs: [mitigations=off]}}"})
	must(t, r.applyUntil(t.Context(), cluster.StepUpgrade, "lab-worker-1"))
	plan, _ := r.apply(t)
	same(t, "steps", []string{"update node lab-worker-1 (reboots)"}, headlines(plan.Steps))
	contains(t, strings.Join(r.booted(t, "lab-worker-1").KernelArgs, " "), "mitigations=off")
}

func (r *rig) coreDNS(tb testing.TB) corev1.PodTemplateSpec {
	tb.Helper()
	deployment, err := r.kube().Client.AppsV1().Deployments("kube-system").Get(tb.Context(), "coredns", metav1.GetOptions{})
	must(tb, err)
	return deployment.Spec.Template
}

func masquerade(t *testing.T, r *rig) {
	before := r.coreDNS(t)
	r.file.Spec.Addons.Cilium.BPFMasquerade = true
	plan, _ := r.apply(t)
	contains(t, strings.Join(headlines(plan.Steps), "\n"), "update addon talos-manifests")
	if after := r.coreDNS(t); maps.Equal(before.Annotations, after.Annotations) {
		t.Errorf("its pods are as they were: %v", after.Annotations)
	}
}

func upgradeTo114(t *testing.T, r *rig) {
	workers := r.pool("worker")
	workers.Patches = append(workers.Patches, spec.Patch{YAML: "{apiVersion: v1alpha1, kind: SysctlConfig, params: {vm.swappiness: '10'}}"})
	_ = r.refuses(t, "SysctlConfig")
	r.file.Spec.Talos.Version = "v1.14.0"
	r.apply(t)
	same(t, "upgrades", []string{"lab-cp-1", "lab-worker-1"}, r.did(talostest.Upgraded))

	workers.Patches = append(workers.Patches, spec.Patch{YAML: "machine: {env: {GREETING: hello}}"})
	plan, _ := r.apply(t)
	same(t, "steps", []string{"update node lab-worker-1 (reboots)"}, headlines(plan.Steps))
	info := r.booted(t, "lab-worker-1")
	same(t, "what it booted with", []string{"v1.14.0", "hello"}, []string{info.Version, info.BootConfig.RawV1Alpha1().MachineConfig.Env()["GREETING"]})
}

func TestAFailedInstallIsTriedAgainAndThenExplained(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, sandbox.FileOptions{ControlPlanes: 1, Workers: -1}).withSecrets(t)
	must(t, r.applyUntil(t.Context(), cluster.StepAddress, ""))
	machine := r.Machine(r.vm(t, "lab-cp-1").VMID)
	r.Talos.SetIntercept(func(call talostest.Request) talostest.Fault {
		call.Machine.SetFaults(talostest.Faults{InstallerFails: true})
		return talostest.Fault{}
	})
	wantError(t, r.bootstrap(t.Context()), "installing Talos failed 3 times")

	r.Talos.SetIntercept(nil)
	machine.SetFaults(talostest.Faults{})
	must(t, r.bootstrap(t.Context()))
	r.checkMadeOnce(t, "lab-cp-1")
}

func TestABringUpIsResumedAfterEtcdHasGivenUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{}, sandbox.FileOptions{Workers: -1}).withSecrets(t)
	must(t, r.applyUntil(t.Context(), cluster.StepBootstrap, ""))
	r.Talos.Skip(time.Hour)
	r.apply(t)
	same(t, "bootstraps", 1, r.Talos.History().Bootstraps)
	r.awaitHealthy(t)
}

func TestWithoutAPodNetworkOfOursApplyEndsAndSaysWhatToInstall(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{}, pair).withSecrets(t)
	r.file.Spec.Addons.Cilium.Delivery = "external"
	plan, _ := r.carryOut(t, (*cluster.Cluster).Plan)
	contains(t, strings.Join(plan.Warnings, "\n"), "until you install cilium")
	same(t, "healthy", false, r.status(t).Healthy)
}

func TestNoNodeIsInstalledOnALeaseInsideTheClustersSubnets(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	must(t, r.applyUntil(t.Context(), cluster.StepAddress, ""))
	var lease netip.Prefix
	eventually(t, "a lease", func(context.Context) error {
		for _, machine := range r.Talos.Machines() {
			for _, lease = range machine.Info().Addresses {
				return nil
			}
		}
		return errors.New("there is none")
	})
	r.file.Spec.Kubernetes.Endpoint = spec.Endpoint{Host: "k8s.example.com"}
	r.file.Spec.Kubernetes.ServiceSubnets = []string{lease.Masked().String()}
	wantError(t, r.bootstrap(t.Context()), "serviceSubnets")
	same(t, "installations", nil, r.did(talostest.Installed))
}
