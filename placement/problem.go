package placement

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// The largest problem that is accepted.
const (
	MaxHosts    = 2_000
	MaxVMs      = 20_000
	MaxStorages = 64     // distinct storages that the groups ask for
	MaxDevices  = 64     // distinct kinds of device that they ask for
	MaxRules    = 20_000 // limits and affinity rules of all groups together
	MaxCPU      = 1 << 30
	MaxBytes    = 1 << 60 // one size, and the sum of all VMs' sizes in one resource
)

// A Problem says what there is and what is wanted. No function of this package
// changes it, and the order of its lists never affects a result.
type Problem struct {
	Hosts         []Host
	SharedStorage []SharedStorage
	Groups        []Group

	// Current maps each VM that exists to its host. These VMs stay there. A
	// name that is in no group is on its way out, and takes no room.
	Current map[string]string

	// CPUOvercommit is how many vCPUs one CPU of a host may carry. Zero means
	// 1, and math.Inf(1) means that vCPUs are not counted.
	CPUOvercommit float64

	// MemoryOvercommit is how many bytes of VMs one byte of a host's memory may
	// carry, from 1 to 10. Zero means 1. No single VM may be larger than its host.
	MemoryOvercommit float64

	// Strategy applies to groups that name none. The default is Spread.
	Strategy Strategy

	// ControlPlanes limits the VMs of all control plane groups together. Here
	// a MaxPerHost of zero means 1.
	ControlPlanes Limits

	// TolerateHostFailures is 0 or 1. With 1, room is held back so that the
	// VMs of any one host fit on the others, by the rules given at [HostLoss].
	TolerateHostFailures int
}

// Resources is an amount of each thing that a VM takes from its host.
type Resources struct {
	CPU     int              `json:"cpu"`
	Memory  int64            `json:"memory"`            // bytes
	Storage map[string]int64 `json:"storage,omitempty"` // bytes by storage name
	// Devices counts, by kind, what only one VM can have, such as the GPUs of a PCI mapping.
	Devices map[string]int `json:"devices,omitempty"`
}

// A Host is a machine that runs VMs.
type Host struct {
	Name string

	// Capacity is all that the host has. Its Storage lists local storages only.
	Capacity Resources
	// Used is what guests outside this problem take; its CPU is in vCPUs. It
	// must leave out the VMs of Problem.Current, or they count twice.
	Used Resources
	// Reserve is kept free for the host itself.
	Reserve Resources
	// MaxCPUPerVM is the most vCPUs that one VM may have here, whatever the
	// overcommit. Zero means no limit.
	MaxCPUPerVM int

	// An Offline or Excluded host gets no new VM. The VMs on an offline host
	// also count as down.
	Offline, Excluded bool

	// Labels are matched by selectors, and name failure domains: {"rack": "a"}.
	Labels  map[string]string
	Bridges []string
}

// SharedStorage is a storage whose room counts once, however many hosts reach it.
type SharedStorage struct {
	Name           string
	Capacity, Used int64    // bytes; Used leaves out the VMs of Problem.Current
	Hosts          []string // the hosts that reach it; empty means all
}

// A Group is a set of VMs that follow the same rules.
type Group struct {
	Name string

	// Count asks for VMs named Name-1 to Name-Count. To choose the names, list
	// them in VMs and leave Count zero.
	Count int
	VMs   []string

	// Size is what each VM takes. Zero is a valid demand.
	Size Resources
	// Sizes takes the place of Size for single VMs, by VM name.
	Sizes map[string]Resources

	// ControlPlane marks etcd members. They come under Problem.ControlPlanes,
	// and are always spread, whatever the strategy.
	ControlPlane bool
	Strategy     Strategy
	Limits       Limits

	Hosts        []string          // the hosts allowed; empty means all
	HostSelector map[string]string // labels that a host must have
	Bridges      []string          // bridges that a host must have
	Pins         map[string]string // the host for single VMs, by VM name

	// Affinity puts each VM beside at least one VM of another group. Naming
	// the group itself keeps all of its VMs together.
	Affinity []Peer
	// AntiAffinity keeps each VM away from all VMs of another group.
	AntiAffinity []Peer
}

// Limits caps how many VMs of a set may fail together.
type Limits struct {
	MaxPerHost   int            // zero means no limit
	MaxPerDomain map[string]int // by host label: {"rack": 2}
}

// A Peer is the other side of an affinity or anti-affinity rule.
type Peer struct {
	Group  string
	Domain string // the host label that defines "beside"; empty means the same host
}

// A Strategy chooses among the plans that meet every constraint.
type Strategy string

const (
	// Spread evens out the number of VMs on each host: of the control planes
	// first, then of each group, then of all spread VMs together.
	Spread Strategy = "spread"
	// Pack uses few hosts, and fills the one with the most free memory first.
	Pack Strategy = "pack"
	// Balance chooses the host whose scarcest resource keeps the largest free share.
	Balance Strategy = "balance"
)

// Without returns the problem of doing without a host: the host is excluded,
// and the VMs that are on it need a new place.
func (p Problem) Without(host string) (Problem, error) {
	i := slices.IndexFunc(p.Hosts, func(h Host) bool { return h.Name == host })
	if i < 0 {
		return Problem{}, fmt.Errorf("there is no host %q to do without; the hosts are %s", host, list(p.hostNames()))
	}
	p = p.withHost(i, func(h *Host) { h.Excluded = true })
	p.Current = maps.Clone(p.Current)
	maps.DeleteFunc(p.Current, func(_, on string) bool { return on == host })
	return p, nil
}

func (p Problem) withHost(i int, change func(*Host)) Problem {
	p.Hosts = slices.Clone(p.Hosts)
	change(&p.Hosts[i])
	return p
}

func (p Problem) withGroup(i int, change func(*Group)) Problem {
	p.Groups = slices.Clone(p.Groups)
	change(&p.Groups[i])
	return p
}

func (p Problem) hostNames() []string {
	names := make([]string, len(p.Hosts))
	for i, h := range p.Hosts {
		names[i] = h.Name
	}
	slices.Sort(names)
	return names
}

func (p Problem) controlPlaneLimits() Limits {
	limits := p.ControlPlanes
	limits.MaxPerHost = max(limits.MaxPerHost, 1)
	return limits
}

func (h Host) usable() bool { return !h.Offline && !h.Excluded }

// domain names the failure domain that h is in. The empty label is the host itself.
func (h Host) domain(label string) string {
	if label == "" {
		return h.Name
	}
	return h.Labels[label]
}

func (g Group) count() int { return max(g.Count, len(g.VMs)) }

// sizeOf returns what one of the group's VMs takes.
func (g Group) sizeOf(vm string) Resources {
	if size, own := g.Sizes[vm]; own {
		return size
	}
	return g.Size
}

// sizedFor returns the group as if all of its VMs were the size of one.
func (g Group) sizedFor(vm string) Group {
	g.Size = g.sizeOf(vm)
	return g
}

// sizes yields each size that the group has, and how many VMs are of it.
func (g Group) sizes(yield func(Resources, int) bool) {
	for _, vm := range sortedKeys(g.Sizes) {
		if !yield(g.Sizes[vm], 1) {
			return
		}
	}
	yield(g.Size, g.count()-len(g.Sizes))
}

func (g Group) names() []string {
	if len(g.VMs) > 0 {
		return g.VMs
	}
	names := make([]string, g.Count)
	for i := range names {
		names[i] = g.Name + "-" + strconv.Itoa(i+1)
	}
	return names
}

// byLabel returns the limits by domain label, the empty label being the host.
func (l Limits) byLabel() map[string]int {
	if l.MaxPerHost == 0 {
		return l.MaxPerDomain
	}
	all := map[string]int{"": l.MaxPerHost}
	maps.Copy(all, l.MaxPerDomain)
	return all
}
