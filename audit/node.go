package audit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
)

// node is a Node joined with its VM.
type node struct {
	*corev1.Node
	// vm is the VM that the Node runs in. Without one, unknown says why it could
	// not be read; if that is nil too, there is no such VM.
	vm      *proxmox.VM
	unknown error
	// claimed is the VMID that the Node names, or 0.
	claimed int
	// hasDriver says that the node plugin has registered there.
	hasDriver bool
	// limit is how many volumes the scheduler gives the node, and attached how
	// many it counts there.
	limit, attached int
	// awaited are the attachments whose disks are not in the VM.
	awaited int
}

func (s *survey) joinNodes() {
	byUUID := map[string][]*proxmox.VM{}
	for _, vm := range s.readVMs() {
		if vm.UUID != "" && !vm.Template {
			byUUID[vm.UUID] = append(byUUID[vm.UUID], vm)
		}
	}
	s.byName, s.byVMID = map[string]*node{}, map[int]*node{}
	unread := s.unreadVMs()
	for i := range s.kubeNodes {
		n := &node{Node: &s.kubeNodes[i]}
		n.claimed, _ = csi.NodeVMID(n.Node)
		n.limit = csi.NodeAttachmentLimit(n.Labels)
		n.vm, n.unknown = s.findVM(n, byUUID[n.uuid()], unread)
		s.nodes, s.byName[n.Name] = append(s.nodes, n), n
		if n.vm != nil && (s.byVMID[n.vm.Ref.VMID] == nil || n.isProved()) {
			s.byVMID[n.vm.Ref.VMID] = n
		}
	}
	for _, csiNode := range s.csiNodes {
		for _, driver := range csiNode.Spec.Drivers {
			if n := s.byName[csiNode.Name]; n != nil && driver.Name == csi.DriverName {
				if n.hasDriver = true; driver.Allocatable != nil && driver.Allocatable.Count != nil {
					n.limit = int(*driver.Allocatable.Count)
				}
			}
		}
	}
}

// findVM believes the SMBIOS UUID, which the guest reads from its own hardware,
// over the provider ID, which somebody typed.
func (s *survey) findVM(n *node, sameUUID []*proxmox.VM, unread []error) (*proxmox.VM, error) {
	// A VM restored from a backup has the UUID of its original.
	if len(sameUUID) > 1 {
		sameUUID = slices.DeleteFunc(slices.Clone(sameUUID), func(vm *proxmox.VM) bool {
			guest, _ := s.guest(vm.Ref.VMID)
			return vm.Ref.VMID != n.claimed && (n.claimed != 0 || guest.State == proxmox.Stopped)
		})
		if len(sameUUID) != 1 {
			return nil, fmt.Errorf("several VMs have the SMBIOS UUID of node %s", n.Name)
		}
	}
	claimed, region := s.vms[n.claimed], n.claimedRegion()
	// The VM that it names may have the same UUID, and be out of sight.
	if claimed != nil && claimed.err != nil && !errors.Is(claimed.err, proxmox.ErrNotFound) {
		return nil, claimed.err
	}
	if free := s.free[n.claimed]; free != nil && !free.value && cmp.Or(region, s.region) == s.region {
		return nil, cmp.Or(free.err, fmt.Errorf("VM %d of node %s is hidden from the token", n.claimed, n.Name))
	}
	switch {
	case len(sameUUID) == 1:
		return sameUUID[0], nil
	case region != "" && s.region != "" && region != s.region:
		return nil, fmt.Errorf("some nodes are in the region %s", region)
	case claimed != nil:
		return claimed.value, nil
	case n.claimed == 0 && len(unread) > 0:
		return nil, unread[0]
	}
	return nil, nil
}

func (n *node) uuid() string { return strings.ToLower(n.Status.NodeInfo.SystemUUID) }

func (n *node) claimedRegion() string {
	region, _, err := csi.ParseProviderID(n.Spec.ProviderID)
	if err != nil {
		region, _ = csi.NodeTopology(n.Labels)
	}
	return region
}

// isProved reports whether the VM is the Node's beyond doubt.
func (n *node) isProved() bool {
	return n.vm != nil && n.vm.UUID == n.uuid() && cmp.Or(n.claimed, n.vm.Ref.VMID) == n.vm.Ref.VMID
}

func (n *node) isReady() bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// slots returns how many volumes the node can have, and how many of those places
// are taken. A disk that Kubernetes does not know takes a slot of the VM, though
// none of the scheduler's limit.
func (n *node) slots() (used, limit int) {
	limit = min(cmp.Or(n.limit, csi.LastSlot), csi.LastSlot)
	filled := n.awaited
	if n.vm != nil {
		for _, disk := range n.vm.Disks {
			if _, ok := csi.ParseSlot(disk.Slot); ok {
				filled++
			}
		}
	}
	return max(n.attached, limit-(csi.LastSlot-filled)), limit
}
