package importer

import (
	"fmt"
	"net/netip"
	"slices"
)

// spareAddresses is how far a range goes beyond its last node, so that the pool can grow.
const spareAddresses = 4

// address gives the pool a range on each card where its nodes' addresses follow their
// numbers. Elsewhere the addresses stay in the overrides.
func (d *draft) address(p *pool) {
	for card := range p.Networks {
		var ranges, spare []string
		var held []netip.Addr
		families := len(p.nodes[0].Network.Links[card].Addresses)
		for family := range families {
			span, last, follows := d.rangeOf(p, card, family)
			if !follows {
				break
			}
			held = append(held, span...)
			ranges = append(ranges, fmt.Sprintf("%s/%d", between(span, "-"), p.nodes[0].Network.Links[card].Addresses[family].Bits()))
			if len(span) > last {
				spare = append(spare, between(span[last:], " to "))
			}
		}
		if len(ranges) < families || slices.ContainsFunc(p.nodes, func(n *node) bool { return len(n.networks[card].Addresses) != families }) {
			d.note("pool "+p.Name, "the addresses on net%d form no range; a new node asks DHCP unless its override has one", card)
			continue
		}
		p.Networks[card].Addresses, d.taken = ranges, append(d.taken, held...)
		for i := range p.Overrides {
			p.Overrides[i].Networks[card].Addresses = nil
		}
		for _, span := range spare {
			d.note("pool "+p.Name, "new nodes get %s, which no VM is known to use; make sure that nothing else does", span)
		}
	}
}

func between(span []netip.Addr, separator string) string {
	if len(span) == 1 {
		return span[0].String()
	}
	return span[0].String() + separator + span[len(span)-1].String()
}

// rangeOf returns the addresses of a range of which node N has the Nth, and the number of the last node.
func (d *draft) rangeOf(p *pool, card, family int) (span []netip.Addr, last int, follows bool) {
	own := map[int]netip.Prefix{}
	for _, n := range p.nodes {
		addresses := n.Network.Links[card].Addresses
		if family >= len(addresses) {
			return nil, 0, false
		}
		own[n.index], last = addresses[family], max(last, n.index)
	}
	subnet, address := own[last].Masked(), own[last].Addr()
	for range last - 1 {
		address = address.Prev()
	}
	for index := 1; index <= last+spareAddresses; index, address = index+1, address.Next() {
		free := subnet.Contains(address.Prev()) && subnet.Contains(address.Next()) && !slices.Contains(d.taken, address)
		if given, isNode := own[index]; isNode && given != netip.PrefixFrom(address, subnet.Bits()) || !isNode && !free {
			return span, last, index > last
		}
		span = append(span, address)
	}
	return span, last, true
}
