package placement

// A Plan gives every VM a host.
type Plan struct {
	// Assignments maps each VM, existing or new, to its host.
	Assignments map[string]string `json:"assignments"`
	// Removed lists the VMs of Problem.Current that no group has any more.
	Removed  []string  `json:"removed,omitempty"`
	Warnings []Warning `json:"warnings,omitempty"`
	// Hosts has every host, by name.
	Hosts         []HostUsage      `json:"hosts"`
	SharedStorage map[string]Usage `json:"sharedStorage,omitempty"`
	// HostLoss has every host that is online and holds a VM, by name.
	HostLoss []HostLoss `json:"hostLoss,omitempty"`
}

// HostUsage is what a host holds once the plan is carried out.
type HostUsage struct {
	Name     string           `json:"name"`
	Offline  bool             `json:"offline,omitempty"`
	Excluded bool             `json:"excluded,omitempty"`
	VMs      []string         `json:"vms,omitempty"`
	CPU      Usage            `json:"cpu"`               // vCPUs, after overcommit
	Memory   Usage            `json:"memory"`            // after overcommit
	Storage  map[string]Usage `json:"storage,omitempty"` // the local storages that groups ask for
	Devices  map[string]Usage `json:"devices,omitempty"` // likewise
}

// Usage divides one resource among those who take it.
type Usage struct {
	Total    int64 `json:"total"`
	Reserved int64 `json:"reserved"`
	Others   int64 `json:"others"`   // guests outside the problem
	Existing int64 `json:"existing"` // VMs of Problem.Current
	New      int64 `json:"new"`
}

// Free returns what is left. It is negative on a host that is over-full.
func (u Usage) Free() int64 { return u.Total - u.Reserved - u.Others - u.Existing - u.New }

// HostLoss says what the loss of one host would cost.
//
// The other VMs stay where they are, and the lost ones need room, local disk
// included, on hosts that their group allows. Pins and affinity no longer
// count. Anti-affinity and limits do, but a limit that the remaining hosts are
// too few to meet is raised just enough.
type HostLoss struct {
	Host string `json:"host"`
	// ControlPlanesLeft of ControlPlanes would still run.
	ControlPlanes     int `json:"controlPlanes"`
	ControlPlanesLeft int `json:"controlPlanesLeft"`
	// KeepsQuorum says whether that is a majority, or there are none to lose.
	KeepsQuorum bool `json:"keepsQuorum"`
	// Failover maps the host's VMs to hosts that could take them all at once.
	Failover map[string]string `json:"failover,omitempty"`
	// NoRoom lists the VMs for which no room was found.
	NoRoom []string `json:"noRoom,omitempty"`
}

// A Warning is something amiss that the plan leaves as it is.
type Warning struct {
	Constraint Constraint `json:"constraint"`
	Host       string     `json:"host,omitempty"`
	VMs        []string   `json:"vms,omitempty"`
	Message    string     `json:"message"`
}

func (w Warning) String() string { return w.Message }

// A Constraint is a kind of rule, as a [Refusal] or a [Warning] names it.
type Constraint string

// The constraints.
const (
	HostOnline        Constraint = "hostOnline"        // a host must be online and not excluded
	HostAllowed       Constraint = "hostAllowed"       // pins, host lists, selectors, bridges, reaching a storage
	Capacity          Constraint = "capacity"          // memory, vCPUs, disk or devices
	ControlPlaneLimit Constraint = "controlPlaneLimit" // Problem.ControlPlanes
	GroupLimit        Constraint = "groupLimit"        // Group.Limits
	Affinity          Constraint = "affinity"
	AntiAffinity      Constraint = "antiAffinity"
	HostFailure       Constraint = "hostFailure" // Problem.TolerateHostFailures
	MoveOrder         Constraint = "moveOrder"   // each move of a Migration must fit
	Quorum            Constraint = "quorum"      // a warning only: one host's loss would stop etcd
)
