package csi_test

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
)

var handleForms = []struct {
	handle, volumeID, format, pv, sibling string
	owner                                 int
	shared                                bool
}{
	{"r/pve1/lvm/vm-9999-pvc-a", "lvm:vm-9999-pvc-a", "", "pvc-a", "r/pve1/lvm/vm-9999-new", 9999, false},
	{"r/pve1/local/9999/vm-9999-pvc-a.raw", "local:9999/vm-9999-pvc-a.raw", "raw", "pvc-a", "r/pve1/local/9999/vm-9999-new.raw", 9999, false},
	{"r//nfs/500/vm-500-pvc-a.qcow2", "nfs:500/vm-500-pvc-a.qcow2", "qcow2", "pvc-a", "r//nfs/500/vm-500-new.qcow2", 500, true},
	{"r//ceph/vm-9999-pvc-a", "ceph:vm-9999-pvc-a", "", "pvc-a", "r//ceph/vm-9999-new", 9999, true},
	{"r//zfs/vm-10001-pvc-a", "zfs:vm-10001-pvc-a", "", "pvc-a", "r//zfs/vm-10001-new", 10001, true},
	{"r/pve1/lvm/vm-9999-db.example", "lvm:vm-9999-db.example", "", "db.example", "r/pve1/lvm/vm-9999-new", 9999, false},
	{"r/pve1/lvm/static", "lvm:static", "", "", "r/pve1/lvm/vm-9999-new", 0, false},
}

var badHandles = []string{
	"", "r/pve1/lvm", "/pve1/lvm/d", "r/pve1//d", "r/pve1/lvm/", "r/pve1/local/../../etc/passwd",
	"r/pve1/local//etc/passwd", "r/pve1/lvm/a b", "r/pve1/lvm/a\n", "r/pve1/a:b/d",
}

func TestEveryFormOfHandleIsReadAndPrinted(t *testing.T) {
	for _, want := range handleForms {
		h, err := csi.ParseHandle(want.handle)
		if err != nil {
			t.Fatal(err)
		}
		got := want
		got.handle, got.volumeID, got.format, got.pv = h.String(), h.VolumeID(), h.Format(), h.PVName()
		got.sibling, got.owner, got.shared = h.ForPV("new", cmp.Or(h.Owner(), csi.DefaultOwnerVMID)).String(), h.Owner(), h.Shared()
		if got != want {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}

func TestAMalformedHandleIsRefused(t *testing.T) {
	for _, s := range badHandles {
		if h, err := csi.ParseHandle(s); err == nil {
			t.Errorf("%q was read as %+v", s, h)
		}
	}
}

func FuzzParseHandle(f *testing.F) {
	for _, form := range handleForms {
		f.Add(form.handle)
	}
	for _, s := range badHandles {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		h, err := csi.ParseHandle(s)
		if err != nil {
			return
		}
		if h.String() != s || strings.Contains("/"+h.Disk+"/", "/../") {
			t.Errorf("%q was read as %+v", s, h)
		}
		if storage, disk, _ := strings.Cut(h.VolumeID(), ":"); storage != h.Storage || disk != h.Disk {
			t.Errorf("%q is %q to Proxmox", s, h.VolumeID())
		}
		if name := h.ForPV("pv", csi.DefaultOwnerVMID).PVName(); name != "pv" {
			t.Errorf("a sibling of %q is named %q", s, name)
		}
	})
}

func TestAnotherDriversVolumeHasNoHandle(t *testing.T) {
	pv := &corev1.PersistentVolume{}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "nfs.csi.k8s.io", VolumeHandle: "a/b/c/d"}
	if _, err := csi.HandleOf(pv); !errors.Is(err, csi.ErrOtherDriver) {
		t.Errorf("got %v", err)
	}
	pv.Spec.CSI.Driver = csi.DriverName
	if h, err := csi.HandleOf(pv); err != nil || h.Disk != "d" {
		t.Errorf("got %v, %v", h, err)
	}
}

func TestZonesAreTheUnionOfTheAffinityTerms(t *testing.T) {
	term := func(key, value string) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}},
		}}
	}
	zones := func(terms ...corev1.NodeSelectorTerm) []string {
		return csi.Zones(&corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}},
		}})
	}
	if got := zones(term(csi.LabelZone, "pve2"), term(csi.LabelZone, "pve1")); !slices.Equal(got, []string{"pve1", "pve2"}) {
		t.Errorf("two zones: got %q", got)
	}
	if got := zones(term(csi.LabelZone, "pve2"), term(csi.LabelRegion, "r")); got != nil {
		t.Errorf("a whole region: got %q", got)
	}
}
