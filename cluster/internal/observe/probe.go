package observe

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// ErrAddressTaken is wrapped when another machine answers at a node's address.
var ErrAddressTaken = errors.New("another machine has its address")

// Probe finds a node's address and asks Talos how it is. A node that does not
// answer is no error: that is its state.
func (c *Clients) Probe(ctx context.Context, n *state.Node) error {
	unreachable := func(reason string) { n.Talos = talos.Status{State: talos.Unreachable, Reason: reason} }
	switch {
	case n.Unread != nil:
		unreachable("its host " + n.Host + " is offline")
		return nil
	case n.VM == nil:
		unreachable("it has no VM")
		return nil
	case !n.Running:
		unreachable("its VM is stopped")
		return nil
	}
	var taken error
	answers := func(address netip.Addr) bool {
		status, err := c.Talos.Status(ctx, talos.Node{Name: n.Name(), Address: address, UUID: n.VM.UUID})
		_, wrong := errors.AsType[*talos.WrongNodeError](err)
		switch {
		case wrong || status.State == talos.Foreign:
			taken = fmt.Errorf("%w %s, so nothing is sent there", ErrAddressTaken, address)
			unreachable(taken.Error())
		case err != nil:
			unreachable(err.Error())
		default:
			n.Talos = asInFile(n, status)
		}
		if n.Talos.State == talos.Unreachable {
			return false
		}
		n.Address = address
		return true
	}

	likely := n.Address
	if static := state.StaticAddresses(n); !likely.IsValid() && len(static) > 0 {
		likely = static[0]
	}
	if likely.IsValid() && answers(likely) {
		return nil
	}
	if slices.ContainsFunc(lastKnown(n), func(a netip.Addr) bool { return a != likely && answers(a) }) {
		return nil
	}
	reported, err := c.Addresses(ctx, n)
	if errors.Is(err, proxmox.ErrForbidden) {
		return err
	}
	if !likely.IsValid() && n.Adopted() == nil {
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

// Addresses asks the guest agent for the node's own addresses on its first NIC.
func (c *Clients) Addresses(ctx context.Context, n *state.Node) ([]netip.Addr, error) {
	if c.noAgents {
		return kubeAddresses(n), nil
	}
	interfaces, err := c.PVE.AgentInterfaces(ctx, n.VM.Ref)
	if err != nil {
		return nil, err
	}
	nic, _ := n.VM.NIC("net0")
	vip, _ := netip.ParseAddr(c.File.Kubernetes.Endpoint.VIP)
	var addresses []netip.Addr
	for _, link := range interfaces {
		for _, prefix := range link.Addresses {
			if a := prefix.Addr(); strings.EqualFold(link.MAC, nic.MAC) && a != vip && !a.IsLinkLocalUnicast() {
				addresses = lists.AppendNew(addresses, a)
			}
		}
	}
	slices.SortStableFunc(addresses, state.IPv4First)
	return addresses, nil
}

// ProbeAll probes nodes, of which some may be in any state.
func (c *Clients) ProbeAll(ctx context.Context, nodes []*state.Node) error {
	return Each(ctx, nodes, func(ctx context.Context, n *state.Node) error {
		if err := c.Probe(ctx, n); !errors.Is(err, ErrAddressTaken) {
			return err
		}
		return nil
	})
}
