package placement_test

import (
	"fmt"
	"math"

	"pgregory.net/rapid"

	"github.com/kubepve/kubepve/placement"
)

const GiB = int64(1) << 30

// scale bounds the problems that are drawn.
type scale struct{ hosts, groups, vms int }

var (
	// tiny problems can be solved by trying every assignment.
	tiny   = scale{hosts: 4, groups: 3, vms: 6}
	medium = scale{hosts: 8, groups: 5, vms: 24}
)

type dice struct{ *rapid.T }

func (d dice) between(low, high int) int { return rapid.IntRange(low, high).Draw(d.T, "n") }

func (d dice) gibibytes(low, high int) int64 { return int64(d.between(low, high)) * GiB }

// oneIn is rarely true, and shrinks to false. Rapid favours the ends of a range,
// so the lucky number is in the middle.
func (d dice) oneIn(n int) bool { return d.between(0, n) == (n+1)/2 }

func pick[T any](d dice, from ...T) T { return rapid.SampledFrom(from).Draw(d.T, "choice") }

// drawProblem draws a valid problem that may use every feature.
func drawProblem(t *rapid.T, s scale) placement.Problem {
	d := dice{t}
	p := placement.Problem{CPUOvercommit: pick(d, 0, 1.5, 4, math.Inf(1)), Current: map[string]string{}}
	if d.oneIn(4) {
		p.MemoryOvercommit = pick(d, 1.25, 2)
	}
	var hosts []string
	for i := range max(d.between(1, s.hosts), d.between(1, s.hosts)) {
		p.Hosts = append(p.Hosts, drawHost(d, fmt.Sprintf("pve%d", i+1)))
		if i > 0 && d.oneIn(2) {
			p.Hosts[i] = p.Hosts[i-1]
			p.Hosts[i].Name = fmt.Sprintf("pve%d", i+1)
		}
		hosts = append(hosts, p.Hosts[i].Name)
	}
	p.SharedStorage = []placement.SharedStorage{{Name: "ceph", Capacity: d.gibibytes(8, 60), Used: d.gibibytes(0, 4)}}
	if d.oneIn(5) {
		p.SharedStorage[0].Hosts = hosts[:d.between(1, len(hosts))]
	}
	groups := []string{"a", "b", "c", "d", "e"}[:max(d.between(1, s.groups), d.between(1, s.groups))]
	left := s.vms
	for _, name := range groups {
		most := min(left, 2*s.vms/s.groups)
		g := drawGroup(d, name, max(d.between(0, most), d.between(0, most)), hosts, groups)
		left -= g.Count
		for _, vm := range names(g) {
			if d.oneIn(6) {
				p.Current[vm] = pick(d, hosts...)
			}
		}
		p.Groups = append(p.Groups, g)
	}
	if d.oneIn(2) {
		p.ControlPlanes = drawLimits(d)
	}
	if d.oneIn(3) {
		p.TolerateHostFailures = 1
	}
	return p
}

func drawHost(d dice, name string) placement.Host {
	h := placement.Host{
		Name:     name,
		Capacity: placement.Resources{CPU: 12 - d.between(0, 9), Memory: 20*GiB - d.gibibytes(0, 16), Storage: map[string]int64{"local": 20*GiB - d.gibibytes(0, 16)}},
		Labels:   map[string]string{"rack": pick(d, "r1", "r2", "r3")},
		Offline:  d.oneIn(14), Excluded: d.oneIn(14),
	}
	if !d.oneIn(3) {
		h.Capacity.Devices = map[string]int{"gpu": d.between(1, 3)}
	}
	if !d.oneIn(5) {
		h.Bridges = []string{"vmbr1"}
	}
	if d.oneIn(4) {
		h.Used = placement.Resources{CPU: d.between(0, 4), Memory: d.gibibytes(0, 8), Storage: map[string]int64{"local": d.gibibytes(0, 4)}}
		h.Reserve = placement.Resources{CPU: d.between(0, 1), Memory: d.gibibytes(0, 2)}
		h.MaxCPUPerVM = d.between(0, 4)
	}
	return h
}

func drawLimits(d dice) placement.Limits {
	limits := placement.Limits{MaxPerHost: d.between(0, 3)}
	if d.oneIn(2) {
		limits.MaxPerDomain = map[string]int{"rack": d.between(1, 3)}
	}
	return limits
}

func drawGroup(d dice, name string, count int, hosts, groups []string) placement.Group {
	g := placement.Group{
		Name: name, Count: count, ControlPlane: d.oneIn(4),
		Size: placement.Resources{
			CPU: d.between(0, 4), Memory: d.gibibytes(1, 8) - d.gibibytes(0, 1),
			Storage: map[string]int64{pick(d, "local", "ceph"): d.gibibytes(0, 6)},
		},
	}
	if d.oneIn(6) {
		g.Size.Devices = map[string]int{"gpu": d.between(1, 2)}
	}
	if count > 0 && d.oneIn(3) {
		size := g.Size
		size.CPU, size.Memory = d.between(0, 4), d.gibibytes(1, 10)
		g.Sizes = map[string]placement.Resources{pick(d, names(g)...): size}
	}
	if d.oneIn(4) {
		g.Strategy = pick(d, placement.Pack, placement.Balance)
	}
	if d.oneIn(3) {
		g.Limits = drawLimits(d)
	}
	if d.oneIn(10) {
		g.Hosts = hosts[d.between(0, len(hosts)-1):]
	}
	if d.oneIn(12) {
		g.HostSelector = map[string]string{"rack": "r1"}
	}
	if d.oneIn(6) {
		g.Bridges = []string{"vmbr1"}
	}
	if count > 0 && d.oneIn(8) {
		g.Pins = map[string]string{pick(d, names(g)...): pick(d, hosts...)}
	}
	if peer := (placement.Peer{Group: pick(d, groups...), Domain: pick(d, "", "rack")}); d.oneIn(5) {
		g.Affinity = []placement.Peer{peer}
	} else if peer.Group != name && d.oneIn(4) {
		g.AntiAffinity = []placement.Peer{peer}
	}
	return g
}

func names(g placement.Group) []string {
	vms := g.VMs
	for i := len(vms); i < g.Count; i++ {
		vms = append(vms, fmt.Sprintf("%s-%d", g.Name, i+1))
	}
	return vms
}

// lab returns equal hosts, pve1 and so on, on which only memory is scarce.
func lab(hosts int, memoryGiB int64, groups ...placement.Group) placement.Problem {
	p := placement.Problem{Groups: groups}
	for i := range hosts {
		p.Hosts = append(p.Hosts, placement.Host{Name: fmt.Sprintf("pve%d", i+1), Capacity: placement.Resources{CPU: 64, Memory: memoryGiB * GiB}})
	}
	return p
}

// pool returns a group, which is of control planes if it is named cp.
func pool(name string, count int, memoryGiB int64) placement.Group {
	return placement.Group{Name: name, Count: count, ControlPlane: name == "cp", Size: placement.Resources{CPU: 2, Memory: memoryGiB * GiB}}
}
