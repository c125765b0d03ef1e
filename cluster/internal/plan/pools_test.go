package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
)

var gpuOption = map[string]string{"hostpci0": "mapping=gpu"}

// withGPUs observes a cluster whose hosts pve1 and pve2 have one GPU each, and another VM on pve1.
func withGPUs(m *model, other string) plan.Input {
	in := m.observe()
	in.Seen.Permissions["/"]["Mapping.Use"] = true
	in.Seen.Mappings = []proxmox.Mapping{
		{Kind: "pci", Name: "gpu", Hosts: []string{"pve1", "pve2"}, Paths: []string{"0000:01:00.0", "0000:01:00.0"}},
		{Kind: "pci", Name: "card", Hosts: []string{"pve1"}, Paths: []string{"0000:01:00"}},
	}
	in.Seen.DeviceUsers = []*proxmox.VM{{Ref: proxmox.VMRef{Host: "pve1", VMID: 500}, Options: proxmox.VMOptions{"hostpci3": other}}}
	for _, c := range m.machines {
		in.Seen.DeviceUsers = append(in.Seen.DeviceUsers, c.vm.VM)
	}
	return in
}

func TestANewNodeGoesWhereADeviceIsFree(t *testing.T) {
	for other, taken := range map[string]bool{
		"mapping=gpu,pcie=1": true, "mapping=card": true, "01:00,x-vga=1": true, "host=0000:01:00.0": true,
		"0000:01:00.1": false, "0000:02:00.0": false, "mapping=nic": false, "mapping=gpu,mdev=nvidia-63": false,
	} {
		m := newModel(t)
		m.pool(1).VM.Options = gpuOption
		if _, err := plan.Apply(t.Context(), withGPUs(m, other)); strings.Contains(fmt.Sprint(err), "need 2 gpu devices") != taken || !taken && err != nil {
			t.Errorf("two nodes beside %s: %v", other, err)
		}
		m.pool(1).Count = 1
		p, err := plan.Apply(t.Context(), withGPUs(m, other))
		must(t, err)
		if host := p.Hosts[state.ID{Pool: "worker", Index: 1}]; host == "pve3" || taken && host != "pve2" {
			t.Errorf("beside %s the node goes on %s", other, host)
		}
	}
}

func TestANodeThatExistsGetsOnlyAFreeDevice(t *testing.T) {
	m := newModel(t)
	m.pool(1).Placement.Hosts = []string{"pve1", "pve2"}
	_, err := m.apply()
	must(t, err)
	m.pool(1).VM.Options = gpuOption
	if _, err := plan.Apply(t.Context(), withGPUs(m, "mapping=gpu")); !strings.Contains(fmt.Sprint(err), "is on pve1, where no device of the mapping gpu is free") {
		t.Errorf("got %v", err)
	}
	in := withGPUs(m, "mapping=nic")
	p, err := plan.Apply(t.Context(), in)
	must(t, err)
	m.run(in, p, len(p.Tasks))

	// The node that is replaced frees its own device, and one that goes does so too late for a new one.
	_, err = plan.Replace(t.Context(), withGPUs(m, "mapping=nic"), "lab-worker-1")
	must(t, err)
	m.pool(1).Skip = []int{1}
	if _, err := plan.Apply(t.Context(), withGPUs(m, "mapping=nic")); !strings.Contains(fmt.Sprint(err), "0 gpu devices free") {
		t.Errorf("got %v", err)
	}
}

func TestAnOverrideResizesOneNode(t *testing.T) {
	m := newModel(t)
	_, err := m.apply()
	must(t, err)
	m.pool(1).Overrides = []spec.Override{{Index: 2, CPU: 8, Memory: 64 * spec.GiB}}
	p, err := m.apply()
	must(t, err)
	var memory int64
	for _, h := range p.Placement.Hosts {
		memory += h.Memory.Existing
	}
	if got := strings.Join(tasks(p), "; "); got != "update worker-2" || spec.Size(memory) != 80*spec.GiB {
		t.Errorf("got %q, with %s of memory", got, spec.Size(memory))
	}
}

func TestEachImageIsDownloadedWhereANodeBootsFromIt(t *testing.T) {
	m := newModel(t)
	m.pool(1).Overrides = []spec.Override{{Index: 2, Host: "pve3", Talos: spec.NodeTalos{Version: "v1.13.9"}}}
	in := m.observe()
	in.Seen.Permissions["/"]["Sys.AccessNetwork"] = true
	p, err := plan.Apply(t.Context(), in)
	must(t, err)
	if s := p.Steps[0]; s.Kind != change.Image || !strings.HasPrefix(s.Name, "talos-v1.13.9-") || !strings.HasSuffix(s.Name, "@pve3") || p.Steps[1].Kind == change.Image {
		t.Errorf("got %v", p.Steps)
	}
}
