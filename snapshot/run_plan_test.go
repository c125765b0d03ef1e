package snapshot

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
			s := &survey{client: &Client{proxmox: pve.Client("")}}
			var err error
			if s.hosts, err = s.client.proxmox.Hosts(t.Context()); err != nil {
				t.Fatal(err)
			}

			db := &volume{key: "shop/db", handle: csi.Handle{Region: "lab", Zone: c.zone, Storage: "data", Disk: "vm-9999-pvc-1"}}
			err = s.checkVMsVisible(t.Context(), []*member{{volume: db}})
			if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), "host pve3 is offline, so its VM 300") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAnUnusedSlotComesWithTheOneSafeWayToClearIt(t *testing.T) {
	pve := proxmoxtest.Start(t, proxmoxtest.Config{})
	db := &volume{key: "shop/db", handle: csi.Handle{Region: "lab", Zone: "pve1", Storage: "local-lvm", Disk: "vm-9999-pvc-1"}}
	rescanned := proxmoxtest.Guest{Host: "pve1", VMID: 9999, Config: map[string]string{"unused0": db.handle.VolumeID()}}
	if err := errors.Join(pve.AddVolume("pve1", db.handle.VolumeID(), 1<<30), pve.AddGuest(rescanned)); err != nil {
		t.Fatal(err)
	}
	r := &run{client: &Client{proxmox: pve.Client("")}}
	holders, err := r.vmHolders(t.Context(), []*member{{volume: db}})
	if err != nil || len(holders) != 1 || !strings.Contains(holders[0], "/etc/pve/qemu-server/9999.conf by hand") {
		t.Errorf("got %q, %v", holders, err)
	}
}
