package topology

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
)

var (
	// ErrNoVM means that a Node is certainly no VM of the site, as on bare metal.
	ErrNoVM = errors.New("it is no VM here")
	// ErrAmbiguous means that several VMs fit a Node equally well.
	ErrAmbiguous = errors.New("several VMs fit it")
)

// VM is what tells one virtual machine from another.
type VM struct {
	ID         int
	Host, Name string
	// UUID is its SMBIOS UUID, if it has one.
	UUID    string
	Stopped bool
	// Unread says why its config, and so its UUID, is not known.
	Unread error
}

// Site is the VMs of one Proxmox cluster.
type Site struct {
	// Region is empty if it is not known.
	Region string
	VMs    []VM
	// Hidden says why there may be VMs, or UUIDs, beyond those in VMs.
	Hidden error
}

// Evidence is what shows that a Node runs in a VM.
type Evidence string

// The kinds of evidence.
const (
	ByProviderID Evidence = "provider ID"
	ByAnnotation Evidence = "annotation " + csi.AnnotationVMID
	ByUUID       Evidence = "SMBIOS UUID"
	ByName       Evidence = "name"
)

// Match is the VM that a Node runs in.
type Match struct {
	VM VM
	By Evidence
	// Conflict says how the VM that the Node names, to which the driver attaches
	// its disks, disagrees with its hardware.
	Conflict error
}

// Match finds a Node's VM. It trusts the SMBIOS UUID, which the guest reads from
// its own hardware, over the provider ID, which somebody typed, and a name only
// if there is nothing else.
//
// An error other than [ErrNoVM] and [ErrAmbiguous] says why it cannot be known.
func (s Site) Match(node *corev1.Node) (Match, error) {
	uuid := node.Status.NodeInfo.SystemUUID
	agrees := func(vm VM) bool { return uuid != "" && strings.EqualFold(vm.UUID, uuid) }
	disagrees := func(vm VM) bool { return uuid != "" && vm.UUID != "" && !agrees(vm) }

	id, names := csi.NodeVMID(node)
	region, _, err := csi.ParseProviderID(node.Spec.ProviderID)
	by := ByProviderID
	if err != nil {
		by = ByAnnotation
	}
	elsewhere := region != "" && s.Region != "" && region != s.Region
	named, sameUUID := s.where(func(vm VM) bool { return vm.ID == id }), s.where(agrees)
	sameName := s.where(func(vm VM) bool { return vm.Name == node.Name })
	// A VM restored from a backup has the UUID of its original.
	if running := s.where(func(vm VM) bool { return agrees(vm) && !vm.Stopped }); len(running) == 1 && !names {
		sameUUID = running
	}

	switch unread := slices.IndexFunc(sameName, func(vm VM) bool { return vm.Unread != nil }); {
	case len(named) == 1 && elsewhere && agrees(named[0]):
		return Match{named[0], ByUUID, fmt.Errorf("its provider ID is in region %q, not %q", region, s.Region)}, nil
	case len(named) == 1 && !elsewhere && (agrees(named[0]) || named[0].Unread != nil):
		return Match{VM: named[0], By: by}, nil //nolint:nilerr // the Node names it, and its Unread says the rest
	case !names && unread >= 0:
		return Match{}, fmt.Errorf("VM %d has its name, and cannot be read: %w", sameName[unread].ID, sameName[unread].Unread)
	case len(sameUUID) > 1:
		return Match{}, ambiguous(sameUUID, ByUUID)
	case len(sameUUID) == 1 && names:
		return Match{sameUUID[0], ByUUID, fmt.Errorf("its %s names VM %d, but it runs in VM %d", by, id, sameUUID[0].ID)}, nil
	case len(sameUUID) == 1:
		return Match{VM: sameUUID[0], By: ByUUID}, nil
	case elsewhere:
		return Match{}, fmt.Errorf("its provider ID is in another region, %q", region)
	case len(named) == 1 && disagrees(named[0]):
		return Match{named[0], by, fmt.Errorf("its %s names VM %d, whose SMBIOS UUID is %s and not the node's %s", by, id, named[0].UUID, uuid)}, nil
	case len(named) == 1:
		return Match{VM: named[0], By: by}, nil
	case names:
		return Match{}, fmt.Errorf("%w: its %s names VM %d, which was not found", ErrNoVM, by, id)
	case s.Hidden != nil:
		return Match{}, s.Hidden
	case len(sameName) > 1:
		return Match{}, ambiguous(sameName, ByName)
	case len(sameName) == 0:
		return Match{}, fmt.Errorf("%w: none has its SMBIOS UUID or its name", ErrNoVM)
	case disagrees(sameName[0]):
		return Match{}, fmt.Errorf("%w: VM %d has its name, but another SMBIOS UUID", ErrNoVM, sameName[0].ID)
	}
	return Match{VM: sameName[0], By: ByName}, nil
}

func ambiguous(vms []VM, by Evidence) error {
	return fmt.Errorf("%w: VMs %d and %d both have its %s", ErrAmbiguous, vms[0].ID, vms[1].ID, by)
}

func (s Site) where(keep func(VM) bool) (vms []VM) {
	for _, vm := range s.VMs {
		if keep(vm) {
			vms = append(vms, vm)
		}
	}
	return vms
}

// NodeRegion returns the region of a Node's provider ID, or else that of its labels.
func NodeRegion(node *corev1.Node) string {
	region, _, _ := csi.ParseProviderID(node.Spec.ProviderID)
	labelled, _ := csi.NodeTopology(node.Labels)
	return cmp.Or(region, labelled)
}
