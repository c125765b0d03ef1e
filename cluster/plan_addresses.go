package cluster

import (
	"context"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/addresses"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
)

// checkAddresses refuses to give a node an endpoint, a VIP or a static address that is another's.
func (p *planner) checkAddresses(ctx context.Context) error {
	endpoint := p.file.Kubernetes.Endpoint
	taking := filter(plannedNodes(p.plan.Steps, p.nodes, change.Create, change.Replace, change.Update), func(n *node) bool {
		return n.vm == nil || n.vm.marker.Endpoint != endpoint.URL() || !slices.Equal(n.vm.marker.Addresses, p.claimedAddresses(n.want))
	})
	if len(taking) == 0 {
		return nil
	}
	others := filter(p.guests, func(g proxmox.Guest) bool {
		return !slices.ContainsFunc(p.ours, func(v *vm) bool { return v.Ref.VMID == g.VMID })
	})
	uses, err := addresses.InUse(ctx, p.pve, others)
	if err != nil {
		return err
	}
	for _, n := range taking {
		for _, use := range uses {
			near := slices.ContainsFunc(n.want.NICs, func(nic spec.NIC) bool { return use.On(nic.Bridge, nic.VLAN) })
			if use.ClusterID == p.clusterID || use.Address == n.address || use.Cluster == "" && !near || !slices.Contains(p.claimedAddresses(n.want), use.Address.String()) {
				continue
			}
			field := n.want.NICs[0].Field
			if use.Address.String() == endpoint.VIP {
				field = "spec.kubernetes.endpoint.vip"
			}
			if use.Cluster == "" {
				p.refuse(field, "%s has the address %s: choose one that is free", use.Guest.Ref(), use.Address)
			} else {
				p.refuse(field, "cluster %s has the address %s: %s", use.Cluster, use.Address, renameAdvice)
			}
		}
	}

	// known is false for a cluster of which no control plane records or reports its addresses.
	known := map[string]bool{}
	for _, read := range p.foreign {
		m, _, err := marker.Parse(read.Description)
		if err != nil || m.ClusterID == p.clusterID || !describes(m, read) {
			continue
		}
		if strings.EqualFold(m.Endpoint, endpoint.URL()) && endpoint.Host != endpoint.VIP {
			p.refuse("spec.kubernetes.endpoint", "cluster %s has the endpoint %s: %s", m.Cluster, m.Endpoint, renameAdvice)
		}
		if m.ControlPlane && p.sharesNetwork(read) {
			answers := slices.ContainsFunc(uses, func(use addresses.Use) bool { return use.Guest.VMID == m.VMID })
			known[m.Cluster] = known[m.Cluster] || m.Endpoint != "" || answers
		}
	}
	for _, guest := range p.silent {
		for _, tag := range guest.Tags {
			if name, tagged := strings.CutPrefix(tag, tagPrefix); tagged && !known[name] {
				known[name] = false
			}
		}
	}
	for name, is := range known {
		if !is && len(p.ours) == 0 {
			p.refuse("spec.kubernetes.endpoint", "cluster %s may have this endpoint or these addresses, and is switched off, so it cannot tell: start it, or apply its own file, first", name)
		}
	}
	return nil
}

const renameAdvice = "a cluster cannot be renamed, and a second one needs addresses of its own"

func (p *planner) sharesNetwork(read *proxmox.VM) bool {
	return slices.ContainsFunc(read.NICs, func(nic proxmox.NIC) bool {
		return slices.ContainsFunc(p.file.Nodes, func(n spec.Node) bool { return n.NICs[0].Bridge == nic.Bridge && n.NICs[0].VLAN == nic.VLAN })
	})
}
