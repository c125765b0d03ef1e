package spec_test

import (
	"testing"

	"github.com/kubepve/kubepve/cluster/spec"
)

func TestASpareNodeHasANameAndAnAddressOfItsOwn(t *testing.T) {
	file, err := spec.ParseCluster("cluster.yaml", []byte(`
apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  proxmox: {endpoints: [https://pve.example.com:8006]}
  talos: {version: v1.12.6}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}
  defaults: {cpu: 2, memory: 4Gi, disk: {storage: data, size: 20Gi}}
  pools:
    - {name: cp, role: controlplane, count: 1, skip: [2], networks: [{addresses: [192.0.2.11-192.0.2.13/24], gateways: [192.0.2.1]}]}
  nodes:
    - {name: nas, host: pve1}
`))
	if err != nil {
		t.Fatal(err)
	}
	r, err := file.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	if n, err := r.Spare("cp", 1); err != nil || n.Name != "lab-cp-3" || n.NICs[0].Addresses[0].String() != "192.0.2.13/24" {
		t.Errorf("the next of a pool: %+v, %v", n, err)
	}
	if n, err := r.Spare("cp", 2); err == nil {
		t.Errorf("one beyond its addresses: %+v", n)
	}
	if n, err := r.Spare("nas", 1); err != nil || n.Name != "lab-nas-spare" || n.Host != "" {
		t.Errorf("the second of a single node: %+v, %v", n, err)
	}
}
