package existing

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/topology"
)

func nodeOf(name, uuid, providerID, annotation string) corev1.Node {
	var node corev1.Node
	node.Name, node.Status.NodeInfo.SystemUUID, node.Spec.ProviderID = name, uuid, providerID
	node.Annotations = map[string]string{csi.AnnotationVMID: annotation}
	return node
}

func TestOnlyANodeWhoseVMIsCertainIsLabelled(t *testing.T) {
	a := nodeOf("a", "aaaa", "", "")
	for _, c := range []struct {
		nodes  []corev1.Node
		hidden error
		want   string
	}{
		{[]corev1.Node{a, nodeOf("metal", "ffff", "", "")}, nil, "1 [node metal is left as it is"},
		{[]corev1.Node{nodeOf("a", "aaaa", "", "999")}, nil, "1 [] <nil>"},
		{[]corev1.Node{nodeOf("a", "aaaa", "", "999")}, errors.New("a host is offline"), "a host is offline"},
		{[]corev1.Node{nodeOf("metal", "ffff", "", "")}, nil, "is it the right cluster?"},
		{[]corev1.Node{a, nodeOf("renamed", "aaaa", "", "")}, nil, "both it and node a are VM 100"},
		{[]corev1.Node{nodeOf("a", "aaaa", "proxmox://other/100", "")}, nil, "set spec.proxmox.region"},
		{[]corev1.Node{nodeOf("a", "aaaa", "proxmox://lab/101", "")}, nil, "correct that first"},
		{[]corev1.Node{nodeOf("b", "bbbb", "", "")}, nil, "kubectl annotate node b"},
	} {
		site := topology.Site{Region: "lab", Hidden: c.hidden, VMs: []topology.VM{{ID: 100, UUID: "aaaa"}, {ID: 101, UUID: "bbbb"}, {ID: 102, UUID: "bbbb"}}}
		all, warnings, err := matchAll(site, c.nodes, cmdline.Builder{})
		if got := fmt.Sprint(len(all), warnings, err); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
