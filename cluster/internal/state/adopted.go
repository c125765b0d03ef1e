package state

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// Found is a running node that was found through its Node, and not by a marker.
type Found struct {
	Kube         *corev1.Node
	VM           *proxmox.VM
	Address      netip.Addr
	Talos        talos.Status
	Installation talos.Installation
	// Config is Talos.Config, and Network what that and the VM say of the links.
	Config  adopted.Tree
	Network adopted.Network
}

// Adopted returns nil unless something else has made the node's VM.
func (n *Node) Adopted() *marker.Adopted {
	if n.VM == nil {
		return nil
	}
	return n.VM.Marker.Adopted
}

// SafeBootOrder returns the boot order that an adopted VM needs in place of one that starts with an ISO, or "".
func (n *Node) SafeBootOrder() string {
	if n.Adopted() == nil {
		return ""
	}
	return adopted.Repairs(n.VM.VM, n.VM.DiskSlot(0))["boot"]
}

// DiskSlot is like the function of that name, for a VM that may have been adopted with its disks elsewhere.
func (v *VM) DiskSlot(i int) string {
	var slots []string
	if a := v.Marker.Adopted; a != nil {
		slots = slices.Clone(a.Disks)
	}
	for next := len(slots); len(slots) <= i; next++ {
		if !slices.Contains(slots, DiskSlot(next)) {
			slots = append(slots, DiskSlot(next))
		}
	}
	return slots[i]
}

// AdoptedDisk reports whether a slot held one of the VM's own disks when it was adopted.
func (v *VM) AdoptedDisk(slot string) bool {
	return v.Marker.Adopted != nil && slices.Contains(v.Marker.Adopted.Disks, slot)
}

// keepsDisk reports whether an adopted VM has a disk that is no claim's in one of the driver's slots.
func (v *VM) keepsDisk(disk proxmox.Disk) bool {
	if disk.Volume.Owner() == v.Ref.VMID {
		return v.AdoptedDisk(disk.Slot)
	}
	// It is the host's or another VM's, unless the driver has named it.
	return v.Marker.Adopted != nil && !strings.Contains(disk.Volume.Name(), "-pvc-")
}

// KubeAddresses returns the IP addresses of a Node, which may be nil.
func KubeAddresses(node *corev1.Node) (addresses []netip.Addr) {
	if node == nil {
		return nil
	}
	for _, given := range node.Status.Addresses {
		if address, err := netip.ParseAddr(given.Address); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
