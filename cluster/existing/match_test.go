package existing

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
)

func nodeOf(name, uuid, providerID, annotation string) corev1.Node {
	var node corev1.Node
	node.Name, node.Status.NodeInfo.SystemUUID, node.Spec.ProviderID = name, uuid, providerID
	node.Annotations = map[string]string{csi.AnnotationVMID: annotation}
	return node
}

var lab = inventory{region: "lab", vms: []vm{
	{100, "pve1", "a", "aaaa"},
	{101, "pve2", "b", "bbbb"}, {102, "pve2", "b-restored", "bbbb"},
	{103, "pve1", "twin", ""}, {104, "pve2", "twin", ""},
	{105, "pve1", "old", ""},
}}

func TestANodeIsMatchedOnEvidenceAndNeverByAGuess(t *testing.T) {
	for _, c := range []struct {
		node  corev1.Node
		blind bool
		want  string
	}{
		{nodeOf("x", "aaaa", "proxmox://lab/100", ""), false, "100 by provider ID"},
		{nodeOf("twin", "", "", "104"), false, "104 by annotation"},
		{nodeOf("x", "AAAA", "k3s://x", ""), true, "100 by SMBIOS UUID"},
		{nodeOf("x", "aaaa", "", "999"), false, "100 by SMBIOS UUID"},
		{nodeOf("a", "", "", ""), false, "100 by name"},
		{nodeOf("old", "cccc", "", ""), false, "105 by name"},

		{nodeOf("a", "", "", ""), true, "unmatched: no VM is known"},
		{nodeOf("a", "cccc", "", ""), false, "unmatched: VM 100 has its name, but another SMBIOS UUID"},
		{nodeOf("old", "aaaa", "", ""), true, "unmatched: VM 105 has its name, and no SMBIOS UUID"},
		{nodeOf("x", "aaaa", "", "999"), true, "unmatched: its annotation"},
		{nodeOf("ol", "", "", ""), false, "unmatched: no VM is known"},
		{nodeOf("a", "cccc", "proxmox://other/100", ""), false, "unmatched: its provider ID is in another region"},
		{nodeOf("a", "", "proxmox://lab/999", ""), false, "unmatched: its provider ID names VM 999"},

		{nodeOf("a", "aaaa", "proxmox://other/100", ""), false, `error: its provider ID is in region "other"`},
		{nodeOf("a", "aaaa", "proxmox://lab/101", ""), false, "error: its provider ID names VM 101, whose SMBIOS UUID is bbbb"},
		{nodeOf("b", "bbbb", "", ""), false, "error: VMs 101 and 102 both have its SMBIOS UUID"},
		{nodeOf("twin", "", "", ""), false, "error: VMs 103 and 104 both have its name"},
	} {
		inv := lab
		if c.blind {
			inv.blind = "a host is offline"
		}
		found, by, err := inv.match(&c.node)
		got := fmt.Sprint(found.id, " by ", by)
		if _, unmatched := errors.AsType[unmatchedError](err); unmatched {
			got = "unmatched: " + err.Error()
		} else if err != nil {
			got = "error: " + err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestBareMetalIsLeftAloneButSomeNodeMustMatch(t *testing.T) {
	a, metal := nodeOf("a", "aaaa", "", ""), nodeOf("metal", "ffff", "", "")
	if matched, warnings, err := lab.matchAll([]corev1.Node{a, metal}); len(matched) != 1 || len(warnings) != 1 || err != nil {
		t.Errorf("one of two: %v, %q, %v", matched, warnings, err)
	}
	if _, _, err := lab.matchAll([]corev1.Node{metal}); !strings.Contains(fmt.Sprint(err), "is it the right cluster?") {
		t.Errorf("none: %v", err)
	}
	if _, _, err := lab.matchAll([]corev1.Node{a, nodeOf("renamed", "aaaa", "", "")}); !strings.Contains(fmt.Sprint(err), "both it and node a are VM 100") {
		t.Errorf("two Nodes of one VM: %v", err)
	}
}
