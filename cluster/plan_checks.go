package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
)

// checkSight refuses to trust lists that Proxmox may have cut short or let go stale.
// It reports whether the token has the privileges to see.
func (c *clients) checkSight(d *datacenter, found *findings) (sees bool) {
	if !d.quorate {
		found.refuse("", "the Proxmox cluster has no quorum, so it is read-only and what it lists may be stale: bring more hosts back")
	}
	sees = true
	for _, grant := range rights.Observe(d.version.Major) {
		sees = c.require(d, grant, found) && sees
		if grant.Path == "/vms" && d.permissions.Has(grant.Path, grant.Privileges[0]) && !d.permissions.Everywhere(grant.Path, grant.Privileges[0]) {
			found.refuse("", "token %s has %s on only some VMs, and needs it on all of /vms to %s", c.pve.TokenID(), grant.Privileges[0], grant.Why)
		}
	}
	return sees
}

// require reports whether the token has a grant, and records a problem if not.
func (c *clients) require(d *datacenter, grant rights.Grant, found *findings) bool {
	err := grant.Check(c.pve.TokenID(), d.permissions)
	if err != nil {
		found.refuse("", "%v", err)
	}
	return err == nil
}

// checkRights asks for no more than the plan's steps take, so that a token
// that can only read is enough to see that there is nothing to do.
func (p *planner) checkRights() {
	var needed []rights.Grant
	has := func(kind change.Kind) bool {
		return slices.ContainsFunc(p.plan.Steps, func(s change.Step) bool { return s.Kind == kind })
	}
	if has(change.Node) || has(change.Image) {
		needed = p.nodeRights()
	}
	for _, host := range p.downloads {
		needed = append(needed, rights.Download(host))
	}
	if has(change.Token) {
		needed = append(needed, rights.Tokens()...)
	}
	p.requireAll(needed)
}

func (c *Cluster) nodeRights() []rights.Grant {
	needed := []rights.Grant{rights.VMs(), rights.ISOs(c.file.Proxmox.ISOStorage)}
	for _, n := range c.file.Nodes {
		for _, disk := range n.Disks {
			needed = append(needed, rights.Disks(disk.Storage))
		}
		if n.VMOptions["startup"] != "" {
			needed = append(needed, rights.Startup())
		}
	}
	return needed
}

func (p *planner) requireAll(grants []rights.Grant) bool {
	all := true
	for _, grant := range grants {
		all = p.require(p.datacenter, grant, &p.findings) && all
	}
	return all
}

// checkResources reports whether the storages, bridges and hosts that the file names are there.
func (p *planner) checkResources() bool {
	online := filter(p.hosts, func(h *host) bool { return h.Online })
	if len(online) == 0 {
		return true // placement says so, with figures
	}
	before := len(p.problems)
	for _, use := range p.storageUses() {
		if !strings.HasPrefix(use.field, "spec.storageClasses") { // the services check those
			p.checkStorage(use, online)
		}
	}
	var bridges []string
	for _, h := range online {
		bridges = appendNew(bridges, h.bridges...)
	}
	for _, n := range p.file.Nodes {
		for _, nic := range n.NICs {
			if slices.Contains(bridges, nic.Bridge) && p.isVNet(nic.Bridge) {
				continue
			}
			if p.require(p.datacenter, rights.Network(proxmox.BridgePath(nic.Bridge, nic.VLAN)), &p.findings) && !slices.Contains(bridges, nic.Bridge) {
				p.refuse(nic.Field, "no online host has bridge %s; there are %s", nic.Bridge, list(bridges))
			}
		}
		if n.Host != "" {
			p.checkHost(n.Host, n.Field)
		}
	}
	for _, pool := range p.file.Pools {
		for _, name := range pool.Placement.Hosts {
			p.checkHost(name, pool.Field+".placement.hosts")
		}
	}
	for i, h := range p.file.Placement.Hosts {
		p.checkHost(h.Name, fmt.Sprintf("spec.placement.hosts[%d].name", i))
	}
	p.checkReserves()
	if iso := proxmox.VolumeID(p.file.Talos.ISO); iso != "" && !slices.ContainsFunc(online, func(h *host) bool { return h.holds(iso) }) {
		p.warn("%v", p.file.Problem("spec.talos.iso", "no online host has %s, so no node can be made", iso))
	}
	return len(p.problems) == before
}

func (p *planner) checkReserves() {
	for _, h := range p.hosts {
		for _, name := range slices.Sorted(maps.Keys(p.file.Placement.ReserveOn(h.Name).Storage)) {
			if _, exists := p.storage(name); !exists {
				p.warn("%v", p.file.Problem("spec.placement", "Proxmox shows no storage %s, so its reserve holds nothing back", name))
			}
		}
	}
}

// isVNet reports whether the token may use the name in an SDN zone, where its ACL path differs.
func (p *planner) isVNet(name string) bool {
	for at := range p.permissions {
		if strings.HasPrefix(at, "/sdn/zones/") && !strings.HasPrefix(at, path.Dir(proxmox.BridgePath(name, 0))) && p.permissions.Has(at, "SDN.Use") {
			return true
		}
	}
	return false
}

func (p *planner) checkStorage(use storageUse, online []*host) {
	if !p.require(p.datacenter, rights.SeeStorage(use.storage), &p.findings) {
		return
	}
	var fitting []string
	for _, s := range p.storages {
		if s.Holds(use.content) && !s.Disabled {
			fitting = append(fitting, s.Name)
		}
	}
	_, exists := p.storage(use.storage)
	switch {
	case !exists:
		p.refuse(use.field, "Proxmox has no storage %s; those that hold %s are %s", use.storage, use.content, list(fitting))
	case !slices.Contains(fitting, use.storage):
		p.refuse(use.field, "storage %s is disabled or does not hold %s; those that do are %s", use.storage, use.content, list(fitting))
	case !slices.ContainsFunc(online, func(h *host) bool { _, usable := h.storage(use.storage); return usable }):
		p.warn("%v", p.file.Problem(use.field, "storage %s is active on no online host", use.storage))
	}
}

func (p *planner) checkHost(name, field string) {
	if p.host(name) != nil {
		return
	}
	var hosts []string
	for _, h := range p.hosts {
		hosts = append(hosts, h.Name)
	}
	p.refuse(field, "Proxmox has no host %s; there are %s", name, list(hosts))
}

func list(items []string) string {
	return cmp.Or(strings.Join(slices.Sorted(slices.Values(items)), ", "), "none")
}
