package plan

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/guard"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

func (p *planner) planNode(n *state.Node, d state.Diff) {
	if n.VM != nil && n.VM.Marker.Region != p.file.Proxmox.Region {
		p.Refuse("spec.proxmox.region", "the cluster was made in region %s, which its provider IDs and volumes name: it cannot change", n.VM.Marker.Region)
	}
	switch {
	case n.KeptOff():
		p.warnOfMaintenance(n, d)
	case n.Unread != nil:
		p.Warn("%s is left as it is, because its host %s is offline", n.Name(), n.Host)
	case n.VM == nil:
		p.planCreate(n)
	case n.Want == nil:
		p.planDelete(n)
	case d.Replace != "":
		p.planReplace(n, d.Replace)
	case n.At(marker.New):
		p.checkAddressFree(n)
		p.step(change.Step{Action: change.Create, Kind: change.Node, Name: n.Name(), Summary: "finish bringing up " + n.VM.String() + describeExtras(n)})
	default:
		p.planUpdate(n, d)
	}
}

func (p *planner) planCreate(n *state.Node) {
	p.checkVacant(n)
	summary := p.describeNew(n)
	if n.Kube != nil || state.MemberOf(p.Members, n) != nil {
		summary += "; its old VM is gone"
	}
	summary += describeExtras(n)
	p.step(change.Step{Action: change.Create, Kind: change.Node, Name: n.Name(), Summary: summary})
}

func (p *planner) describeNew(n *state.Node) string {
	role := "worker"
	if n.Want.Role == spec.ControlPlane {
		role = "control plane"
	}
	var disks []string
	for _, disk := range n.Want.Disks {
		disks = append(disks, fmt.Sprintf("%s on %s", spec.Size(disk.Size), disk.Storage))
	}
	summary := fmt.Sprintf("%s on %s: %d vCPU, %s, %s, %s", role, p.plan.Hosts[n.ID], n.Want.CPU, spec.Size(n.Want.Memory), strings.Join(disks, " + "), desired.DescribeNetwork(n.Want))
	if version := n.Want.Talos.Version; version != p.file.Talos.Version {
		summary += ", Talos " + version.String()
	}
	if pool := n.Want.ResourcePool; pool != "" {
		summary += ", in pool " + pool
	}
	return summary
}

// checkVacant makes sure that nothing else is, or passes for, a node that is to be made.
func (p *planner) checkVacant(n *state.Node) {
	p.checkVMOptions(n, "", p.want.VMSettings(n.Want))
	p.checkLeases(n)
	for _, read := range p.Foreign {
		for _, nic := range read.NICs {
			if slices.ContainsFunc(n.Want.NICs, func(want spec.NIC) bool { return strings.EqualFold(want.MAC, nic.MAC) }) {
				p.refuseUnmarked(n, read)
			}
		}
	}
	if n.VM == nil && n.Ready() {
		if _, ours := csi.NodeVMID(n.Kube); !ours {
			p.Refuse(n.Want.Field, "Kubernetes has a Ready Node %s that is no VM of this cluster: give the new node another name", n.Name())
		}
	}
	if old := lists.Find(p.Nodes, func(old *state.Node) bool { return old != n && old.VM != nil && old.Name() == n.Want.Name }); old != nil {
		p.Refuse(n.Want.Field, "%s would take the name that %s still has: free it in one apply, and add the node in the next", n.Want.Name, old.VM)
	}
	p.checkAddressFree(n)
}

// checkAddressFree refuses to hand an address on, since nodes change one at a time.
func (p *planner) checkAddressFree(n *state.Node) {
	holds := func(other *state.Node) bool {
		return other != n && other.VM != nil && other.Address != n.Address && slices.Contains(state.StaticAddresses(n), other.Address)
	}
	if holder := lists.Find(p.Nodes, holds); holder != nil {
		p.Refuse(n.Want.Field, "%s would take the address %s, which %s still has: use addresses that no node has, or free it in an apply of its own",
			n.Want.Name, holder.Address, holder.Name())
	}
}

func (p *planner) refuseUnmarked(n *state.Node, read *proxmox.VM) {
	advice := "if it runs that node, run " + p.want.Commands.Plugin("adopt") + "; if not, delete that VM, or change its MAC address"
	// Its cidata shows that it is the node, and that somebody has rewritten its notes.
	if iso, ours := p.want.ParseCidata(state.Media(read, state.CidataSlot)); ours && iso.VMID == read.Ref.VMID {
		m := p.want.NewMarker(n.Want, read.Ref.VMID, read.UUID)
		m.Stage = marker.Joined
		lines := strings.Split(m.Describe(""), "\n")
		advice = "if it is that node, put this line back in its notes: " + lines[len(lines)-1]
	}
	p.Refuse("", "%s has the MAC address of %s but not its marker: %s", read.Ref, n.Want.Name, advice)
}

func (p *planner) planDelete(n *state.Node) {
	p.checkDeletion(n, "the file no longer has that node")
	p.step(change.Step{Action: change.Delete, Kind: change.Node, Name: n.Name(), Summary: n.VM.String() + ", with " + ownDisks(n.VM)})
}

func (p *planner) planReplace(n *state.Node, reason string) {
	p.checkDeletion(n, reason)
	p.checkVacant(n)
	p.step(change.Step{
		Action: change.Replace, Kind: change.Node, Name: n.Name(),
		Summary: fmt.Sprintf("%s: deletes %s, with %s, and makes a %s", reason, n.VM, ownDisks(n.VM), p.describeNew(n)) + describeExtras(n),
	})
	if lost := slices.Concat(n.Extras.Lost, setByHand(n), ownLinkSettings(n)); len(lost) > 0 {
		p.Warn("the new VM of %s does not get from the old one: %s", n.Name(), strings.Join(lost, "; "))
	}
}

func describeExtras(n *state.Node) string {
	if kept := n.Extras.Kept(); len(kept) > 0 {
		return "; it gets the old VM's " + words.List(kept, "and")
	}
	return ""
}

// madeByOthers matches the options that Proxmox, the driver and kubepve keep without the file's saying so.
var madeByOthers = regexp.MustCompile(`^(description|lock|meta|parent|smbios1|vmgenid|ide0|ide2|(scsi|unused)\d+)$`)

// setByHand describes what somebody added to a node's VM, and the file does not have.
func setByHand(n *state.Node) (added []string) {
	for _, key := range slices.Sorted(maps.Keys(n.VM.Options)) {
		if n.VM.Marker.Settings[key] == "" && n.Want.VMOptions[key] == "" && !madeByOthers.MatchString(key) && (n.Adopted() == nil || !adopted.Incidental(n.VM.VM, key)) {
			added = append(added, "the option "+key+", which the file does not have")
		}
	}
	if n.VM.Notes != "" && n.Want.Description == "" {
		added = append(added, "its notes")
	}
	if n.VM.Options["parent"] != "" {
		added = append(added, "its VM snapshots")
	}
	return added
}

// checkDeletion guards every step that deletes a node's VM.
func (p *planner) checkDeletion(n *state.Node, reason string) {
	p.warnOfLock(n)
	p.Add(guard.Deletable(n.VM))
	p.Add(guard.OwnsNoVolume(n.VM, p.Volumes))
	if data := guard.OwnData(n, p.Volumes); len(data) > 0 && !slices.Contains(p.in.EraseDisks, n.Name()) {
		p.Add(&guard.EraseError{Node: n.Name(), Reason: reason, Data: data, Requested: p.evacuating != ""})
	}
}

func (p *planner) warnOfLock(n *state.Node) {
	if n.VM.Lock != "" {
		p.Warn("%s (%s) is locked in Proxmox (%s), and nothing is done to it until that ends", n.VM, n.Name(), n.VM.Lock)
	}
}

func ownDisks(v *state.VM) string {
	var disks []string
	for _, disk := range v.Disks {
		if !disk.CDROM && disk.Volume.Owner() == v.Ref.VMID {
			disks = append(disks, string(disk.Volume))
		}
	}
	return "its disks (" + state.List(disks) + ")"
}

func (p *planner) planUpdate(n *state.Node, d state.Diff) {
	for _, warning := range d.VM.Warnings {
		p.Warn("%s", warning)
	}
	p.checkAddressFree(n)
	p.checkClusterNetwork(n, d)
	if d.NeedsNewVM != "" {
		p.Refuse(n.Want.Field, "%s was adopted with %s of its own, and only a new VM takes those from the file: undo that edit, or run: %s",
			n.Name(), d.NeedsNewVM, p.want.Commands.Plugin("node replace", n.Name()))
	}
	if d.Changes.NeedsBlankDisk() {
		p.Warn("%s keeps its system partitions as they were made; to have the new settings count, run: %s", n.Name(), p.want.Commands.Plugin("node replace", n.Name()))
	}
	step := change.Step{Action: change.Update, Kind: change.Node, Name: n.Name(), Fields: d.Fields, Reboots: d.Reboots() || d.Unseen}
	switch {
	case !n.Running:
		step.Fields = append(step.Fields, powersOn)
		// Its machine config can be read only once it runs.
		step.Summary, step.Reboots = "start it, then bring it in line with the file", d.Unseen
	case n.Talos.State == talos.Maintenance:
		p.Warn("%s has lost its machine config; run: %s", n.Name(), p.want.Commands.Plugin("node replace", n.Name()))
		return
	case n.Talos.State != talos.Configured:
		p.Warn("%s does not answer, so it cannot be compared with the file: %s", n.Name(), n.Talos.Reason)
		if d.Unseen {
			step.Summary = "wait for it, then bring it in line with the file"
		}
	case d.Upgrade || d.Reinstall:
		p.checkTalosUpgrade(n, n.Want)
		if n.ControlPlane() && len(p.file.ControlPlanes()) == 2 {
			p.Refuse(n.Want.VersionField, "Talos does not upgrade or reinstall one of two control planes, since etcd would stop: add a third, or go down to one")
		}
	}
	if p.MustRegister(n) {
		step.Summary, step.Reboots = "reboot it, so that it registers again: "+n.Registered().Error(), true
		if !d.VM.Repairs {
			step.Fields = slices.Concat(step.Fields, bootOrderChange(n))
		}
	} else if d.Unconfirmed && len(step.Fields) == 0 {
		step.Summary = "wait for it to be healthy with the config that it has"
	}
	if len(step.Fields) == 0 && step.Summary == "" {
		return
	}
	p.warnOfLock(n)
	p.checkVMOptions(n, n.Host, d.VM.Set)
	if members := len(state.ControlPlanes(p.Nodes)); step.Reboots && n.ControlPlane() && members < 3 {
		p.Warn("with %s, the Kubernetes API is down while one reboots", words.Count(members, "control plane"))
	}
	p.step(step)
}

// planLeftovers clears away what runs that were cut short left behind.
func (p *planner) planLeftovers() {
	for _, twin := range p.Twins {
		p.step(change.Step{Action: change.Delete, Kind: change.Node, Name: twin.TwinName(), Summary: "a second " + twin.Marker.Node + " that never started"})
	}
	for _, iso := range p.want.StaleCidata(&p.Cluster) {
		p.step(change.Step{Action: change.Delete, Kind: change.Image, Name: iso.String(), Summary: "no VM uses it"})
	}
}
