package talostest

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
)

// Interface is a network interface as the guest agent reports it.
type Interface struct {
	Name, MAC string
	Addresses []netip.Prefix
}

// Agent returns what QEMU's guest agent would, and whether it runs: that takes
// both its port and its extension. As on a real node the list has more than a
// caller wants: the loopback link, link-local addresses, Tailscale's link, and
// the VIP on the control plane that holds it.
func (m *Machine) Agent() ([]Interface, bool) {
	m.lab.mu.Lock()
	defer m.lab.mu.Unlock()
	b := m.boot
	if b == nil || !b.hardware.GuestAgent || !slices.Contains(b.image.Extensions, "siderolabs/qemu-guest-agent") {
		return nil, false
	}
	links := []Interface{{Name: "lo", MAC: "00:00:00:00:00:00", Addresses: []netip.Prefix{
		netip.MustParsePrefix("127.0.0.1/8"), netip.MustParsePrefix("::1/128"),
	}}}
	vipLink, vip := b.vip()
	for _, link := range b.links {
		link.Addresses = slices.Clone(link.Addresses)
		if member := b.member(); link.Name == vipLink && member != nil && member.cluster.leader() == member {
			link.Addresses = append(link.Addresses, netip.PrefixFrom(vip, vip.BitLen()))
		}
		if mac, err := net.ParseMAC(link.MAC); err == nil {
			local := [16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}
			link.Addresses = append(link.Addresses, netip.PrefixFrom(netip.AddrFrom16(local), 64))
		}
		links = append(links, link)
	}
	if b.servicesUp && slices.Contains(b.image.Extensions, "siderolabs/tailscale") &&
		slices.ContainsFunc(b.config.ExtensionServiceConfigs(), func(c config.ExtensionServiceConfig) bool { return c.Name() == "tailscale" }) {
		n := slices.Index(m.lab.machines, m) + 1
		address := netip.AddrFrom4([4]byte{100, 64, byte(n >> 8), byte(n)})
		links = append(links, Interface{Name: "tailscale0", Addresses: []netip.Prefix{netip.PrefixFrom(address, 32)}})
	}
	return links, true
}

// links addresses the cards. One that the network config leaves out runs DHCP.
func (c nocloud) links(nics []NIC, platform string) []Interface {
	var links []Interface
	for i, nic := range nics {
		// Only nocloud images turn off predictable interface names.
		link := Interface{Name: fmt.Sprintf("eth%d", i), MAC: strings.ToLower(nic.MAC)}
		if platform != "nocloud" {
			link.Name = fmt.Sprintf("ens%d", 18+i)
		}
		settings := card{DHCP4: true}
		for name, candidate := range c.cards {
			// An entry whose MAC address is no card's falls back on its name.
			hasMAC := func(nic NIC) bool { return strings.EqualFold(nic.MAC, candidate.Match.MAC) }
			if hasMAC(nic) || name == link.Name && !slices.ContainsFunc(nics, hasMAC) {
				settings = candidate
			}
		}
		link.Addresses = slices.Clone(settings.Addresses)
		for _, lease := range nic.Leases {
			if lease.Addr().Is4() && settings.DHCP4 || lease.Addr().Is6() && settings.DHCP6 {
				link.Addresses = append(link.Addresses, lease)
			}
		}
		links = append(links, link)
	}
	return links
}

func withNetmask(address, netmask string) (netip.Prefix, error) {
	if mask, err := netip.ParseAddr(netmask); err == nil && !strings.Contains(address, "/") {
		ones, _ := net.IPMask(mask.AsSlice()).Size()
		address = fmt.Sprintf("%s/%d", address, ones)
	}
	return netip.ParsePrefix(address)
}

func (b *boot) addresses() []netip.Prefix {
	var addresses []netip.Prefix
	for _, link := range b.links {
		addresses = append(addresses, link.Addresses...)
	}
	return addresses
}

func (b *boot) hostname() string {
	name, _, _ := strings.Cut(b.fqdn(), ".")
	return name
}

// fqdn prefers the machine config, then the platform, then a made-up name.
func (b *boot) fqdn() string {
	var configured string
	if b.config != nil && b.config.NetworkHostnameConfig() != nil {
		configured = b.config.NetworkHostnameConfig().Hostname()
	}
	return cmp.Or(configured, b.metadata.Hostname, fmt.Sprintf("talos-%.7s", b.hardware.UUID))
}

// vip returns the shared address in the machine's config and its link, if any.
func (b *boot) vip() (link string, address netip.Addr) {
	if !b.controlPlane() {
		return "", address
	}
	if documents := b.config.NetworkVirtualIPConfigs(); len(documents) > 0 {
		return documents[0].Link(), documents[0].VIP()
	}
	for _, device := range b.config.Machine().Network().Devices() {
		if shared := device.VIPConfig(); shared != nil {
			if address, err := netip.ParseAddr(shared.IP()); err == nil {
				return device.Interface(), address
			}
		}
	}
	return "", address
}
