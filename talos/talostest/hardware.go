package talostest

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Hardware is what a hypervisor gives a machine when it starts it.
type Hardware struct {
	// UUID and Serial are the SMBIOS system's.
	UUID, Serial string
	// CPU is a QEMU model, such as "host" or "x86-64-v2-AES". Talos halts on one
	// below x86-64-v2, as the default, kvm64, is.
	CPU string
	// GuestAgent means that the virtio port for QEMU's guest agent is there.
	GuestAgent bool
	NICs       []NIC
	Drives     []Drive
}

// NIC is a network card.
type NIC struct {
	MAC string
	// Leases are what DHCP gives the card, if the machine asks.
	Leases []netip.Prefix
}

// Drive is a disk or a CD-ROM.
type Drive struct {
	// Device is a disk's path, such as /dev/vda. It is empty for a CD-ROM.
	Device string
	// ISO is what a CD-ROM holds.
	ISO []byte
	// Boot is the drive's place in the boot order, from 1. Zero leaves it out.
	Boot int
}

var cpusBelowV2 = []string{
	"", "kvm64", "kvm32", "qemu64", "qemu32", "486", "pentium", "pentium2", "pentium3",
	"athlon", "phenom", "coreduo", "core2duo", "Conroe", "Penryn", "Opteron_G1", "Opteron_G2", "Opteron_G3",
}

func (h Hardware) hasDisk(device string) bool {
	return device != "" && slices.ContainsFunc(h.Drives, func(d Drive) bool { return d.Device == device })
}

// bootImage does what the firmware and Talos's first moments do. It returns the
// image that runs, or why none does.
func (h Hardware) bootImage(installed *installation) (image, error) {
	drives := slices.DeleteFunc(slices.Clone(h.Drives), func(d Drive) bool { return d.Boot == 0 })
	slices.SortStableFunc(drives, func(a, b Drive) int { return cmp.Compare(a.Boot, b.Boot) })
	for _, drive := range drives {
		booted, isISO := parseISO(drive.ISO)
		if !isISO && (installed == nil || installed.device != drive.Device) {
			continue
		}
		if model, _, _ := strings.Cut(strings.TrimPrefix(h.CPU, "cputype="), ","); slices.Contains(cpusBelowV2, model) {
			return image{}, fmt.Errorf("the CPU model %s lacks x86-64-v2, which Talos requires", cmp.Or(model, "kvm64"))
		}
		if !isISO {
			return installed.image, nil
		}
		if installed != nil {
			return image{}, errors.New("booted from the ISO with Talos already on a disk, and talos.halt_if_installed is set")
		}
		return booted, nil
	}
	return image{}, errors.New("no bootable device")
}
