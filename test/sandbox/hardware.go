package sandbox

import (
	"cmp"
	"encoding/base64"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos/talostest"
)

// hardware is the machine that QEMU would build from a VM's config.
func (s *Sandbox) hardware(vm proxmoxtest.Machine) talostest.Hardware {
	smbios := vm.Config["smbios1"]
	h := talostest.Hardware{
		UUID:       property(smbios, "uuid", false),
		Serial:     property(smbios, "serial", false),
		CPU:        property(vm.Config["cpu"], "cputype", true),
		GuestAgent: property(vm.Config["agent"], "enabled", true) == "1",
		Drives:     drives(vm),
	}
	if serial, err := base64.StdEncoding.DecodeString(h.Serial); err == nil && property(smbios, "base64", false) == "1" {
		h.Serial = string(serial)
	}
	for i := range 32 {
		for part := range strings.SplitSeq(vm.Config["net"+strconv.Itoa(i)], ",") {
			_, value, _ := strings.Cut(part, "=")
			if mac, err := net.ParseMAC(value); err == nil {
				h.NICs = append(h.NICs, talostest.NIC{MAC: mac.String(), Leases: s.lease(mac.String())})
			}
		}
	}
	return h
}

// drives names disks as Linux does: VirtIO block devices vda and up, and all
// others sda and up.
func drives(vm proxmoxtest.Machine) []talostest.Drive {
	disks := slices.SortedFunc(slices.Values(vm.Disks), func(a, b proxmoxtest.MachineDisk) int {
		return cmp.Or(len(a.Slot)-len(b.Slot), strings.Compare(a.Slot, b.Slot))
	})
	order := strings.Split(property(vm.Config["boot"], "order", false), ";")
	var drives []talostest.Drive
	count := map[string]rune{}
	for _, disk := range disks {
		prefix := "/dev/sd"
		if strings.HasPrefix(disk.Slot, "virtio") {
			prefix = "/dev/vd"
		}
		drives = append(drives, talostest.Drive{Device: prefix + string('a'+count[prefix]), Boot: slices.Index(order, disk.Slot) + 1})
		count[prefix]++
	}
	for _, iso := range vm.ISOs {
		drives = append(drives, talostest.Drive{ISO: iso.Data, Boot: slices.Index(order, iso.Slot) + 1})
	}
	if iso := cloudInit(vm.Config); iso != nil {
		drives = append(drives, talostest.Drive{ISO: iso})
	}
	return drives
}

// talosSystem is a Talos machine as the hypervisor sees it.
type talosSystem struct{ machine *talostest.Machine }

func (t talosSystem) Shutdown() { t.machine.Shutdown() }
func (t talosSystem) Kill()     { t.machine.PowerOff() }

func (t talosSystem) Interfaces() ([]proxmoxtest.Interface, bool) {
	links, running := t.machine.Agent()
	interfaces := make([]proxmoxtest.Interface, len(links))
	for i, link := range links {
		interfaces[i] = proxmoxtest.Interface{Name: link.Name, MAC: link.MAC, Addresses: link.Addresses}
	}
	return interfaces, running
}
