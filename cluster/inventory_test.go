package cluster_test

import (
	"testing"

	"github.com/kubepve/kubepve/cluster"
)

func TestNoNameInAnInventoryMeansTwoThings(t *testing.T) {
	status := cluster.Status{Nodes: []cluster.NodeStatus{
		{Name: "lab-all-1", Pool: "all", Host: "pve1", VMID: 100},
		{Name: "ungrouped", Pool: "ungrouped", Host: "pve1", VMID: 101},
		{Name: "gpu", Pool: "gpu", Host: "1e3", VMID: 102},
		{Name: "all", Pool: "big-disks", Host: "True", VMID: 103},
	}}
	same(t, "inventory", `[all_]
lab-all-1 proxmox_host=pve1 proxmox_vmid=100

[big_disks]
_all proxmox_host="'True'" proxmox_vmid=103

[gpu]
_gpu proxmox_host="'1e3'" proxmox_vmid=102

[ungrouped_]
_ungrouped proxmox_host=pve1 proxmox_vmid=101
`, status.Inventory().INI())
}
