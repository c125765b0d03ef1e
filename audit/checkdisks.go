package audit

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot"
)

// deletePatience is how long the driver may take to delete a released volume.
const deletePatience = 5 * time.Minute

// isBeingDeleted recognises a volume whose disk may rightly be gone already.
func (v *volume) isBeingDeleted() bool {
	return v.pv.Status.Phase == corev1.VolumeReleased && v.pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

func checkDisksExist(e *examination) {
	for _, v := range e.volumes {
		// A restore renames disks, and has its own finding if it stopped halfway.
		restoring := slices.ContainsFunc(e.operations.value, func(op snapshot.Operation) bool { return op.Namespace+"/"+op.Claim == v.name() })
		if e.blind(v.diskUnknown) || v.disk != nil || v.isBeingDeleted() || restoring {
			continue
		}
		evidence := fmt.Sprintf("storage %s does not list %s", v.handle.Storage, v.handle.Disk)
		if _, ok := e.storage(v.handle.Storage); !ok {
			evidence = "Proxmox has no storage " + v.handle.Storage
		} else if !v.handle.Shared() {
			evidence += " on " + v.handle.Zone
		}
		mend := command("kubectl", "delete", "pv", v.pv.Name)
		if v.claim != nil {
			mend = command("kubectl", "pve", "restore", "-n", v.claim.Namespace, v.claim.Name, "--latest", "--to", "NEW-CLAIM")
		}
		e.found(Finding{
			Severity: Error, Subject: v.name(), Summary: "the volume's disk is missing",
			Evidence: []string{fmt.Sprintf("PersistentVolume %s has the handle %s", v.pv.Name, v.handle), evidence},
			Mend:     mend, volume: v, link: LinkDisk,
		})
	}
}

func checkReleased(e *examination) {
	for _, v := range e.volumes {
		status := v.pv.Status
		recent := status.LastPhaseTransitionTime != nil && e.now.Sub(status.LastPhaseTransitionTime.Time) < deletePatience
		if status.Phase != corev1.VolumeReleased && status.Phase != corev1.VolumeFailed || v.isBeingDeleted() && recent {
			continue
		}
		evidence := []string{fmt.Sprintf("it is %s, with the reclaim policy %s and the disk %s", status.Phase, v.pv.Spec.PersistentVolumeReclaimPolicy, v.id())}
		if ref := v.pv.Spec.ClaimRef; ref != nil {
			evidence = append(evidence, fmt.Sprintf("its claim was %s/%s; the command offers it to a new claim of that name", ref.Namespace, ref.Name))
		}
		e.found(Finding{
			Severity: Warning, Subject: v.pv.Name, Summary: "the volume has lost its claim, and keeps its disk", Evidence: evidence,
			Mend: command("kubectl", "patch", "pv", v.pv.Name, "-p", `{"spec":{"claimRef":{"uid":null,"resourceVersion":null}}}`),
		})
	}
}

func checkStrayDisks(e *examination) {
	known := map[diskKey]bool{}
	for _, v := range e.volumes {
		known[e.keyOf(v.handle.Zone, v.id())] = true
	}
	for _, h := range e.strays {
		known[e.keyOf(h.vm.Ref.Host, h.disk.Volume)] = true
	}
	// The driver makes the disk before the PV, and names it after the claim.
	provisioning := map[string]bool{}
	for _, claim := range e.claims {
		provisioning["pvc-"+string(claim.UID)] = claim.Status.Phase == corev1.ClaimPending
	}
	inVM := map[diskKey]string{}
	for _, vm := range e.readVMs() {
		for _, disk := range vm.Disks {
			inVM[e.keyOf(vm.Ref.Host, disk.Volume)] = describeVM(vm)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.namedStorages())) {
		e.blind(e.seesDisks(name, e.ownerVMID()))
	}
	for _, storage := range e.driverStorages() {
		for _, at := range e.places(storage) {
			e.blind(e.listings[at].err)
			for _, disk := range e.listings[at].value {
				key := e.keyOf(at.host, disk.ID)
				handle := csi.Handle{Storage: at.storage, Disk: disk.ID.Name()}
				if e.namedLikeDrivers(disk.ID) && !known[key] && !known[diskKey{"", disk.ID}] && !provisioning[handle.PVName()] && !e.isOwnersOwn(disk.ID) {
					e.found(strayDisk(at, disk, inVM[key]))
				}
			}
		}
	}
}

// isOwnersOwn recognises a disk of a VM that sits on the driver's owner VMID.
func (s *survey) isOwnersOwn(id proxmox.VolumeID) bool {
	r := s.vms[id.Owner()]
	if r == nil || r.err != nil || strings.Contains(id.Name(), "-pvc-") {
		return false
	}
	_, held := r.value.SlotOf(id)
	return held
}

func strayDisk(at place, disk proxmox.Volume, vm string) Finding {
	use := "no VM that the token sees has it"
	if vm != "" {
		use = vm + " has it"
	}
	return Finding{
		Severity: Info, Subject: at.host + "/" + string(disk.ID), Summary: "the disk is named like the driver's, but no volume here has it",
		Evidence: []string{gibibytes(disk.Size) + "; " + use, "it may be another cluster's, so ask each cluster on this Proxmox before you erase it"},
		Mend:     command("kubectl", "--context", "OTHER-CLUSTER", "pve", "volumes", "-A", "-o", "wide") + " | " + command("grep", "-F", disk.ID.Name()),
	}
}

func checkBootDisks(e *examination) {
	for _, n := range e.nodes {
		if e.blind(n.unknown) || n.vm == nil {
			continue
		}
		var disks []proxmox.Disk
		for _, slot := range n.vm.BootOrder {
			if disk, ok := n.vm.Disk(slot); ok && !disk.CDROM {
				disks = append(disks, disk)
			}
		}
		i := slices.IndexFunc(disks, func(d proxmox.Disk) bool { _, ok := csi.ParseSlot(d.Slot); return ok })
		if i < 0 {
			continue
		}
		h := holder{n.vm, disks[i]}
		others := slices.DeleteFunc(slices.Clone(n.vm.BootOrder), func(slot string) bool { return slot == h.disk.Slot })
		f := Finding{
			Severity: Warning, Subject: n.Name, Summary: "the VM boots from a slot that is the driver's to fill",
			Evidence: []string{fmt.Sprintf("%s holds %s, and the boot order is %s", h, h.disk.Volume, strings.Join(n.vm.BootOrder, ";"))},
			Mend:     command("pvesh", "set", vmAPI(n.vm, "config"), "--boot", "order="+strings.Join(others, ";")),
		}
		if i == 0 && !e.namedLikeDrivers(h.disk.Volume) {
			target := "scsi0"
			if _, taken := n.vm.Disk(target); taken {
				target = "scsi30"
			}
			f.Evidence = append(f.Evidence, "drain the node and shut the VM down before moving the disk")
			f.Mend = h.unlinkCommand() + " && " + command("pvesh", "set", vmAPI(n.vm, "config"),
				"--"+target, h.disk, "--boot", "order="+strings.Join(append([]string{target}, others...), ";"))
		}
		e.found(f)
	}
}

func checkOwnerVMID(e *examination) {
	vmid := e.ownerVMID()
	if e.driver.err != nil {
		e.blind(fmt.Errorf("only VMID %d was checked: %w", vmid, e.driver.err))
	}
	guest, listed := e.guest(vmid)
	if !listed && (e.blind(e.free[vmid].err) || e.free[vmid].value) {
		return
	}
	tool, config := "qm", fmt.Sprintf("/etc/pve/qemu-server/%d.conf", vmid)
	if guest.Container {
		tool, config = "pct", fmt.Sprintf("/etc/pve/lxc/%d.conf", vmid)
	}
	where := fmt.Sprintf("guest %d (%s) is on %s; run the command there", vmid, guest.Name, guest.Host)
	if !listed {
		where = "a guest that is hidden from the token has it; run the command on its host, with pct and /etc/pve/lxc if it is a container"
	}
	// No destroy is safe, whatever the config lists now: Proxmox frees every disk of
	// the VMID that is in it, and a rescan can add the driver's at any moment.
	mend := command(tool, "clone", vmid, "NEW-VMID", "--full") + " && " + command("mv", config, fmt.Sprintf("/root/guest-%d.conf", vmid))
	if guest.State != proxmox.Stopped {
		mend = command(tool, "shutdown", vmid) + " && " + mend
	}
	e.found(Finding{
		Severity: Error, Subject: fmt.Sprint(vmid), Summary: "a guest has the VMID that owns the driver's disks",
		Evidence: slices.Concat([]string{where}, e.driverDisksIn(vmid), []string{
			"never destroy it, restore a backup over it or remove an unused disk from it: each erases disks that its config lists, and a rescan lists all the driver's",
			"the command copies it to another VMID and sets its config aside, which erases no disk; until then, take such lines out of " + config + " only by hand",
		}),
		Mend: mend,
	})
}

// driverDisksIn names the slots, unused ones too, in which a VM has a disk of the
// driver's that Proxmox takes for the VM's own.
func (s *survey) driverDisksIn(vmid int) []string {
	r := s.vms[vmid]
	if r == nil || r.err != nil {
		return []string{"its config was not read, and may list the driver's disks"}
	}
	var slots []string
	for _, disk := range r.value.Disks {
		key := s.keyOf(r.value.Ref.Host, disk.Volume)
		i := slices.IndexFunc(s.volumes, func(v *volume) bool { return v.outside == nil && s.keyOf(v.handle.Zone, v.id()) == key })
		switch {
		case disk.Volume.Owner() != vmid:
		case i >= 0:
			slots = append(slots, fmt.Sprintf("%s is %s, the disk of %s", disk.Slot, disk.Volume, s.volumes[i].name()))
		case strings.Contains(disk.Volume.Name(), "-pvc-"):
			slots = append(slots, fmt.Sprintf("%s is %s, which may be another cluster's volume", disk.Slot, disk.Volume))
		}
	}
	return slots
}
