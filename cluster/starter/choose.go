package starter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/internal/addresses"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
)

// draft holds the choices that the file is written from.
type draft struct {
	Options
	Endpoints         []string
	Talos, Kubernetes string
	Region            string
	ISOStorage        string
	GuessedVIP        bool
	Pods, Services    string // only if the usual ones are taken
	OwnerVMID         int    // likewise
	Shape             shape
	Classes           []class

	hosts int
	notes []string
}

type class struct {
	Name, Storage string
	Default       bool
}

func (d *draft) note(format string, args ...any) {
	d.notes = append(d.notes, fmt.Sprintf(format, args...))
}

func (d *draft) choose(ctx context.Context, pve *proxmox.Client, s *site) error {
	if err := d.chooseName(s); err != nil {
		return err
	}
	d.chooseOwnerVMID(s)
	d.Region = cmp.Or(s.cluster.Name, d.Name)
	if len(s.offline) > 0 {
		d.note("Hosts that are offline were not counted: %s.", strings.Join(s.offline, ", "))
	}
	disks := s.storagesFor(proxmox.ContentImages)
	if err := errors.Join(d.chooseISOStorage(s), d.chooseNetwork(s), d.checkStorage(disks)); err != nil {
		return err
	}
	if err := d.chooseShape(ctx, pve, s, disks); err != nil {
		return err
	}
	d.chooseClasses(disks)
	return nil
}

// chooseName avoids a live cluster's name: the file would be taken for that cluster's.
func (d *draft) chooseName(s *site) error {
	taken := func(name string) bool {
		return slices.ContainsFunc(s.guests, func(g proxmox.Guest) bool { return slices.Contains(g.Tags, "kubepve."+name) }) ||
			slices.ContainsFunc(s.addresses, func(u addresses.Use) bool { return u.Cluster == name })
	}
	if d.Name != "" {
		if taken(d.Name) {
			return fmt.Errorf("this Proxmox already has a cluster named %s; choose another name", d.Name)
		}
		return nil
	}
	d.Name = defaultName
	for n := 2; taken(d.Name); n++ {
		d.Name = fmt.Sprint(defaultName, n)
	}
	if d.Name != defaultName {
		d.note("This Proxmox already has a cluster named %s, so this one is %s.", defaultName, d.Name)
	}
	return nil
}

// chooseOwnerVMID counts down, since the driver numbers its helper VMs upwards from there.
func (d *draft) chooseOwnerVMID(s *site) {
	for id := csi.DefaultOwnerVMID; slices.ContainsFunc(s.guests, func(g proxmox.Guest) bool { return g.VMID == id }); id-- {
		d.OwnerVMID = id - 1
	}
}

// offer is a storage over all hosts that have it.
type offer struct {
	proxmox.StorageStatus
	hosts int
}

// blockTypes are the storage types that take snapshots without copying.
var blockTypes = []string{"lvmthin", "zfspool", "rbd"}

// storagesFor lists the storages for a kind of content: first those on the most
// hosts, then those that suit the content, then the emptiest.
func (s *site) storagesFor(content string) []offer {
	byName := map[string]offer{}
	for _, h := range s.hosts {
		for _, storage := range h.storages {
			if storage.Holds(content) {
				byName[storage.Name] = offer{storage, byName[storage.Name].hosts + 1}
			}
		}
	}
	suits := func(o offer) bool {
		if content == proxmox.ContentISO {
			return o.Shared
		}
		return slices.Contains(blockTypes, o.Type)
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b offer) int {
		return cmp.Or(b.hosts-a.hosts, trueFirst(suits(a), suits(b)), cmp.Compare(b.Free, a.Free), cmp.Compare(a.Name, b.Name))
	})
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

func (d *draft) checkStorage(disks []offer) error {
	names := make([]string, len(disks))
	for i, o := range disks {
		names[i] = o.Name
	}
	switch {
	case len(disks) == 0:
		return errors.New("the token sees no storage that holds disk images; enable that content on one, or grant Datastore.Audit")
	case d.Storage != "" && !slices.Contains(names, d.Storage):
		return fmt.Errorf("no online host has a storage %q for disk images; choose from %s", d.Storage, strings.Join(names, ", "))
	}
	return nil
}

func (d *draft) chooseISOStorage(s *site) error {
	offers := s.storagesFor(proxmox.ContentISO)
	if len(offers) == 0 {
		return errors.New("the token sees no storage that holds ISO images; enable that content on one, or grant Datastore.Audit")
	}
	d.ISOStorage = offers[0].Name
	if !offers[0].Shared && len(s.hosts) > 1 {
		d.note("The ISO storage %s is not shared, so Proxmox will not migrate the VMs.", d.ISOStorage)
	}
	return nil
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

func (d *draft) chooseClasses(disks []offer) {
	// The default comes first, so that it keeps its name if two storages would share one.
	disks = slices.Clone(disks)
	slices.SortStableFunc(disks, func(a, b offer) int { return trueFirst(a.Name == d.Storage, b.Name == d.Storage) })
	for _, o := range disks {
		name := notInName.ReplaceAllString(strings.ToLower(o.Name), "-")
		// The CSI driver refuses CIFS.
		if o.Type != "cifs" && !slices.ContainsFunc(d.Classes, func(c class) bool { return c.Name == name }) {
			d.Classes = append(d.Classes, class{Name: name, Storage: o.Name, Default: len(d.Classes) == 0})
		}
	}
}

// network is a bridge over all hosts that have it.
type network struct {
	name   string
	hosts  int
	routed bool         // a host has its gateway there
	subnet netip.Prefix // invalid if no host has an address there
}

func (s *site) networks() (networks []network, taken []netip.Addr) {
	byName := map[string]network{}
	for _, h := range s.hosts {
		for _, bridge := range h.bridges {
			n := byName[bridge.Name]
			n.name, n.hosts, n.routed = bridge.Name, n.hosts+1, n.routed || bridge.Gateway != ""
			own, _ := netip.ParsePrefix(bridge.CIDR)
			gateway, _ := netip.ParseAddr(bridge.Gateway)
			n.subnet = cmp.Or(n.subnet, own.Masked())
			byName[n.name], taken = n, append(taken, own.Addr(), gateway)
		}
	}
	for _, member := range s.cluster.Members {
		address, _ := netip.ParseAddr(member.Address)
		taken = append(taken, address)
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b network) int {
		return cmp.Or(b.hosts-a.hosts, trueFirst(a.routed, b.routed), trueFirst(a.subnet.IsValid(), b.subnet.IsValid()), cmp.Compare(a.name, b.name))
	}), taken
}

func (d *draft) chooseNetwork(s *site) error {
	networks, taken := s.networks()
	if len(networks) == 0 {
		return errors.New("the token sees no bridge; grant it SDN.Use")
	}
	names := make([]string, len(networks))
	for i, n := range networks {
		names[i] = n.name
	}
	d.Bridge = cmp.Or(d.Bridge, names[0])
	i := slices.Index(names, d.Bridge)
	if i < 0 {
		return fmt.Errorf("no online host has a bridge %q; choose from %s", d.Bridge, strings.Join(names, ", "))
	}
	subnet := networks[i].subnet

	if d.VIP.IsValid() && slices.Contains(taken, d.VIP) {
		return fmt.Errorf("the VIP %s is the address of a host or its gateway; choose an unused one", d.VIP)
	}
	for _, use := range s.addresses {
		if use.Address == d.VIP && use.On(d.Bridge, 0) {
			return fmt.Errorf("the VIP %s is in use by VM %d (%s); choose an unused one", d.VIP, use.Guest.VMID, use.Guest.Name)
		}
		taken = append(taken, use.Address)
	}
	switch {
	case d.VIP.IsValid() && subnet.IsValid() && !subnet.Contains(d.VIP):
		d.note("The VIP %s is outside %s, the hosts' subnet on %s. It must be in the subnet that the nodes get.", d.VIP, subnet, d.Bridge)
	case !d.VIP.IsValid():
		if d.VIP, d.GuessedVIP = guessVIP(subnet, taken); !d.GuessedVIP {
			return fmt.Errorf("the hosts' settings for %s suggest no address for the API; name an unused one as the VIP", d.Bridge)
		}
		d.note("The VIP %s is a guess. Make sure that nothing uses it and that DHCP does not hand it out.", d.VIP)
	}
	if d.VIP.Is6() {
		d.note("The VIP is an IPv6 address, so give the nodes IPv6 addresses and set podSubnets and serviceSubnets.")
	}

	lan := cmp.Or(subnet, netip.PrefixFrom(d.VIP, d.VIP.BitLen()))
	if lan.Overlaps(netip.MustParsePrefix("10.244.0.0/16")) || lan.Overlaps(netip.MustParsePrefix("10.96.0.0/12")) {
		d.Pods, d.Services = "172.28.0.0/16", "172.29.0.0/16"
	}
	return nil
}

// guessVIP returns an address near the end of an IPv4 subnet, clear of the
// very last ones, which routers like to take.
func guessVIP(subnet netip.Prefix, taken []netip.Addr) (netip.Addr, bool) {
	if !subnet.Addr().Is4() {
		return netip.Addr{}, false
	}
	last := subnet.Addr().As4()
	for bit := subnet.Bits(); bit < 32; bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	vip := netip.AddrFrom4(last)
	for range 5 {
		vip = vip.Prev()
	}
	for vip.IsValid() && slices.Contains(taken, vip) {
		vip = vip.Prev()
	}
	return vip, subnet.Addr().Less(vip)
}
