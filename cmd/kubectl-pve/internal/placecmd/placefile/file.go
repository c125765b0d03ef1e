// Package placefile reads the Placement file of "kubectl pve place". The
// comments on its types become the descriptions in the file's JSON Schema.
package placefile

import "github.com/kubepve/kubepve/internal/yamlfile"

// Kind is the kind of the file.
const Kind = "Placement"

// File lists hosts, and the VMs that they are to hold.
type File struct {
	// APIVersion is the version of this format.
	APIVersion string `json:"apiVersion" jsonschema:"required,enum=kubepve.dev/v1alpha1"`
	// Kind is always Placement.
	Kind string `json:"kind" jsonschema:"required,enum=Placement"`
	// Metadata is for the reader, and changes nothing.
	Metadata Metadata `json:"metadata,omitzero"`

	// CPUOvercommit is how many vCPUs one CPU of a host may carry.
	CPUOvercommit float64 `json:"cpuOvercommit,omitempty" jsonschema:"default=1"`
	// MemoryOvercommit is how many bytes of VMs one byte of a host's memory may carry, from 1 to 10.
	MemoryOvercommit float64 `json:"memoryOvercommit,omitempty" jsonschema:"default=1"`
	// Strategy applies to groups that name none.
	Strategy string `json:"strategy,omitempty" jsonschema:"enum=spread,enum=pack,enum=balance,default=spread"`
	// TolerateHostFailures is 0 or 1. With 1, room is held back so that the VMs of any one host fit on the others.
	TolerateHostFailures int `json:"tolerateHostFailures,omitempty"`
	// ControlPlanes limits the VMs of all control plane groups together. The default is one for each host.
	ControlPlanes Limits `json:"controlPlanes,omitzero"`

	// Hosts are the machines that run VMs.
	Hosts []Host `json:"hosts" jsonschema:"required"`
	// SharedStorage lists storages whose room counts once, however many hosts reach them.
	SharedStorage []SharedStorage `json:"sharedStorage,omitempty"`
	// Groups are the VMs that are wanted.
	Groups []Group `json:"groups" jsonschema:"required"`
	// Current gives the host of each VM that exists. These VMs stay there.
	Current map[string]string `json:"current,omitempty"`
}

// Metadata names a file.
type Metadata struct {
	// Name is any name.
	Name string `json:"name,omitempty"`
}

// Resources is an amount of each thing that a VM takes from its host.
type Resources struct {
	// CPU is a number of CPUs for a host or its reserve, and of vCPUs otherwise.
	CPU int `json:"cpu,omitempty"`
	// Memory is a size such as 8Gi.
	Memory yamlfile.Size `json:"memory,omitempty"`
	// Storage gives a size for each storage, by name.
	Storage map[string]yamlfile.Size `json:"storage,omitempty"`
	// Devices gives a number for each kind of device that only one VM can have, such as a GPU.
	Devices map[string]int `json:"devices,omitempty"`
}

// Host is a machine. Its figures are what it has before the groups' VMs are counted.
type Host struct {
	// Name identifies the host.
	Name string `json:"name" jsonschema:"required"`
	Resources
	// Used is what guests outside this file take.
	Used Resources `json:"used,omitzero"`
	// Reserve is kept free for the host itself.
	Reserve Resources `json:"reserve,omitzero"`
	// MaxCPUPerVM is the most vCPUs that one VM may have here, whatever the overcommit.
	MaxCPUPerVM int `json:"maxCPUPerVM,omitempty"`
	// Offline says that the host is down. It gets no new VM.
	Offline bool `json:"offline,omitempty"`
	// Excluded keeps new VMs off a host that is running.
	Excluded bool `json:"excluded,omitempty"`
	// Labels are matched by selectors, and name failure domains such as a rack.
	Labels map[string]string `json:"labels,omitempty"`
	// Bridges are the network bridges that the host has.
	Bridges []string `json:"bridges,omitempty"`
}

// SharedStorage is a storage that several hosts reach.
type SharedStorage struct {
	// Name is the name by which groups ask for it.
	Name string `json:"name" jsonschema:"required"`
	// Size is what it holds before the groups' VMs are counted.
	Size yamlfile.Size `json:"size" jsonschema:"required"`
	// Used is what disks outside this file take.
	Used yamlfile.Size `json:"used,omitempty"`
	// Hosts are those that reach it. The default is all.
	Hosts []string `json:"hosts,omitempty"`
}

// Group is a set of VMs that follow the same rules.
type Group struct {
	// Name identifies the group.
	Name string `json:"name" jsonschema:"required"`
	// Count asks for VMs named NAME-1 to NAME-COUNT.
	Count int `json:"count,omitempty"`
	// VMs names the VMs, in place of a count.
	VMs []string `json:"vms,omitempty"`
	Resources
	// Sizes gives single VMs other figures than the group's, by VM name.
	Sizes map[string]Resources `json:"sizes,omitempty"`
	// ControlPlane marks the VMs as etcd members.
	ControlPlane bool `json:"controlPlane,omitempty"`
	// Strategy replaces the file's strategy for this group.
	Strategy string `json:"strategy,omitempty" jsonschema:"enum=spread,enum=pack,enum=balance"`
	Limits
	// Hosts are those that the VMs may go on. The default is all.
	Hosts []string `json:"hosts,omitempty"`
	// HostSelector gives labels that a host must have.
	HostSelector map[string]string `json:"hostSelector,omitempty"`
	// Bridges are those that a host must have.
	Bridges []string `json:"bridges,omitempty"`
	// Pins gives the host for single VMs, by VM name.
	Pins map[string]string `json:"pins,omitempty"`
	// Affinity puts each VM beside a VM of another group. Naming this group keeps all its VMs together.
	Affinity []Peer `json:"affinity,omitempty"`
	// AntiAffinity keeps each VM away from all VMs of another group.
	AntiAffinity []Peer `json:"antiAffinity,omitempty"`
}

// Limits caps how many VMs may fail together.
type Limits struct {
	// MaxPerHost is the most VMs on one host. Zero is the same as leaving it out.
	MaxPerHost int `json:"maxPerHost,omitempty"`
	// MaxPerDomain is the most VMs in one failure domain, by the host label that names the domain.
	MaxPerDomain map[string]int `json:"maxPerDomain,omitempty"`
}

// Peer is the other side of an affinity or anti-affinity rule.
type Peer struct {
	// Group is the name of a group.
	Group string `json:"group" jsonschema:"required"`
	// Domain is the host label that defines "beside". The default is the same host.
	Domain string `json:"domain,omitempty"`
}
