package placement

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// compiled is a valid problem, with its lists sorted by name, and its model.
type compiled struct {
	Problem
	model *model.Model

	dims       []resource // by dimension
	vms        []vm       // as in the model
	classGroup []int      // a group of each class
	rules      []ruleSource

	hostIndex   map[string]int
	groupIndex  map[string]int
	shared      map[string]SharedStorage
	hostSets    map[string]*model.HostSet // by members
	suitable    map[string]*model.HostSet // by what a group asks of a host
	singleHosts map[int]*model.HostSet
	domains     map[string]*model.Domains
}

type vm struct {
	name  string
	group int
	size  Resources
}

// A ruleSource says which part of the problem a rule of the model stands for.
type ruleSource struct {
	group int // None for the control planes
	label string
}

// sorted returns p with its lists in an order that does not depend on the caller's.
func (p Problem) sorted() Problem {
	p.Hosts = slices.SortedFunc(slices.Values(p.Hosts), func(a, b Host) int { return compareNames(a.Name, b.Name) })
	p.SharedStorage = slices.SortedFunc(slices.Values(p.SharedStorage), func(a, b SharedStorage) int { return compareNames(a.Name, b.Name) })
	order := make([]int, len(p.Groups))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return compareNames(p.Groups[a].Name, p.Groups[b].Name) })
	groups := make([]Group, len(order))
	for i, from := range order {
		g := p.Groups[from]
		if len(g.VMs) > 0 {
			g.VMs = slices.SortedFunc(slices.Values(g.VMs), compareNames)
		}
		g.Affinity, g.AntiAffinity = sortedPeers(g.Affinity), sortedPeers(g.AntiAffinity)
		groups[i] = g
	}
	p.Groups = groups
	return p
}

func sortedPeers(peers []Peer) []Peer {
	if len(peers) < 2 {
		return peers
	}
	return slices.Compact(slices.SortedFunc(slices.Values(peers), func(a, b Peer) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Domain, b.Domain))
	}))
}

// compareNames orders by name, with a trailing number by its value: pve2, pve10.
func compareNames(a, b string) int {
	stem := func(s string) string {
		n := len(s)
		for n > 0 && '0' <= s[n-1] && s[n-1] <= '9' {
			n--
		}
		return s[:n]
	}
	if order := strings.Compare(stem(a), stem(b)); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

// compile takes a valid, sorted problem.
func compile(p Problem) *compiled {
	c := &compiled{
		Problem:     p,
		model:       &model.Model{Tolerate: p.TolerateHostFailures > 0},
		hostIndex:   make(map[string]int, len(p.Hosts)),
		groupIndex:  make(map[string]int, len(p.Groups)),
		shared:      map[string]SharedStorage{},
		hostSets:    map[string]*model.HostSet{},
		suitable:    map[string]*model.HostSet{},
		singleHosts: map[int]*model.HostSet{},
		domains:     map[string]*model.Domains{},
	}
	for _, s := range p.SharedStorage {
		c.shared[s.Name] = s
	}
	asked := Resources{Storage: map[string]int64{}, Devices: map[string]int{}}
	for i, g := range p.Groups {
		c.groupIndex[g.Name] = i
		for size := range g.sizes {
			for name, bytes := range size.Storage {
				if _, shared := c.shared[name]; bytes > 0 && !shared {
					asked.Storage[name] = bytes
				}
			}
			maps.Copy(asked.Devices, size.Devices)
		}
	}
	c.dims = asked.resources()
	c.model.Dims = len(c.dims)
	for i, h := range p.Hosts {
		c.hostIndex[h.Name] = i
		c.addHost(h)
	}
	c.addVMs()
	return c
}

func (c *compiled) addHost(h Host) {
	host := model.Host{Online: !h.Offline, Room: make([]int64, len(c.dims)), Total: make([]int64, len(c.dims))}
	for d, r := range c.dims {
		if c.counts(r) {
			u := c.usage(h, r)
			host.Room[d], host.Total[d] = u.Free(), u.Total
		}
	}
	c.model.Hosts = append(c.model.Hosts, host)
}

// addVMs sorts the VMs into classes. VMs of different groups share a class if
// nothing tells them apart.
func (c *compiled) addVMs() {
	m := c.model
	fallback := make([]*model.HostSet, len(c.Groups))
	for i, g := range c.Groups {
		fallback[i] = c.hostsForAny(g)
	}
	roles := c.addRules(fallback)
	classes, setIDs := map[string]int{}, map[*model.HostSet]int{}
	var key []byte
	classOf := func(group int, class model.Class) int {
		key = key[:0]
		for _, set := range []*model.HostSet{class.Allowed, class.Fallback} {
			if setIDs[set] == 0 {
				setIDs[set] = len(setIDs) + 1
			}
			key = binary.AppendVarint(key, int64(setIDs[set]))
		}
		for _, n := range class.Size {
			key = binary.AppendVarint(key, n)
		}
		kind := int64(class.Strategy)
		if class.ControlPlane {
			kind = -1
		}
		key = binary.AppendVarint(binary.AppendVarint(key, kind), int64(class.Set))
		for _, role := range class.Roles {
			key = binary.AppendVarint(key, int64(2*role.Rule+role.Side))
		}
		i, ok := classes[string(key)]
		if !ok {
			i = len(m.Classes)
			classes[string(key)] = i
			m.Classes, c.classGroup = append(m.Classes, class), append(c.classGroup, group)
		}
		return i
	}
	for i, g := range c.Groups {
		base := c.newClass(g, c.hostsFor(g))
		common := c.besideExisting(g, base.Fallback)
		for _, name := range g.names() {
			class, beside, host := base, common, model.None
			if size, own := g.Sizes[name]; own {
				hosts := c.hostsFor(g.sizedFor(name))
				class.Size, class.Allowed, class.Fallback, beside = c.vector(size), hosts, hosts, c.besideExisting(g, hosts)
			}
			if on, exists := c.Current[name]; exists {
				host, class.Roles = c.hostIndex[on], roles[i].existing
			} else {
				class.Roles, class.Allowed = roles[i].pending, beside
				if pin, pinned := g.Pins[name]; pinned {
					class.Allowed = c.only(c.hostIndex[pin], beside)
				}
			}
			c.vms = append(c.vms, vm{name, i, g.sizeOf(name)})
			m.VMs = append(m.VMs, model.VM{Class: classOf(i, class), Host: host})
		}
	}
}

// vector returns a size by dimension.
func (c *compiled) vector(size Resources) []int64 {
	vector := make([]int64, len(c.dims))
	for d, r := range c.dims {
		if c.counts(r) {
			vector[d] = r.of(size)
		}
	}
	return vector
}

func (c *compiled) newClass(g Group, hosts *model.HostSet) model.Class {
	class := model.Class{Size: c.vector(g.Size), Allowed: hosts, Fallback: hosts, Set: model.None, ControlPlane: g.ControlPlane}
	switch strategy := cmp.Or(g.Strategy, c.Strategy); {
	case strategy == Pack && !g.ControlPlane:
		class.Strategy = model.Pack
	case strategy == Balance && !g.ControlPlane:
		class.Strategy = model.Balance
	case g.count() > 1:
		class.Set = c.model.Sets
		c.model.Sets++
	}
	return class
}
