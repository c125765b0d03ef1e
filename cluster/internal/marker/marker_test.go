package marker_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/cluster/internal/marker"
)

// version1 is frozen: VMs carry it, so it must open in every later release.
const version1 = `Rack 2.

Managed by kubepve, which knows this VM by the hidden line below.
<!-- kubepve {"version":1,"clusterID":"0123456789abcdef","cluster":"lab","region":"home","pool":"cp","index":2,"vmid":101,"uuid":"6f1d0c1e-8a52-4c0b-9b0e-3d2f6a7c5e41","stage":"joined","node":"lab-cp-2","controlPlane":true,"bootStorage":"local-lvm","settings":{"cores":"aa11","virtio0":"cc33"},"config":"bb22"} -->`

func TestVersion1OpensWhole(t *testing.T) {
	want := marker.Marker{
		Version: 1, ClusterID: "0123456789abcdef", Cluster: "lab", Region: "home", Pool: "cp", Index: 2,
		VMID: 101, UUID: "6f1d0c1e-8a52-4c0b-9b0e-3d2f6a7c5e41", Stage: marker.Joined,
		Node: "lab-cp-2", ControlPlane: true, BootStorage: "local-lvm",
		Settings: map[string]string{"cores": "aa11", "virtio0": "cc33"}, Config: "bb22",
	}
	// Proxmox ends a description with a newline.
	got, text, err := marker.Parse(version1 + "\n")
	if diff := cmp.Diff(want, got); err != nil || diff != "" || text != "Rack 2." {
		t.Errorf("Parse = %q, %v (-want +got):\n%s", text, err, diff)
	}
	if written := want.Describe("Rack 2."); written != version1 {
		t.Errorf("Describe wrote\n%s", written)
	}
}

func TestWhatCannotBeTrustedIsRefused(t *testing.T) {
	for want, description := range map[string]string{
		"no kubepve marker": "Somebody's web server",
		"upgrade kubepve":   `<!-- kubepve {"version":3,"pool":{"name":"cp"}} -->`,
		"is damaged":        strings.Replace(version1, `"vmid":101,`, "", 1),
		"damaged":           version1[:len(version1)-20],
	} {
		if _, _, err := marker.Parse(description); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %v, want %q", description, err, want)
		}
	}
}

func FuzzWhatParsesSurvivesRewriting(f *testing.F) {
	f.Add(version1)
	f.Add(version1 + "\nA note added later.")
	f.Add("<!-- kubepve  -->" + version1)
	f.Fuzz(func(t *testing.T, description string) {
		first, text, err := marker.Parse(description)
		if err != nil {
			return
		}
		second, _, err := marker.Parse(first.Describe(text))
		if diff := cmp.Diff(first, second); err != nil || diff != "" {
			t.Errorf("after rewriting: %v\n%s", err, diff)
		}
	})
}
