package desired

import (
	"maps"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/proxmox"
)

// Device is a host's device that a VM option names by its mapping.
type Device struct {
	// Kind is "pci", "usb" or "dir".
	Option, Kind, Mapping string
	// Address is set in place of Mapping where root has given a VM a PCI device directly.
	Address string
}

var deviceKinds = map[string]string{"hostpci": "pci", "usb": "usb", "virtiofs": "dir"}

// Devices returns those that VM options name.
func Devices(options map[string]string) (devices []Device) {
	for _, key := range slices.Sorted(maps.Keys(options)) {
		kind, mapped := deviceKinds[strings.TrimRight(key, "0123456789")]
		parts, _ := proxmox.ParseProperties(options[key], "dirid") // the file's options are checked
		name := parts["mapping"]
		if kind == "dir" {
			name = parts["dirid"]
		}
		if mapped && name != "" {
			devices = append(devices, Device{Option: key, Kind: kind, Mapping: name})
		}
	}
	return devices
}

// WholePCIDevices returns the PCI devices that a VM with the options has to itself.
// Mediated ones, such as virtual GPUs, are shared and so are not among them.
func WholePCIDevices(options map[string]string) (devices []Device) {
	for _, key := range slices.Sorted(maps.Keys(options)) {
		if !strings.HasPrefix(key, "hostpci") {
			continue
		}
		if parts, err := proxmox.ParseProperties(options[key], "host"); err == nil && parts["mdev"] == "" {
			devices = append(devices, Device{Option: key, Kind: "pci", Mapping: parts["mapping"], Address: parts["host"]})
		}
	}
	return devices
}
