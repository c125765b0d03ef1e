package cluster

import (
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

func (n *node) vmid() int {
	if n.unread != nil {
		return n.unread.VMID
	}
	return n.vm.Ref.VMID
}

func isConfigured(n *node) bool { return n.talos.State == talos.Configured }
