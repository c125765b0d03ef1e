package nodeconfig_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/talos"
)

func TestStaticAddressesOnSeveralCardsReachCidataAndPinTheKubelet(t *testing.T) {
	t.Parallel()
	r := cluster(t, "", "", `pools:
    - name: cp
      role: controlplane
      count: 3
      memory: 2560Mi
      nameservers: [192.0.2.53]
      networks:
        - {bridge: vmbr0, addresses: [192.0.2.21-192.0.2.29/24, "2001:db8::21-2001:db8::29/64"], gateways: [192.0.2.1, "2001:db8::1"]}
        - {bridge: vmbr1, vlan: 7, mtu: 9000, addresses: [10.7.0.21-10.7.0.29/24]}`)
	node := r.file.Nodes[1]
	prefix, addr := netip.MustParsePrefix, netip.MustParseAddr
	data := nodeconfig.Nocloud(r.file, node, "pve1", 100)
	equal(t, "instance type", data.InstanceType, "2VCPU-2.5GB")
	equal(t, "cards", data.Interfaces, []talos.Interface{
		{
			MAC: node.NICs[0].MAC, Addresses: []netip.Prefix{prefix("192.0.2.22/24"), prefix("2001:db8::22/64")},
			Gateways: []netip.Addr{addr("192.0.2.1"), addr("2001:db8::1")}, Nameservers: []netip.Addr{addr("192.0.2.53")},
		},
		{MAC: node.NICs[1].MAC, Addresses: []netip.Prefix{prefix("10.7.0.22/24")}, MTU: 9000},
	})
	cfg, first := r.load(node), []string{"192.0.2.0/24", "2001:db8::/64"}
	equal(t, "kubelet subnets", cfg.Machine().Kubelet().NodeIP().ValidSubnets(), first)
	equal(t, "etcd subnets", cfg.Cluster().Etcd().AdvertisedSubnets(), first)
}

func TestNameserversAreInTheMachineConfigSoThatALeaseDoesNotReplaceThem(t *testing.T) {
	t.Parallel()
	for _, version := range []spec.Version{"v1.11.5", "v1.13.9"} {
		r := cluster(t, "", "", "pools: [{name: cp, role: controlplane, count: 1, nameservers: [192.0.2.53]}]")
		r.file.Nodes[0].Talos.Version = version
		cfg := r.load(r.controlPlane())
		equal(t, "name servers", fmt.Sprint(cfg.NetworkResolverConfig().Resolvers()), "[192.0.2.53]")
		equal(t, "DHCP stays on", cfg.RunDefaultDHCPOperators(), true)
	}
}

func TestBehindALoadBalancerTheAPIServerKeepsItsPort(t *testing.T) {
	t.Parallel()
	r := cluster(t, "", "endpoint: {host: lb.example.com, port: 443}, certSANs: [api.example.com], dnsDomain: lab.local", "")
	c := r.load(r.controlPlane()).Cluster()
	equal(t, "endpoint", c.Endpoint().String(), "https://lb.example.com:443")
	equal(t, "port", c.LocalAPIServerPort(), 6443)
	equal(t, "SANs", c.CertSANs(), []string{"api.example.com", "lb.example.com"})
	equal(t, "domain", c.Network().DNSDomain(), "lab.local")
}

func TestAWorkerRegistersWithItsTaintsAndTheLabelsThatItMaySet(t *testing.T) {
	t.Parallel()
	r := cluster(t, "", "", `pools:
    - {name: cp, role: controlplane, count: 1, labels: {node-role.kubernetes.io/edge: ""}}
    - {name: w, count: 1, labels: {tier: gpu, node-role.kubernetes.io/gpu: ""}, taints: [{key: gpu, effect: NoSchedule}]}
  addons: {talosCCM: {enabled: false}, proxmoxCCM: {enabled: false}, csi: {attachmentLimit: 28}}`)
	worker := r.load(r.worker())
	equal(t, "labels", map[string]string(worker.Machine().NodeLabels()), map[string]string{
		"tier": "gpu", csi.LabelAttachmentLimit: "28", csi.LabelRegion: "lab", csi.LabelZone: "pve1",
	})
	equal(t, "taints", worker.Machine().Kubelet().ExtraConfig()["registerWithTaints"], any([]any{map[string]any{"key": "gpu", "effect": "NoSchedule"}}))
	equal(t, "waits for a cloud controller", worker.Cluster().ExternalCloudProvider().Enabled(), false)
	_, kept := r.load(r.controlPlane()).Machine().NodeLabels()["node-role.kubernetes.io/edge"]
	equal(t, "a control plane's role label", kept, true)
}

func TestPatchesApplyFromAllNodesDownToOne(t *testing.T) {
	t.Parallel()
	r := cluster(t, `patches: [all.yaml], workerPatches: [{machine: {sysctls: {role: worker, pool: worker}}}]`, "", `pools:
    - {name: cp, role: controlplane, count: 1}
    - name: w
      count: 2
      patches: [{machine: {sysctls: {pool: w, node: w}}}]
      overrides: [{index: 2, patches: [{machine: {sysctls: {node: w2}}}]}]`)
	r.write("all.yaml", "machine: {sysctls: {all: all, role: all}}")
	for i, want := range []map[string]string{
		{"all": "all", "role": "all"},
		{"all": "all", "role": "worker", "pool": "w", "node": "w"},
		{"all": "all", "role": "worker", "pool": "w", "node": "w2"},
	} {
		equal(t, r.file.Nodes[i].Name, r.load(r.file.Nodes[i]).Machine().Sysctls(), want)
	}
}

func TestManifestsAndServiceFilesComeFromFiles(t *testing.T) {
	t.Parallel()
	r := cluster(t, "extensions: [siderolabs/nut-client], extensionServices: [{name: nut-client, files: {/etc/upsmon.conf: {file: upsmon.conf}}}]",
		"endpoint: {vip: 192.0.2.10}, inlineManifests: [{name: a, file: a.yaml}, {name: b, contents: 'kind: B'}]", "")
	r.write("upsmon.conf", "MONITOR ups")
	r.write("a.yaml", "kind: A\n")
	cfg := r.load(r.controlPlane())
	equal(t, "manifests", inlineNames(cfg), []string{"a", "b"})
	equal(t, "the first", cfg.Cluster().InlineManifests()[0].Contents(), "kind: A\n")
	equal(t, "the service's file", cfg.ExtensionServiceConfigs()[0].ConfigFiles()[0].Content(), "MONITOR ups")
}

func TestAnUpgradeHoldsSomePartsBack(t *testing.T) {
	t.Parallel()
	r := cluster(t, "patches: [{debug: true}]", "", "")
	r.in.Kubernetes = talos.KubernetesVersions{Scheduler: "1.33.5", Proxy: "v1.33.5", Kubelet: "1.33.5"}
	want := talos.KubernetesAt("1.33.5")
	want.APIServer, want.ControllerManager = "1.34.3", "1.34.3"
	equal(t, "control plane", r.config(r.controlPlane()).Kubernetes(), want)
	equal(t, "worker", r.config(r.worker()).Kubernetes().Kubelet, "1.33.5")
}

func TestTheInstallerFollowsTheFile(t *testing.T) {
	t.Parallel()
	for fields, want := range map[string]string{
		"factoryURL: 'https://factory.example.com:8443'": "factory.example.com:8443/nocloud-installer/" + withAgent + ":v1.13.9",
		"schematic: " + withTailscale:                    "factory.talos.dev/nocloud-installer/" + withTailscale + ":v1.13.9",
		"installer: registry.example.com/talos":          "registry.example.com/talos:v1.13.9",
		"kernelArgs: [quiet]": "factory.talos.dev/nocloud-installer/" +
			talos.Schematic{Extensions: []string{talos.GuestAgent}, KernelArgs: []string{"quiet"}}.ID() + ":v1.13.9",
	} {
		r := cluster(t, fields, "", "")
		equal(t, fields, r.config(r.worker()).InstallerImage(), want)
	}
}

func TestProblemsSayWhereInTheFileTheyAre(t *testing.T) {
	t.Parallel()
	for fields, wants := range map[string][]string{
		"installer: factory.example.com/installer/" + withAgent:       {"cluster.yaml:6: spec.talos.installer", "bare metal"},
		"patches: [{machine: {sysctl: {a: b}}}]":                      {"spec.talos.patches[0] (cluster.yaml:6)", "machine.sysctl"},
		"patches: [{machine: {network: {hostname: a}}}]":              {"cluster.yaml:6", "hostname"},
		"patches: [{machine: {install: {image: example.com/a:v1}}}]":  {"set spec.talos.installer"},
		"patches: [{machine: {kubelet: {image: a.example:v1.33.0}}}]": {"set spec.kubernetes.version"},
		"patches: [lost.yaml], extensions: [siderolabs/a], extensionServices: [{name: a, secretEnvironment: {KEY: {env: UNSET}}}]": {
			"cluster.yaml:6: spec.talos.patches[0]", "lost.yaml", "KEY of the service a", "UNSET is not set",
		},
	} {
		r := cluster(t, fields, "", "")
		_, err := r.try(r.worker())
		for _, want := range wants {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", fields, err, want)
			}
		}
	}
}
