package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/proxmox"
)

// checkOwnerVMIDs looks for a guest on the VMID that the driver gives new disks,
// and on each that a volume's disk has.
func checkOwnerVMIDs(e *examination) {
	if e.driver.err != nil {
		e.blind(fmt.Errorf("the owner of new disks is taken to be VMID %d: %w", e.ownerVMID(), e.driver.err))
	}
	owned := map[int][]string{e.ownerVMID(): nil}
	for _, v := range e.followable() {
		owner := v.handle.Owner()
		r := e.vms[owner]
		// The driver's own VM for a replication job is told by its name.
		if v.handle.Shared() && owner > e.ownerVMID() && r != nil && (e.blind(r.err) || v.isReplicatedBy(r.value)) {
			continue
		}
		owned[owner] = append(owned[owner], v.name())
	}
	delete(owned, 0)
	for vmid, volumes := range owned {
		guest, listed := e.guest(vmid)
		switch {
		case !listed && (e.blind(e.free[vmid].err) || e.free[vmid].value):
		case vmid == e.ownerVMID():
			e.found(e.guestOnOwnerVMID(vmid))
		case !listed:
			e.blind(fmt.Errorf("guest %d owns the disk of %s, and is hidden from the token", vmid, some(volumes)))
		default:
			e.found(e.guestOwningVolumes(guest, volumes))
		}
	}
}

func (s *survey) guestOwningVolumes(guest proxmox.Guest, volumes []string) Finding {
	kind := "qemu"
	if guest.Container {
		kind = "lxc"
	}
	f := Finding{
		Severity: Error, Subject: fmt.Sprint(guest.VMID), Summary: "a guest owns a volume's disk, and destroying the guest can erase it",
		Evidence: []string{
			fmt.Sprintf("guest %d (%s) on %s has the VMID in the disk names of %s", guest.VMID, guest.Name, guest.Host, some(volumes)),
			"the command protects the guest; to part the two, restore a snapshot of each claim to a new claim",
		},
		Mend: hostCommand("pvesh", "set", fmt.Sprintf("/nodes/%s/%s/%d/config", guest.Host, kind, guest.VMID), "--protection", 1),
	}
	if r := s.vms[guest.VMID]; r != nil && r.err == nil && r.value.Protected {
		f.Severity, f.Evidence[1] = Info, "the guest is protected, so Proxmox refuses to destroy it or to remove its disks"
	}
	return f
}

func (e *examination) guestOnOwnerVMID(vmid int) Finding {
	guest, listed := e.guest(vmid)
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
	mend := hostCommand(tool, "clone", vmid, "NEW-VMID", "--full") + " && " + hostCommand("mv", config, fmt.Sprintf("/root/guest-%d.conf", vmid))
	if guest.State != proxmox.Stopped {
		mend = hostCommand(tool, "shutdown", vmid) + " && " + mend
	}
	return Finding{
		Severity: Error, Subject: fmt.Sprint(vmid), Summary: "a guest has the VMID that owns the driver's disks",
		Evidence: slices.Concat([]string{where}, e.driverDisksIn(vmid), []string{
			"never destroy it, restore a backup over it or remove an unused disk from it: each erases disks that its config lists, and a rescan lists all the driver's",
			"the command copies it to another VMID and sets its config aside, which erases no disk; until then, take such lines out of " + config + " only by hand",
		}),
		Mend: mend,
	}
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
