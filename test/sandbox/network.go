package sandbox

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
)

// The layout of the subnet, as offsets for [Sandbox.Addr].
const (
	webAddress   = 1
	firstVIP     = 2
	loadBalancer = 10
	firstHost    = 11
	firstStatic  = 40
	firstLease   = 100
)

// claimSubnet takes a random loopback subnet, so that several sandboxes can
// use the real port numbers at once. The listener it returns is the claim.
func (s *Sandbox) claimSubnet() (listener net.Listener, err error) {
	for range 20 {
		s.Subnet = netip.PrefixFrom(netip.AddrFrom4([4]byte{127, byte(1 + rand.N(126)), byte(4 * rand.N(64)), 0}), 22)
		if listener, err = net.Listen("tcp", netip.AddrPortFrom(s.Addr(webAddress), 18080).String()); err == nil {
			return listener, nil
		}
	}
	return nil, fmt.Errorf("finding a free loopback subnet: %w", err)
}

// Addr returns the nth address of the subnet. 2 to 9 are for VIPs, 10 is a
// load balancer for the cluster whose endpoint names it, hosts start at 11,
// 40 to 99 are for static addresses, and DHCP leases start at 100.
func (s *Sandbox) Addr(n int) netip.Addr {
	address := s.Subnet.Addr().As4()
	address[2] += byte(n >> 8)
	address[3] = byte(n)
	return netip.AddrFrom4(address)
}

// lease is the DHCP server: a MAC keeps the addresses that it first got. The
// second is IPv6, from the documentation range, and nothing listens on it.
func (s *Sandbox) lease(mac string) []netip.Prefix {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, ok := s.leases[mac]
	if !ok {
		n = firstLease + len(s.leases)
		s.leases[mac] = n
	}
	return []netip.Prefix{netip.PrefixFrom(s.Addr(n), s.Subnet.Bits()), netip.MustParsePrefix(fmt.Sprintf("2001:db8::%d/64", n))}
}
