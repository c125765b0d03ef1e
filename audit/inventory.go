package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubepve/kubepve/csi"
)

// VolumesOptions chooses the claims for [Client.Volumes]. The zero value is all.
type VolumesOptions struct {
	Namespace string
	// Selector chooses claims by their labels, as for kubectl.
	Selector string
}

// Inventory is the driver's volumes, and the room that is left for more.
type Inventory struct {
	// Volumes are sorted by namespace and claim.
	Volumes []Volume `json:"volumes"`
	// Nodes and Storages are of the whole cluster, whichever claims were chosen.
	Nodes    []NodeUsage    `json:"nodes"`
	Storages []StorageUsage `json:"storages"`
	// Warnings say what could not be read.
	Warnings []string `json:"warnings,omitempty"`
}

// Status sums up a volume.
type Status string

const (
	// Pending is a claim that has no volume yet.
	Pending Status = "Pending"
	// Attaching is on its way into a VM.
	Attaching Status = "Attaching"
	// Detaching is on its way out of one.
	Detaching Status = "Detaching"
	// Attached is in its node's VM.
	Attached Status = "Attached"
	// Detached is on its storage, and in no VM.
	Detached Status = "Detached"
	// Fenced refuses pods, until its restore or quiesced snapshot has ended.
	Fenced Status = "Fenced"
	// Broken has [Volume.Problems], or has lost its PersistentVolume.
	Broken Status = "Broken"
	// Unknown could not be followed all the way.
	Unknown Status = "Unknown"
)

// Volume is a claim, followed to its disk. What it does not have is left zero.
type Volume struct {
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	Status    Status `json:"status"`
	// Problems are the checks that it fails.
	Problems []Check  `json:"problems,omitempty"`
	Pods     []string `json:"pods,omitempty"`
	Node     string   `json:"node,omitempty"`
	VMID     int      `json:"vmid,omitempty"`
	Slot     string   `json:"slot,omitempty"`
	// Host has the disk or, on shared storage, the VM.
	Host             string `json:"host,omitempty"`
	Storage          string `json:"storage,omitempty"`
	Disk             string `json:"disk,omitempty"`
	PersistentVolume string `json:"persistentVolume,omitempty"`
	Class            string `json:"class,omitempty"`
	Size             int64  `json:"size"`
	Encrypted        bool   `json:"encrypted"`
	// Snapshot names the newest, not counting copies kept for undo.
	Snapshot     string    `json:"snapshot,omitempty"`
	SnapshotTime time.Time `json:"snapshotTime,omitzero"`
	// SnapshotsUnknown says that they could not be read, so there may be some.
	SnapshotsUnknown bool `json:"snapshotsUnknown,omitempty"`
	// Backup names the newest that is not damaged. All three are zero without [WithBackups].
	Backup         string    `json:"backup,omitempty"`
	BackupTime     time.Time `json:"backupTime,omitzero"`
	BackupsUnknown bool      `json:"backupsUnknown,omitempty"`
}

// NodeUsage is how many of a node's slots for volumes are taken.
type NodeUsage struct {
	Node  string `json:"node"`
	Host  string `json:"host,omitempty"`
	VMID  int    `json:"vmid,omitempty"`
	Used  int    `json:"used"`
	Limit int    `json:"limit"`
}

// StorageUsage is how full one of the driver's storages is.
type StorageUsage struct {
	// Host is empty for a shared storage.
	Host    string `json:"host,omitempty"`
	Storage string `json:"storage"`
	Type    string `json:"type"`
	// Used and Total count every guest's disks. Both are 0 if they are not known.
	Used  int64 `json:"used"`
	Total int64 `json:"total"`
	// Volumes and Provisioned count this cluster's, at their full sizes.
	Volumes     int   `json:"volumes"`
	Provisioned int64 `json:"provisioned"`
}

// Volumes follows each chosen claim of the driver to its disk.
func (c *Client) Volumes(ctx context.Context, opts VolumesOptions) (*Inventory, error) {
	if _, err := labels.Parse(opts.Selector); err != nil {
		return nil, fmt.Errorf("the selector %q: %w", opts.Selector, err)
	}
	s, err := c.survey(ctx, scope{namespace: opts.Namespace, selector: opts.Selector, snapshots: true, backups: true})
	if err != nil {
		return nil, err
	}
	report := s.examine(linkCheckers, nil, DoctorOptions{})
	inventory := &Inventory{Volumes: []Volume{}, Nodes: s.nodeUsage(), Warnings: s.warnings(report)}
	for _, t := range s.trails(report) {
		inventory.Volumes = append(inventory.Volumes, t.row())
	}
	inventory.Storages = s.storageUsage()
	return inventory, nil
}

func (s *survey) warnings(report *Report) []string {
	var warnings []string
	for _, gap := range report.NotChecked {
		if gap.Reason != errNoRegion.Error() {
			warnings = append(warnings, gap.Reason)
		}
	}
	if err := s.regionMismatch(); err != nil {
		warnings = append(warnings, err.Error())
	} else if s.snapshots.err != nil && s.client.snapshots != nil {
		warnings = append(warnings, "reading snapshots: "+s.snapshots.err.Error())
	}
	if s.backupsFailed() {
		warnings = append(warnings, "reading backups: "+s.backups.err.Error())
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}

func (s *survey) backupsFailed() bool { return s.backups.err != nil && s.client.backups != nil }

// trail is the path of one claim, as far as it goes.
type trail struct {
	claim *corev1.PersistentVolumeClaim
	class *storagev1.StorageClass
	pods  []*corev1.Pod
	// Each of these may be nil.
	volume     *volume
	attachment *storagev1.VolumeAttachment
	node       *node
	holder     *holder
	findings   []Finding
	// fenceUnknown says why it is not known whether the claim is fenced.
	fenceUnknown   error
	backupsUnknown bool
}

// trails returns one for each claim that has, or asks for, a volume of the driver.
func (s *survey) trails(report *Report) []trail {
	ofClaim, ofVolume, ofNode := map[string][]Finding{}, map[*volume][]Finding{}, map[*node][]Finding{}
	for _, f := range report.Findings {
		switch {
		case f.link == LinkClaim:
			ofClaim[f.Subject] = append(ofClaim[f.Subject], f)
		case f.volume != nil:
			ofVolume[f.volume] = append(ofVolume[f.volume], f)
		case f.node != nil:
			ofNode[f.node] = append(ofNode[f.node], f)
		}
	}
	volumes, pods := map[*corev1.PersistentVolumeClaim]*volume{}, s.podsByClaim()
	for _, v := range s.volumes {
		volumes[v.claim] = v
	}
	var trails []trail
	for i := range s.claims {
		claim := &s.claims[i]
		t := trail{claim: claim, class: s.classOf(claim), pods: pods[claimKey(claim)], volume: volumes[claim], fenceUnknown: s.operations.err}
		if t.volume == nil && (t.class == nil || claim.Status.Phase == corev1.ClaimBound) {
			continue
		}
		s.follow(&t)
		t.backupsUnknown = s.backupsFailed()
		t.findings = slices.Concat(ofClaim[claimKey(claim)], ofVolume[t.volume], ofNode[t.node])
		trails = append(trails, t)
	}
	slices.SortFunc(trails, func(a, b trail) int {
		return cmp.Or(cmp.Compare(a.claim.Namespace, b.claim.Namespace), cmp.Compare(a.claim.Name, b.claim.Name))
	})
	return trails
}

// classOf returns nil unless the claim's class is one of the driver's.
func (s *survey) classOf(claim *corev1.PersistentVolumeClaim) *storagev1.StorageClass {
	for i := range s.classes {
		if name := claim.Spec.StorageClassName; name != nil && *name == s.classes[i].Name {
			return &s.classes[i]
		}
	}
	return nil
}

// follow goes by where the volume is attached, then by where its disk is, and
// last by where its pod is.
func (s *survey) follow(t *trail) {
	if v := t.volume; v != nil {
		if len(v.attachments) > 0 {
			t.attachment = v.attachments[0]
			if t.node = s.byName[t.attachment.Spec.NodeName]; t.node != nil {
				t.holder = v.holderIn(t.node.vm)
				return
			}
		}
		if len(v.holders) > 0 {
			t.holder, t.node = &v.holders[0], s.byVMID[v.holders[0].vm.Ref.VMID]
			return
		}
	}
	for _, pod := range t.pods {
		t.node = cmp.Or(t.node, s.byName[pod.Spec.NodeName])
	}
}

func (t trail) status() Status {
	switch v, a := t.volume, t.attachment; {
	case slices.ContainsFunc(t.findings, func(f Finding) bool { return f.Check == FenceUp }):
		return Fenced
	case len(t.findings) > 0, t.claim.Status.Phase == corev1.ClaimLost:
		return Broken
	case v == nil:
		return Pending
	case v.outside != nil, a == nil && v.diskUnknown != nil, a != nil && t.node != nil && t.node.unknown != nil:
		return Unknown
	case a == nil:
		return Detached
	case a.DeletionTimestamp != nil:
		return Detaching
	case !a.Status.Attached:
		return Attaching
	}
	return Attached
}

func (t trail) row() Volume {
	row := Volume{Namespace: t.claim.Namespace, Claim: t.claim.Name, Status: t.status(), Size: t.claim.Spec.Resources.Requests.Storage().Value()}
	for _, f := range t.findings {
		row.Problems = append(row.Problems, f.Check)
	}
	for _, pod := range t.pods {
		row.Pods = append(row.Pods, pod.Name)
	}
	if t.class != nil {
		row.Class, row.Storage = t.class.Name, t.class.Parameters[csi.ParamStorage]
		_, row.Encrypted = csi.Encrypted(t.class)
	}
	if n := t.node; n != nil {
		if row.Node, row.VMID = n.Name, n.claimed; n.vm != nil {
			row.VMID, row.Host = n.vm.Ref.VMID, n.vm.Ref.Host
		}
	}
	if h := t.holder; h != nil {
		row.VMID, row.Host, row.Slot = h.vm.Ref.VMID, h.vm.Ref.Host, h.disk.Slot
	}
	if v := t.volume; v != nil {
		row.PersistentVolume, row.Class, row.Size = v.pv.Name, v.pv.Spec.StorageClassName, v.pv.Spec.Capacity.Storage().Value()
		row.Host, row.Storage, row.Disk = cmp.Or(v.handle.Zone, row.Host), v.handle.Storage, v.handle.Disk
		// A class can be replaced, but a volume keeps what it was made with.
		row.Encrypted, row.SnapshotsUnknown = v.pv.Spec.CSI.NodeStageSecretRef != nil, !v.snapshotsKnown
		if v.newest != nil {
			row.Snapshot, row.SnapshotTime = v.newest.Name, v.newest.Created
		}
		if row.BackupsUnknown = t.backupsUnknown; v.newestBackup() != nil {
			row.Backup, row.BackupTime = v.newestBackup().Name, v.newestBackup().Created
		}
	}
	return row
}

func (s *survey) nodeUsage() []NodeUsage {
	usage := []NodeUsage{}
	for _, n := range s.nodes {
		row := NodeUsage{Node: n.Name, VMID: n.claimed}
		if row.Used, row.Limit = n.slots(); n.vm != nil {
			row.Host, row.VMID = n.vm.Ref.Host, n.vm.Ref.VMID
		}
		if n.hasDriver || row.Used > 0 {
			usage = append(usage, row)
		}
	}
	return usage
}

func (s *survey) storageUsage() []StorageUsage {
	usage := []StorageUsage{}
	for _, storage := range s.driverStorages() {
		for _, at := range s.places(storage) {
			status, _ := s.status(at) // Its sizes stay zero.
			row := StorageUsage{Host: at.host, Storage: at.storage, Type: storage.Type, Used: status.Used, Total: status.Total}
			if storage.Shared {
				row.Host = ""
			}
			for _, v := range s.volumes {
				here := storage.Shared || v.handle.Zone == at.host || v.handle.Shared() && slices.Contains(csi.Zones(v.pv), at.host)
				if v.outside == nil && v.handle.Storage == at.storage && here {
					row.Volumes++
					row.Provisioned += v.pv.Spec.Capacity.Storage().Value()
				}
			}
			usage = append(usage, row)
		}
	}
	return usage
}
