package existing

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
)

// vm is what tells one VM from another.
type vm struct {
	id         int
	host, name string
	// uuid is empty if the VM has none, or its config could not be read.
	uuid string
}

// inventory is the VMs of one Proxmox cluster.
type inventory struct {
	region string
	vms    []vm
	// blind says why there may be more to see, if there may.
	blind    string
	commands cmdline.Builder
}

// unmatchedError says that a Node is not known to be a VM here. Bare metal and
// the VMs of another Proxmox cluster are not, so it does not fail a plan.
type unmatchedError string

func (e unmatchedError) Error() string { return string(e) }

// match returns the VM that a Node runs in, and how that is known. Where the
// evidence conflicts or fits several VMs, it fails: the driver would attach a
// volume to whichever VM is named here.
func (inv inventory) match(node *corev1.Node) (_ vm, by string, _ error) {
	uuid := nodeUUID(node.Status.NodeInfo.SystemUUID)
	if id, claimed := csi.NodeVMID(node); claimed {
		region, _, err := csi.ParseProviderID(node.Spec.ProviderID)
		if by = "provider ID"; err != nil {
			by = "annotation " + csi.AnnotationVMID
			region = inv.region
		}
		found := inv.where(func(v vm) bool { return v.id == id })
		switch {
		case region != inv.region && len(found) == 1 && uuid.agrees(found[0]):
			return vm{}, "", fmt.Errorf("its provider ID is in region %q, not %q: set spec.proxmox.region to that", region, inv.region)
		case region != inv.region:
			return vm{}, "", unmatchedError(fmt.Sprintf("its provider ID is in another region, %q", region))
		case len(found) == 0 && err != nil && inv.blind == "":
			// The VM may have been restored under another VMID, and an annotation can follow it.
			return inv.search(node)
		case len(found) == 0:
			return vm{}, "", inv.unmatched(fmt.Sprintf("its %s names VM %d, which was not found", by, id))
		case uuid.disagrees(found[0]):
			return vm{}, "", fmt.Errorf("its %s names VM %d, whose SMBIOS UUID is %s and not the node's %s: correct the %[1]s", by, id, found[0].uuid, uuid)
		}
		return found[0], by, nil
	}
	return inv.search(node)
}

// nodeUUID is what a Node read from SMBIOS. Empty, it neither agrees nor disagrees.
type nodeUUID string

func (u nodeUUID) agrees(v vm) bool { return u != "" && strings.EqualFold(v.uuid, string(u)) }

func (u nodeUUID) disagrees(v vm) bool { return u != "" && v.uuid != "" && !u.agrees(v) }

// search looks for the VM of a Node that names none. A restored backup has the
// UUID of its original, and either may be the one that runs.
func (inv inventory) search(node *corev1.Node) (_ vm, by string, _ error) {
	uuid := nodeUUID(node.Status.NodeInfo.SystemUUID)
	if unread := inv.where(func(v vm) bool { return v.uuid == "" && v.name == node.Name }); len(unread) > 0 && inv.blind != "" {
		return vm{}, "", inv.unmatched(fmt.Sprintf("VM %d has its name, and no SMBIOS UUID that could be read", unread[0].id))
	}
	by = "SMBIOS UUID"
	found := inv.where(uuid.agrees)
	if len(found) == 0 {
		// A name proves something only if no other VM can have it.
		by, found = "name", inv.where(func(v vm) bool { return v.name == node.Name })
		switch {
		case len(found) == 0 || inv.blind != "":
			return vm{}, "", inv.unmatched("no VM is known to have its SMBIOS UUID or to be alone in having its name")
		case len(found) == 1 && uuid.disagrees(found[0]):
			return vm{}, "", unmatchedError(fmt.Sprintf("VM %d has its name, but another SMBIOS UUID", found[0].id))
		}
	}
	if len(found) > 1 {
		return vm{}, "", fmt.Errorf("VMs %d and %d both have its %s; say which it is with: %s",
			found[0].id, found[1].id, by, inv.commands.Kubectl("annotate", "node", node.Name, "--overwrite", csi.AnnotationVMID+"=VMID"))
	}
	return found[0], by, nil
}

func (inv inventory) where(keep func(vm) bool) []vm {
	return slices.DeleteFunc(slices.Clone(inv.vms), func(v vm) bool { return !keep(v) })
}

func (inv inventory) unmatched(reason string) error {
	if inv.blind != "" {
		reason += " (" + inv.blind + ")"
	}
	return unmatchedError(reason)
}

// placed is a Node and its VM.
type placed struct {
	node *corev1.Node
	vm   vm
	by   string
}

// matchAll matches every Node. Those that are not VMs here get a warning.
func (inv inventory) matchAll(nodes []corev1.Node) (matched []placed, warnings []string, _ error) {
	var problems []error
	for i := range nodes {
		node := &nodes[i]
		found, by, err := inv.match(node)
		if other := slices.IndexFunc(matched, func(p placed) bool { return p.vm == found }); err == nil && other >= 0 {
			err = fmt.Errorf("both it and node %s are VM %d: delete the Node that is left over", matched[other].node.Name, found.id)
		}
		if _, unmatched := errors.AsType[unmatchedError](err); unmatched {
			warnings = append(warnings, fmt.Sprintf("node %s is left as it is: %v", node.Name, err))
		} else if err != nil {
			problems = append(problems, fmt.Errorf("node %s: %w", node.Name, err))
		} else {
			matched = append(matched, placed{node, found, by})
		}
	}
	if len(matched) == 0 && len(problems) == 0 {
		problems = append(problems, fmt.Errorf("no Node is a VM of this Proxmox; is it the right cluster?\n  %s", strings.Join(warnings, "\n  ")))
	}
	return matched, warnings, errors.Join(problems...)
}
