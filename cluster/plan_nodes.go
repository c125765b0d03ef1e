package cluster

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/blang/semver/v4"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

func (p *planner) planNode(n *node, d nodeDiff) {
	if n.vm != nil && n.vm.marker.Region != p.file.Proxmox.Region {
		p.refuse("spec.proxmox.region", "the cluster was made in region %s, which its provider IDs and volumes name: it cannot change", n.vm.marker.Region)
	}
	switch {
	case n.unread != nil:
		p.warn("%s is left as it is, because its host %s is offline", n.name(), n.host)
	case n.vm == nil:
		p.planCreate(n)
	case n.want == nil:
		p.planDelete(n)
	case d.replace != "":
		p.planReplace(n, d.replace)
	case n.at(marker.New):
		p.checkAddressFree(n)
		p.step(change.Step{Action: change.Create, Kind: change.Node, Name: n.name(), Summary: "finish bringing up " + n.vm.String()})
	default:
		p.planUpdate(n, d)
	}
}

func (p *planner) planCreate(n *node) {
	p.checkVacant(n)
	summary := p.describeNew(n)
	if n.kube != nil || memberOf(p.members, n) != nil {
		summary += "; its old VM is gone"
	}
	p.step(change.Step{Action: change.Create, Kind: change.Node, Name: n.name(), Summary: summary})
}

func (p *planner) describeNew(n *node) string {
	role := "worker"
	if n.want.Role == spec.ControlPlane {
		role = "control plane"
	}
	var disks []string
	for _, disk := range n.want.Disks {
		disks = append(disks, fmt.Sprintf("%s on %s", spec.Size(disk.Size), disk.Storage))
	}
	return fmt.Sprintf("%s on %s: %d vCPU, %s, %s, %s", role, p.destinations[n.id], n.want.CPU, spec.Size(n.want.Memory), strings.Join(disks, " + "), describeNetwork(n.want))
}

// checkVacant makes sure that nothing else is, or passes for, a node that is to be made.
func (p *planner) checkVacant(n *node) {
	for _, read := range p.foreign {
		for _, nic := range read.NICs {
			if slices.ContainsFunc(n.want.NICs, func(want spec.NIC) bool { return strings.EqualFold(want.MAC, nic.MAC) }) {
				p.refuseImpostor(n, read)
			}
		}
	}
	if n.vm == nil && n.ready() {
		if _, ours := csi.NodeVMID(n.kube); !ours {
			p.refuse(n.want.Field, "Kubernetes has a Ready Node %s that is no VM of this cluster: give the new node another name", n.name())
		}
	}
	if old := find(p.nodes, func(old *node) bool { return old != n && old.vm != nil && old.name() == n.want.Name }); old != nil {
		p.refuse(n.want.Field, "%s would take the name that %s still has: free it in one apply, and add the node in the next", n.want.Name, old.vm)
	}
	p.checkAddressFree(n)
}

// checkAddressFree refuses to hand an address on, since nodes change one at a time.
func (p *planner) checkAddressFree(n *node) {
	holds := func(other *node) bool {
		return other != n && other.vm != nil && other.address != n.address && slices.Contains(staticAddresses(n), other.address)
	}
	if holder := find(p.nodes, holds); holder != nil {
		p.refuse(n.want.Field, "%s would take the address %s, which %s still has: use addresses that no node has, or free it in an apply of its own",
			n.want.Name, holder.address, holder.name())
	}
}

func (p *planner) refuseImpostor(n *node, read *proxmox.VM) {
	advice := "delete that VM, or change its MAC address"
	// Its cidata shows that it is the node, and that somebody has rewritten its notes.
	if iso, ours := p.parseCidata(media(read, cidataSlot)); ours && iso.vmid == read.Ref.VMID {
		m := p.newMarker(n.want, read.Ref.VMID, read.UUID)
		m.Stage = marker.Joined
		lines := strings.Split(m.Describe(""), "\n")
		advice = "if it is that node, put this line back in its notes: " + lines[len(lines)-1]
	}
	p.refuse("", "%s has the MAC address of %s but not its marker: %s", read.Ref, n.want.Name, advice)
}

func (p *planner) planDelete(n *node) {
	p.checkDeletion(n, "the file no longer has that node")
	p.step(change.Step{Action: change.Delete, Kind: change.Node, Name: n.name(), Summary: n.vm.String() + ", with " + ownDisks(n.vm)})
}

func (p *planner) planReplace(n *node, reason string) {
	p.checkDeletion(n, reason)
	p.checkVacant(n)
	p.step(change.Step{
		Action: change.Replace, Kind: change.Node, Name: n.name(),
		Summary: fmt.Sprintf("%s: deletes %s, with %s, and makes a %s", reason, n.vm, ownDisks(n.vm), p.describeNew(n)),
	})
}

func ownDisks(v *vm) string {
	var disks []string
	for _, disk := range v.Disks {
		if !disk.CDROM && disk.Volume.Owner() == v.Ref.VMID {
			disks = append(disks, string(disk.Volume))
		}
	}
	return "its disks (" + list(disks) + ")"
}

func (p *planner) planUpdate(n *node, d nodeDiff) {
	for _, warning := range d.vm.warnings {
		p.warn("%s", warning)
	}
	p.checkAddressFree(n)
	p.checkClusterNetwork(d)
	step := change.Step{Action: change.Update, Kind: change.Node, Name: n.name(), Fields: d.fields, Reboots: d.reboots() || d.unseen}
	switch {
	case !n.running:
		step.Fields = append(step.Fields, change.Field{Path: "vm.power", From: "stopped", To: "running"})
		// Its machine config can be read only once it runs.
		step.Summary, step.Reboots = "start it, then bring it in line with the file", d.unseen
	case n.talos.State == talos.Maintenance:
		p.warn("%s has lost its machine config; run: %s", n.name(), p.opts.Commands.Plugin("node replace", n.name()))
		return
	case n.talos.State != talos.Configured:
		p.warn("%s does not answer, so it cannot be compared with the file: %s", n.name(), n.talos.Reason)
		if d.unseen {
			step.Summary = "wait for it, then bring it in line with the file"
		}
	case d.upgrade:
		p.checkTalosUpgrade(n)
		if n.controlPlane() && len(p.file.ControlPlanes()) == 2 {
			p.refuse("spec.talos.version", "Talos does not upgrade one of two control planes, since etcd would stop: add a third, or go down to one")
		}
	}
	if p.mustRegister(n) {
		step.Summary, step.Reboots = "reboot it, so that it registers again: "+n.registered().Error(), true
	} else if d.unconfirmed && len(step.Fields) == 0 {
		step.Summary = "wait for it to be healthy with the config that it has"
	}
	if len(step.Fields) == 0 && step.Summary == "" {
		return
	}
	if members := len(controlPlanes(p.nodes)); step.Reboots && n.controlPlane() && members < 3 {
		p.warn("with %s, the Kubernetes API is down while one reboots", words.Count(members, "control plane"))
	}
	p.step(step)
}

// mustRegister reports whether a node that runs well lacks its own Node. A
// kubelet registers only as it starts, and a provider ID cannot be changed.
func (o *observation) mustRegister(n *node) bool {
	return o.kubeErr == nil && n.talos.Healthy() == nil && (n.kube == nil || n.misregistered())
}

func (p *planner) checkTalosUpgrade(n *node) {
	version := p.file.Talos.Version.String()
	if err := talos.CheckUpgrade(n.talos.Image.Version, version); err != nil {
		p.refuse("spec.talos.version", "%v", err)
	} else if err := talos.CheckVersions(version, n.talos.Config.Kubernetes().Kubelet); err != nil {
		p.refuse("spec.talos.version", "Talos is upgraded first, but %v: upgrade Kubernetes in an apply of its own", err)
	}
}

// checkJoiningTalos holds a new node to the versions that the cluster could be
// upgraded to. It goes by the oldest control plane, so that one which a failed
// upgrade left ahead of the rest can be replaced at their version.
func (p *planner) checkJoiningTalos() {
	planes := filter(controlPlanes(p.nodes), func(n *node) bool { return n.talos.EtcdData && isConfigured(n) })
	if len(planes) == 0 {
		return
	}
	version := func(n *node) semver.Version {
		parsed, _ := semver.ParseTolerant(n.talos.Image.Version)
		return parsed
	}
	oldest := slices.MinFunc(planes, func(a, b *node) int { return version(a).Compare(version(b)) })
	if oldest.talos.Image.Version != p.file.Talos.Version.String() {
		p.checkTalosUpgrade(oldest)
	}
}

// checkClusterNetwork looks for edits that Talos takes at once, and that the
// running pods and Services do not follow.
func (p *planner) checkClusterNetwork(d nodeDiff) {
	primary := func(subnets string) string { return strings.Split(strings.Trim(subnets, "[]"), ", ")[0] }
	for _, f := range filter(d.fields, func(f change.Field) bool { return !f.Drift }) {
		switch f.Path {
		case "cluster.network.podSubnets", "cluster.network.serviceSubnets":
			field := "spec.kubernetes." + strings.TrimPrefix(f.Path, "cluster.network.")
			if primary(f.From) != primary(f.To) {
				p.refuse(field, "the first must stay %s, since the cluster's Nodes and Services cannot move", primary(f.From))
			} else {
				p.warn("%v", p.file.Problem(field, "the Nodes and Services that exist keep the subnets that they have, until they are made again"))
			}
		case "cluster.controlPlane.endpoint":
			p.warn("the endpoint is also the issuer of service account tokens, so running pods lose access to the API until their tokens are renewed: " +
				"restart them afterwards, and print a new kubeconfig")
		}
	}
}

// planLeftovers clears away what runs that were cut short left behind.
func (p *planner) planLeftovers() {
	for _, twin := range p.twins {
		p.step(change.Step{Action: change.Delete, Kind: change.Node, Name: twinName(twin), Summary: "a second " + twin.marker.Node + " that never started"})
	}
	for _, iso := range p.staleCidata(p.observation) {
		p.step(change.Step{Action: change.Delete, Kind: change.Image, Name: iso.String(), Summary: "no VM uses it"})
	}
}

func twinName(twin *vm) string { return "VM " + strconv.Itoa(twin.Ref.VMID) }
