package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// errAddressTaken is wrapped when another machine answers at a node's address.
var errAddressTaken = errors.New("another machine has its address")

// probe finds a node's address and asks Talos how it is. A node that does not
// answer is no error: that is its state.
func (c *clients) probe(ctx context.Context, n *node) error {
	unreachable := func(reason string) { n.talos = talos.Status{State: talos.Unreachable, Reason: reason} }
	switch {
	case n.unread != nil:
		unreachable("its host " + n.host + " is offline")
		return nil
	case n.vm == nil:
		unreachable("it has no VM")
		return nil
	case !n.running:
		unreachable("its VM is stopped")
		return nil
	}
	var taken error
	answers := func(address netip.Addr) bool {
		status, err := c.talos.Status(ctx, talos.Node{Name: n.name(), Address: address, UUID: n.vm.UUID})
		_, wrong := errors.AsType[*talos.WrongNodeError](err)
		switch {
		case wrong || status.State == talos.Foreign:
			taken = fmt.Errorf("%w %s, so nothing is sent there", errAddressTaken, address)
			unreachable(taken.Error())
		case err != nil:
			unreachable(err.Error())
		default:
			n.talos = status
		}
		if n.talos.State == talos.Unreachable {
			return false
		}
		n.address = address
		return true
	}

	likely := n.address
	if static := staticAddresses(n); !likely.IsValid() && len(static) > 0 {
		likely = static[0]
	}
	if likely.IsValid() && answers(likely) {
		return nil
	}
	reported, err := c.addresses(ctx, n)
	if errors.Is(err, proxmox.ErrForbidden) {
		return err
	}
	if !likely.IsValid() {
		unreachable("its guest agent reports no address on net0")
		if err != nil {
			unreachable("its guest agent does not answer")
		}
	}
	// IPv6 is only for a node without IPv4: a second family would double every wait for a silent node.
	if slices.ContainsFunc(reported, func(a netip.Addr) bool { return a != likely && a.Is4() == reported[0].Is4() && answers(a) }) {
		return nil
	}
	if len(reported) == 0 {
		// An address that the node does not claim yet may be free by the time it does.
		taken = nil
	}
	return errors.Join(ctx.Err(), taken)
}

func staticAddresses(n *node) (addresses []netip.Addr) {
	if n.want != nil {
		for _, prefix := range n.want.NICs[0].Addresses {
			addresses = append(addresses, prefix.Addr())
		}
	}
	slices.SortStableFunc(addresses, ipv4First)
	return addresses
}

// addresses asks the guest agent for the node's own addresses on its first NIC.
func (c *clients) addresses(ctx context.Context, n *node) ([]netip.Addr, error) {
	interfaces, err := c.pve.AgentInterfaces(ctx, n.vm.Ref)
	if err != nil {
		return nil, err
	}
	nic, _ := n.vm.NIC("net0")
	vip, _ := netip.ParseAddr(c.file.Kubernetes.Endpoint.VIP)
	var addresses []netip.Addr
	for _, link := range interfaces {
		for _, prefix := range link.Addresses {
			if a := prefix.Addr(); strings.EqualFold(link.MAC, nic.MAC) && a != vip && !a.IsLinkLocalUnicast() {
				addresses = appendNew(addresses, a)
			}
		}
	}
	slices.SortStableFunc(addresses, ipv4First)
	return addresses, nil
}

func ipv4First(a, b netip.Addr) int { return a.BitLen() - b.BitLen() }

// probeAll probes nodes, of which some may be in any state.
func (c *clients) probeAll(ctx context.Context, nodes []*node) error {
	return each(ctx, nodes, func(ctx context.Context, n *node) error {
		if err := c.probe(ctx, n); !errors.Is(err, errAddressTaken) {
			return err
		}
		return nil
	})
}
