package offline

import (
	"errors"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

func TestAVMOnAnOfflineHostMayHaveASharedDisk(t *testing.T) {
	for name, c := range map[string]struct {
		zone    string
		guest   proxmoxtest.Guest
		refused bool
	}{
		"a VM there":           {"", proxmoxtest.Guest{Host: "pve3", VMID: 300}, true},
		"only a container":     {"", proxmoxtest.Guest{Host: "pve3", VMID: 300, Container: true}, false},
		"a VM elsewhere":       {"", proxmoxtest.Guest{Host: "pve2", VMID: 200}, false},
		"another host's local": {"pve1", proxmoxtest.Guest{Host: "pve3", VMID: 300}, false},
	} {
		t.Run(name, func(t *testing.T) {
			pve := proxmoxtest.Start(t, proxmoxtest.Config{})
			if err := pve.AddGuest(c.guest); err != nil {
				t.Fatal(err)
			}
			pve.SetOnline("pve3", false)
			db := &Member{Handle: csi.Handle{Region: "lab", Zone: c.zone, Storage: "data", Disk: "vm-9999-pvc-1"}}
			err, fault := (&Engine{Proxmox: pve.Client("")}).checkVMsVisible(t.Context(), []*Member{db})
			if fault != nil {
				t.Fatal(fault)
			}
			if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), "host pve3 is offline, so its VM 300") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAnUnusedSlotComesWithTheOneSafeWayToClearIt(t *testing.T) {
	pve := proxmoxtest.Start(t, proxmoxtest.Config{})
	db := &Member{Handle: csi.Handle{Region: "lab", Zone: "pve1", Storage: "local-lvm", Disk: "vm-9999-pvc-1"}}
	rescanned := proxmoxtest.Guest{Host: "pve1", VMID: 9999, Config: map[string]string{"unused0": db.Handle.VolumeID()}}
	if err := errors.Join(pve.AddVolume("pve1", db.Handle.VolumeID(), 1<<30), pve.AddGuest(rescanned)); err != nil {
		t.Fatal(err)
	}
	found, err := (&Engine{Proxmox: pve.Client("")}).vmHolders(t.Context(), []*Member{db})
	holders := found[db]
	if err != nil || len(holders) != 1 || !strings.Contains(holders[0], "/etc/pve/qemu-server/9999.conf by hand") {
		t.Errorf("got %q, %v", holders, err)
	}
}
