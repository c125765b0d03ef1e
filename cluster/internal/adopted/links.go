package adopted

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
)

const vipKind = "Layer2VIPConfig"

// linkKinds are the documents that name a link, and so hold only on one platform and VM.
var linkKinds = []string{
	"LinkConfig", "LinkAliasConfig", "DHCPv4Config", "DHCPv6Config", vipKind, "EthernetConfig",
	"BondConfig", "BridgeConfig", "DummyLinkConfig", "VLANConfig", "VRFConfig", "WireguardConfig",
}

// Link is the addressing of one network card.
type Link struct {
	Addresses    []netip.Prefix
	Gateways     []netip.Addr
	DHCP4, DHCP6 bool
}

// Network is what a node's machine config and cloud-init settings say about its links.
type Network struct {
	// Links has one for each of the VM's cards.
	Links []Link
	VIPs  []netip.Addr
	// More names the settings that are in neither.
	More []string
}

// ReadNetwork reads a node's addressing. The machine config wins, as it does on the node.
func ReadNetwork(config Tree, vm *proxmox.VM) Network {
	n := Network{Links: make([]Link, len(vm.NICs))}
	for _, device := range Items(config.At("machine.network.interfaces")) {
		name := Text(device, "interface") + Canonical(Get(device, "deviceSelector"))
		n.addVIP(Text(device, "vip", "ip"))
		n.note(device, "interface", "deviceSelector", "addresses", "cidr", "routes", "dhcp", "vip")
		if link := n.find(name, vm); link != nil && Text(device, "dummy") != "true" && Get(device, "wireguard") == nil {
			link.DHCP4 = Text(device, "dhcp") == "true"
			n.address(link, append(Texts(device, "addresses"), Text(device, "cidr")), Items(device, "routes"), "network")
		}
	}
	for _, document := range config.Kinds(linkKinds...) {
		n.readDocument(config, document, vm)
	}
	for i, nic := range vm.NICs {
		given, _ := proxmox.ParseProperties(vm.Options[strings.Replace(nic.Slot, "net", "ipconfig", 1)], "") // a nil map has no parts
		if link := &n.Links[i]; len(link.Addresses) == 0 && HasCloudInit(vm) {
			link.DHCP6 = link.DHCP6 || given["ip6"] == "dhcp"
			n.address(link, []string{given["ip"], given["ip6"]}, nil, "")
			link.addGateways(given["gw"], given["gw6"])
		}
	}
	return n
}

func (n *Network) readDocument(config Tree, document *yaml.Node, vm *proxmox.VM) {
	kind, name := Text(document, "kind"), Text(document, "name")
	for _, alias := range config.Kinds("LinkAliasConfig") {
		if Text(alias, "name") == name {
			name = Text(alias, "selector", "match")
		}
	}
	switch kind {
	case "LinkAliasConfig":
	case vipKind:
		n.addVIP(name)
	case "DHCPv4Config", "DHCPv6Config":
		if link := n.find(name, vm); link != nil {
			link.DHCP4, link.DHCP6 = link.DHCP4 || kind == "DHCPv4Config", link.DHCP6 || kind == "DHCPv6Config"
		}
	case "LinkConfig":
		n.note(document, "apiVersion", "kind", "name", "up", "addresses", "routes")
		var addresses []string
		for _, item := range Items(document, "addresses") {
			addresses = append(addresses, Text(item, "address"))
		}
		if link := n.find(name, vm); link != nil {
			n.address(link, addresses, Items(document, "routes"), "destination")
		}
	default:
		n.More = lists.AppendNew(n.More, kind)
	}
}

// find returns the card that a name or a selector stands for, or nil.
func (n *Network) find(name string, vm *proxmox.VM) *Link {
	name = strings.ToLower(name)
	for i, nic := range vm.NICs {
		mac := strings.ToLower(nic.MAC)
		slot, _ := strconv.Atoi(strings.TrimPrefix(nic.Slot, "net"))
		// Proxmox puts net0 in PCI slot 18.
		names := []string{fmt.Sprint("eth", i), "enx" + strings.ReplaceAll(mac, ":", ""), fmt.Sprint("ens", 18+slot), fmt.Sprint("enp0s", 18+slot), fmt.Sprint("enp6s", 18+slot)}
		if slices.Contains(names, name) || mac != "" && strings.Contains(name, mac) {
			return &n.Links[i]
		}
	}
	if isSelector := strings.ContainsAny(name, "( =") || name == "true" || strings.HasPrefix(name, "link."); isSelector && len(n.Links) == 1 {
		return &n.Links[0]
	}
	n.More = lists.AppendNew(n.More, "a link that is none of the VM's cards")
	return nil
}

func (n *Network) address(link *Link, addresses []string, routes []*yaml.Node, destination string) {
	for _, text := range addresses {
		address, err := netip.ParsePrefix(text)
		switch {
		case err != nil: // empty, or a word such as dhcp
		case slices.ContainsFunc(link.Addresses, func(other netip.Prefix) bool { return other.Addr().Is4() == address.Addr().Is4() }):
			n.More = lists.AppendNew(n.More, "the address "+text)
		default:
			link.Addresses = append(link.Addresses, address)
		}
	}
	for _, route := range routes {
		if to := Text(route, destination); to == "" || strings.HasSuffix(to, "/0") {
			link.addGateways(Text(route, "gateway"))
		} else {
			n.More = lists.AppendNew(n.More, "the route to "+to)
		}
	}
}

func (l *Link) addGateways(texts ...string) {
	for _, text := range texts {
		gateway, err := netip.ParseAddr(text)
		if err == nil && !slices.ContainsFunc(l.Gateways, func(other netip.Addr) bool { return other.Is4() == gateway.Is4() }) {
			l.Gateways = append(l.Gateways, gateway)
		}
	}
}

func (n *Network) addVIP(text string) {
	if vip, err := netip.ParseAddr(text); err == nil {
		n.VIPs = lists.AppendNew(n.VIPs, vip)
	}
}

func (n *Network) note(settings *yaml.Node, known ...string) {
	for _, key := range Keys(settings) {
		if !slices.Contains(known, key) && Canonical(Get(settings, key)) != "" {
			n.More = lists.AppendNew(n.More, key)
		}
	}
}

// Nameservers returns those that a config names, in either form.
func (t Tree) Nameservers() []string {
	servers := Texts(t.At("machine.network.nameservers"))
	for _, resolver := range t.Kinds("ResolverConfig") {
		for _, server := range Items(resolver, "nameservers") {
			servers = append(servers, Text(server, "address"))
		}
	}
	return servers
}

// LocalPort returns the port that a control plane's API server listens on.
func (t Tree) LocalPort() int {
	port, _ := strconv.Atoi(Text(t.At("cluster.controlPlane.localAPIServerPort"))) // most configs have none
	return cmp.Or(port, 6443)
}
