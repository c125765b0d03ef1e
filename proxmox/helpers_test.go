package proxmox_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

const gib = 1 << 30

var vm100 = proxmox.VMRef{Host: "pve1", VMID: 100}

// start returns a simulator and a client with every right.
func start(t *testing.T, config proxmoxtest.Config, opts ...proxmox.Option) (*proxmoxtest.Simulator, *proxmox.Client) {
	t.Helper()
	t.Parallel()
	sim := proxmoxtest.Start(t, config)
	return sim, sim.Client("", opts...)
}

func nodeSpec() proxmox.VMSpec {
	return proxmox.VMSpec{
		Name: "lab-cp-1", Description: "A node.\n\nmarker: 100%\n", Tags: []string{"Lab", "kubepve"},
		Cores: 2, CPUType: "x86-64-v2-AES", Memory: 4 * gib, OSType: "l26", SCSIController: "virtio-scsi-single",
		Agent: true, OnBoot: true, UUID: "0b0e7c2e-6f0a-4f57-9c52-3d1f6a1b2c3d", BootOrder: []string{"virtio0"},
		Disks: []proxmox.Disk{{Slot: "virtio0", Storage: "local-lvm", Size: 32 * gib, Properties: proxmox.Properties{"discard": "on"}}},
		NICs:  []proxmox.NIC{{Slot: "net0", Bridge: "vmbr0", VLAN: 20}},
		Extra: proxmox.VMOptions{"serial0": "socket"},
	}
}

func addVM(t *testing.T, sim *proxmoxtest.Simulator, ref proxmox.VMRef, running bool, config map[string]string) {
	t.Helper()
	ok(t, sim.AddGuest(proxmoxtest.Guest{Host: ref.Host, VMID: ref.VMID, Running: running, Config: config}))
}

func grant(path string, privileges ...string) proxmoxtest.Grant {
	return proxmoxtest.Grant{Path: path, Privileges: privileges}
}

func count(sim *proxmoxtest.Simulator, method, pathSuffix string) (n int) {
	for _, r := range sim.Requests() {
		if r.Method == method && strings.HasSuffix(r.Path, pathSuffix) {
			n++
		}
	}
	return n
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must is for calls whose failure would make the rest of a test meaningless.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func second[T any](_ T, err error) error { return err }

func is(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want one that matches %q", err, target)
		}
	}
}

func isNot(t *testing.T, err, target error) {
	t.Helper()
	if err == nil || errors.Is(err, target) {
		t.Fatalf("got error %v, want one that does not match %q", err, target)
	}
}

func says(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got error %v, want one that says %q", err, word)
		}
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}
