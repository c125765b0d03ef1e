package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
)

// detachPatience is how long a detach may be pending before it counts as stuck.
const detachPatience = time.Minute

// followable returns the volumes of this region, and notes the others as a gap.
func (e *examination) followable() []*volume {
	return slices.DeleteFunc(slices.Clone(e.volumes), func(v *volume) bool { return e.blind(v.outside) })
}

func vmAPI(vm *proxmox.VM, rest string) string {
	return fmt.Sprintf("/nodes/%s/qemu/%d/%s", vm.Ref.Host, vm.Ref.VMID, rest)
}

func (h holder) unlinkCommand() string {
	return hostCommand("pvesh", "set", vmAPI(h.vm, "unlink"), "--idlist", h.disk.Slot)
}

func (e *examination) isGhost(v *volume, h holder) bool {
	return e.attachmentFor(v, h.vm) == nil && !h.detachPending()
}

// detachRepair returns the repair for a ghost, or says why there is none.
func (s *survey) detachRepair(v *volume, h holder) (repairs []Repair, verdict string) {
	n := s.byVMID[h.vm.Ref.VMID]
	_, inDriversSlot := csi.ParseSlot(h.disk.Slot)
	inUse := corev1.UniqueVolumeName("kubernetes.io/csi/" + csi.DriverName + "^" + v.pv.Spec.CSI.VolumeHandle)
	wanting := slices.IndexFunc(v.pods, func(pod *corev1.Pod) bool { return n != nil && cmp.Or(pod.Spec.NodeName, n.Name) == n.Name })
	switch {
	case n == nil:
		verdict = "the VM is no node of this cluster, and may be using the disk"
	case s.isBoundTwice(v):
		verdict = "another bound PersistentVolume names the same disk, and may be using it"
	case !n.isProved():
		verdict = fmt.Sprintf("node %s and its VM disagree about who they are", n.Name)
	case !inDriversSlot || slices.Contains(h.vm.BootOrder, h.disk.Slot):
		verdict = "the disk is in the boot order or outside the driver's slots, so somebody put it there"
	case h.disk.Volume.Owner() == h.vm.Ref.VMID:
		verdict = "the VM owns the disk, and would keep it as an unused one, which one click erases"
	case !n.isReady():
		verdict = fmt.Sprintf("node %s is not Ready, so what it says of its volumes is stale", n.Name)
	case slices.Contains(n.Status.VolumesInUse, inUse):
		verdict = fmt.Sprintf("node %s lists the volume as in use", n.Name)
	case wanting >= 0:
		verdict = fmt.Sprintf("pod %s wants the volume, and is on node %s or may come there", v.pods[wanting].Name, n.Name)
	default:
		return []Repair{{
			Action: Detach, Subject: v.name(), Node: n.Name, Host: h.vm.Ref.Host, VMID: h.vm.Ref.VMID,
			Slot: h.disk.Slot, Disk: string(h.disk.Volume),
		}}, fmt.Sprintf("node %s is Ready, does not use the volume, and has no pod that wants it", n.Name)
	}
	return nil, "not safe to detach unseen: " + verdict
}

func (s *survey) isBoundTwice(v *volume) bool {
	return slices.ContainsFunc(s.volumes, func(other *volume) bool {
		return other != v && other.id() == v.id() && other.pv.Status.Phase == corev1.VolumeBound &&
			(other.handle.Shared() || v.handle.Shared() || s.keyOf(other.handle.Zone, v.id()) == s.keyOf(v.handle.Zone, v.id()))
	})
}

func checkGhosts(e *examination) {
	e.blind(e.unreadVMs()...)
	for _, v := range e.followable() {
		if len(v.holders) != 1 || !e.isGhost(v, v.holders[0]) {
			continue
		}
		h := v.holders[0]
		repairs, verdict := e.detachRepair(v, h)
		e.found(Finding{
			Severity: Warning, Subject: v.name(), Summary: "the disk is in a VM, but has no VolumeAttachment there",
			Evidence: []string{fmt.Sprintf("%s holds %s", h, h.disk.Volume), verdict},
			Mend:     h.unlinkCommand(), Repairs: repairs, volume: v, link: LinkAttachment,
		})
	}
	for _, h := range e.strays {
		// A volume that is newer than the list of PVs has its attachment to show.
		isNew := slices.ContainsFunc(e.attachments, func(a storagev1.VolumeAttachment) bool {
			return a.Spec.NodeName == e.byVMID[h.vm.Ref.VMID].Name && strings.Contains(h.disk.Volume.Name(), *a.Spec.Source.PersistentVolumeName)
		})
		if !isNew {
			e.found(Finding{
				Severity: Warning, Subject: string(h.disk.Volume), Summary: "a node's VM holds a disk that is no volume of this cluster",
				Evidence: []string{fmt.Sprintf("%s holds it", h), "not safe to detach unseen: no PersistentVolume here has it"},
				Mend:     h.unlinkCommand(),
			})
		}
	}
}

func checkSharedDisks(e *examination) {
	e.blind(e.unreadVMs()...)
	for _, v := range e.followable() {
		// A disk that moved while the VMs were read is seen in both.
		if len(v.holders) < 2 || !v.settled() {
			continue
		}
		f := Finding{
			Severity: Error, Subject: v.name(), Summary: "the disk is in more than one VM; if two mount it, it is corrupted",
			volume: v, link: LinkSlot,
		}
		var mends []string
		for _, h := range v.holders {
			if a := e.attachmentFor(v, h.vm); a != nil {
				f.Evidence = append(f.Evidence, fmt.Sprintf("%s holds it for node %s", h, a.Spec.NodeName))
				continue
			}
			repairs, verdict := e.detachRepair(v, h)
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s holds it with no VolumeAttachment; %s", h, verdict))
			f.Repairs, mends = append(f.Repairs, repairs...), append(mends, h.unlinkCommand())
		}
		f.Mend = cmp.Or(strings.Join(mends, " && "), v.holders[len(v.holders)-1].unlinkCommand())
		e.found(f)
	}
}

func checkAttachedDisks(e *examination) {
	for _, v := range e.followable() {
		for _, a := range v.attachments {
			if !v.settled() || !a.Status.Attached || a.DeletionTimestamp != nil {
				continue
			}
			where := fmt.Sprintf("there is no VM for node %s", a.Spec.NodeName)
			if n := e.byName[a.Spec.NodeName]; n != nil && (e.blind(n.unknown) || v.holderIn(n.vm) != nil) {
				continue
			} else if n != nil && n.vm != nil {
				where = fmt.Sprintf("%s does not hold %s", describeVM(n.vm), v.id())
			}
			// Stopping the pods makes Kubernetes let go of the mount and the attachment.
			mend := e.commands.Kubectl("delete", "volumeattachment", a.Name)
			evidence := []string{fmt.Sprintf("VolumeAttachment %s says that it is attached to node %s", a.Name, a.Spec.NodeName), where}
			for _, pod := range v.pods {
				if pod.Spec.NodeName != a.Spec.NodeName {
					continue
				}
				if lost := e.lostWith(func(other *corev1.Pod) bool { return other == pod }); len(lost) > 0 {
					evidence = append(evidence, lost...)
				} else {
					mend += " && " + e.commands.Kubectl("delete", "pod", "-n", pod.Namespace, pod.Name)
				}
			}
			e.found(Finding{
				Severity: Error, Subject: v.name(), Summary: "Kubernetes takes the disk for attached, but the VM does not have it",
				Evidence: evidence, Mend: mend, volume: v, link: LinkSlot,
			})
			break
		}
	}
}

// lostWith warns of each claim that goes when the chosen pods are stopped: an
// ephemeral one, or one whose deletion waits only for its pods.
func (s *survey) lostWith(stopped func(*corev1.Pod) bool) []string {
	var warnings []string
	for _, v := range s.volumes {
		i := slices.IndexFunc(v.pods, stopped)
		if i < 0 {
			continue
		}
		if owner := metav1.GetControllerOf(v.claim); v.claim.DeletionTimestamp != nil || owner != nil && owner.Kind == "Pod" {
			warnings = append(warnings, fmt.Sprintf("claim %s goes with pod %s, and its disk may too: save what it holds before that pod is stopped", v.name(), v.pods[i].Name))
		}
	}
	return warnings
}

func (s *survey) lostByDrain(node string) []string {
	return s.lostWith(func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node })
}

func checkAttachmentErrors(e *examination) {
	for _, v := range e.volumes {
		// A missing disk and a stuck detach have findings that say more.
		if v.disk == nil && v.diskUnknown == nil || slices.ContainsFunc(v.holders, holder.detachPending) {
			continue
		}
		for _, a := range v.attachments {
			verb, failure := "attach the disk to", a.Status.AttachError
			if a.DeletionTimestamp != nil {
				verb, failure = "detach the disk from", a.Status.DetachError
			}
			if failure == nil {
				continue
			}
			mend := e.commands.Kubectl("describe", "volumeattachment", a.Name)
			if v.claim != nil {
				mend = e.commands.Plugin("volumes", "-n", v.claim.Namespace, v.claim.Name)
			}
			e.found(Finding{
				Severity: Error, Subject: v.name(), Summary: fmt.Sprintf("the driver cannot %s node %s", verb, a.Spec.NodeName),
				Evidence: []string{failure.Message}, Mend: mend, volume: v, link: LinkAttachment,
			})
			break
		}
	}
}

func checkDetaches(e *examination) {
	e.blind(e.unreadVMs()...)
	for _, v := range e.followable() {
		i := slices.IndexFunc(v.holders, holder.detachPending)
		if i < 0 || !v.settled() {
			continue
		}
		h := v.holders[i]
		evidence := []string{fmt.Sprintf("the removal of %s is pending, so the guest has not let go of it", h)}
		mend := h.unlinkCommand()
		var repairs []Repair
		switch a := e.attachmentFor(v, h.vm); {
		case a == nil:
			// The driver reads a pending removal as done, and so leaves a ghost.
			var verdict string
			repairs, verdict = e.detachRepair(v, h)
			evidence = append(evidence, "its VolumeAttachment is gone", verdict)
		case a.DeletionTimestamp == nil:
			evidence = append(evidence, "Kubernetes did not ask for it, and the disk will be gone when the VM next starts")
			mend = hostCommand("pvesh", "set", vmAPI(h.vm, "config"), "--revert", h.disk.Slot)
		case a.Status.DetachError != nil:
			evidence = slices.Concat(evidence, e.lostByDrain(a.Spec.NodeName), []string{a.Status.DetachError.Message})
			mend = e.commands.Kubectl("drain", a.Spec.NodeName, "--ignore-daemonsets") + " && " + hostCommand("pvesh", "create", vmAPI(h.vm, "status/reboot"))
		case e.now.Sub(a.DeletionTimestamp.Time) < detachPatience:
			continue
		}
		e.found(Finding{
			Severity: Error, Subject: v.name(), Summary: "detaching the disk is stuck",
			Evidence: evidence, Mend: mend, Repairs: repairs, volume: v, link: LinkSlot,
		})
	}
}
