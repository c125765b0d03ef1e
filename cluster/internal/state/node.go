package state

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/internal/extras"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// ID is a node's identity, which outlasts its VM.
type ID struct {
	Pool  string
	Index int
}

// Node joins what the file, Proxmox, Talos and Kubernetes know of one node.
type Node struct {
	ID ID
	// Want is nil for a node that the file no longer has.
	Want *spec.Node
	// Host is where the VM is, or where it is to go.
	Host string

	// VM is nil for a node that has none, or whose VM is unread.
	VM *VM
	// Unread is the node's VM on a host that does not answer.
	Unread *proxmox.Guest
	// Unmarked is the VM as it is, while VM is what it will be once it is adopted.
	Unmarked *proxmox.VM
	Running  bool
	// ResourcePool is the Proxmox pool that the VM is in, if any.
	ResourcePool string
	// CidataLost is set when the ISO in the VM's drive is not on its storage.
	CidataLost bool

	Address netip.Addr
	Talos   talos.Status
	// Remade is set once this run has deleted the node's VM to make another.
	Remade bool
	// StandsInFor is set for a node that is wanted only while that one moves to another host.
	StandsInFor string
	// Extras is read only for a node whose VM is to be, or was being, replaced.
	Extras extras.Extras
	// Kube is nil for a node that Kubernetes does not list, or while it is down.
	Kube *corev1.Node
}

// Name is that of the node's VM, if it has one, even if the file gives another.
func (n *Node) Name() string {
	if n.VM != nil {
		return n.VM.Marker.Node
	}
	return n.Want.Name
}

// ControlPlane goes by the node's VM, if it has one, and otherwise by the file.
func (n *Node) ControlPlane() bool {
	if n.VM != nil {
		return n.VM.Marker.ControlPlane
	}
	return n.Want.Role == spec.ControlPlane
}

// Exists reports whether the node has a VM, read or not.
func (n *Node) Exists() bool { return n.VM != nil || n.Unread != nil }

// At reports whether the node's marker has a stage.
func (n *Node) At(stage marker.Stage) bool { return n.VM != nil && n.VM.Marker.Stage == stage }

// Target returns what the Talos client needs to reach the node, and no other.
func (n *Node) Target() talos.Node {
	return talos.Node{Name: n.Name(), Address: n.Address, UUID: n.VM.UUID}
}

// EtcdHealthy reports whether Talos last said that etcd runs well there.
func (n *Node) EtcdHealthy() bool {
	return slices.ContainsFunc(n.Talos.Services, func(s talos.Service) bool { return s.Name == "etcd" && s.Healthy })
}

// Healthy returns what is wrong with a node, as it was last seen.
func (n *Node) Healthy() error {
	if err := n.Registered(); err != nil {
		return err
	}
	return kube.NodeReady(n.Kube)
}

// Registered is like Healthy for a cluster that has no pod network yet.
func (n *Node) Registered() error {
	if err := n.Talos.Healthy(); err != nil {
		return err
	}
	if n.Misregistered() {
		return fmt.Errorf("its Node has the provider ID %s, which is not its VM's", n.Kube.Spec.ProviderID)
	}
	// A Node stays Ready for a while after its machine has gone down.
	if n.Kube == nil || n.Kube.Status.NodeInfo.BootID != n.Talos.BootID {
		return errors.New("its kubelet has not reported to Kubernetes since it booted")
	}
	return nil
}

// Misregistered reports whether a node's Node names another VM, as one that an
// etcd restore brought back may. The driver would attach disks to that VM.
// An adopted node does not count: it would register with the same provider ID again.
func (n *Node) Misregistered() bool {
	if n.Kube == nil || n.VM == nil || n.Adopted() != nil {
		return false
	}
	vmid, known := csi.NodeVMID(n.Kube)
	return known && vmid != n.VM.Ref.VMID
}

// Ready reports whether its Node is Ready.
func (n *Node) Ready() bool { return kube.NodeReady(n.Kube) == nil }

// Worker reports whether it is no control plane.
func (n *Node) Worker() bool { return !n.ControlPlane() }

// VMID returns that of a node that exists.
func (n *Node) VMID() int {
	if n.Unread != nil {
		return n.Unread.VMID
	}
	return n.VM.Ref.VMID
}

// HasDisk reports whether a volume is one of the disks that the file gives the node.
func (n *Node) HasDisk(volume proxmox.VolumeID) bool {
	if n.VM == nil {
		return true
	}
	for i := range n.Want.Disks {
		if disk, _ := n.VM.Disk(n.VM.DiskSlot(i)); disk.Volume == volume {
			return true
		}
	}
	return false
}

// IsMember goes by the address for a member that was added and never started, which has no name.
// A member's name has no domain.
func (n *Node) IsMember(member talos.EtcdMember) bool {
	if short, _, _ := strings.Cut(n.Name(), "."); member.Hostname != "" {
		return member.Hostname == short
	}
	return slices.ContainsFunc(append(StaticAddresses(n), n.Address), func(a netip.Addr) bool { return slices.Contains(member.Addresses, a) })
}

// ControlPlanes returns those of nodes that are.
func ControlPlanes(nodes []*Node) []*Node { return lists.Filter(nodes, (*Node).ControlPlane) }

// Names returns the nodes' names, with commas.
func Names(nodes []*Node) string {
	list := make([]string, len(nodes))
	for i, n := range nodes {
		list[i] = n.Name()
	}
	return strings.Join(list, ", ")
}

// IsConfigured reports whether the node answers with this cluster's config.
func IsConfigured(n *Node) bool { return n.Talos.State == talos.Configured }

// CheckConfigured returns nil for a node that runs from its disk with this cluster's config.
func CheckConfigured(n *Node) error {
	switch {
	case n.Talos.State == talos.Unreachable:
		return errors.New(n.Talos.Reason)
	case n.Talos.State != talos.Configured:
		return errors.New("it is in maintenance mode")
	case n.Talos.Stage != "booting" && n.Talos.Stage != "running":
		return errors.New("it is " + n.Talos.Stage)
	}
	return nil
}

// StaticAddresses returns those that the file gives the node's first NIC, IPv4 first.
func StaticAddresses(n *Node) (addresses []netip.Addr) {
	if n.Want != nil {
		for _, prefix := range n.Want.NICs[0].Addresses {
			addresses = append(addresses, prefix.Addr())
		}
	}
	slices.SortStableFunc(addresses, IPv4First)
	return addresses
}

// IPv4First orders addresses by their family.
func IPv4First(a, b netip.Addr) int { return a.BitLen() - b.BitLen() }

// MemberOf returns a node's etcd member, or nil.
func MemberOf(members []talos.EtcdMember, n *Node) *talos.EtcdMember {
	if i := slices.IndexFunc(members, n.IsMember); i >= 0 {
		return &members[i]
	}
	return nil
}
