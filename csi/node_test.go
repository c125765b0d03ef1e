package csi_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
)

func TestOnlyScsi1To29AreTheDriversSlots(t *testing.T) {
	for key, want := range map[string]csi.Slot{
		"scsi1": 1, "scsi29": 29, "scsi0": 0, "scsi30": 0, "scsihw": 0, "scsi01": 0, "scsi+1": 0, "virtio1": 0, "1": 0,
	} {
		if got, ok := csi.ParseSlot(key); got != want || ok != (want != 0) {
			t.Errorf("%s: got %d, %t", key, got, ok)
		}
	}
}

func FuzzASlotHasOneSpelling(f *testing.F) {
	for _, seed := range []string{"scsi1", "scsi29", "scsi0", "scsi30", "scsi01", "scsi+1", "scsihw", "1", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		if slot, ok := csi.ParseSlot(key); ok && (slot < 1 || slot > csi.LastSlot || slot.String() != key) {
			t.Errorf("%q read as %d", key, slot)
		}
	})
}

func TestANodeIsReadAsTheDriverReadsIt(t *testing.T) {
	labels := csi.NodeLabels{Region: "lab", Zone: "pve1", AttachmentLimit: 28}.Map()
	labels[csi.LabelZoneOverride] = "pve2"
	if region, zone := csi.NodeTopology(labels); region != "lab" || zone != "pve2" {
		t.Errorf("topology: got %s/%s", region, zone)
	}
	for value, want := range map[string]int{labels[csi.LabelAttachmentLimit]: 28, "30": 30, "31": 24, "-1": 24, "many": 24, "": 24} {
		if got := csi.NodeAttachmentLimit(map[string]string{csi.LabelAttachmentLimit: value}); got != want {
			t.Errorf("limit %q: got %d, want %d", value, got, want)
		}
	}
	node := &corev1.Node{}
	node.Annotations = map[string]string{csi.AnnotationVMID: "200"}
	for id, want := range map[string]int{"proxmox://lab/104": 104, "talos://nocloud/192.0.2.1": 200, "proxmox://4f7c-uuid": 200, "": 200} {
		node.Spec.ProviderID = id
		if got, _ := csi.NodeVMID(node); got != want {
			t.Errorf("provider ID %q: got VM %d, want %d", id, got, want)
		}
	}
}

func FuzzParseProviderID(f *testing.F) {
	for _, s := range []string{"proxmox://lab/104", "proxmox:///104", "proxmox://lab/-1", "proxmox://a/b/1", "lab/104"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		region, vmid, err := csi.ParseProviderID(s)
		if err != nil {
			return
		}
		if r, id, err := csi.ParseProviderID(csi.ProviderID(region, vmid)); err != nil || r != region || id != vmid || vmid <= 0 {
			t.Errorf("%q is %q and %d, but came back as %q and %d, %v", s, region, vmid, r, id, err)
		}
	})
}

func TestOnlyProxmox9IsAskedForItsReplicationPrivilege(t *testing.T) {
	has := func(major int, replication bool, name string) bool {
		return slices.Contains(csi.Privileges(major, replication), name)
	}
	if has(8, true, "VM.Replicate") || !has(9, true, "VM.Replicate") || has(9, false, "VM.Replicate") || has(9, false, "VM.Allocate") {
		t.Errorf("8: %q\n9: %q", csi.Privileges(8, true), csi.Privileges(9, true))
	}
}
