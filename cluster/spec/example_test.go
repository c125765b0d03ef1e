package spec_test

import (
	"fmt"
	"log"

	"github.com/kubepve/kubepve/cluster/spec"
)

func ExampleParseCluster() {
	cluster, err := spec.ParseCluster("lab.yaml", []byte(`
apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  talos: {version: v1.13.9}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}
  defaults:
    networks: [{gateways: [192.0.2.1]}]
  pools:
    - {name: cp, role: controlplane, count: 1, networks: [{addresses: [192.0.2.11-192.0.2.19/24]}]}
    - {name: worker, count: 2, memory: 16Gi, networks: [{addresses: [192.0.2.21-192.0.2.99/24]}]}
`))
	if err != nil {
		log.Fatal(err)
	}
	resolved, err := cluster.Resolve()
	if err != nil {
		log.Fatal(err)
	}
	for _, node := range resolved.Nodes {
		fmt.Println(node.Name, spec.Size(node.Memory), node.NICs[0].Addresses[0])
	}
	// Output:
	// lab-cp-1 4Gi 192.0.2.11/24
	// lab-worker-1 16Gi 192.0.2.21/24
	// lab-worker-2 16Gi 192.0.2.22/24
}

func ExampleError() {
	_, err := spec.Parse("lab.yaml", []byte(`apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  talos: {vresion: v1.13.9}
  kubernetes: {version: 1.30, endpoint: {vip: 192.0.2.10/24}}
  pools:
    - {name: cp, role: controlplane, count: 3, memory: 8}
`))
	fmt.Println(err)
	// Output:
	// 4 problems:
	//   lab.yaml:5: spec.talos.vresion: unknown field; did you mean version?
	//   lab.yaml:6: spec.kubernetes.version: YAML reads a bare 1.30 as the number 1.3, and a version needs all three numbers, as in 1.30.0
	//   lab.yaml:6: spec.kubernetes.endpoint.vip: want an IP address with no prefix length, such as 192.0.2.1; got "192.0.2.10/24"
	//   lab.yaml:8: spec.pools[0].memory: 8 has no unit; write 8Gi or 8Mi
}

// A program builds the same value that a file holds.
func ExampleCluster_Resolve() {
	cluster := spec.Cluster{
		Metadata: spec.Metadata{Name: "ci"},
		Spec: spec.ClusterSpec{
			Talos:      spec.Talos{Version: "1.13.9"},
			Kubernetes: spec.Kubernetes{Version: "1.34.3", Endpoint: spec.Endpoint{VIP: "192.0.2.10"}},
			Defaults:   spec.Machine{Memory: 8 * spec.GiB},
			Pools: []spec.Pool{
				{Name: "cp", Role: spec.ControlPlane, Count: 1},
				{Name: "build", Count: 1, Machine: spec.Machine{CPU: 16}},
			},
		},
	}
	resolved, err := cluster.Resolve()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(resolved.Kubernetes.Endpoint.URL())
	for _, node := range resolved.Nodes {
		fmt.Println(node.Name, node.Role, node.CPU)
	}
	// Output:
	// https://192.0.2.10:6443
	// ci-cp-1 controlplane 2
	// ci-build-1 worker 16
}
