// Package survey finds the VMs and the Talos of a cluster's Nodes without any marker. It changes nothing.
package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/topology"
)

// Site is where Nodes are looked for.
type Site struct {
	PVE   *proxmox.Client
	Talos *talos.Client
	// VMs are those that could be read, and Unread the others.
	VMs    []*proxmox.VM
	Unread []proxmox.Guest
	// Hints are addresses at which any of the nodes may answer.
	Hints []netip.Addr
}

// Read returns the Nodes that run Talos in one of the site's VMs, with notes on the others
// and on wrong provider IDs. Each of the first must answer, and prove its VM by the SMBIOS UUID.
func (s Site) Read(ctx context.Context, nodes []corev1.Node) (found []*state.Found, notes []string, _ error) {
	var site topology.Site
	for _, vm := range s.VMs {
		if !vm.Template {
			running, err := s.running(ctx, vm)
			if err != nil {
				return nil, nil, err
			}
			site.VMs = append(site.VMs, topology.VM{ID: vm.Ref.VMID, Host: vm.Ref.Host, Name: vm.Name, UUID: vm.UUID, Stopped: !running})
		}
	}
	if len(s.Unread) > 0 {
		site.Hidden = fmt.Errorf("it may be %s, which cannot be read: bring that host back", s.Unread[0].Ref())
	}
	var failures []error
	for i := range nodes {
		node := &nodes[i]
		match, err := site.Match(node)
		switch {
		case !strings.HasPrefix(node.Status.NodeInfo.OSImage, "Talos"):
			notes = append(notes, fmt.Sprintf("Node %s is left out, because it does not run Talos", node.Name))
		case errors.Is(err, topology.ErrNoVM) && site.Hidden == nil:
			notes = append(notes, fmt.Sprintf("Node %s is left out, because %v", node.Name, err))
		case err != nil || match.Conflict != nil && match.By != topology.ByUUID:
			failures = append(failures, fmt.Errorf("finding the VM of Node %s: %w", node.Name, errors.Join(err, match.Conflict)))
		case match.VM.UUID == "":
			failures = append(failures, fmt.Errorf("VM %d has no SMBIOS UUID to prove that it is Node %s: give it one under Options, and stop and start it", match.VM.ID, node.Name))
		default:
			if match.Conflict != nil {
				notes = append(notes, fmt.Sprintf("Node %s: %v, so the CSI driver would give its volumes to the wrong VM; replacing the node mends that", node.Name, match.Conflict))
			}
			found = append(found, &state.Found{Kube: node, VM: lists.Find(s.VMs, func(vm *proxmox.VM) bool { return vm.Ref.VMID == match.VM.ID })})
		}
	}
	var group errgroup.Group
	group.SetLimit(16)
	silent := make([]error, len(found))
	for i, n := range found {
		group.Go(func() error { silent[i] = s.ask(ctx, n); return ctx.Err() })
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	return found, notes, errors.Join(append(failures, silent...)...)
}

// running asks only about a VM whose UUID another has too, as one restored from a backup does.
func (s Site) running(ctx context.Context, vm *proxmox.VM) (bool, error) {
	if !slices.ContainsFunc(s.VMs, func(other *proxmox.VM) bool { return other != vm && other.UUID != "" && other.UUID == vm.UUID }) {
		return true, nil
	}
	power, err := s.PVE.VMState(ctx, vm.Ref)
	return power == proxmox.Running, err
}

func (s Site) ask(ctx context.Context, n *state.Found) error {
	reason := "no address of it is known"
	for i, address := range s.addresses(ctx, n) {
		target := talos.Node{Name: n.Kube.Name, Address: address, UUID: n.VM.UUID}
		status, err := s.Talos.Status(ctx, target)
		if status.State != talos.Configured {
			if i == 0 {
				reason = fmt.Sprintf("at %s: %v", address, cmp.Or(err, status.Healthy()))
			}
			continue
		}
		config, err := adopted.Parse(status.Config)
		if err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
		if n.Network = adopted.ReadNetwork(config, n.VM); slices.Contains(n.Network.VIPs, address) {
			continue
		}
		n.Address, n.Talos, n.Config = address, status, config
		n.Installation, err = s.Talos.Installation(ctx, target)
		return err
	}
	return fmt.Errorf("node %s (%s) cannot be read, %s: start it, or delete its Node if it is gone for good", n.Kube.Name, n.VM.Ref, reason)
}

// addresses puts those of the first card ahead of the kubelet's, which may be on a VPN.
func (s Site) addresses(ctx context.Context, n *state.Found) []netip.Addr {
	all := lists.AppendNew(FirstCard(ctx, s.PVE, n.VM), state.KubeAddresses(n.Kube)...)
	all = lists.AppendNew(all, s.Hints...)
	slices.SortStableFunc(all, state.IPv4First)
	return all
}

// FirstCard returns the addresses that Proxmox knows on a VM's net0, IPv4 first.
func FirstCard(ctx context.Context, pve *proxmox.Client, vm *proxmox.VM) (all []netip.Addr) {
	nic, _ := vm.NIC("net0")
	links, _ := pve.AgentInterfaces(ctx, vm.Ref) // many VMs have no agent
	for _, link := range links {
		for _, prefix := range link.Addresses {
			if strings.EqualFold(link.MAC, nic.MAC) && !prefix.Addr().IsLinkLocalUnicast() {
				all = append(all, prefix.Addr())
			}
		}
	}
	given, _ := proxmox.ParseProperties(vm.Options["ipconfig0"], "")
	if prefix, err := netip.ParsePrefix(given["ip"]); err == nil {
		all = lists.AppendNew(all, prefix.Addr())
	}
	slices.SortStableFunc(all, state.IPv4First)
	return all
}
