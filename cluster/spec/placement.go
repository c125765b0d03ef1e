package spec

// Placement says how hosts are chosen for new VMs. VMs that exist stay where they are.
type Placement struct {
	// Spread each pool over the hosts, pack VMs onto few hosts, or balance the hosts' free share.
	Strategy string `json:"strategy,omitempty" jsonschema:"default=spread,enum=spread,enum=pack,enum=balance"`
	// How many virtual CPUs may be configured for each of a host's CPU threads.
	CPUOvercommit float64 `json:"cpuOvercommit,omitempty" jsonschema:"default=4"`
	// How many bytes of memory may be configured for each byte that a host has beyond its reserve, from
	// 1 to 10. Raise it only with care: a host that runs out of memory kills VMs.
	MemoryOvercommit float64 `json:"memoryOvercommit,omitempty" jsonschema:"default=1"`
	// How many bytes of disks may be configured for each byte of a storage. Raise it only for
	// thin storage that you watch: a full pool stops every VM on it.
	StorageOvercommit float64 `json:"storageOvercommit,omitempty" jsonschema:"default=1"`
	// What every host keeps for itself.
	Reserve Reserve `json:"reserve,omitzero"`
	// With 1, hold back room so that the VMs of any one host fit on the others.
	TolerateHostFailures int `json:"tolerateHostFailures,omitempty" jsonschema:"default=0"`
	// How many control planes, of all pools together, may share a host. Raise it only with fewer
	// hosts than control planes: the loss of one host can then stop the API.
	ControlPlanesPerHost int `json:"controlPlanesPerHost,omitempty" jsonschema:"default=1"`
	// How many control planes may share a failure domain, by host label, such as {site: 1}.
	ControlPlanesPerDomain map[string]int `json:"controlPlanesPerDomain,omitempty"`
	// Settings for single hosts. Hosts that are not listed are used too.
	Hosts []Host `json:"hosts,omitempty"`
}

// Reserve is what a host keeps for itself.
type Reserve struct {
	// CPU threads.
	CPU *int `json:"cpu,omitempty" jsonschema:"default=0"`
	// Memory for the host itself and its caches, such as the ZFS ARC.
	Memory *Size `json:"memory,omitempty" jsonschema:"default=1Gi"`
	// Space on each named storage.
	Storage map[string]Size `json:"storage,omitempty"`
}

// Host holds the placement settings of one Proxmox host.
type Host struct {
	// The host's name in Proxmox.
	Name string `json:"name" jsonschema:"required"`
	// Put no new VM here.
	Excluded bool `json:"excluded,omitempty"`
	// Labels for host selectors. A label such as rack or site is also a failure domain.
	Labels map[string]string `json:"labels,omitempty"`
	// What this host keeps for itself, where it differs from the others.
	Reserve Reserve `json:"reserve,omitzero"`
}

// PoolPlacement says which hosts a pool's VMs may go on.
type PoolPlacement struct {
	// Use only these hosts.
	Hosts []string `json:"hosts,omitempty"`
	// Use only hosts that have all of these labels.
	HostSelector map[string]string `json:"hostSelector,omitempty"`
	// The most VMs of this pool on one host. Default: no limit of its own.
	MaxPerHost int `json:"maxPerHost,omitempty"`
	// The most VMs of this pool in one failure domain, by host label, such as {rack: 1}.
	MaxPerDomain map[string]int `json:"maxPerDomain,omitempty"`
	// Each VM shares a host with a VM of each of these pools.
	Affinity []string `json:"affinity,omitempty"`
	// No VM shares a host with a VM of these pools.
	AntiAffinity []string `json:"antiAffinity,omitempty"`
	// A host label, such as rack, that affinity and antiAffinity go by instead of the host.
	AffinityDomain string `json:"affinityDomain,omitempty"`
	// The strategy for this pool. Default: the cluster's.
	Strategy string `json:"strategy,omitempty" jsonschema:"enum=spread,enum=pack,enum=balance"`
}
