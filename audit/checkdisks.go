package audit

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot"
)

func checkDisksExist(e *examination) {
	for _, v := range e.volumes {
		// A restore renames disks, and has its own finding if it stopped halfway.
		if e.blind(v.diskUnknown) || v.disk != nil || v.isBeingDeleted() || e.hasOperation(v) {
			continue
		}
		evidence := fmt.Sprintf("storage %s does not list %s", v.handle.Storage, v.handle.Disk)
		if _, ok := e.storage(v.handle.Storage); !ok {
			evidence = "Proxmox has no storage " + v.handle.Storage
		} else if !v.handle.Shared() {
			evidence += " on " + v.handle.Zone
		}
		mend := e.commands.Kubectl("delete", "pv", v.pv.Name)
		if v.claim != nil {
			mend = e.commands.Plugin("restore", "-n", v.claim.Namespace, v.claim.Name, "--latest", "--to", v.claim.Name+"-restored")
			if b := v.newestBackup(); b != nil && (v.newest == nil || b.Created.After(v.newest.Created)) {
				mend = e.commands.Plugin("restore", "-n", v.claim.Namespace, v.claim.Name, "--backup", b.Name, "--to", v.claim.Name+"-restored")
			}
		}
		e.found(Finding{
			Severity: Error, Subject: v.name(), Summary: "the volume's disk is missing",
			Evidence: []string{fmt.Sprintf("PersistentVolume %s has the handle %s", v.pv.Name, v.handle), evidence},
			Mend:     mend, volume: v, link: LinkDisk,
		})
	}
}

func (e *examination) hasOperation(v *volume) bool {
	return slices.ContainsFunc(e.operations.value, func(op snapshot.Operation) bool { return op.Namespace+"/"+op.Claim == v.name() })
}

func checkStrayDisks(e *examination) {
	known, claimed := map[diskKey]bool{}, map[string]*volume{}
	for _, v := range e.volumes {
		// An unfinished move has a finding of its own.
		if v.claim != nil && !e.hasOperation(v) {
			claimed[csi.BeforeMoves(v.pv.Name)] = v
		}
		known[e.keyOf(v.handle.Zone, v.id())] = true
	}
	// These have a finding as ghosts.
	ghosts := map[diskKey]bool{}
	for _, h := range e.strays {
		ghosts[e.keyOf(h.vm.Ref.Host, h.disk.Volume)] = true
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
				if known[key] || known[diskKey{"", disk.ID}] {
					continue
				}
				pv := (csi.Handle{Disk: disk.ID.Name()}).PVName()
				if v, name := claimed[pv], movedName.FindString(path.Base(disk.ID.Name())); v != nil && name != "" {
					e.found(e.movedDisk(v, at, disk, name))
				} else if isVolumeName(pv) && !provisioning[pv] && !ghosts[key] {
					e.found(e.strayDisk(at, disk, inVM[key]))
				}
			}
		}
	}
}

var (
	volumeName = regexp.MustCompile(`^pvc-[a-z0-9-]+$`)
	copyName   = regexp.MustCompile(`^pvc-[0-9a-f-]{36}.`)
	movedName  = regexp.MustCompile(`pvc-[a-z0-9-]+-move-[a-z2-7]{6}`)
)

// isVolumeName reports whether the driver would give a volume this name. Other
// disks of its VMID are somebody's copies: its own VolumeSnapshots
// ("snapshot-UID"), or a volume's name with a suffix ("pvc-UID_snap_DATE").
func isVolumeName(name string) bool {
	return volumeName.MatchString(name) && !copyName.MatchString(name)
}

func (e *examination) strayDisk(at place, disk proxmox.Volume, vm string) Finding {
	evidence := []string{words.Size(disk.Size) + "; " + cmp.Or(vm, "no VM that the token sees") + " has it"}
	isCopy := func(s snapshot.Snapshot) bool {
		return s.Storage == at.storage && strings.HasSuffix(s.Handle, "/"+disk.ID.Name())
	}
	named := func(copies string, s snapshot.Snapshot) string {
		return fmt.Sprintf("it has %s, taken of claim %s/%s; to get that back: %s", copies, s.Namespace, s.Claim, e.commands.Plugin("recover", "-n", s.Namespace, s.Claim))
	}
	if i := slices.IndexFunc(e.snapshots.value, isCopy); i >= 0 {
		evidence = append(evidence, named("snapshots", e.snapshots.value[i]))
	} else if i := slices.IndexFunc(e.backups.value, func(b snapshot.Backup) bool { return isCopy(b.Snapshot) }); i >= 0 {
		evidence = append(evidence, named("backups", e.backups.value[i].Snapshot))
	} else if vm == "" {
		evidence = append(evidence, "if an earlier cluster took snapshots or backups of it, this finds them: "+e.commands.Plugin("recover", "-A", "--dry-run"))
	}
	other := cmdline.Builder{KubectlFlags: e.commands.OtherClusterFlags}
	const columns = "custom-columns=VOLUME:.metadata.name,NAMESPACE:.spec.claimRef.namespace,CLAIM:.spec.claimRef.name,HANDLE:.spec.csi.volumeHandle"
	return Finding{
		Severity: Info, Subject: at.host + "/" + string(disk.ID), Summary: "the disk is named like the driver's, but no volume here has it",
		Evidence: append(evidence, "it may be another cluster's volume, or the only copy of a deleted claim's data; the command asks another cluster"),
		Mend:     other.Kubectl("get", "pv", "--context", "OTHER-CLUSTER", "-o", columns) + " | " + cmdline.Join("grep", "-F", disk.ID.Name()),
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
			Mend:     hostCommand("pvesh", "set", vmAPI(n.vm, "config"), "--boot", "order="+strings.Join(others, ";")),
		}
		if i == 0 && !e.namedLikeDrivers(h.disk.Volume) {
			target := "scsi0"
			if _, taken := n.vm.Disk(target); taken {
				target = "scsi30"
			}
			f.Evidence = append(f.Evidence, "drain the node and shut the VM down before moving the disk")
			f.Mend = h.unlinkCommand() + " && " + hostCommand("pvesh", "set", vmAPI(n.vm, "config"),
				"--"+target, h.disk, "--boot", "order="+strings.Join(append([]string{target}, others...), ";"))
		}
		e.found(f)
	}
}

// movedDisk is for a disk that a move made for a claim which does not have it. The mend
// gives it a Released volume of a name, as a move's abort would.
func (e *examination) movedDisk(v *volume, at place, disk proxmox.Volume, name string) Finding {
	handle := csi.Handle{Region: v.handle.Region, Zone: e.keyOf(at.host, disk.ID).host, Storage: at.storage, Disk: disk.ID.Name()}
	in := func(key, value string) string {
		return fmt.Sprintf(`{"key":%q,"operator":"In","values":[%q]}`, key, value)
	}
	terms := in(csi.LabelRegion, handle.Region)
	if !handle.Shared() {
		terms += "," + in(csi.LabelZone, handle.Zone)
	}
	patch := fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":null,"uid":null},"spec":{"persistentVolumeReclaimPolicy":"Retain","claimRef":{"uid":"none"},`+
		`"csi":{"volumeHandle":%q,"volumeAttributes":{%q:%q}},"nodeAffinity":{"required":{"nodeSelectorTerms":[{"matchExpressions":[%s]}]}}}}`,
		name, handle, csi.ParamStorage, at.storage, terms)
	return Finding{
		Severity: Error, Subject: v.name(), Summary: "a move made a disk for the claim, which may have newer data than the one it uses",
		Evidence: []string{
			fmt.Sprintf("the claim has %s, and no volume has %s", v.handle, handle),
			"if etcd was restored to before a move, that disk has all that was written after the move; if the move was rolled back, it is only part of a copy",
			"the command gives it a Released volume; to use that, detach it with --fix if a VM holds it, delete the claim and run: " + e.commands.Plugin("recover", "-n", v.claim.Namespace, v.claim.Name, "--from-volume", name),
		},
		Mend:   e.commands.Kubectl("patch", "pv", v.pv.Name, "--dry-run=client", "--type=merge", "-o", "json", "-p", patch) + " | " + e.commands.Kubectl("create", "-f", "-"),
		volume: v, link: LinkDisk,
	}
}
