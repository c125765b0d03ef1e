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
			devices = append(devices, Device{key, kind, name})
		}
	}
	return devices
}
