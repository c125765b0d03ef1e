package spec

import (
	"cmp"
	"net/netip"
	"slices"
)

// overrideOf returns the override of a node and its field, or a zero one.
func (p *poolSpec) overrideOf(index int) (Override, string) {
	if i := slices.IndexFunc(p.Overrides, func(o Override) bool { return o.Index == index }); i >= 0 {
		return p.Overrides[i], item(p.field+".overrides", i)
	}
	return Override{}, ""
}

// networksOf lays what one node has of its own over its pool's networks. It also
// returns the addresses that no range of the pool holds.
func (p *poolSpec) networksOf(index int, shared []poolNetwork, macs names) (networks []poolNetwork, own []addressRange) {
	c, networks := p.check, slices.Clone(shared)
	o, parent := p.overrideOf(index)
	for i, given := range o.Networks {
		field := item(parent+".networks", i)
		if i >= len(networks) {
			c.fail(field, "the pool has no network net%d", i)
			break
		}
		network := &networks[i]
		if given.MAC != "" {
			network.MAC = c.mac(field+".mac", given.MAC)
			c.unique(macs, field+".mac", network.MAC)
		}
		if len(given.Addresses) == 0 {
			continue
		}
		network.ranges, network.Gateways = nil, nil
		families := map[bool]bool{}
		for j, text := range given.Addresses {
			r, err := parseRange(text)
			switch r.field = item(field+".addresses", j); {
			case err != nil:
				c.fail(r.field, "%v", err)
			case r.first != r.last:
				c.fail(r.field, "want one address; a range is for a pool")
			default:
				c.onePerFamily(families, r.field, r.first)
				network.ranges = append(network.ranges, r)
			}
		}
		settings := p.merged.Networks[i]
		network.DHCP4 = *cmp.Or(settings.DHCP4, new(!slices.ContainsFunc(network.ranges, func(r addressRange) bool { return r.first.Is4() })))
		for j, text := range settings.Gateways {
			if gateway, err := netip.ParseAddr(text); err == nil { // the pool has reported the others
				network.addGateway(c, p.origin(item(item("networks", i)+".gateways", j)), gateway)
			}
		}
		for _, r := range network.ranges {
			network.Addresses = append(network.Addresses, netip.PrefixFrom(r.first, r.subnet.Bits()))
		}
		own, network.ranges = append(own, network.ranges...), nil
	}
	return networks, own
}
