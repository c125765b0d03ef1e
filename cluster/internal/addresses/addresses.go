// Package addresses finds the IP addresses that Proxmox's VMs use, so that a new
// cluster takes none of them. It asks only Proxmox, and dials no address.
package addresses

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/proxmox"
)

// Use is one address of one VM.
type Use struct {
	Address netip.Addr
	Guest   proxmox.Guest
	// ClusterID and Cluster are set if the VM is a node of a kubepve cluster.
	ClusterID, Cluster string

	nics []proxmox.NIC
}

// On reports whether the VM is on a network. Elsewhere its address is free.
func (u Use) On(bridge string, vlan int) bool {
	return slices.ContainsFunc(u.nics, func(nic proxmox.NIC) bool { return nic.Bridge == bridge && nic.VLAN == vlan })
}

// InUse returns the addresses that the guests' agents report, a live VIP among
// them, and those in their cloud-init settings and markers, which a stopped VM
// has too. It passes over containers, templates and VMs that cannot be read.
func InUse(ctx context.Context, pve *proxmox.Client, guests []proxmox.Guest) ([]Use, error) {
	uses := make([][]Use, len(guests))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, guest := range guests {
		if !guest.Container && !guest.Template {
			group.Go(func() (err error) { uses[i], err = read(ctx, pve, guest); return err })
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(uses...), nil
}

func read(ctx context.Context, pve *proxmox.Client, guest proxmox.Guest) ([]Use, error) {
	vm, err := pve.VM(ctx, guest.Ref())
	if errors.Is(err, proxmox.ErrNotFound) || errors.Is(err, proxmox.ErrNotVisible) || errors.Is(err, proxmox.ErrUnreachable) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	mark, _, _ := marker.Parse(vm.Description) // most VMs have none
	found := mark.Addresses
	for key, value := range vm.Options {
		if strings.HasPrefix(key, "ipconfig") {
			settings, _ := proxmox.ParseProperties(value, "")
			found = append(found, settings["ip"], settings["ip6"])
		}
	}
	// The list's state lags behind a start, so the agent is asked whatever it says.
	if vm.Options["agent"] != "" {
		interfaces, _ := pve.AgentInterfaces(ctx, guest.Ref()) // a VM that is off or has no agent tells nothing
		for _, link := range interfaces {
			for _, prefix := range link.Addresses {
				found = append(found, prefix.String())
			}
		}
	}
	var uses []Use
	for _, text := range found {
		text, _, _ = strings.Cut(text, "/")
		address, err := netip.ParseAddr(text)
		if err == nil && !slices.ContainsFunc(uses, func(u Use) bool { return u.Address == address }) {
			uses = append(uses, Use{Address: address, Guest: guest, ClusterID: mark.ClusterID, Cluster: mark.Cluster, nics: vm.NICs})
		}
	}
	return uses, ctx.Err()
}
