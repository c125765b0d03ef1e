package spec

// Role is what a node does in the cluster.
type Role string

// The roles of nodes.
const (
	ControlPlane Role = "controlplane"
	Worker       Role = "worker"
)

// Pool is a group of identical nodes, numbered from 1. A node's identity is
// its pool's name and its number, so renaming a pool replaces its nodes.
type Pool struct {
	// The pool's name: one DNS label, unique among pools and single nodes.
	Name string `json:"name" jsonschema:"required"`
	// What the pool's nodes do.
	Role Role `json:"role,omitempty" jsonschema:"default=worker,enum=controlplane,enum=worker"`
	// How many nodes there are. Shrinking removes the highest numbers.
	Count int `json:"count" jsonschema:"required"`
	// Numbers to leave out. To remove one node and keep the others, list it and lower count.
	Skip    []int `json:"skip,omitempty"`
	Machine `json:",inline"`
	// Where the pool's Talos differs from the cluster's.
	Talos NodeTalos `json:"talos,omitzero"`
	// Which hosts the pool's VMs may go on.
	Placement PoolPlacement `json:"placement,omitzero"`
	// Settings for single nodes of the pool.
	Overrides []Override `json:"overrides,omitempty"`
}

// SingleNode is a node that is listed by itself: number 1 of a pool of its name.
type SingleNode struct {
	// The node's key: one DNS label, unique among pools and single nodes.
	Name string `json:"name" jsonschema:"required"`
	// What the node does.
	Role Role `json:"role,omitempty" jsonschema:"default=worker,enum=controlplane,enum=worker"`
	// The host that the VM is created on. Default: placement chooses.
	Host    string `json:"host,omitempty"`
	Machine `json:",inline"`
	// Where the node's Talos differs from the cluster's.
	Talos NodeTalos `json:"talos,omitzero"`
	// Which hosts the VM may go on.
	Placement PoolPlacement `json:"placement,omitzero"`
}

// Override holds what one node has beyond the rest of its pool.
type Override struct {
	// The node's number in its pool.
	Index int `json:"index" jsonschema:"required"`
	// The node's name, in place of the one that namePattern gives. It may have a domain,
	// which the Kubernetes Node then has too.
	Name string `json:"name,omitempty"`
	// The host that the VM is created on.
	Host string `json:"host,omitempty"`
	// The number of virtual CPUs. Default: the pool's.
	CPU int `json:"cpu,omitempty"`
	// The memory, in whole MiB. Default: the pool's.
	Memory Size `json:"memory,omitempty"`
	// Where the node's Talos differs from its pool's.
	Talos NodeTalos `json:"talos,omitzero"`
	// What each of its network interfaces has of its own, from net0 on.
	Networks []NodeNetwork `json:"networks,omitempty"`
	// More Kubernetes labels.
	Labels map[string]string `json:"labels,omitempty"`
	// More Kubernetes taints.
	Taints []Taint `json:"taints,omitempty"`
	// More machine config patches, applied last.
	Patches []Patch `json:"patches,omitempty"`
}

// Machine holds the settings of a node. Those of a pool or a single node lie
// over the defaults: values and map entries replace, networks merge by
// position, extraDisks replace as a whole, and tags, taints and patches add up.
type Machine struct {
	// The name of the VM, the host name and the Kubernetes Node, with placeholders. Dots become
	// hyphens. Default: {cluster}-{pool}-{index}, or {cluster}-{name} for a single node.
	NamePattern string `json:"namePattern,omitempty"`
	// The number of virtual CPUs.
	CPU int `json:"cpu,omitempty" jsonschema:"default=2"`
	// The memory, in whole MiB.
	Memory Size `json:"memory,omitempty" jsonschema:"default=4Gi"`
	// The boot disk, virtio0.
	Disk Disk `json:"disk,omitzero"`
	// More disks, from virtio1 on. The SCSI slots are left to the CSI driver.
	ExtraDisks []Disk `json:"extraDisks,omitempty"`
	// The network interfaces, from net0 on. Default: one, on vmbr0, with DHCP.
	Networks []Network `json:"networks,omitempty"`
	// The name servers' addresses. Default: those from DHCP, or else Talos's own.
	Nameservers []string `json:"nameservers,omitempty"`
	// Whether the node can be reached from outside. It sets {public} and {visibility}, and
	// chooses the control planes that the endpoint's DNS records point at.
	Public *bool `json:"public,omitempty" jsonschema:"default=false"`
	// Kubernetes labels. Values may hold placeholders.
	Labels map[string]string `json:"labels,omitempty"`
	// Kubernetes taints.
	Taints []Taint `json:"taints,omitempty"`
	// Proxmox tags. They may hold placeholders.
	Tags []string `json:"tags,omitempty"`
	// Other settings of the VM.
	VM VM `json:"vm,omitzero"`
	// Machine config patches, applied after those under talos.
	Patches []Patch `json:"patches,omitempty"`
}

// Disk is a VirtIO disk of a VM.
type Disk struct {
	// The Proxmox storage that holds the disk.
	Storage string `json:"storage,omitempty" jsonschema:"default=local-lvm"`
	// The size, in whole GiB. It can grow but never shrink. Default for the boot disk: 32Gi.
	Size Size `json:"size,omitempty"`
	// The image format.
	Format string `json:"format,omitempty" jsonschema:"default=raw,enum=raw,enum=qcow2"`
	// Whether Proxmox backups include the disk.
	Backup *bool `json:"backup,omitempty" jsonschema:"default=true"`
	// Any other Proxmox drive option, such as cache, discard or iothread.
	Options map[string]string `json:"options,omitempty"`
}

// Network is a VirtIO network interface of each node of a pool.
type Network struct {
	// The Proxmox bridge or SDN network.
	Bridge string `json:"bridge,omitempty" jsonschema:"default=vmbr0"`
	// The VLAN tag, from 1 to 4094, or 0 for none.
	VLAN *int `json:"vlan,omitempty" jsonschema:"default=0"`
	// The MTU. Default: the bridge's on Proxmox 9 and 1500 on 8, or what DHCP says.
	MTU int `json:"mtu,omitempty"`
	// The MAC address of a single node. Default: a stable one, from the cluster's name and the
	// node's identity.
	MAC string `json:"mac,omitempty"`
	// Static addresses, at most one entry for each IP family: 192.0.2.20/24 for a single node,
	// or a range such as 192.0.2.20-192.0.2.29/24, of which node N takes the Nth.
	Addresses []string `json:"addresses,omitempty"`
	// Default gateways, at most one for each IP family. Only static addresses use them.
	Gateways []string `json:"gateways,omitempty"`
	// Ask for an IPv4 address by DHCP. Default: true, unless there is a static IPv4 address.
	DHCP4 *bool `json:"dhcp4,omitempty"`
	// Ask for an IPv6 address by DHCPv6.
	DHCP6 *bool `json:"dhcp6,omitempty" jsonschema:"default=false"`
	// Any other Proxmox option of the interface, such as firewall or queues.
	Options map[string]string `json:"options,omitempty"`
}

// NodeNetwork is what one node of a pool has of its own on a network interface.
type NodeNetwork struct {
	// The MAC address, such as one that a DHCP server knows.
	MAC string `json:"mac,omitempty"`
	// Static addresses, at most one for each IP family, in place of the pool's. They must be
	// outside every range.
	Addresses []string `json:"addresses,omitempty"`
}

// Taint keeps pods off a node unless they tolerate it.
type Taint struct {
	// The taint's key.
	Key string `json:"key" jsonschema:"required"`
	// The taint's value.
	Value string `json:"value,omitempty"`
	// What happens to pods that do not tolerate it.
	Effect string `json:"effect,omitempty" jsonschema:"default=NoSchedule,enum=NoSchedule,enum=PreferNoSchedule,enum=NoExecute"`
}

// VM holds the Proxmox settings of a node that have no field elsewhere.
type VM struct {
	// The emulated CPU. Talos needs x86-64-v2 or better.
	CPUType string `json:"cpuType,omitempty" jsonschema:"default=x86-64-v2-AES"`
	// The controller that the CSI driver's disks attach to.
	SCSIController string `json:"scsiController,omitempty" jsonschema:"default=virtio-scsi-single,enum=virtio-scsi-single,enum=virtio-scsi-pci"`
	// Start the VM when its host starts.
	OnBoot *bool `json:"onBoot,omitempty" jsonschema:"default=true"`
	// The Proxmox resource pool that the VM is kept in. It must exist. Default: a VM stays in the
	// one that it is in, if any.
	ResourcePool string `json:"resourcePool,omitempty"`
	// Text for the VM's notes. It may hold placeholders.
	Description string `json:"description,omitempty"`
	// Any other option of the Proxmox VM config, such as machine, numa or hostpci0: mapping=gpu.
	// A PCI or USB device must be a resource mapping on which the token has Mapping.Use. Options that
	// only root@pam may set, such as args, hookscript and hugepages, are refused.
	Options map[string]string `json:"options,omitempty"`
}
