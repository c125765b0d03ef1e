package cluster

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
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
// for its hyphens, which Ansible does not allow there. Ansible also has the
// groups "all" and "ungrouped" of its own, and takes a group's name for the
// group: such a pool gets the suffix "_", and such a node the prefix "_".
func (s *Status) Inventory() Inventory {
	nodes := slices.DeleteFunc(slices.Clone(s.Nodes), func(n NodeStatus) bool { return n.VMID == 0 })
	groups := map[string]InventoryGroup{}
	for _, n := range nodes {
		groups[groupName(n.Pool)] = InventoryGroup{Hosts: map[string]InventoryHost{}}
	}
	for _, n := range nodes {
		if _, taken := groups[n.Name]; taken || isAnsibleGroup(n.Name) {
			n.Name = "_" + n.Name
		}
		groups[groupName(n.Pool)].Hosts[n.Name] = InventoryHost{Address: n.Address, Host: n.Host, VMID: n.VMID}
	}
	return Inventory{All: InventoryGroup{Children: groups}}
}

func isAnsibleGroup(name string) bool { return name == "all" || name == "ungrouped" }

func groupName(pool string) string {
	if isAnsibleGroup(pool) {
		return pool + "_"
	}
	return strings.ReplaceAll(pool, "-", "_")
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
			fmt.Fprintf(&section, " proxmox_host=%s proxmox_vmid=%d\n", iniText(hosts[node].Host), hosts[node].VMID)
		}
		sections = append(sections, section.String())
	}
	return strings.Join(sections, "\n")
}

var pythonLiteral = regexp.MustCompile(`^(\d|(True|False|None)$)`)

// iniText quotes a host's name that Ansible would read as a Python number or constant.
func iniText(name string) string {
	if pythonLiteral.MatchString(name) {
		return `"'` + name + `'"`
	}
	return name
}
