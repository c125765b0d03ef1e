package plan

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
)

// require adds grants to the plan's rights, and records a problem for each whose
// lack stops the plan. It reports whether none does.
func (p *planner) require(grants ...rights.Grant) bool {
	p.plan.Rights = append(p.plan.Rights, grants...)
	all := true
	for _, grant := range grants {
		if err := p.Check(grant); err != nil {
			p.Refuse("", "%v", err)
			all = false
		}
	}
	return all
}

// checkRights asks for no more than the plan's steps take, so that a token
// that can only read is enough to see that there is nothing to do.
func (p *planner) checkRights() {
	var needed []rights.Grant
	switch {
	case len(p.stepsOf(change.Node, change.Create, change.Update, change.Replace)) > 0:
		needed = p.nodeRights()
	case len(p.stepsOf(change.Node))+len(p.stepsOf(change.Image)) > 0:
		needed = rights.Remove(p.file.Proxmox.ISOStorage)
	}
	for _, host := range p.downloads {
		needed = append(needed, rights.Download(host))
	}
	if len(p.stepsOf(change.Token, change.Delete)) > 0 {
		needed = append(needed, rights.RemoveTokens()...)
	}
	if len(p.stepsOf(change.Token, change.Create, change.Update, change.Replace)) > 0 {
		needed = append(needed, rights.Tokens()...)
	}
	if len(p.stepsOf(change.Record)) > 0 {
		needed = append(needed, rights.RecordVolumes()...)
	}
	p.require(needed...)
	p.plan.Rights = slices.Concat(p.plan.Rights, rights.Observe(p.Version.Major), p.Services.Rights)
}

func (p *planner) nodeRights() []rights.Grant {
	needed := []rights.Grant{rights.VMs(), rights.ISOs(p.file.Proxmox.ISOStorage)}
	for _, n := range p.file.Nodes {
		for _, disk := range n.Disks {
			needed = append(needed, rights.Disks(disk.Storage))
		}
	}
	return needed
}

// checkResources reports whether the storages, bridges and hosts that the file names are there.
func (p *planner) checkResources() bool {
	online := lists.Filter(p.Hosts, func(h *state.Host) bool { return h.Online })
	if len(online) == 0 {
		return true // placement says so, with figures
	}
	before := len(p.Problems)
	for _, use := range p.want.StorageUses() {
		if !strings.HasPrefix(use.Field, "spec.storageClasses") { // the services check those
			p.checkStorage(use, online)
		}
	}
	var bridges []string
	for _, h := range online {
		bridges = lists.AppendNew(bridges, h.Bridges...)
	}
	for _, n := range p.file.Nodes {
		for _, nic := range n.NICs {
			if slices.Contains(bridges, nic.Bridge) && p.isVNet(nic.Bridge) {
				continue
			}
			if p.require(rights.Network(proxmox.BridgePath(nic.Bridge, nic.VLAN))) && !slices.Contains(bridges, nic.Bridge) {
				p.Refuse(nic.Field, "no online host has bridge %s; there are %s", nic.Bridge, state.List(bridges))
			}
		}
		for _, disk := range n.Disks {
			if s, _ := p.Storage(disk.Storage); disk.Format == "qcow2" && slices.Contains([]string{"lvmthin", "zfspool", "rbd"}, s.Type) {
				p.Refuse(disk.Field, "%s is %s, which holds only raw disks, not qcow2", s.Name, s.Type)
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
	if iso := proxmox.VolumeID(p.file.Talos.ISO); iso != "" && !slices.ContainsFunc(online, func(h *state.Host) bool { return h.Holds(iso) }) {
		p.Warn("%v", p.file.Problem("spec.talos.iso", "no online host has %s, so no node can be made", iso))
	}
	return len(p.Problems) == before
}

func (p *planner) checkReserves() {
	for _, h := range p.Hosts {
		for _, name := range slices.Sorted(maps.Keys(p.file.Placement.ReserveOn(h.Name).Storage)) {
			if _, exists := p.Storage(name); !exists {
				p.Warn("%v", p.file.Problem("spec.placement", "Proxmox shows no storage %s, so its reserve holds nothing back", name))
			}
		}
	}
}

// isVNet reports whether the token may use the name in an SDN zone, where its ACL path differs.
func (p *planner) isVNet(name string) bool {
	for at := range p.Permissions {
		if strings.HasPrefix(at, "/sdn/zones/") && !strings.HasPrefix(at, path.Dir(proxmox.BridgePath(name, 0))) && p.Check(rights.Network(at)) == nil {
			return true
		}
	}
	return false
}

func (p *planner) checkStorage(use desired.StorageUse, online []*state.Host) {
	if !p.require(rights.SeeStorage(use.Storage)) {
		return
	}
	var fitting []string
	for _, s := range p.Storages {
		if s.Holds(use.Content) && !s.Disabled {
			fitting = append(fitting, s.Name)
		}
	}
	_, exists := p.Storage(use.Storage)
	switch {
	case !exists:
		p.Refuse(use.Field, "Proxmox has no storage %s; those that hold %s are %s", use.Storage, use.Content, state.List(fitting))
	case !slices.Contains(fitting, use.Storage):
		p.Refuse(use.Field, "storage %s is disabled or does not hold %s; those that do are %s", use.Storage, use.Content, state.List(fitting))
	case !slices.ContainsFunc(online, func(h *state.Host) bool { _, usable := h.Storage(use.Storage); return usable }):
		p.Warn("%v", p.file.Problem(use.Field, "storage %s is active on no online host", use.Storage))
	}
}

func (p *planner) checkHost(name, field string) {
	if p.Host(name) != nil {
		return
	}
	var hosts []string
	for _, h := range p.Hosts {
		hosts = append(hosts, h.Name)
	}
	p.Refuse(field, "Proxmox has no host %s; there are %s", name, state.List(hosts))
}
