package talos_test

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"

	"github.com/kubepve/kubepve/talos"
)

// everything sets each option.
func everything(version string, controlPlane bool) talos.ConfigOptions {
	o := options(version, controlPlane)
	o.APIServerPort, o.SANs, o.VIP = 7443, []string{"k8s.example.com"}, netip.MustParseAddr("192.0.2.10")
	o.PodSubnets = []netip.Prefix{netip.MustParsePrefix("10.8.0.0/16"), netip.MustParsePrefix("fd00:8::/56")}
	o.ServiceSubnets = []netip.Prefix{netip.MustParsePrefix("10.9.0.0/16"), netip.MustParsePrefix("fd00:9::/112")}
	o.DNSDomain, o.KubeletSubnets, o.EtcdSubnets = "lab.local", []string{"192.0.2.0/24", "!192.0.2.10/32"}, []string{"192.0.2.0/24"}
	o.NoCNI, o.NoKubeProxy, o.KubePrismPort, o.NoDNSForwarding, o.ScheduleOnControlPlanes = true, true, 7446, true, true
	o.Labels = map[string]string{"a": "1", "b": "true", "example.com/c": ""}
	o.Taints = []talos.Taint{{Key: "gpu", Value: "yes", Effect: "NoSchedule"}, {Key: "spot", Effect: "NoExecute"}}
	o.ExternalCloudProvider, o.CloudProviderManifests, o.RotateServerCertificates = true, []string{"https://example.com/ccm.yaml"}, true
	o.TalosAPIRoles, o.TalosAPINamespaces = []string{"os:reader"}, []string{"kube-system"}
	o.OIDC = &talos.OIDC{IssuerURL: "https://id.example.com", ClientID: "kubernetes", GroupsClaim: "groups"}
	o.ExtensionServices = []talos.ExtensionService{{
		Name: "tailscale", Environment: map[string]string{"TS_AUTHKEY": marker, "TS_HOSTNAME": "a", "TS_ROUTES": "b"},
		Files: map[string]string{"/a": marker, "/b": "b", "/c": "c"},
	}}
	o.InlineManifests = []talos.Manifest{{Name: "token", Contents: "kind: Secret\nstringData: {a: " + marker + "}\n"}}
	o.ManifestURLs = []string{"https://example.com/metrics.yaml"}
	return o
}

// loaded returns a config as Talos reads it.
func loaded(t *testing.T, o talos.ConfigOptions) config.Provider {
	t.Helper()
	c, err := talos.NewConfig(ours(), o)
	check(t, err)
	return must(configloader.NewFromBytes(c.Bytes()))
}

func TestTheSameInputsGiveTheSameBytes(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		o := patched(everything(version, true), "machine: {sysctls: {a: '1', b: '2', c: '3'}, certSANs: [a.example.com]}",
			"cluster: {apiServer: {auditPolicy: {omitStages: [RequestReceived]}}}")
		first := must(talos.NewConfig(ours(), o)).Bytes()
		reloaded := must(talos.ParseSecrets(must(ours().Marshal())))
		for range 5 {
			if !bytes.Equal(must(talos.NewConfig(reloaded, o)).Bytes(), first) {
				t.Fatal("the bytes differ")
			}
		}
		if bytes.Contains(must(talos.NewConfig(ours(), everything(version, true))).Bytes(), []byte("omitStages")) {
			t.Error("one config's patch reached the next")
		}
	})
}

func TestHostnameAndVIPAreWrittenAsEachVersionReadsThem(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		cfg := loaded(t, everything(version, true))
		equal(t, "hostname", cfg.NetworkHostnameConfig().Hostname(), "node-1")
		equal(t, "DHCP stays on for other links", cfg.RunDefaultDHCPOperators(), true)
		var kinds []string
		for _, document := range cfg.Documents() {
			kinds = append(kinds, document.Kind())
		}
		if version == v111 {
			equal(t, "documents", kinds, []string{"v1alpha1", "ExtensionServiceConfig"})
			equal(t, "VIP", cfg.Machine().Network().Devices()[0].VIPConfig().IP(), "192.0.2.10")
			return
		}
		equal(t, "documents", kinds, []string{"v1alpha1", "HostnameConfig", "Layer2VIPConfig", "ExtensionServiceConfig"})
		equal(t, "the old hostname field", cfg.RawV1Alpha1().Hostname(), "")
		equal(t, "the VIP's link", cfg.NetworkVirtualIPConfigs()[0].Link(), "eth0")
	})
}

func TestAWorkersConfigHasNoKeysAndNoControlPlaneSettings(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		text := string(must(talos.NewConfig(ours(), everything(version, false))).Bytes())
		for _, absent := range []string{"key: LS0t", "etcd:", "apiServer:", "kubernetesTalosAPIAccess", "inlineManifests", "ccm.yaml", "vip:", "VIP", "nodeTaints"} {
			if strings.Contains(text, absent) {
				t.Errorf("it has %s", absent)
			}
		}
		cfg := loaded(t, everything(version, false))
		equal(t, "external cloud provider", cfg.Cluster().ExternalCloudProvider().Enabled(), true)
		equal(t, "DNS forwarding", cfg.Machine().Features().HostDNS().ForwardKubeDNSToHost(), false)
		equal(t, "taints", cfg.Machine().Kubelet().ExtraConfig()["registerWithTaints"], any([]any{
			map[string]any{"key": "gpu", "value": "yes", "effect": "NoSchedule"}, map[string]any{"key": "spot", "effect": "NoExecute"},
		}))
	})
}

func TestEachPartOfKubernetesHasItsOwnVersion(t *testing.T) {
	t.Parallel()
	o := everything(v113, true)
	o.Kubernetes = talos.KubernetesVersions{APIServer: "1.34.5", ControllerManager: "1.34.4", Scheduler: "1.34.3", Proxy: "1.33.2", Kubelet: "1.33.1"}
	c := must(talos.NewConfig(ours(), o))
	equal(t, "versions", c.Kubernetes(), o.Kubernetes)
	equal(t, "images, without the disabled proxy", c.Images(), []string{
		"registry.k8s.io/kube-apiserver:v1.34.5", "registry.k8s.io/kube-controller-manager:v1.34.4",
		"registry.k8s.io/kube-scheduler:v1.34.3", "ghcr.io/siderolabs/kubelet:v1.33.1",
	})
	o.ControlPlane = false
	equal(t, "a worker's versions", must(talos.NewConfig(ours(), o)).Kubernetes(), talos.KubernetesVersions{Kubelet: "1.33.1"})
}

func TestAnOldClustersEncryptionKeyIsKept(t *testing.T) {
	t.Parallel()
	old := must(talos.ParseSecrets(edited("bootstraptoken", "abcdef.0123456789abcdef\n    aescbcencryptionsecret: b2xkIGtleQ==")))
	cluster := must(configloader.NewFromBytes(must(talos.NewConfig(old, options(v113, true))).Bytes())).Cluster()
	equal(t, "old key", cluster.AESCBCEncryptionSecret(), "b2xkIGtleQ==")
	equal(t, "has the new key too", cluster.SecretboxEncryptionSecret() != "", true)
}

func TestPatchesOfBothFormsApplyInOrderOnEveryVersion(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		cfg := loaded(t, patched(everything(version, true),
			"machine: {sysctls: {a: '1', b: '1'}, certSANs: [extra.example.com]}",
			"- {op: replace, path: /machine/sysctls/a, value: '2'}",
			`[{"op": "add", "path": "/machine/sysctls/c", "value": "3"}]`,
			"machine: {nodeLabels: {a: {$patch: delete}}}\n---\n{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: nut, environment: [A=b]}",
		))
		equal(t, "sysctls", cfg.Machine().Sysctls(), map[string]string{"a": "2", "b": "1", "c": "3"})
		equal(t, "SANs", cfg.Machine().Security().CertSANs(), []string{"192.0.2.10", "k8s.example.com", "extra.example.com"})
		equal(t, "deleted label", cfg.Machine().NodeLabels()["a"], "")
		equal(t, "services", len(cfg.ExtensionServiceConfigs()), 2)
		equal(t, "hostname", cfg.NetworkHostnameConfig().Hostname(), "node-1")
	})
}

func TestAJSONPatchIsAppliedWholeAndAsWritten(t *testing.T) {
	cfg := loaded(t, patched(options(v113, true), `
- {op: add, path: /machine/env, value: {A: 1.30, B: 010, C: 1e3, D: True, E: 2026-01-02, F: "1.30", G: 7, H: 0x1F}}
- {op: add, path: /machine/files, value: [{path: /var/a, op: create, content: 1.10, permissions: 0644}]}
---
---
- {op: add, path: /machine/sysctls, value: {80: &n 1.0, a: *n}}
- {op: test, path: /machine/files/0/permissions, value: 0o644}
---
machine: {sysctls: {merged: 2.50}}
`, "[\n\t{\"op\": \"add\", \"path\": \"\\/machine/env/I\", \"value\": 1.50}\n]"))
	equal(t, "env", cfg.RawV1Alpha1().MachineConfig.MachineEnv, map[string]string{ //nolint:staticcheck // older versions have only this
		"A": "1.30", "B": "010", "C": "1e3", "D": "True", "E": "2026-01-02", "F": "1.30", "G": "7", "H": "0x1F", "I": "1.50",
	})
	equal(t, "sysctls", cfg.Machine().Sysctls(), map[string]string{"80": "1.0", "a": "1.0", "merged": "2.50"})
	file := must(cfg.Machine().Files())[0]
	equal(t, "file", []any{file.Content(), int(file.Permissions())}, []any{"1.10", 0o644})
}

func TestABadPatchIsNamedAndNotQuoted(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		version      string
		controlPlane bool
		patch, want  string
	}{
		{v113, true, "machine: {envs: {KEY: " + marker + "}}", "patch p0.yaml: "},
		{v113, true, "machine: {envs: {KEY: " + marker + "}}", "unknown keys: machine.envs"},
		{v113, true, "machine: {sysctls: " + marker + "}", "p0.yaml"},
		{v113, true, "machine: {install: {wipe: " + marker + "}}", "p0.yaml"},
		{v113, true, "machine: [", "p0.yaml"},
		{v113, true, "", "it is empty"},
		{v113, true, "---\n# nothing\n", "it is empty"},
		{v113, true, "- {op: remove, path: /machine/nothing}", "p0.yaml"},
		{v113, true, "[]\n---\n- {op: remove, path: /machine/nothing}", "document at line 3"},
		{v113, true, "[]\n---\n- {op: [", "p0.yaml"},
		{v113, true, "- {op: remove, path: /machine}", "removes the machine"},
		{v113, true, "{apiVersion: v1alpha1, kind: NoSuchConfig}", "NoSuchConfig"},
		{v112, true, "machine: {network: {hostname: other}}", "hostname"},
		{v111, true, "machine: {network: {hostname: other}}", "hostname"},
		{v112, true, "{apiVersion: v1alpha1, kind: HostnameConfig, $patch: delete}", "hostname"},
		{v111, true, "{apiVersion: v1alpha1, kind: TimeSyncConfig, ntp: {servers: [a]}}", "TimeSyncConfig needs Talos 1.12"},
		{v112, true, "{apiVersion: v1alpha1, kind: KubeSpanConfig, enabled: true}", "KubeSpanConfig needs Talos 1.13"},
		{v113, true, "{apiVersion: v1alpha1, kind: TimeSyncConfig, $patch: delete}", "does not have"},
		{v112, true, "machine: {install: {extraKernelArgs: [quiet]}}", "belong in the image's schematic"},
		{v113, true, "cluster: {inlineManifests: [{name: a, contents: b}, {name: a, contents: c}]}", "duplicate"},
		{v113, true, "machine: {type: worker}", "machine.type"},
		{v113, true, "machine: {ca: {crt: YQ==, key: YQ==}}", "lock these secrets out"},
		{v113, false, "cluster: {etcd: {advertisedSubnets: [192.0.2.0/24]}}", "etcd config is only allowed on control plane"},
		{v113, false, "machine: {nodeLabels: {node-role.kubernetes.io/worker: ''}}", "may not give itself"},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, err := talos.NewConfig(ours(), patched(options(c.version, c.controlPlane), c.patch))
			fails(t, err, talos.ErrInvalidConfig, `"node-1"`, c.want)
		})
	}
}

func TestEveryProblemOfTheOptionsIsListed(t *testing.T) {
	t.Parallel()
	o := options(v112, true)
	o.Endpoint, o.InstallDisk, o.Kubernetes.Scheduler = "192.0.2.10", "", "1.36.0"
	o.Taints, o.OIDC = []talos.Taint{{Key: "a", Effect: "Never"}}, &talos.OIDC{}
	_, err := talos.NewConfig(ours(), o)
	fails(t, err, talos.ErrInvalidConfig, "not a URL", "install disk", "1.36.0 does not run", "taint a", "OIDC")
}

func TestAWorkerMaySetOnlyTheLabelsThatKubernetesAllows(t *testing.T) {
	t.Parallel()
	allowed := []string{"tier", "example.com/a", "notkubernetes.io/a", "topology.kubernetes.io/zone", "node.kubernetes.io/a", "x.kubelet.kubernetes.io/a"}
	for _, key := range append([]string{"node-role.kubernetes.io/worker", "kubernetes.io/role", "node-restriction.kubernetes.io/a", "a.k8s.io/b"}, allowed...) {
		equal(t, key, talos.WorkerMaySetLabel(key), slices.Contains(allowed, key))
	}
}

func BenchmarkConfig(b *testing.B) {
	s, o := ours(), everything(v113, false)
	c := must(talos.NewConfig(s, o))
	other := must(talos.NewConfig(s, patched(o, "debug: true")))
	b.Run("baseline: machinery parses one", func(b *testing.B) {
		for b.Loop() {
			must(configloader.NewFromBytes(c.Bytes()))
		}
	})
	b.Run("NewConfig", func(b *testing.B) {
		for b.Loop() {
			must(talos.NewConfig(s, o))
		}
	})
	b.Run("Diff", func(b *testing.B) {
		for b.Loop() {
			must(talos.Diff(c, other))
		}
	})
}
