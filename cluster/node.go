package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// nodeID is a node's identity, which outlasts its VM.
type nodeID struct {
	pool  string
	index int
}

// node joins what the file, Proxmox, Talos and Kubernetes know of one node.
type node struct {
	id nodeID
	// want is nil for a node that the file no longer has.
	want *spec.Node
	// host is where the VM is, or where it is to go.
	host string

	// vm is nil for a node that has none, or whose VM is unread.
	vm *vm
	// unread is the node's VM on a host that does not answer.
	unread  *proxmox.Guest
	running bool
	// cidataLost is set when the ISO in the VM's drive is not on its storage.
	cidataLost bool

	address netip.Addr
	talos   talos.Status
	// replaces names the node whose VM this run deleted to make this one.
	replaces string
	// kube is nil for a node that Kubernetes does not list, or while it is down.
	kube *corev1.Node
}

func (n *node) name() string {
	if n.vm != nil {
		return n.vm.marker.Node
	}
	return n.want.Name
}

func (n *node) controlPlane() bool {
	if n.vm != nil {
		return n.vm.marker.ControlPlane
	}
	return n.want.Role == spec.ControlPlane
}

func (n *node) exists() bool { return n.vm != nil || n.unread != nil }

func (n *node) at(stage marker.Stage) bool { return n.vm != nil && n.vm.marker.Stage == stage }

func (n *node) target() talos.Node {
	return talos.Node{Name: n.name(), Address: n.address, UUID: n.vm.UUID}
}

func (n *node) etcdHealthy() bool {
	return slices.ContainsFunc(n.talos.Services, func(s talos.Service) bool { return s.Name == "etcd" && s.Healthy })
}

// healthy returns what is wrong with a node, as it was last seen.
func (n *node) healthy() error {
	if err := n.registered(); err != nil {
		return err
	}
	return kube.NodeReady(n.kube)
}

// registered is like healthy for a cluster that has no pod network yet.
func (n *node) registered() error {
	if err := n.talos.Healthy(); err != nil {
		return err
	}
	if n.misregistered() {
		return fmt.Errorf("its Node has the provider ID %s, which is not its VM's", n.kube.Spec.ProviderID)
	}
	// A Node stays Ready for a while after its machine has gone down.
	if n.kube == nil || n.kube.Status.NodeInfo.BootID != n.talos.BootID {
		return errors.New("its kubelet has not reported to Kubernetes since it booted")
	}
	return nil
}

// misregistered reports whether a node's Node names another VM, as one that an
// etcd restore brought back may. The driver would attach disks to that VM.
func (n *node) misregistered() bool {
	if n.kube == nil || n.vm == nil {
		return false
	}
	vmid, known := csi.NodeVMID(n.kube)
	return known && vmid != n.vm.Ref.VMID
}

func (n *node) ready() bool { return kube.NodeReady(n.kube) == nil }

func (n *node) worker() bool { return !n.controlPlane() }

func controlPlanes(nodes []*node) []*node { return filter(nodes, (*node).controlPlane) }

func names(nodes []*node) string {
	list := make([]string, len(nodes))
	for i, n := range nodes {
		list[i] = n.name()
	}
	return strings.Join(list, ", ")
}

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

func (n *node) vmid() int {
	if n.unread != nil {
		return n.unread.VMID
	}
	return n.vm.Ref.VMID
}

func isConfigured(n *node) bool { return n.talos.State == talos.Configured }
