package cluster

import (
	"os"
	"testing"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
)

// If these change, an upgrade of kubepve reboots nodes or reports drift that is none.
func TestISONamesAndDigestsAreFrozen(t *testing.T) {
	text, err := os.ReadFile("spec/testdata/v1alpha1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	file, err := spec.ParseCluster("v1alpha1.yaml", text)
	if err != nil {
		t.Fatal(err)
	}
	resolved, err := file.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	c := &clients{Cluster: &Cluster{file: resolved}, clusterID: "0123456789abcdef"}
	n := &node{want: &resolved.Nodes[0], host: "pve1", vm: &vm{VM: &proxmox.VM{Ref: proxmox.VMRef{VMID: 100}}}}

	const name = "local:iso/kubepve-lab-0123456789abcdef-100-dbc96e52aa9ffcc9aa.iso"
	iso, _, err := c.wantedCidata(n)
	if err != nil || iso.volume != name {
		t.Errorf("the ISO is %s (%v), want %s", iso.volume, err, name)
	}
	if read, ours := c.parseCidata(name); !ours || read != iso {
		t.Errorf("its name reads as %+v, want %+v", read, iso)
	}
	if got := digests(proxmox.VMOptions{"cores": "2"})["cores"]; got != "d4735e" {
		t.Errorf("a setting's digest is %s", got)
	}
}
