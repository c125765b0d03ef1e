package talostest

import (
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
)

// configure gives links the addresses of a machine config. Talos runs DHCP unasked
// only on a link that the config does not name.
func configure(links []Interface, nics []NIC, cfg config.Provider) {
	for i := range links {
		var static []netip.Prefix
		dhcp := false
		for _, device := range cfg.Machine().Network().Devices() {
			selected := device.Interface() == links[i].Name
			if selector := device.Selector(); selector != nil {
				selected, _ = path.Match(strings.ToLower(selector.HardwareAddress()), links[i].MAC)
				selected = selected || selector.HardwareAddress() == ""
			}
			for _, text := range device.Addresses() {
				if address, err := netip.ParsePrefix(text); err == nil && selected {
					static, dhcp = append(static, address), device.DHCP()
				}
			}
		}
		for _, link := range cfg.NetworkCommonLinkConfigs() {
			for _, address := range link.Addresses() {
				if link.Name() == links[i].Name {
					static = append(static, address.Address())
				}
			}
		}
		for _, asked := range cfg.NetworkDHCPv4Configs() {
			dhcp = dhcp || asked.Name() == links[i].Name
		}
		if len(static) > 0 {
			links[i].Addresses = slices.Concat(static, slices.DeleteFunc(links[i].Addresses, func(address netip.Prefix) bool {
				return slices.Contains(static, address) || !dhcp && slices.Contains(nics[i].Leases, address)
			}))
		}
	}
}
