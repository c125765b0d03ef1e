package talos_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/configloader"

	"github.com/kubepve/kubepve/talos"
)

func changes(from, to talos.ConfigOptions) []string {
	var lines []string
	for _, change := range must(talos.Diff(must(talos.NewConfig(ours(), from)), must(talos.NewConfig(ours(), to)))).Changes {
		lines = append(lines, change.String())
	}
	return lines
}

func TestDiffNamesEachFieldThatChanged(t *testing.T) {
	t.Parallel()
	to := everything(v113, true)
	to.Kubernetes.APIServer, to.Hostname = "1.34.4", "node-2"
	delete(to.Labels, "example.com/c")
	to.Taints[0].Key = "tpu"
	to.ManifestURLs = append(to.ManifestURLs, "https://example.com/b.yaml")
	to.ExtensionServices[0].Environment["TS_AUTHKEY"] = "another"
	to.InlineManifests = append([]talos.Manifest{{Name: "first", Contents: "kind: Namespace"}}, to.InlineManifests...)

	equal(t, "changes", changes(everything(v113, true), to), []string{
		"ExtensionServiceConfig[tailscale].environment[TS_AUTHKEY]: (hidden) -> (hidden)",
		"HostnameConfig.hostname: node-1 -> node-2",
		"cluster.apiServer.image: registry.k8s.io/kube-apiserver:v1.34.3 -> registry.k8s.io/kube-apiserver:v1.34.4",
		"cluster.extraManifests: [https://example.com/metrics.yaml] -> [https://example.com/metrics.yaml, https://example.com/b.yaml]",
		"cluster.inlineManifests[first].contents: (none) -> (hidden)",
		"machine.kubelet.extraConfig.registerWithTaints[0].key: gpu -> tpu",
		`machine.nodeLabels[example.com/c]: "" -> (none)`,
	})
}

func TestDiffIgnoresLayoutButNotAnOrderThatMatters(t *testing.T) {
	t.Parallel()
	c := must(talos.NewConfig(ours(), everything(v113, true)))
	commented := must(must(configloader.NewFromBytes(c.Bytes())).EncodeBytes())
	equal(t, "the layouts differ", bytes.Equal(commented, c.Bytes()), false)
	equal(t, "diff", must(talos.Diff(c, must(talos.ParseConfig(commented)))), talos.ConfigDiff{})

	modules := func(order string) talos.ConfigOptions {
		return patched(options(v113, false), "machine: {kernel: {modules: ["+order+"]}}")
	}
	equal(t, "changes", changes(modules("{name: a}, {name: b}"), modules("{name: b}, {name: a}")), []string{"machine.kernel.modules: [a, b] -> [b, a]"})
}

func TestADiffSaysWhatItsChangesDisturb(t *testing.T) {
	t.Parallel()
	before := must(talos.NewConfig(ours(), everything(v113, true)))
	equal(t, "kube-proxy", []string{before.ProxyImage(), must(talos.NewConfig(ours(), options(v113, true))).ProxyImage()}, []string{"", "registry.k8s.io/kube-proxy:v1.34.3"})
	for patch, want := range map[string][3]bool{
		"cluster: {apiServer: {extraArgs: {v: '2'}}}":                                            {true, false, false},
		"cluster: {apiServer: {certSANs: [api.example.com]}}":                                    {true, true, false},
		"cluster: {controlPlane: {endpoint: 'https://api.example.com:6443'}}":                    {true, true, false},
		"cluster: {network: {dnsDomain: other.example}}":                                         {true, true, false},
		"cluster: {coreDNS: {disabled: true}}":                                                   {},
		"cluster: {scheduler: {extraArgs: {v: '2'}}}":                                            {false, true, false},
		"machine: {kubelet: {extraArgs: {v: '2'}}}":                                              {false, false, true},
		"{apiVersion: v1alpha1, kind: DummyLinkConfig, name: dummy0}":                            {false, false, true},
		"machine: {kubelet: {extraConfig: {registerWithTaints: [{key: a, effect: NoExecute}]}}}": {},
	} {
		diff := must(talos.Diff(before, must(talos.NewConfig(ours(), patched(everything(v113, true), patch)))))
		equal(t, patch, [3]bool{diff.Restarts("kube-apiserver"), diff.Restarts("kube-scheduler"), diff.MayCutOff()}, want)
	}
}

func TestADiffSaysWhenItsChangesCount(t *testing.T) {
	t.Parallel()
	before := must(talos.NewConfig(ours(), options(v113, false)))
	for patch, want := range map[string]string{
		"machine: {registries: {mirrors: {docker.io: {endpoints: ['https://mirror.example.com']}}}}":             "at once",
		"machine: {registries: {config: {registry.example.com: {auth: {username: a, password: b}}}}}":            "after a reboot",
		"{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: registry.example.com, username: a, password: b}": "after a reboot",
		"{apiVersion: v1alpha1, kind: EnvironmentConfig, variables: {A: b}}":                                     "after a reboot",
		"machine: {install: {grubUseUKICmdline: false, extraKernelArgs: [quiet]}}":                               "after an install",
		"{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, provisioning: {maxSize: 20GiB}}":            "on a blank disk",
	} {
		diff, got := must(talos.Diff(before, must(talos.NewConfig(ours(), patched(options(v113, false), patch))))), "at once"
		switch {
		case diff.Reboot:
			got = "after a reboot"
		case diff.NeedsInstall(false):
			got = "after an install"
		case diff.NeedsBlankDisk():
			got = "on a blank disk"
		}
		equal(t, patch, got, want)
	}
}

func TestDiffShowsNoSecretOfAnyKind(t *testing.T) {
	t.Parallel()
	o := patched(everything(v113, true), strings.ReplaceAll(`
machine:
  env: {PROXY: MARK}
  files: [{path: /var/a, op: create, content: MARK}]
  pods: [{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, command: [MARK]}]}}]
  logging: {destinations: [{endpoint: "tcp://a:MARK@192.0.2.1:514", format: json_lines}]}
  systemDiskEncryption: {state: {provider: luks2, keys: [{slot: 0, static: {passphrase: MARK}}]}}
  registries: {config: {a.example.com: {auth: {username: a, password: MARK, identityToken: MARK}}}}
cluster:
  extraManifests: ["https://example.com/a.yaml?access=MARK"]
  extraManifestHeaders: {X-Api: MARK}
  apiServer: {env: {A: MARK}, extraArgs: {oidc-client-secret: MARK}}
---
{apiVersion: v1alpha1, kind: SideroLinkConfig, apiUrl: "https://a.example.com?jointoken=MARK"}
---
{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: b.example.com, auth: MARK}
---
{apiVersion: v1alpha1, kind: EnvironmentConfig, variables: {A: MARK}}
`, "MARK", marker))
	c := must(talos.NewConfig(ours(), o))
	diff := must(talos.Diff(talos.Config{}, c))
	shown := fmt.Sprintf("%v %s", diff, must(json.Marshal(diff)))

	secrets := []string{marker, base64.StdEncoding.EncodeToString([]byte("-----BEGIN"))[:12]}
	for _, match := range regexp.MustCompile(`(?m)(?:id|token|secret): (.+)$`).FindAllStringSubmatch(string(must(ours().Marshal())), -1) {
		secrets = append(secrets, match[1])
	}
	equal(t, "secrets to look for", len(secrets), 7)
	for _, change := range diff.Changes {
		for _, secret := range secrets {
			if strings.Contains(change.String(), secret) {
				t.Errorf("%s is shown", change.Path)
			}
		}
	}
	equal(t, "what is no secret is shown", strings.Contains(shown, "/dev/vda") && !strings.Contains(shown, marker), true)
}

func TestOnlyTheStepFromTalos111ChangesWhatNeedsAReboot(t *testing.T) {
	t.Parallel()
	reboot := func(from, to string) bool {
		return must(talos.Diff(must(talos.NewConfig(ours(), everything(from, true))), must(talos.NewConfig(ours(), everything(to, true))))).Reboot
	}
	equal(t, "1.11 to 1.12", reboot(v111, v112), true)
	equal(t, "1.12 to 1.13", reboot(v112, v113), false)
}

func FuzzParseAndDiff(f *testing.F) {
	for _, seed := range []string{"machine: {type: worker}", "machine: {type: worker, kubelet: {image: 'a:v@', extraConfig: {1: [[], {}]}}}", "a: &a [*a]", "---\n---\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := talos.ParseConfig(data)
		if err != nil {
			fails(t, err, talos.ErrInvalidConfig)
			return
		}
		c.Kubernetes()
		added, err := talos.Diff(talos.Config{}, c)
		if err == nil {
			equal(t, "fields removed and added", len(must(talos.Diff(c, talos.Config{})).Changes), len(added.Changes))
		}
	})
}
