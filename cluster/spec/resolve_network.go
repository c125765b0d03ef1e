package spec

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

const maxNICs = 32 // net0 to net31

// addressRange is the static addresses that one interface of a pool may take.
type addressRange struct {
	first, last netip.Addr
	subnet      netip.Prefix
	field       string
}

func parseRange(text string) (addressRange, error) {
	span, bits, _ := strings.Cut(text, "/")
	from, to, isRange := strings.Cut(span, "-")
	if !isRange {
		to = from
	}
	first, errFirst := netip.ParsePrefix(strings.TrimSpace(from) + "/" + bits)
	last, errLast := netip.ParseAddr(strings.TrimSpace(to))
	r := addressRange{first: first.Addr(), last: last, subnet: first.Masked()}
	switch {
	case errFirst != nil || errLast != nil || last.Is4In6():
		return r, fmt.Errorf("want an address and its prefix length, as in 192.0.2.20/24, or a range, as in 192.0.2.20-192.0.2.29/24; got %.100q", text)
	case !r.subnet.Contains(last):
		return r, fmt.Errorf("%s is outside the subnet %s", last, r.subnet)
	case last.Less(r.first):
		return r, errors.New("the range ends before it begins")
	case last.BitLen()-first.Bits() > 1 && r.first == r.subnet.Addr():
		return r, fmt.Errorf("%s is the subnet's own address; give the nodes' addresses, as in %s/%s", r.first, r.first.Next(), bits)
	case last.Is4() && first.Bits() < 31 && !r.subnet.Contains(last.Next()):
		return r, fmt.Errorf("%s is the subnet's broadcast address", last)
	}
	return r, nil
}

func (r addressRange) contains(addr netip.Addr) bool {
	return r.subnet.Contains(addr) && !addr.Less(r.first) && !r.last.Less(addr)
}

// at returns the range's address of an index, from 1.
func (r addressRange) at(index int) (netip.Prefix, bool) {
	raw := r.first.AsSlice()
	sum := new(big.Int).SetBytes(raw)
	if sum.Add(sum, big.NewInt(int64(index-1))).BitLen() > r.first.BitLen() {
		return netip.Prefix{}, false
	}
	addr, _ := netip.AddrFromSlice(sum.FillBytes(raw))
	return netip.PrefixFrom(addr, r.subnet.Bits()), r.contains(addr)
}

// poolNetwork is one interface of all nodes of a pool. Its NIC lacks what differs between them.
type poolNetwork struct {
	NIC
	ranges []addressRange
}

// checkSharedNetworks refuses in the defaults what two nodes cannot share.
func checkSharedNetworks(c *checker, networks []Network) {
	for i, network := range networks {
		field := item(defaultsField+".networks", i)
		if len(network.Addresses) > 0 {
			c.fail(field+".addresses", "give each pool a range of its own, so that resizing one never renumbers another")
		}
		if network.MAC != "" {
			c.fail(field+".mac", "can be set only for a single node")
		}
	}
}

func (p *poolSpec) networks() []poolNetwork {
	if len(p.merged.Networks) > maxNICs {
		p.check.fail(p.origin("networks"), "a VM has room for %d network interfaces", maxNICs)
		return nil
	}
	var networks []poolNetwork
	routed := false
	for i, n := range p.merged.Networks {
		network := p.network(item("networks", i), n)
		networks = append(networks, network)
		routed = routed || network.DHCP4 || network.DHCP6 || len(network.Gateways) > 0
	}
	if !routed {
		p.check.warn(p.origin("networks"), "no interface has a gateway or DHCP, so the nodes may be unable to pull images")
	}
	return networks
}

func (p *poolSpec) network(setting string, n Network) poolNetwork {
	c := p.check
	network := poolNetwork{NIC: NIC{
		Bridge: n.Bridge, VLAN: *n.VLAN, MTU: n.MTU, DHCP4: true, DHCP6: *n.DHCP6, Field: p.origin(setting + ".bridge"),
		Options: p.properties(setting+".options", n.Options, reservedNICOptions, nicOptions),
	}}
	c.matches(network.Field, n.Bridge, bridgeName)
	c.between(p.origin(setting+".vlan"), *n.VLAN, 0, 4094)
	if n.MTU != 0 {
		c.between(p.origin(setting+".mtu"), n.MTU, 576, 65520)
	}
	if n.MAC != "" {
		network.MAC = p.fixedMAC(child(p.field, setting+".mac"), n.MAC)
	}

	families := map[bool]bool{}
	for i, text := range n.Addresses {
		r, err := parseRange(text)
		if r.field = item(child(p.field, setting+".addresses"), i); err != nil {
			c.fail(r.field, "%v", err)
			continue
		}
		c.onePerFamily(families, r.field, r.first)
		network.ranges = append(network.ranges, r)
		network.DHCP4 = network.DHCP4 && !r.first.Is4()
	}
	if n.DHCP4 != nil {
		network.DHCP4 = *n.DHCP4
	}
	clear(families)
	for i, text := range n.Gateways {
		field := p.origin(item(setting+".gateways", i))
		if gateway, ok := c.address(field, text); ok {
			c.onePerFamily(families, field, gateway)
			network.addGateway(c, field, gateway)
		}
	}
	return network
}

func (p *poolSpec) fixedMAC(field, text string) string {
	mac := p.check.mac(field, text)
	if mac != "" && p.Count > 1 {
		p.check.fail(field, "can be set only for a single node")
	}
	return mac
}

// mac returns "" for an address that it refuses.
func (c *checker) mac(field, text string) string {
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != 6 || mac[0]&1 != 0 {
		c.fail(field, "want a unicast MAC address, such as 02:00:00:00:00:01; got %.80q", text)
		return ""
	}
	return mac.String()
}

func (n *poolNetwork) addGateway(c *checker, field string, gateway netip.Addr) {
	for _, r := range n.ranges {
		if r.first.Is4() != gateway.Is4() {
			continue
		}
		n.Gateways = append(n.Gateways, gateway)
		if r.contains(gateway) {
			c.fail(r.field, "holds the gateway %s", gateway)
		} else if !r.subnet.Contains(gateway) && !gateway.IsLinkLocalUnicast() {
			c.warn(field, "%s is outside %s, the subnet of %s", gateway, r.subnet, r.field)
		}
	}
}

func (n poolNetwork) nic(c *checker, cluster string, node Node, position int) NIC {
	nic := clone(n.NIC)
	nic.MAC = cmp.Or(nic.MAC, stableMAC(cluster, node, position))
	for _, r := range n.ranges {
		address, ok := r.at(node.Index)
		if !ok {
			c.fail(r.field, "has no address for node %d; give a range that is long enough, as FIRST-LAST/%d", node.Index, r.subnet.Bits())
		}
		nic.Addresses = append(nic.Addresses, address)
	}
	return nic
}

// stableMAC derives a locally administered address from the node's identity,
// so that a rebuilt node keeps its DHCP lease. Existing VMs carry these
// addresses, so the derivation must never change.
func stableMAC(cluster string, node Node, position int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%d/%d", cluster, node.Pool, node.Index, position))
	return append(net.HardwareAddr{0x02}, sum[:5]...).String()
}

// CheckOutside returns an error if the cluster's own subnets hold an address that is
// outside it. Its pods could not reach that address, and Talos would leave it out of its certificates.
func (k Kubernetes) CheckOutside(address netip.Addr) error {
	for _, text := range slices.Concat(k.PodSubnets, k.ServiceSubnets) {
		if subnet, _ := netip.ParsePrefix(text); subnet.Contains(address) {
			return fmt.Errorf("%s lies in %s, which Kubernetes uses for pods or services; change podSubnets or serviceSubnets", address, subnet)
		}
	}
	return nil
}

func (r *Resolved) checkOtherAddresses(c *checker) {
	check := func(field, host string) {
		address, _ := netip.ParseAddr(host) // a name is in no subnet
		c.must(field, r.Kubernetes.CheckOutside(address))
	}
	endpoint := r.Kubernetes.Endpoint
	if check("spec.kubernetes.endpoint.vip", endpoint.VIP); endpoint.Host != endpoint.VIP {
		check("spec.kubernetes.endpoint.host", endpoint.Host)
	}
	// The add-ons reach Proxmox from pods.
	if len(r.Proxmox.Endpoints) > 0 && r.Proxmox.AddonEndpoint == "" && (r.Addons.CSI.On() || r.Addons.ProxmoxCCM.On()) {
		if proxmox, err := url.Parse(r.Proxmox.Endpoints[0]); err == nil {
			check("spec.proxmox.endpoints", proxmox.Hostname())
		}
	}
}

// checkRanges compares whole ranges, not only the addresses in use, so that
// growing a pool can never collide with anything.
func (r *Resolved) checkRanges(c *checker, ranges []addressRange) {
	vip, _ := netip.ParseAddr(r.Kubernetes.Endpoint.VIP)
	slices.SortStableFunc(ranges, func(a, b addressRange) int { return a.first.Compare(b.first) })
	var furthest addressRange
	for _, span := range ranges {
		if furthest.contains(span.first) {
			c.fail(span.field, "overlaps %s", furthest.field)
		}
		if furthest.last.Less(span.last) {
			furthest = span
		}
		if span.contains(vip) {
			c.fail(span.field, "holds the VIP %s, which no node may have for itself", vip)
		}
		c.must(span.field, cmp.Or(r.Kubernetes.CheckOutside(span.first), r.Kubernetes.CheckOutside(span.last)))
	}
	r.checkOtherAddresses(c)
	if !vip.IsValid() {
		return
	}
	for _, node := range r.ControlPlanes() {
		if len(node.NICs) == 0 {
			continue
		}
		for _, address := range node.NICs[0].Addresses {
			if address.IsValid() && address.Addr().Is4() == vip.Is4() && !address.Contains(vip) {
				c.fail("spec.kubernetes.endpoint.vip", "must be in %s, the first network of the control plane %s", address.Masked(), node.Name)
			}
		}
	}
}
