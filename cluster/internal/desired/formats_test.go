package desired

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
)

// If these change, an upgrade of kubepve reboots nodes or reports drift that is none.
func TestISONamesAndDigestsAreFrozen(t *testing.T) {
	text, err := os.ReadFile("../../spec/testdata/v1alpha1.yaml")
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
	c := &Cluster{File: resolved, ID: "0123456789abcdef"}
	n := &state.Node{Want: &resolved.Nodes[0], Host: "pve1", VM: &state.VM{VM: &proxmox.VM{Ref: proxmox.VMRef{VMID: 100}}}}

	const name = "local:iso/kubepve-lab-0123456789abcdef-100-dbc96e52aa9ffcc9aa.iso"
	iso, _, err := c.wantedCidata(n)
	if err != nil || iso.Volume != name {
		t.Errorf("the ISO is %s (%v), want %s", iso.Volume, err, name)
	}
	if read, ours := c.ParseCidata(name); !ours || read != iso {
		t.Errorf("its name reads as %+v, want %+v", read, iso)
	}
	if got := digests(proxmox.VMOptions{"cores": "2"})["cores"]; got != "d4735e" {
		t.Errorf("a setting's digest is %s", got)
	}
}

// An ISO that is taken for this cluster's is deleted once no node uses it.
func FuzzOnlyThisClustersISOsAreTakenForItsOwn(f *testing.F) {
	const ours = "kubepve-lab-0123456789abcdef-"
	for _, name := range []string{
		ours + "100-dbc96e52aa9ffcc9aa.iso", ours + "100-dbc96e52aa9ffcc9aa.iso.bak", ours + "99999999999999999999-dbc96e5.iso",
		"kubepve-lab-fedcba9876543210-100-dbc96e52aa9ffcc9aa.iso", "copy-of-" + ours + "100-dbc96e52aa9ffcc9aa.iso", "",
	} {
		f.Add(name)
	}
	c := &Cluster{File: &spec.Resolved{Name: "lab"}, ID: "0123456789abcdef"}
	f.Fuzz(func(t *testing.T, name string) {
		iso, taken := c.ParseCidata(proxmox.VolumeID("local:iso/" + name))
		named := strings.HasPrefix(name, ours) && strings.HasSuffix(name, ".iso") && strings.Contains(name, fmt.Sprintf("%d-%s", iso.VMID, iso.Network))
		if taken && !named {
			t.Errorf("%q reads as %+v", name, iso)
		}
	})
}
