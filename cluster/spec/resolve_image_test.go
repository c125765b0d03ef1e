package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/spec"
)

func withTalos(talos, worker string) (*spec.Cluster, error) {
	return spec.ParseCluster("lab.yaml", fmt.Appendf(nil, `apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  talos: {version: v1.12.6, %s}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}
  pools:
    - {name: cp, role: controlplane, count: 1}
    - {name: gpu, count: 2, %s}
`, talos, worker))
}

func TestAPoolAndAnOverrideAddToTheClustersTalos(t *testing.T) {
	file, err := withTalos("extensions: [siderolabs/zfs], kernelArgs: [a=1]", `talos: {extensions: [siderolabs/i915, siderolabs/zfs], kernelArgs: [b=2]},
       overrides: [{index: 2, cpu: 8, memory: 16Gi, talos: {version: 1.13.9, kernelArgs: [c=3]}}]`)
	if err != nil {
		t.Fatal(err)
	}
	r, err := file.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, n := range r.Nodes {
		got = append(got, fmt.Sprintln(n.CPU, spec.Size(n.Memory), n.Talos.Version, n.Talos.Extensions[1:], n.Talos.KernelArgs, n.VersionField))
	}
	wantEqual(t, []string{
		"2 4Gi v1.12.6 [siderolabs/zfs] [a=1] spec.talos.version\n",
		"2 4Gi v1.12.6 [siderolabs/i915 siderolabs/zfs] [a=1 b=2] spec.talos.version\n",
		"8 16Gi v1.13.9 [siderolabs/i915 siderolabs/zfs] [a=1 b=2 c=3] spec.pools[1].overrides[0].talos.version\n",
	}, got)
}

func TestWhatAPoolCannotHaveIsRefused(t *testing.T) {
	schematic := "schematic: " + strings.Repeat("ab", 32)
	for _, test := range [][3]string{
		{schematic, "talos: {extensions: [siderolabs/i915]}", "lab.yaml:9: spec.pools[1].talos: nothing can be added to the schematic"},
		{"installer: registry.example.com/talos", "talos: {kernelArgs: [a=1]}", "give them an installer of their own"},
		{"kernelArgs: [a=1]", "talos: {version: v1.11.6}", "the installer of Talos 1.11 drops"},
		{"", "talos: {version: v1.9.0}", "spec.pools[1].talos.version: Talos 1.9 is not supported"},
		{"", "talos: {extensions: [i915]}", "spec.pools[1].talos.extensions[0]"},
		{"", "overrides: [{index: 1, cpu: 0}]", "overrides[0].cpu: must not be zero"},
		{"", "vm: {options: {balloon: 3072}}, overrides: [{index: 1, memory: 2Gi}]", "less than the pool's balloon"},
		{"", "vm: {resourcePool: a b}", "the name of a Proxmox resource pool"},
	} {
		if _, err := withTalos(test[0], test[1]); !strings.Contains(fmt.Sprint(err), test[2]) {
			t.Errorf("%s: got %v, want %s", test[1], err, test[2])
		}
	}
}
