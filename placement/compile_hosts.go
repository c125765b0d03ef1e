package placement

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/placement/internal/model"
)

// hostSet returns the one set that has the given hosts.
func (c *compiled) hostSet(has func(h int) bool) *model.HostSet {
	members, key := make([]bool, len(c.Hosts)), make([]byte, len(c.Hosts))
	for h := range members {
		if members[h] = has(h); members[h] {
			key[h] = 1
		}
	}
	if c.hostSets[string(key)] == nil {
		c.hostSets[string(key)] = model.NewHostSet(members)
	}
	return c.hostSets[string(key)]
}

// only returns the set of one host if that is among some, and else the empty set.
func (c *compiled) only(host int, among *model.HostSet) *model.HostSet {
	if !among.Has[host] {
		host = model.None
	}
	if c.singleHosts[host] == nil {
		c.singleHosts[host] = c.hostSet(func(h int) bool { return h == host })
	}
	return c.singleHosts[host]
}

// hostsFor returns the hosts that suit a group. Most groups ask the same of a
// host, so the answer is kept.
func (c *compiled) hostsFor(g Group) *model.HostSet {
	key := binary.AppendVarint(nil, int64(g.Size.CPU))
	if c.MemoryOvercommit > 1 {
		key = binary.AppendVarint(key, g.Size.Memory)
	}
	for _, s := range c.SharedStorage {
		key = append(key, byte(min(g.Size.Storage[s.Name], 1)))
	}
	if len(g.Hosts)+len(g.HostSelector)+len(g.Bridges) > 0 {
		key = fmt.Appendf(key, "%q%q%q", g.Hosts, g.HostSelector, g.Bridges)
	}
	if c.suitable[string(key)] == nil {
		c.suitable[string(key)] = c.hostSet(func(h int) bool {
			return c.Hosts[h].usable() && c.objection(g, c.Hosts[h]) == ""
		})
	}
	return c.suitable[string(key)]
}

// hostsForAny returns the hosts that suit at least one of a group's VMs.
func (c *compiled) hostsForAny(g Group) *model.HostSet {
	if len(g.Sizes) == 0 {
		return c.hostsFor(g)
	}
	var sets []*model.HostSet
	for size, vms := range g.sizes {
		if sized := g; vms > 0 {
			sized.Size = size
			sets = append(sets, c.hostsFor(sized))
		}
	}
	return c.hostSet(func(h int) bool {
		return slices.ContainsFunc(sets, func(set *model.HostSet) bool { return set.Has[h] })
	})
}

// objection says why a host does not suit a group however much room it has, in
// words that follow the host's name. It is empty if the host suits.
func (p Problem) objection(g Group, h Host) string {
	if len(g.Hosts) > 0 && !slices.Contains(g.Hosts, h.Name) {
		return "is not among the group's hosts"
	}
	for _, label := range sortedKeys(g.HostSelector) {
		if value, ok := h.Labels[label]; !ok || value != g.HostSelector[label] {
			return "lacks the label " + label + "=" + g.HostSelector[label]
		}
	}
	missing := ""
	for _, bridge := range g.Bridges {
		if !slices.Contains(h.Bridges, bridge) && (missing == "" || bridge < missing) {
			missing = bridge
		}
	}
	if missing != "" {
		return "lacks the bridge " + missing
	}
	for _, s := range p.SharedStorage {
		if g.Size.Storage[s.Name] > 0 && len(s.Hosts) > 0 && !slices.Contains(s.Hosts, h.Name) {
			return "does not reach the storage " + s.Name
		}
	}
	if h.MaxCPUPerVM > 0 && g.Size.CPU > h.MaxCPUPerVM {
		return "allows a VM only " + plural(h.MaxCPUPerVM, "vCPU")
	}
	if p.tooLarge(g.Size, h) {
		return "allows a VM only " + memory.amount(max(h.Capacity.Memory-h.Reserve.Memory, 0))
	}
	return ""
}
