package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/spec"
)

func withOverride(endpoint, override string) (*spec.Cluster, error) {
	return spec.ParseCluster("", fmt.Appendf(nil, `apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  talos: {version: v1.13.9}
  kubernetes: {version: 1.34.3, endpoint: {%s}}
  pools:
    - name: cp
      role: controlplane
      count: 3
      networks: [{addresses: [192.0.2.11-192.0.2.13/24], gateways: [192.0.2.1]}]
      overrides: [{index: 1, networks: [{mac: "02:00:00:00:00:01"}]}, {index: 2, %s}]
`, endpoint, override))
}

func TestANodeOfAPoolHasItsOwnNameMACAndAddress(t *testing.T) {
	file, err := withOverride("host: api.example.com, port: 8443, apiServerPort: 8443", `name: odd, networks: [{mac: "BC:24:11:00:00:02", addresses: [192.0.2.77/24]}]`)
	if err != nil {
		t.Fatal(err)
	}
	resolved, err := file.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	odd, third := resolved.Nodes[1], resolved.Nodes[2]
	got := fmt.Sprintln(odd.Name, odd.NICs[0].MAC, odd.NICs[0].Addresses, odd.NICs[0].Gateways, odd.NICs[0].DHCP4, third.Name, third.NICs[0].Addresses, resolved.Kubernetes.Endpoint.LocalPort())
	if want := "odd bc:24:11:00:00:02 [192.0.2.77/24] [192.0.2.1] false lab-cp-3 [192.0.2.13/24] 8443\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
}

func TestAnOverrideTakesNothingOfAnothers(t *testing.T) {
	for override, want := range map[string]string{
		`name: lab-cp-1`:                                      "would both be named lab-cp-1",
		`name: lab-cp-1.example.com`:                          "would both be named lab-cp-1;",
		`name: a_b`:                                           "overrides[1].name",
		`networks: [{mac: "02:00:00:00:00:01"}]`:              "overrides[1].networks[0].mac",
		`networks: [{mac: nonsense}]`:                         "want a unicast MAC address",
		`networks: [{}, {mac: "02:00:00:00:00:09"}]`:          "the pool has no network net1",
		`networks: [{addresses: [192.0.2.13/24]}]`:            "overlaps",
		`networks: [{addresses: [192.0.2.10/24]}]`:            "holds the VIP",
		`networks: [{addresses: [192.0.2.1/24]}]`:             "holds the gateway",
		`networks: [{addresses: [192.0.2.50-192.0.2.51/24]}]`: "want one address",
	} {
		if _, err := withOverride("vip: 192.0.2.10", override); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", override, err, want)
		}
	}
	if _, err := withOverride("vip: 192.0.2.10, apiServerPort: 8443", "name: odd"); err == nil || !strings.Contains(err.Error(), "must be the port 6443") {
		t.Errorf("got %v for a VIP that leads to no API server", err)
	}
}
