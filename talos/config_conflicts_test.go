package talos_test

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/talos"
)

func TestConflictsJudgeTheFinalConfig(t *testing.T) {
	t.Parallel()
	o := options(v113, true)
	o.NoCNI, o.KubePrismPort, o.NoDNSForwarding, o.ExternalCloudProvider, o.PodRanges = true, 7445, true, true, 6
	o.VIP, o.Labels = netip.MustParseAddr("192.0.2.10"), map[string]string{"rack": "a"}
	o.TalosAPIRoles, o.TalosAPINamespaces = []string{"os:reader"}, []string{"kube-system"}
	for patch, want := range map[string]string{
		"machine: {install: {disk: /dev/vda}, nodeLabels: {other: b}}":                        "",
		"machine: {features: {kubernetesTalosAPIAccess: {allowedRoles: ['os:etcd:backup']}}}": "",
		"machine: {install: {disk: /dev/sda}}":                                                "InstallDisk",
		"[{op: replace, path: /machine/install/disk, value: /dev/vdb}]":                       "InstallDisk",
		"machine: {install: {diskSelector: {size: '>= 10GB'}}}":                               "InstallDisk",
		"cluster: {network: {podSubnets: [10.42.0.0/16]}}":                                    "PodSubnets",
		"cluster: {controllerManager: {extraArgs: {node-cidr-mask-size: '17'}}}":              "PodSubnets",
		"cluster: {apiServer: {extraArgs: {service-cluster-ip-range: 10.43.0.0/16}}}":         "ServiceSubnets",
		"cluster: {network: {dnsDomain: other.example}}":                                      "DNSDomain",
		"cluster: {controlPlane: {localAPIServerPort: 7443}}":                                 "APIServerPort",
		"{apiVersion: v1alpha1, kind: Layer2VIPConfig, name: 192.0.2.10, $patch: delete}":     "VIP",
		"cluster: {network: {cni: {name: flannel}}}":                                          "NoCNI",
		"cluster: {proxy: {disabled: true}}":                                                  "NoKubeProxy",
		"machine: {features: {kubePrism: {enabled: false}}}":                                  "KubePrismPort",
		"machine: {features: {hostDNS: {forwardKubeDNSToHost: true}}}":                        "NoDNSForwarding",
		"cluster: {externalCloudProvider: {enabled: false}}":                                  "ExternalCloudProvider",
		"machine: {features: {kubernetesTalosAPIAccess: {enabled: false}}}":                   "TalosAPIRoles",
		"machine: {nodeLabels: {rack: b}}":                                                    "Labels",
		"[{op: copy, from: /machine/ca, path: /cluster/ca}]":                                  "any",
		"machine: {controlPlane: {scheduler: {disabled: true}}}":                              "any",
		"cluster: {controllerManager: {extraArgs: {allocate-node-cidrs: 'false'}}}":           "any",
	} {
		got := ""
		for _, conflict := range must(talos.NewConfig(ours(), patched(o, patch))).Conflicts() {
			got += cmp.Or(conflict.Option, "any")
		}
		equal(t, patch, got, want)
	}
}

func TestAHarmlessPatchOfEitherFormConflictsWithNothing(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		for _, o := range []talos.ConfigOptions{options(version, true), options(version, false), everything(version, true), everything(version, false)} {
			for _, patch := range []string{"machine: {env: {A: b}}", "[{op: add, path: /machine/env, value: {A: b}}]"} {
				if got := must(talos.NewConfig(ours(), patched(o, patch))).Conflicts(); len(got) > 0 {
					t.Errorf("%s, on a control plane: %t: %v", patch, o.ControlPlane, got)
				}
			}
		}
	})
}

func TestSubnetsMustHaveRoom(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ pods, services, patch, want string }{
		{"10.244.0.0/21", "10.96.0.0/28", "", ""},
		{"10.244.0.0/24", "10.96.0.0/12", "", "use a /21 or larger"},
		{"10.244.0.0/25", "10.96.0.0/12", "", "use a /21 or larger"},
		{"10.244.0.0/24", "10.96.0.0/12", "cluster: {controllerManager: {extraArgs: {node-cidr-mask-size: '27'}}}", ""},
		{"10.244.0.0/16", "10.96.0.0/29", "", "no tenth address"},
		{"fd00:244::/40", "fd00:96::/112", "", "use a /48 or smaller"},
		{"fd00:244::/56", "fd00:96::/64", "", "use a /108 or smaller"},
	} {
		o := options(v113, true)
		o.Kubernetes, o.PodRanges = talos.KubernetesAt("1.33.5"), 6
		o.PodSubnets, o.ServiceSubnets = []netip.Prefix{netip.MustParsePrefix(c.pods)}, []netip.Prefix{netip.MustParsePrefix(c.services)}
		conflicts := must(talos.NewConfig(ours(), patched(o, cmp.Or(c.patch, "machine: {}")))).Conflicts()
		if !strings.Contains(fmt.Sprint(conflicts), c.want) || (c.want == "") != (len(conflicts) == 0) {
			t.Errorf("%+v gives %v", c, conflicts)
		}
	}
}

func TestAPatchIsHeldToItsTalosVersion(t *testing.T) {
	t.Parallel()
	for _, c := range [][3]string{
		{"cluster: {apiServer: {extraArgs: {audit-log-format: [json]}}}", v112, v113},
		{"[{op: add, path: /machine/kubelet/extraArgs, value: {v: ['1', '2']}}]", v112, v113},
		{"{apiVersion: v1alpha1, kind: EthernetConfig, name: eth0, wakeOnLan: [magic]}", v111, v112},
		{"{apiVersion: v1alpha1, kind: SysctlConfig, params: {vm.swappiness: '010'}}", v113, v114},
		{"{apiVersion: v1alpha1, kind: TimeSyncConfig, ntp: {useNTS: true}}", v113, v114},
		{"{apiVersion: v1alpha1, kind: VolumeConfig, name: ETCD, provisioning: {maxSize: 2GiB}}", v113, v114},
	} {
		_, err := talos.NewConfig(ours(), patched(options(c[1], true), c[0]))
		fails(t, err, talos.ErrInvalidConfig, "needs Talos "+c[2][1:5])
		with := must(talos.ParseConfig(must(talos.NewConfig(ours(), patched(options(c[2], true), c[0]))).Bytes()))
		equal(t, c[0]+" has an effect", len(must(talos.Diff(must(talos.NewConfig(ours(), options(c[2], true))), with)).Changes) > 0, true)
	}
	sysctl := "{apiVersion: v1alpha1, kind: SysctlConfig, params: {vm.swappiness: '10'}}"
	_, err := talos.NewConfig(ours(), patched(options(v114, true), sysctl, sysctl))
	fails(t, err, talos.ErrInvalidConfig, "SysctlConfig is given twice")
}

func TestARegistryWithoutTLSGetsAMirrorUnlessItHasOne(t *testing.T) {
	t.Parallel()
	o := options(v112, false)
	o.PlainHTTPRegistry = must(talos.NewFactory("http://factory.example.com:8080")).PlainHTTPRegistry()
	own := "{apiVersion: v1alpha1, kind: RegistryMirrorConfig, name: 'factory.example.com:8080', endpoints: [{url: 'https://mirror.example.com'}]}"
	for patch, want := range map[string]bool{"machine: {}": true, own: false} {
		equal(t, patch, bytes.Contains(must(talos.NewConfig(ours(), patched(o, patch))).Bytes(), []byte("- http://factory.example.com:8080")), want)
	}
}
