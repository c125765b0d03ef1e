package topology_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/topology"
)

func ExampleSite_Match() {
	site := topology.Site{Region: "lab", VMs: []topology.VM{
		{ID: 100, Host: "pve1", Name: "worker-1", UUID: "0b6c6a52-7d0f-4d5e-9a55-3c1f0e6b2d11"},
		{ID: 101, Host: "pve2", Name: "worker-2", UUID: "7e1f3b90-52c4-4a8e-b1d7-90a4c2e85f03"},
	}}
	var node corev1.Node
	node.Spec.ProviderID = "proxmox://lab/100"
	node.Status.NodeInfo.SystemUUID = "7e1f3b90-52c4-4a8e-b1d7-90a4c2e85f03"

	match, err := site.Match(&node)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("on", match.VM.Host, "by its", match.By)
	fmt.Println(match.Conflict)
	// Output:
	// on pve2 by its SMBIOS UUID
	// its provider ID names VM 100, but it runs in VM 101
}
