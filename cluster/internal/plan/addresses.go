package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/addresses"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
)

// checkAddresses refuses to give a node an endpoint, a VIP or a static address that is another's.
func (p *planner) checkAddresses() {
	endpoint, uses := p.file.Kubernetes.Endpoint, p.Addresses
	taking := lists.Filter(p.nodesTo(change.Create, change.Replace, change.Update), func(n *state.Node) bool {
		return n.Want != nil && p.want.TakesAddresses(n)
	})
	if len(taking) == 0 {
		return
	}
	for _, n := range taking {
		for _, use := range uses {
			near := slices.ContainsFunc(n.Want.NICs, func(nic spec.NIC) bool { return use.On(nic.Bridge, nic.VLAN) })
			if use.ClusterID == p.want.ID || use.Address == n.Address || use.Cluster == "" && !near || !slices.Contains(p.want.ClaimedAddresses(n.Want), use.Address.String()) {
				continue
			}
			field := n.Want.NICs[0].Field
			if use.Address.String() == endpoint.VIP {
				field = "spec.kubernetes.endpoint.vip"
			}
			if use.Cluster == "" {
				p.Refuse(field, "%s has the address %s: choose one that is free", use.Guest.Ref(), use.Address)
			} else {
				p.Refuse(field, "cluster %s has the address %s: %s", use.Cluster, use.Address, renameAdvice)
			}
		}
	}

	// known is false for a cluster of which no control plane records or reports its addresses.
	known := map[string]bool{}
	for _, read := range p.Foreign {
		m, _, err := marker.Parse(read.Description)
		if err != nil || m.ClusterID == p.want.ID || !state.Describes(m, read) {
			continue
		}
		if strings.EqualFold(m.Endpoint, endpoint.URL()) && endpoint.Host != endpoint.VIP {
			p.Refuse("spec.kubernetes.endpoint", "cluster %s has the endpoint %s: %s", m.Cluster, m.Endpoint, renameAdvice)
		}
		if m.ControlPlane && p.sharesNetwork(read) {
			answers := slices.ContainsFunc(uses, func(use addresses.Use) bool { return use.Guest.VMID == m.VMID })
			known[m.Cluster] = known[m.Cluster] || m.Endpoint != "" || answers
		}
	}
	for _, guest := range p.Silent {
		for _, tag := range guest.Tags {
			if name, tagged := strings.CutPrefix(tag, desired.TagPrefix); tagged && !known[name] {
				known[name] = false
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(known)) {
		if !known[name] && len(p.Ours) == 0 {
			p.Refuse("spec.kubernetes.endpoint", "cluster %s may have this endpoint or these addresses, and is switched off, so it cannot tell: start it, or apply its own file, first", name)
		}
	}
}

const renameAdvice = "a cluster cannot be renamed, and a second one needs addresses of its own"

func (p *planner) sharesNetwork(read *proxmox.VM) bool {
	return slices.ContainsFunc(read.NICs, func(nic proxmox.NIC) bool {
		return slices.ContainsFunc(p.file.Nodes, func(n spec.Node) bool { return n.NICs[0].Bridge == nic.Bridge && n.NICs[0].VLAN == nic.VLAN })
	})
}
