package cluster

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Inventory is an Ansible inventory, with a group for each pool. As JSON or
// YAML it is what Ansible's yaml plugin reads.
type Inventory struct {
	All InventoryGroup `json:"all"`
}

// InventoryGroup is a group of hosts, or of groups.
type InventoryGroup struct {
	Hosts    map[string]InventoryHost  `json:"hosts,omitempty"`
	Children map[string]InventoryGroup `json:"children,omitempty"`
}

// InventoryHost holds the variables of one node.
type InventoryHost struct {
	// Address is zero while the node's address is not known.
	Address netip.Addr `json:"ansible_host,omitzero"`
	Host    string     `json:"proxmox_host"`
	VMID    int        `json:"proxmox_vmid"`
}

// Inventory returns the nodes that have a VM. A pool's group has underscores
// for its hyphens, which Ansible does not allow there.
func (s *Status) Inventory() Inventory {
	groups := map[string]InventoryGroup{}
	for _, n := range s.Nodes {
		if n.VMID == 0 {
			continue
		}
		name := strings.ReplaceAll(n.Pool, "-", "_")
		if groups[name].Hosts == nil {
			groups[name] = InventoryGroup{Hosts: map[string]InventoryHost{}}
		}
		groups[name].Hosts[n.Name] = InventoryHost{Address: n.Address, Host: n.Host, VMID: n.VMID}
	}
	return Inventory{All: InventoryGroup{Children: groups}}
}

// INI returns the inventory in Ansible's INI format.
func (i Inventory) INI() string {
	var sections []string
	for _, name := range slices.Sorted(maps.Keys(i.All.Children)) {
		var section strings.Builder
		fmt.Fprintf(&section, "[%s]\n", name)
		hosts := i.All.Children[name].Hosts
		for _, node := range slices.Sorted(maps.Keys(hosts)) {
			section.WriteString(node)
			if address := hosts[node].Address; address.IsValid() {
				fmt.Fprintf(&section, " ansible_host=%s", address)
			}
			fmt.Fprintf(&section, " proxmox_host=%s proxmox_vmid=%d\n", hosts[node].Host, hosts[node].VMID)
		}
		sections = append(sections, section.String())
	}
	return strings.Join(sections, "\n")
}
