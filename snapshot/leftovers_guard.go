package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/topology"
)

// guard gives a Reason to each leftover that must not be deleted, however old it is.
func (s *survey) guard(ctx context.Context, leftovers []*Leftover) error {
	var withDisks []*Leftover
	var disks []csi.Handle
	for _, l := range leftovers {
		l.Reason = cmp.Or(s.whyNeeded(l), s.whyNotOurs(l))
		if _, there := l.store.report.Volumes[l.handle.Disk]; there && l.Kind != StagedCopy && l.Reason == "" {
			withDisks, disks = append(withDisks, l), append(disks, l.handle)
		}
	}
	if len(disks) == 0 {
		return nil
	}
	holders, err := s.client.engine().VMHolders(ctx, disks)
	if err != nil {
		return err
	}
	// Proxmox hides the VMs that a token may not see.
	rights, err := s.client.proxmox.Privileges(ctx, "", "/vms")
	for _, l := range withDisks {
		switch holder := l.store.report.Volumes[l.handle.Disk].Holder; {
		case holders[l.handle] != "":
			l.Reason = holders[l.handle]
		case holder != "":
			l.Reason = "its disk is held by " + holder
		case !slices.Contains(rights, "VM.Audit"):
			l.Reason = "a VM may have its disk, since the token lacks VM.Audit on /vms"
		}
	}
	return err
}

// whyNeeded looks for a claim that needs it, and for work that is going on or was cut short.
func (s *survey) whyNeeded(l *Leftover) string {
	if id := l.store.report.Interrupted[l.handle.Disk]; id != "" {
		return "restore " + id + " stopped in the middle of its swap"
	}
	for claim, j := range s.journals {
		if claim == l.key() || j.Spec.Handle == l.Handle {
			return "an unfinished " + strings.ToLower(string(j.Spec.Operation)) + " of " + claim + " may need it"
		}
	}
	if s.badJournals[l.key()] != nil {
		return "its claim has a journal that cannot be read"
	}
	for name, claim := range s.claims {
		source, _ := cloneSource(claim)
		switch {
		case source != "" && (source == l.key() || claim.Spec.VolumeName == l.handle.PVName()):
			return "the unfinished restore to " + name + " may need it"
		case l.Kind == ReleasedVolume && claim.Spec.VolumeName == l.pv.Name:
			return "claim " + name + " asks for it"
		}
	}
	if l.moved && !s.selection.named() && slices.ContainsFunc(l.snapshots, func(one located) bool { return one.Kind == storage.Regular }) {
		return "its claim has moved, and still has snapshots here; it goes once they are pruned, or if the claim is named"
	}
	if l.Kind == ReleasedVolume && l.pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		return "the driver is to delete it"
	}
	return ""
}

// whyNotOurs looks for any sign of another owner.
func (s *survey) whyNotOurs(l *Leftover) string {
	if l.Claim == "" {
		return "nothing says which cluster's it is"
	}
	if l.Kind == StagedCopy && l.pv != nil && l.pv.Status.Phase == corev1.VolumeBound {
		return ""
	}
	for _, stored := range l.store.snapshots[l.handle.Disk] {
		if stored.Kind != storage.Legacy && !s.isOurs(stored, l.pv) {
			return fmt.Sprintf("another cluster took snapshot %s of its disk, and may still use that", stored.Name)
		}
	}
	switch {
	case slices.ContainsFunc(l.store.report.Unreadable, func(err error) bool { return strings.Contains(err.Error(), l.handle.Disk) }):
		return "it has a snapshot whose record cannot be read"
	case l.Kind != ReleasedVolume:
	case len(s.volumesOn(l.handle)) > 1:
		return "several PersistentVolumes name its disk"
	case l.pv.Annotations[provisionedBy] != csi.DriverName || l.handle.PVName() != csi.BeforeMoves(l.pv.Name):
		return "its PersistentVolume was made by hand, so its disk may be another cluster's"
	case l.pv.Annotations[topology.AnnotationEarlierCluster] != "" && !s.selection.named():
		return "a destroyed cluster left it to be recovered, so it goes only if its claim is named"
	}
	return ""
}
