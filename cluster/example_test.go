package cluster_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"net/netip"
	"os"
	"slices"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/progress"
)

const exampleFile = `
apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  proxmox: {endpoints: [pve1.example.com], token: {env: PROXMOX_VE_API_TOKEN}}
  talos: {version: v1.13.9}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}
  pools:
    - {name: cp, role: controlplane, count: 1}
    - {name: worker, count: 2}
`

// The whole job is a plan and an apply. For a program that runs, see examples/cluster.
func Example() {
	file, err := spec.ParseCluster("cluster.yaml", []byte(exampleFile))
	if err != nil {
		log.Fatal(err)
	}
	lab, err := cluster.New(file, cluster.Options{
		Lookup:  spec.Lookup{Env: os.LookupEnv},
		OnEvent: func(e progress.Event) { log.Print(e) },
	})
	if err != nil {
		log.Fatal(err)
	}
	plan, err := lab.Plan(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	result, err := lab.Apply(context.Background(), plan)
	fmt.Println(len(result.Done), "of", len(plan.Steps), "steps are done:", err)
}

func ExampleCluster_RenderTalos() {
	file, err := spec.ParseCluster("cluster.yaml", []byte(exampleFile))
	if err != nil {
		log.Fatal(err)
	}
	lab, err := cluster.New(file, cluster.Options{})
	if err != nil {
		log.Fatal(err)
	}
	rendered, err := lab.RenderTalos(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range slices.Sorted(maps.Keys(rendered.Configs)) {
		fmt.Println(name, "is a control plane:", rendered.Configs[name].ControlPlane())
	}
	// Output:
	// lab-cp-1 is a control plane: true
	// lab-worker-1 is a control plane: false
	// lab-worker-2 is a control plane: false
}

func ExampleStatus_Inventory() {
	status := cluster.Status{Nodes: []cluster.NodeStatus{
		{Name: "lab-cp-1", Pool: "cp", Host: "pve1", VMID: 100, Address: netip.MustParseAddr("192.0.2.21")},
		{Name: "lab-big-iron-1", Pool: "big-iron", Host: "pve2", VMID: 101, Address: netip.MustParseAddr("192.0.2.31")},
		{Name: "lab-big-iron-2", Pool: "big-iron", Problem: "it has no VM"},
	}}
	fmt.Print(status.Inventory().INI())
	// Output:
	// [big_iron]
	// lab-big-iron-1 ansible_host=192.0.2.31 proxmox_host=pve2 proxmox_vmid=101
	//
	// [cp]
	// lab-cp-1 ansible_host=192.0.2.21 proxmox_host=pve1 proxmox_vmid=100
}
