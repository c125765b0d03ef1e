package spec

import (
	"net/netip"
	"strings"
)

// Node is one node of a resolved cluster. Its identity is Pool and Index, and
// nothing in it depends on the size of any pool.
type Node struct {
	// Name is the VM's name, the host name and the Kubernetes Node's name. Only an override gives it a domain.
	Name  string
	Pool  string
	Index int // from 1
	Role  Role
	// Host is the host that the node is pinned to, or empty.
	Host   string
	Public bool

	CPU    int
	Memory int64 // bytes
	// Disks holds virtio0, the boot disk, then virtio1 and so on.
	Disks []NodeDisk
	// NICs holds net0, net1 and so on.
	NICs        []NIC
	Nameservers []netip.Addr

	Labels map[string]string
	Taints []Taint
	// Tags is in lower case and sorted, as Proxmox stores it.
	Tags []string

	CPUType, SCSIController, Description string
	OnBoot                               bool
	// ResourcePool is the Proxmox pool of the VM, or empty for whichever it is in.
	ResourcePool string
	// VMOptions holds no option that another field decides. Booleans are 0 or 1.
	VMOptions map[string]string

	// Talos is all that the node runs: the cluster's, with what its pool and its override change.
	Talos NodeTalos
	// VersionField is where the spec gives its Talos version.
	VersionField string

	ExtensionServices []ExtensionService
	// Patches holds all of the node's patches, in the order in which they apply.
	Patches []Patch

	// Field is where the spec gives the node's pool, such as "spec.pools[1]".
	Field string
}

// NodeDisk is a disk of a [Node].
type NodeDisk struct {
	Storage string
	Size    int64 // bytes
	Format  string
	Backup  bool
	Options map[string]string
	// Field is where the spec names the storage.
	Field string
}

// NIC is a network interface of a [Node].
type NIC struct {
	Bridge    string
	VLAN, MTU int
	// MAC is always set, in lower case.
	MAC string
	// Addresses holds the static addresses, each with its subnet's length.
	Addresses []netip.Prefix
	// Gateways holds one at most for each static address.
	Gateways     []netip.Addr
	DHCP4, DHCP6 bool
	Options      map[string]string
	// Field is where the spec names the bridge.
	Field string
}

// OnHost returns a copy of the node with {host} filled in, which only
// placement can decide.
func (n Node) OnHost(host string) Node {
	n = clone(n)
	fill := func(values map[string]string) {
		for key, value := range values {
			values[key] = strings.ReplaceAll(value, hostMark, host)
		}
	}
	fill(n.Labels)
	for _, service := range n.ExtensionServices {
		fill(service.Environment)
	}
	n.Description = strings.ReplaceAll(n.Description, hostMark, host)
	return n
}
