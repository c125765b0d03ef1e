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
	"github.com/kubepve/kubepve/topology"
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

// site lists the VMs that could be a Node's, those that cannot be read included.
func (s *survey) site() topology.Site {
	site := topology.Site{Region: s.givenRegion, Hidden: cmp.Or(s.unreadVMs()...)}
	for _, guest := range s.guests {
		r := s.vms[guest.VMID]
		if r == nil || errors.Is(r.err, proxmox.ErrNotFound) || guest.Template {
			continue
		}
		vm := topology.VM{ID: guest.VMID, Host: guest.Host, Name: guest.Name, Stopped: guest.State == proxmox.Stopped, Unread: r.err}
		if r.err == nil {
			vm.Name, vm.UUID = r.value.Name, r.value.UUID
		}
		site.VMs = append(site.VMs, vm)
	}
	for vmid, free := range s.free {
		if !free.value {
			site.VMs = append(site.VMs, topology.VM{ID: vmid, Unread: cmp.Or(free.err, fmt.Errorf("VM %d is hidden from the token", vmid))})
		}
	}
	return site
}

func (s *survey) joinNodes(site topology.Site) {
	s.byName, s.byVMID = map[string]*node{}, map[int]*node{}
	for i := range s.kubeNodes {
		n := &node{Node: &s.kubeNodes[i]}
		n.claimed, _ = csi.NodeVMID(n.Node)
		n.limit = csi.NodeAttachmentLimit(n.Labels)
		switch m, err := site.Match(n.Node); {
		case errors.Is(err, topology.ErrNoVM):
		case err == nil && m.VM.Unread == nil:
			n.vm = s.vms[m.VM.ID].value
		case err == nil || errors.Is(err, site.Hidden):
			n.unknown = cmp.Or(m.VM.Unread, site.Hidden)
		case cmp.Or(topology.NodeRegion(n.Node), s.region) != s.region:
			n.unknown = fmt.Errorf("some nodes are in the region %s", topology.NodeRegion(n.Node))
		default:
			n.unknown = fmt.Errorf("node %s: %w", n.Name, err)
		}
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

func (n *node) uuid() string { return strings.ToLower(n.Status.NodeInfo.SystemUUID) }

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
