package spec_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/kubepve/kubepve/cluster/spec"
)

// clusterFile returns a valid file, with the given sections of its spec added
// or replaced. Each is one line, and those given come first, from line 5.
func clusterFile(sections ...string) string {
	for _, fallback := range []string{
		"talos: {version: v1.13.9}",
		"kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}",
		"pools: [{name: cp, role: controlplane, count: 1}, {name: w, count: 2}]",
	} {
		key, _, _ := strings.Cut(fallback, " ")
		if !slices.ContainsFunc(sections, func(s string) bool { return strings.HasPrefix(s, key) }) {
			sections = append(sections, fallback)
		}
	}
	return "apiVersion: kubepve.dev/v1alpha1\nkind: Cluster\nmetadata: {name: lab}\nspec:\n  " + strings.Join(sections, "\n  ") + "\n"
}

// workers returns a pools section with a control plane and the pool w, which has the given fields.
func workers(fields string) string {
	return "pools: [{name: cp, role: controlplane, count: 1}, {name: w, " + fields + "}]"
}

func resolve(t *testing.T, sections ...string) *spec.Resolved {
	t.Helper()
	cluster, err := spec.ParseCluster("lab.yaml", []byte(clusterFile(sections...)))
	if err != nil {
		t.Fatal(err)
	}
	resolved, err := cluster.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	return resolved
}

func wantEqual(t *testing.T, want, got any) {
	t.Helper()
	byText := []cmp.Option{cmp.Transformer("text", netip.Addr.String), cmp.Transformer("text", netip.Prefix.String)}
	if diff := cmp.Diff(want, got, byText...); diff != "" {
		t.Error(diff)
	}
}

// Clusters that were made from this file exist, so what it means must never
// change: a different name, MAC or default would alter their VMs. New fields
// may be added to the expected result.
func TestAFileOfTheFirstVersionKeepsItsMeaning(t *testing.T) {
	data, err := os.ReadFile("testdata/v1alpha1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	want, err := os.ReadFile("testdata/v1alpha1.json")
	if err != nil {
		t.Fatal(err)
	}
	_, got, _ := resolveFile(t, data)
	wantEqual(t, string(want), got)
}

func TestAPoolLiesOverTheDefaults(t *testing.T) {
	r := resolve(t,
		"environment: dev",
		`talos: {version: 1.13.9, patches: [all.yaml], workerPatches: [workers.yaml], controlPlanePatches: [cp.yaml]}`,
		`defaults: {cpu: 8, memory: 8Gi, disk: {storage: zfs, size: 40Gi, options: {discard: "on"}}, extraDisks: [{size: 1Ti}], `+
			`networks: [{bridge: vmbr1, vlan: 20, gateways: [198.51.100.1, "fe80::1"]}], labels: {a: x, b: y}, tags: [K8s], `+
			`taints: [{key: k, value: old}], vm: {onBoot: false, options: {numa: true}}, patches: [defaults.yaml]}`,
		workers(`count: 1, memory: 16Gi, disk: {size: 64Gi, backup: false}, extraDisks: [], labels: {b: "{pool}"}, tags: ["{role}"], `+
			`networks: [{vlan: 0, addresses: [198.51.100.20/24]}, {bridge: vmbr2, mtu: 9000, mac: "02:AA:00:00:00:01"}], `+
			`taints: [{key: k, value: new}], patches: [pool.yaml], overrides: [{index: 1, host: pve2, labels: {c: z}, patches: [node.yaml]}]`))

	wantEqual(t, spec.Node{
		Name: "lab-w-1", Pool: "w", Index: 1, Role: spec.Worker, Host: "pve2", CPU: 8, Memory: 16 << 30,
		Disks: []spec.NodeDisk{{Storage: "zfs", Size: 64 << 30, Format: "raw", Options: map[string]string{"discard": "on"}, Field: "spec.defaults.disk.storage"}},
		NICs: []spec.NIC{
			{
				Bridge: "vmbr1", MAC: r.Nodes[1].NICs[0].MAC, Field: "spec.defaults.networks[0].bridge",
				Addresses: []netip.Prefix{netip.MustParsePrefix("198.51.100.20/24")}, Gateways: []netip.Addr{netip.MustParseAddr("198.51.100.1")},
			},
			{Bridge: "vmbr2", MTU: 9000, MAC: "02:aa:00:00:00:01", DHCP4: true, Field: "spec.pools[1].networks[1].bridge"},
		},
		Labels: map[string]string{"a": "x", "b": "w", "c": "z"}, Tags: []string{"dev", "k8s", "worker"},
		Taints:  []spec.Taint{{Key: "k", Value: "new", Effect: "NoSchedule"}},
		CPUType: "x86-64-v2-AES", SCSIController: "virtio-scsi-single", VMOptions: map[string]string{"numa": "1"},
		Talos: spec.NodeTalos{Version: "v1.13.9", Extensions: []string{"siderolabs/qemu-guest-agent"}}, VersionField: "spec.talos.version",
		Patches: []spec.Patch{
			{File: "all.yaml", Field: "spec.talos.patches[0]"},
			{File: "workers.yaml", Field: "spec.talos.workerPatches[0]"},
			{File: "defaults.yaml", Field: "spec.defaults.patches[0]"},
			{File: "pool.yaml", Field: "spec.pools[1].patches[0]"},
			{File: "node.yaml", Field: "spec.pools[1].overrides[0].patches[0]"},
		},
		Field: "spec.pools[1]",
	}, r.Nodes[1])

	cp := r.Nodes[0]
	if cp.NICs[0].VLAN != 20 || !cp.NICs[0].DHCP4 || cp.NICs[0].Gateways != nil || len(cp.Disks) != 2 || cp.Patches[1].File != "cp.yaml" {
		t.Errorf("the control plane did not get the defaults: %+v", cp)
	}
}

func TestResizingAPoolChangesNoNodeThatStays(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		draw := func() map[string]string {
			c := spec.Cluster{Metadata: spec.Metadata{Name: "lab"}, Spec: spec.ClusterSpec{
				Talos:      spec.Talos{Version: "1.13.9"},
				Kubernetes: spec.Kubernetes{Version: "1.34.3", Endpoint: spec.Endpoint{Host: "api.example.com"}},
			}}
			for i, role := range []spec.Role{spec.ControlPlane, spec.Worker, spec.Worker} {
				ranges := []string{fmt.Sprintf("192.0.2.%d0-192.0.2.%[1]d9/24", i+1), fmt.Sprintf("2001:db8::%d:fffe-2001:db8::%d:ff/64", 2*i, 2*i+1)}
				c.Spec.Pools = append(c.Spec.Pools, spec.Pool{
					Name: fmt.Sprint("p", i), Role: role, Count: rapid.IntRange(1, 6).Draw(rt, "count"),
					Skip:    rapid.SliceOfN(rapid.IntRange(1, 6), 0, 2).Draw(rt, "skip"),
					Machine: spec.Machine{Networks: []spec.Network{{Addresses: ranges}}},
				})
			}
			r, err := c.Resolve()
			if err != nil {
				rt.Fatal(err)
			}
			nodes, seen := map[string]string{}, map[string]bool{}
			for _, n := range r.Nodes {
				nodes[fmt.Sprint(n.Pool, "/", n.Index)] = fmt.Sprint(n)
				for _, own := range []string{n.Name, n.NICs[0].MAC, n.NICs[0].Addresses[0].String(), n.NICs[0].Addresses[1].String()} {
					if seen[own] {
						rt.Fatalf("two nodes have %s", own)
					}
					seen[own] = true
				}
			}
			return nodes
		}
		before, after := draw(), draw()
		for id, node := range after {
			if was, stays := before[id]; stays && was != node {
				rt.Fatalf("%s changed from %s to %s", id, was, node)
			}
		}
	})
}

func TestSkippingANumberRemovesOnlyThatNode(t *testing.T) {
	var names []string
	for _, n := range resolve(t, workers("count: 3, skip: [2]")).Nodes {
		names = append(names, n.Name)
	}
	wantEqual(t, []string{"lab-cp-1", "lab-w-1", "lab-w-3", "lab-w-4"}, names)
}

func TestPlaceholdersAreFilledInAndTheHostComesLater(t *testing.T) {
	node := resolve(t, "domain: example.com", "proxmox: {region: dc1}",
		`talos: {version: 1.13.9, extensionServices: [{name: s, environment: {A: "{node}@{host} {{node}} ${HOME}"}}]}`,
		`nodes: [{name: edge, public: true, namePattern: "{name}-{role}-{domain}", tags: ["{visibility}"], `+
			`labels: {at: "{region}.{host}", public: "{public}"}, vm: {description: "{cluster} {index} on {host}"}}]`).Nodes[3]
	placed := node.OnHost("pve1")
	wantEqual(t, "edge-worker-example-com", placed.Name)
	wantEqual(t, []string{"public"}, placed.Tags)
	wantEqual(t, map[string]string{"at": "dc1.pve1", "public": "true"}, placed.Labels)
	wantEqual(t, "lab 1 on pve1", placed.Description)
	wantEqual(t, "edge-worker-example-com@pve1 {node} ${HOME}", placed.ExtensionServices[0].Environment["A"])
	wantEqual(t, "dc1.pve2", node.OnHost("pve2").Labels["at"])
}

func TestResolveSharesNothingWithTheSpec(t *testing.T) {
	cluster, err := spec.ParseCluster("lab.yaml", []byte(clusterFile("proxmox: {endpoints: [pve1]}",
		"addons: {cilium: {values: {a: {b: [c]}}}}", "encryption: {}", "defaults: {labels: {a: b}}")))
	if err != nil {
		t.Fatal(err)
	}
	before := toJSON(t, cluster)
	r, err := cluster.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	r.Addons.Cilium.Values["a"].(map[string]any)["b"].([]any)[0] = "changed"
	r.Nodes[1].Labels["a"] = "changed"
	wantEqual(t, before, toJSON(t, cluster))
	wantEqual(t, "b", r.Nodes[2].Labels["a"])
}

func TestEverySpellingOfAURLAndAVersionReadsAlike(t *testing.T) {
	r := resolve(t, "proxmox: {endpoints: [pve1, https://pve2:8006/api2/json/]}", "talos: {version: 1.12.6}", "kubernetes: {version: v1.34.3, endpoint: {vip: 192.0.2.10}}")
	wantEqual(t, []string{"https://pve1:8006/api2/json", "https://pve2:8006/api2/json"}, r.Proxmox.Endpoints)
	wantEqual(t, "v1.12.6 1.34.3", r.Talos.Version.String()+" "+r.Kubernetes.Version.Bare())
}

func TestReorderingExtensionsKeepsTheSchematic(t *testing.T) {
	r := resolve(t, "talos: {version: 1.13.9, extensions: [siderolabs/zfs, siderolabs/qemu-guest-agent, siderolabs/iscsi-tools, siderolabs/zfs]}")
	wantEqual(t, []string{"siderolabs/qemu-guest-agent", "siderolabs/iscsi-tools", "siderolabs/zfs"}, r.Talos.Extensions)
}

func TestTheAPIServersListenOnTheEndpointsPortUnlessBehindALoadBalancer(t *testing.T) {
	for endpoint, want := range map[string]string{
		`vip: "2001:DB8::10"`:      "https://[2001:db8::10]:443 443",
		"host: LB.example.com.":    "https://lb.example.com:443 6443",
		"host: a, vip: 192.0.2.10": "https://a:443 443",
		"host: a.example.com, dns: {zone: example.com, custom: true}": "https://a.example.com:443 443",
	} {
		e := resolve(t, "kubernetes: {version: 1.34.3, endpoint: {port: 443, "+endpoint+"}}").Kubernetes.Endpoint
		wantEqual(t, want, fmt.Sprint(e.URL(), " ", e.LocalPort()))
	}
}

func TestDNSPointsAtThePublicControlPlanesOrElseAll(t *testing.T) {
	const more = "nodes: [{name: a, role: controlplane}, {name: b, role: controlplane, public: %t}, {name: c, public: true}]"
	wantEqual(t, 3, len(resolve(t, fmt.Sprintf(more, false)).EndpointNodes()))
	public := resolve(t, fmt.Sprintf(more, true)).EndpointNodes()
	wantEqual(t, "1 lab-b", fmt.Sprint(len(public), " ", public[0].Name))
}

func TestAHostsReserveLiesOverTheCommonOne(t *testing.T) {
	p := resolve(t, "placement: {reserve: {cpu: 2, storage: {zfs: 10Gi}}, hosts: [{name: pve1, reserve: {memory: 0, storage: {lvm: 1Gi}}}]}").Placement
	wantEqual(t, spec.Reserve{CPU: new(2), Memory: new(spec.Size(0)), Storage: map[string]spec.Size{"zfs": 10 * spec.GiB, "lvm": spec.GiB}}, p.ReserveOn("pve1"))
	wantEqual(t, spec.Reserve{CPU: new(2), Memory: new(spec.GiB), Storage: map[string]spec.Size{"zfs": 10 * spec.GiB}}, p.ReserveOn("pve2"))
}

func TestALaterProblemPointsAtTheLineThatSetTheValue(t *testing.T) {
	r := resolve(t, "defaults:", "  disk:", "    storage: zfs", workers("count: 1, disk: {storage: lvm}"))
	wantEqual(t, "lab.yaml:7: spec.defaults.disk.storage: no zfs", r.Problem(r.Nodes[0].Disks[0].Field, "no %s", "zfs").Error())
	wantEqual(t, "lab.yaml:8: spec.pools[1].disk.storage: no lvm", r.Problem(r.Nodes[1].Disks[0].Field, "no lvm").Error())
	wantEqual(t, "lab.yaml:4: spec.proxmox.isoStorage: no local", r.Problem("spec.proxmox.isoStorage", "no local").Error())
}

func TestASpecBuiltInGoIsCheckedLikeAFile(t *testing.T) {
	_, err := (&spec.Cluster{Kind: "Pod", Spec: spec.ClusterSpec{
		Talos:    spec.Talos{Version: "1.13"},
		Pools:    []spec.Pool{{Name: "cp", Role: "master", Count: 1, Machine: spec.Machine{Memory: 8}}},
		Timeouts: spec.Timeouts{Boot: spec.Duration(-time.Second)},
	}}).Resolve()
	list, ok := errors.AsType[*spec.Error](err)
	if !ok {
		t.Fatal(err)
	}
	var fields []string
	for _, p := range list.Problems {
		fields = append(fields, p.File+p.Field)
	}
	slices.Sort(fields)
	wantEqual(t, []string{
		"kind", "metadata.name", "spec.kubernetes.endpoint", "spec.kubernetes.version", "spec.pools",
		"spec.pools[0].memory", "spec.pools[0].role", "spec.talos.version", "spec.timeouts.boot",
	}, fields)
}

func TestAProxmoxCSIGetsItsDefaults(t *testing.T) {
	file, err := spec.ParseProxmoxCSI("csi.yaml", []byte(csiFile(`nodeLabels: {a: "{node}.{host}.{region}"}`, "encryption: {}",
		"restore: {}", "function: {output: flux}", "node: {resources: {limits: {memory: 2 GiB}, requests: {memory: 1024Mi}}}")))
	if err != nil {
		t.Fatal(err)
	}
	r, err := file.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	wantEqual(t, map[string]string{"a": "n1.pve1.dc1"}, r.LabelsFor("n1", "pve1"))
	wantEqual(t, spec.SecretRef{Name: "proxmox-csi-encryption", Namespace: "csi-proxmox"}, r.Encryption.Secret)
	wantEqual(t, &spec.Restore{Fence: new(true), Namespace: "kube-system"}, r.Restore)
	wantEqual(t, "flux-system", r.Function.Namespace)
	wantEqual(t, spec.Resources{Requests: map[string]string{"memory": "1024Mi"}, Limits: map[string]string{"memory": "2Gi"}}, r.Node.Resources)
}

func TestANullKeepsItsMeaningInChartValuesAndPatches(t *testing.T) {
	r := resolve(t, "addons: {csi: {values: {tolerations: , node: {affinity: null}}}}", talos("patches: [{machine: {sysctls: }}]"))
	wantEqual(t, map[string]any{"tolerations": nil, "node": map[string]any{"affinity": nil}}, r.Addons.CSI.Values)
	wantEqual(t, "machine:\n    sysctls: null\n", r.Nodes[0].Patches[0].YAML)
}

func TestTheDevicesThatATokenMaySetAreAccepted(t *testing.T) {
	r := resolve(t, "defaults: {vm: {options: {machine: q35, hostpci0: 'pcie=1,mapping=gpu', usb0: mapping=stick, usb1: spice, usb2: 'host=spice,usb3=1', serial0: socket}}}")
	wantEqual(t, "pcie=1,mapping=gpu", r.Nodes[0].VMOptions["hostpci0"])
}
