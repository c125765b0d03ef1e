package observe

// This file makes up for what Proxmox keeps from a token that can only read, so
// that such a token comes to the same plan as the operator's.

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

// probeWithoutAgents finds the nodes at the addresses of their Nodes. Proxmox 8
// lets only a token that can run commands in every guest ask a guest agent.
func (c *Clients) probeWithoutAgents(ctx context.Context, o *state.Cluster, lacking error) error {
	c.noAgents = true
	if slices.ContainsFunc(o.Nodes, func(n *state.Node) bool { return n.Running }) {
		c.Kube.Use([]string{strings.TrimPrefix(c.File.Kubernetes.Endpoint.URL(), "https://")})
		_, _ = c.ReadNodes(ctx, o.Nodes) // static addresses may do
	}
	if err := c.ProbeAll(ctx, o.Nodes); err != nil {
		return err
	}
	for _, n := range o.Nodes {
		if n.Running && !n.Address.IsValid() && n.Kube == nil {
			o.Found.Refuse("", "%v: Kubernetes does not say where %s is", lacking, n.Name())
		}
	}
	return nil
}

// lacksAgents says why the guest agents cannot be asked, if a plan may do without them.
func lacksAgents(d *state.Datacenter) error {
	if !d.PlanOnly {
		return nil
	}
	return rights.Agents(d.Version.Major).Check(d.TokenID, d.Permissions)
}

// kubeAddresses returns the addresses that a node's kubelet reports.
func kubeAddresses(n *state.Node) (addresses []netip.Addr) {
	if n.Kube == nil {
		return nil
	}
	for _, reported := range n.Kube.Status.Addresses {
		if a, err := netip.ParseAddr(reported.Address); err == nil && reported.Type == corev1.NodeInternalIP {
			addresses = append(addresses, a)
		}
	}
	slices.SortStableFunc(addresses, state.IPv4First)
	return addresses
}

// inferDisks lists the disks of VMs and claims, which a storage shows only to a
// token that may change them.
func (c *Clients) inferDisks(ctx context.Context, o *state.Cluster) error {
	hides := func(storage string) bool { return !o.Permissions.Has("/storage/"+storage, "Datastore.Allocate") }
	if !o.PlanOnly || !slices.ContainsFunc(o.Storages, func(s proxmox.Storage) bool { return hides(s.Name) }) {
		return nil
	}
	add := func(host string, id proxmox.VolumeID, size int64) {
		storage, _ := o.Storage(id.Storage())
		for _, h := range o.Hosts {
			if listed, named := h.Volumes[storage.Name]; named && hides(storage.Name) && (storage.Shared || h.Name == host) && !h.Holds(id) {
				// Hosts share the list of a shared storage.
				h.Volumes[storage.Name] = append(slices.Clip(listed), proxmox.Volume{ID: id, Content: proxmox.ContentImages, Size: size, Owner: id.Owner()})
			}
		}
	}
	all, err := c.ReadVMs(ctx, true)
	if err != nil {
		return err
	}
	for _, vm := range all.Foreign {
		for _, disk := range vm.Disks {
			if !disk.CDROM && disk.Size > 0 {
				add(vm.Ref.Host, disk.Volume, disk.Size)
			}
		}
	}
	for _, v := range topology.Volumes(o.Volumes) {
		if v.Region == c.File.Proxmox.Region {
			add(v.Zone, proxmox.VolumeID(v.VolumeID()), v.PV.Spec.Capacity.Storage().Value())
		}
	}
	return nil
}
