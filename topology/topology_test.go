package topology_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

var errOffline = errors.New("a host is offline")

var lab = topology.Site{Region: "lab", VMs: []topology.VM{
	{ID: 100, Name: "a", UUID: "aaaa"},
	{ID: 101, Name: "b", UUID: "bbbb"}, {ID: 102, Name: "b-restored", UUID: "bbbb"},
	{ID: 103, Name: "twin"}, {ID: 104, Name: "twin"},
	{ID: 105, Name: "old"},
	{ID: 106, Name: "far", Unread: errOffline},
	{ID: 107, Name: "d-restored", UUID: "dddd", Stopped: true}, {ID: 108, Name: "d", UUID: "dddd"},
}}

func node(name, uuid, providerID, annotation string) corev1.Node {
	var n corev1.Node
	n.Name, n.Status.NodeInfo.SystemUUID, n.Spec.ProviderID = name, uuid, providerID
	n.Annotations = map[string]string{csi.AnnotationVMID: annotation}
	return n
}

func TestANodeIsMatchedOnEvidenceAndNeverByAGuess(t *testing.T) {
	for _, c := range []struct {
		node   corev1.Node
		hidden error
		want   string
	}{
		{node("x", "aaaa", "proxmox://lab/100", ""), nil, "100 by provider ID: <nil>"},
		{node("x", "bbbb", "proxmox://lab/102", ""), nil, "102 by provider ID: <nil>"},
		{node("x", "aaaa", "proxmox://lab/106", ""), nil, "106 by provider ID: <nil>"},
		{node("twin", "", "", "104"), nil, "104 by annotation"},
		{node("x", "AAAA", "k3s://x", ""), errOffline, "100 by SMBIOS UUID: <nil>"},
		{node("d", "dddd", "", ""), nil, "108 by SMBIOS UUID: <nil>"},
		{node("a", "", "", ""), nil, "100 by name: <nil>"},
		{node("old", "cccc", "", ""), nil, "105 by name: <nil>"},

		{node("x", "aaaa", "", "999"), nil, "100 by SMBIOS UUID: its annotation"},
		{node("a", "aaaa", "proxmox://lab/101", ""), nil, "100 by SMBIOS UUID: its provider ID names VM 101"},
		{node("a", "aaaa", "proxmox://other/100", ""), nil, `100 by SMBIOS UUID: its provider ID is in region "other"`},
		{node("a", "cccc", "proxmox://lab/100", ""), nil, "100 by provider ID: its provider ID names VM 100, whose SMBIOS UUID is aaaa"},

		{node("a", "", "", ""), errOffline, "a host is offline"},
		{node("far", "aaaa", "", ""), nil, "VM 106 has its name, and cannot be read"},
		{node("a", "cccc", "proxmox://other/100", ""), nil, "its provider ID is in another region"},
		{node("a", "cccc", "", ""), nil, "it is no VM here: VM 100 has its name"},
		{node("ol", "", "", ""), nil, "it is no VM here"},
		{node("a", "", "proxmox://lab/999", ""), nil, "it is no VM here: its provider ID names VM 999"},
		{node("b", "bbbb", "", ""), nil, "several VMs fit it: VMs 101 and 102 both have its SMBIOS UUID"},
		{node("twin", "", "", ""), nil, "several VMs fit it: VMs 103 and 104 both have its name"},
	} {
		site := lab
		site.Hidden = c.hidden
		m, err := site.Match(&c.node)
		got := fmt.Sprintf("%d by %s: %v", m.VM.ID, m.By, m.Conflict)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func in(regions ...string) (volumes []topology.Volume) {
	for _, region := range regions {
		volumes = append(volumes, topology.Volume{Handle: csi.Handle{Region: region}})
	}
	return volumes
}

func TestARegionIsChosenOnlyWhereThereIsNoChoice(t *testing.T) {
	driver := &csi.Config{Clusters: []csi.Connection{{Region: "configured"}}}
	for _, c := range []struct {
		given   string
		driver  *csi.Config
		volumes []topology.Volume
		want    string
		err     error
	}{
		{"given", driver, in("a", "b"), "given", nil},
		{"", driver, in("a", "b"), "configured", nil},
		{"", nil, in("a", "a"), "a", nil},
		{"", nil, nil, "", nil},
		{"", nil, in("a", "b"), "", topology.ErrNoRegion},
	} {
		if got, err := topology.Region(c.given, c.driver, c.volumes); got != c.want || !errors.Is(err, c.err) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestNodesOverruleARegionThatHasNoVolume(t *testing.T) {
	site, nodes := lab, []corev1.Node{node("a", "aaaa", "proxmox://lab/100", ""), node("x", "ffff", "proxmox://far/100", "")}
	site.Region = "lba"
	if got := site.RegionInUse(nodes, in("lab")); got != "lab" {
		t.Errorf("a typo gives %s", got)
	}
	if got := site.RegionInUse(nodes, in("lba")); got != "lba" {
		t.Errorf("a region with volumes gives %s", got)
	}
}

func TestAVolumeIsWhereItsHandleSays(t *testing.T) {
	for _, c := range []struct {
		zone    string
		storage proxmox.Storage
		want    []string
	}{
		{"pve1", proxmox.Storage{}, []string{"pve1"}},
		{"pve1", proxmox.Storage{Shared: true}, nil},
		{"", proxmox.Storage{Shared: true, Hosts: []string{"pve2", "pve3"}}, []string{"pve2", "pve3"}},
	} {
		v := topology.Volume{PV: &corev1.PersistentVolume{}, Handle: csi.Handle{Zone: c.zone}}
		if got := v.Hosts(c.storage); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
