package existing

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/topology"
)

// matched is a Node and its VM.
type matched struct {
	node *corev1.Node
	topology.Match
}

// matchAll finds each Node's VM. Bare metal and the VMs of another Proxmox
// cluster get a warning. Evidence that conflicts or fits several VMs is an
// error, since the driver would attach volumes to whichever VM is named here.
func matchAll(site topology.Site, nodes []corev1.Node, commands cmdline.Builder) (all []matched, warnings []string, _ error) {
	var problems []error
	for i := range nodes {
		node := &nodes[i]
		m, err := site.Match(node)
		named, _ := csi.NodeVMID(node)
		region, _, noProviderID := csi.ParseProviderID(node.Spec.ProviderID)
		if m.Conflict != nil && !slices.ContainsFunc(site.VMs, func(vm topology.VM) bool { return vm.ID == named }) {
			// The VM was restored under another VMID. An annotation can follow it, unless the first may still be there.
			if noProviderID == nil || site.Hidden != nil {
				err = errors.Join(m.Conflict, site.Hidden)
			}
			m.Conflict = nil
		}
		refuse := func(format string, args ...any) {
			problems = append(problems, fmt.Errorf("node %s: %w", node.Name, fmt.Errorf(format, args...)))
		}
		switch other := slices.IndexFunc(all, func(other matched) bool { return other.VM.ID == m.VM.ID }); {
		case errors.Is(err, topology.ErrAmbiguous):
			refuse("%w; say which it is with: %s", err, commands.Kubectl("annotate", "node", node.Name, "--overwrite", csi.AnnotationVMID+"=VMID"))
		case err != nil:
			warnings = append(warnings, fmt.Sprintf("node %s is left as it is: %v", node.Name, strings.ReplaceAll(err.Error(), "\n", "; ")))
		case m.Conflict != nil && noProviderID == nil && region != site.Region:
			refuse("%w: set spec.proxmox.region to that", m.Conflict)
		case m.Conflict != nil:
			refuse("%w: correct that first", m.Conflict)
		case other >= 0:
			refuse("both it and node %s are VM %d: delete the Node that is left over", all[other].node.Name, m.VM.ID)
		default:
			all = append(all, matched{node, m})
		}
	}
	if len(all) == 0 && len(problems) == 0 {
		problems = append(problems, fmt.Errorf("no Node is a VM of this Proxmox; is it the right cluster?\n  %s", strings.Join(warnings, "\n  ")))
	}
	return all, warnings, errors.Join(problems...)
}
