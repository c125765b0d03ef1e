package audit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

var errNoRegion = errors.New("the region is not known, since nothing names it")

// located returns the nodes whose VMs are known, and notes unread ones as a gap.
func (e *examination) located() []*node {
	return slices.DeleteFunc(slices.Clone(e.nodes), func(n *node) bool { return e.blind(n.unknown) || n.vm == nil })
}

func checkTopology(e *examination) {
	if e.region == "" {
		e.blind(errNoRegion)
	}
	for _, n := range e.located() {
		f := Finding{
			Severity: Error, Subject: n.Name, Summary: "the node's labels do not say where it is, so its pods get volumes that cannot be attached",
			node: n, link: LinkNode,
		}
		changed, relabel := map[string]string{}, []string{"label", "--overwrite", "node", n.Name}
		for _, l := range []struct{ usual, override, want string }{
			{csi.LabelRegion, csi.LabelRegionOverride, e.region},
			{csi.LabelZone, csi.LabelZoneOverride, n.vm.Ref.Host},
		} {
			key := l.usual
			if n.Labels[l.override] != "" {
				key = l.override
			}
			if l.want != "" && n.Labels[key] != l.want {
				changed[key] = l.want
				f.Evidence = append(f.Evidence, fmt.Sprintf("%s is %s, and should be %s", key, cmp.Or(n.Labels[key], "not set"), l.want))
				relabel = append(relabel, key+"="+l.want)
			}
		}
		if len(changed) == 0 {
			continue
		}
		f.Evidence = append(f.Evidence, "the node runs in "+describeVM(n.vm))
		f.Mend = e.commands.Kubectl(relabel...)
		if pv := e.lostByLabels(n, changed); pv != nil {
			f.Evidence = append(f.Evidence, fmt.Sprintf("not safe to relabel: PersistentVolume %s requires the present labels, so the node could no longer use it", pv.Name))
			f.Mend = e.commands.Kubectl("describe", "pv", pv.Name)
		} else if n.isProved() && (e.region == "" || e.knowsRegion(n)) {
			f.Repairs = []Repair{{Action: Label, Subject: n.Name, Node: n.Name, Labels: changed}}
		}
		e.found(f)
	}
}

// lostByLabels returns a volume, of any driver, that the node can use now and
// could not with these labels. One whose disk is on another host is no loss.
func (s *survey) lostByLabels(n *node, changed map[string]string) *corev1.PersistentVolume {
	after := *n.Node
	after.Labels = labels.Merge(n.Labels, changed)
	for i := range s.pvs {
		pv := &s.pvs[i]
		if handle, err := csi.HandleOf(pv); err == nil && !s.hostHas(n.vm.Ref.Host, handle) {
			continue
		}
		if admits := nodeAffinity(pv); admits(n.Node) && !admits(&after) {
			return pv
		}
	}
	return nil
}

// knowsRegion reports whether anything but the caller names the region. A
// mistyped one, written to every Node, would leave no volume a place to go.
func (s *survey) knowsRegion(n *node) bool {
	if driver := s.driver.value; driver != nil {
		_, known := driver.Config.Region(s.region)
		return known
	}
	return topology.NodeRegion(n.Node) == s.region || slices.ContainsFunc(s.volumes, func(v *volume) bool { return v.handle.Region == s.region })
}

func checkProviderIDs(e *examination) {
	for _, n := range e.nodes {
		if e.blind(n.unknown) {
			continue
		}
		region, _, err := csi.ParseProviderID(n.Spec.ProviderID)
		source := "its provider ID is " + n.Spec.ProviderID
		if err != nil {
			region, source = e.region, fmt.Sprintf("its annotation %s is %d", csi.AnnotationVMID, n.claimed)
		}
		f := Finding{Severity: Error, Subject: n.Name, node: n, link: LinkVM}
		switch {
		case n.vm == nil && n.claimed != 0:
			f.Summary, f.Evidence = "the node names a VM that does not exist", []string{source, "no VM has its SMBIOS UUID " + n.uuid()}
			f.Mend = e.commands.Kubectl("delete", "node", n.Name)
		case n.vm == nil && n.hasDriver:
			f.Severity, f.Summary = Warning, "the driver runs on the node, but can find no VM for it"
			f.Evidence = []string{"it has no Proxmox provider ID, and no VM has its SMBIOS UUID " + n.uuid()}
			f.Mend = e.annotateCommand(n, "VMID")
		case n.vm == nil, n.claimed == 0, n.claimed == n.vm.Ref.VMID && cmp.Or(e.region, region) == region:
			continue
		default:
			f.Summary, f.Evidence = "the node names another VM than its own, and the driver would attach its disks there", []string{source, "it runs in " + describeVM(n.vm)}
			if f.Mend = e.annotateCommand(n, n.vm.Ref.VMID); err == nil {
				f.Evidence = append(f.Evidence, fmt.Sprintf("a provider ID cannot be changed: give the kubelet %s, and restart it after the command",
					csi.ProviderID(cmp.Or(e.region, region), n.vm.Ref.VMID)))
				f.Evidence = append(f.Evidence, e.lostByDrain(n.Name)...)
				f.Mend = e.commands.Kubectl("drain", n.Name, "--ignore-daemonsets") + " && " + e.commands.Kubectl("delete", "node", n.Name)
			}
		}
		e.found(f)
	}
}

func (e *examination) annotateCommand(n *node, vmid any) string {
	return e.commands.Kubectl("annotate", "--overwrite", "node", n.Name, fmt.Sprint(csi.AnnotationVMID, "=", vmid))
}

// checkVMIdentity applies the cloud controller's own test of whether a Node's VM
// still exists. Without a VMID, the driver looks for a VM by the same test.
func checkVMIdentity(e *examination) {
	for _, n := range e.located() {
		f := Finding{Severity: Warning, Subject: n.Name, Summary: "a Proxmox cloud controller would delete the Node as soon as it is not Ready"}
		switch {
		case n.claimed == 0:
			f.Severity, f.Summary = Error, "the node names no VM, and the driver cannot find it by its name"
		case !strings.HasPrefix(n.Spec.ProviderID, "proxmox"):
			continue
		case e.setup.cloudController != nil:
			f.Severity, f.Summary = Error, "the Proxmox cloud controller will delete the Node as soon as it is not Ready"
		}
		mend := []any{"pvesh", "set", vmAPI(n.vm, "config")}
		if !strings.HasPrefix(n.vm.Name, n.Name) {
			f.Evidence = append(f.Evidence, fmt.Sprintf("the name of %s does not start with the node's", describeVM(n.vm)))
			mend = append(mend, "--name", n.Name)
		}
		// The controller reads a pending UUID as if it were in force.
		if next := n.vm.Next(); next.UUID != n.uuid() {
			f.Evidence = append(f.Evidence, fmt.Sprintf("the SMBIOS UUID of %s is %s, and the node's is %s", describeVM(n.vm), cmp.Or(next.UUID, "not set"), n.uuid()))
			smbios := proxmox.Properties{}
			others, _ := proxmox.ParseProperties(next.Options["smbios1"], "") // If it cannot be read, there is nothing to keep.
			maps.Copy(smbios, others)
			smbios["uuid"] = n.uuid()
			mend = append(mend, "--smbios1", smbios)
		}
		if len(f.Evidence) > 0 {
			f.Mend = hostCommand(mend...)
			e.found(f)
		}
	}
}

func checkControlPlanes(e *examination) {
	byHost, total := map[string][]*node{}, 0
	for _, n := range e.nodes {
		if _, is := n.Labels[controlPlaneRole]; !is {
			continue
		}
		if total++; !e.blind(n.unknown) && n.vm != nil {
			byHost[n.vm.Ref.Host] = append(byHost[n.vm.Ref.Host], n)
		}
	}
	spare := slices.IndexFunc(e.hosts, func(h proxmox.Host) bool { return byHost[h.Name] == nil })
	for host, nodes := range byHost {
		if len(nodes) < 2 {
			continue
		}
		effect := "etcd would keep its quorum without the host"
		if 2*(total-len(nodes)) <= total {
			effect = "etcd would lose its quorum with the host"
		}
		f := Finding{
			Severity: Warning, Subject: host, Summary: fmt.Sprintf("%d of %d control planes share the host", len(nodes), total),
			Evidence: []string{strings.Join(names(nodes), ", ") + " run there", effect},
		}
		target := "NEW-HOST"
		if spare >= 0 {
			target = e.hosts[spare].Name
		} else {
			f.Severity, f.Evidence = Info, append(f.Evidence, "there is no host without one")
		}
		moved := nodes[len(nodes)-1]
		if moved.vm.Ref.VMID == e.ownerVMID() {
			moved = nodes[0] // That one would take the driver's disks off the host.
		}
		f.Mend = hostCommand("pvesh", "create", vmAPI(moved.vm, "migrate"), "--target", target, "--online", 1, "--with-local-disks", 1)
		e.found(f)
	}
}

func names(nodes []*node) []string {
	out := make([]string, len(nodes))
	for i, n := range nodes {
		out[i] = n.Name
	}
	return out
}
