package sandbox

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/talos"
)

// cloudInit returns what Proxmox puts on a VM's cloud-init drive as the VM starts, or nil
// if it has no such drive. Only the addresses of ipconfig0 and up are simulated.
func cloudInit(config map[string]string) []byte {
	hasDrive := false
	for _, value := range config {
		hasDrive = hasDrive || strings.Contains(value, "-cloudinit") && property(value, "media", false) == "cdrom"
	}
	if !hasDrive {
		return nil
	}
	var data talos.Nocloud
	for i := 0; config["ipconfig"+strconv.Itoa(i)] != ""; i++ {
		card := talos.Interface{DHCP4: true}
		if address, err := netip.ParsePrefix(property(config["ipconfig"+strconv.Itoa(i)], "ip", false)); err == nil {
			card = talos.Interface{Addresses: []netip.Prefix{address}}
		}
		data.Interfaces = append(data.Interfaces, card)
	}
	iso, _ := data.ISO() // its addresses have been parsed
	return iso
}
