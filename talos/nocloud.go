package talos

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/talos/internal/iso9660"
)

// Nocloud is what a node of the nocloud platform learns about itself from a
// CD-ROM, at every boot. It holds no secret and no machine config, so a new
// node comes up in maintenance mode at its proper address.
type Nocloud struct {
	Hostname string
	// The cloud controller copies the rest to the Kubernetes Node.
	InstanceID, InstanceType string
	ProviderID               string
	Region, Zone             string
	// Interfaces are eth0, eth1 and so on. With none, Talos runs DHCP on all.
	Interfaces []Interface
}

// Interface is the addressing of one network card.
type Interface struct {
	// MAC finds the card. Without it, the card is found by its position.
	MAC          string
	DHCP4, DHCP6 bool
	Addresses    []netip.Prefix
	// Gateways are default routes, at most one of each address family.
	Gateways    []netip.Addr
	Nameservers []netip.Addr
	MTU         int
}

// ISO returns the CD-ROM image, of about 350 KiB. Equal data give equal bytes.
func (n Nocloud) ISO() ([]byte, error) {
	metadata, network, err := n.files()
	if err != nil {
		return nil, err
	}
	return iso9660.Image("cidata", map[string][]byte{"meta-data": metadata, "network-config": network})
}

// Hash returns 12 hex digits that change whenever the content of the ISO does.
// Put them in the file's name, and the name alone tells whether it is current.
func (n Nocloud) Hash() (string, error) {
	metadata, network, err := n.files()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s", metadata, network))
	return hex.EncodeToString(sum[:6]), nil
}

// files always has a network-config, even an empty one: without that file Talos
// ignores meta-data too.
func (n Nocloud) files() (metadata, network []byte, err error) {
	metadata, err = yaml.Marshal(struct {
		Hostname     string `yaml:"hostname,omitempty"`
		InstanceID   string `yaml:"instance-id,omitempty"`
		InstanceType string `yaml:"instance-type,omitempty"`
		ProviderID   string `yaml:"provider-id,omitempty"`
		Region       string `yaml:"region,omitempty"`
		Zone         string `yaml:"zone,omitempty"`
	}{n.Hostname, n.InstanceID, n.InstanceType, n.ProviderID, n.Region, n.Zone})
	if err != nil {
		return nil, nil, err
	}
	ethernets := map[string]ethernet{}
	var errs []error
	for i, card := range n.Interfaces {
		name := fmt.Sprintf("eth%d", i)
		if ethernets[name], err = card.ethernet(); err != nil {
			errs = append(errs, fmt.Errorf("%s of %s: %w", name, n.Hostname, err))
		}
	}
	if len(errs) > 0 {
		return nil, nil, errors.Join(errs...)
	}
	network, err = yaml.Marshal(struct {
		Version   int                 `yaml:"version"`
		Ethernets map[string]ethernet `yaml:"ethernets"`
	}{2, ethernets})
	return metadata, network, err
}

// ethernet is a card in version 2 of cloud-init's network config.
type ethernet struct {
	Match struct {
		MAC string `yaml:"macaddress,omitempty"`
	} `yaml:"match,omitempty"`
	DHCP4       bool     `yaml:"dhcp4,omitempty"`
	DHCP6       bool     `yaml:"dhcp6,omitempty"`
	Addresses   []string `yaml:"addresses,omitempty"`
	Gateway4    string   `yaml:"gateway4,omitempty"`
	Gateway6    string   `yaml:"gateway6,omitempty"`
	MTU         int      `yaml:"mtu,omitempty"`
	Nameservers struct {
		Addresses []string `yaml:"addresses,omitempty"`
	} `yaml:"nameservers,omitempty"`
}

// ethernet checks every value, because Talos drops the whole file for a bad
// one and says so only on its console.
func (i Interface) ethernet() (ethernet, error) {
	e := ethernet{DHCP4: i.DHCP4, DHCP6: i.DHCP6, Addresses: texts(i.Addresses), MTU: i.MTU}
	e.Nameservers.Addresses = texts(i.Nameservers)
	if i.MAC != "" {
		mac, err := net.ParseMAC(i.MAC)
		if err != nil {
			return e, fmt.Errorf("%q is not a MAC address", i.MAC)
		}
		e.Match.MAC = mac.String()
	}
	if i.MTU < 0 {
		return e, fmt.Errorf("the MTU, %d, is negative", i.MTU)
	}
	for _, address := range i.Addresses {
		if !address.IsValid() {
			return e, errors.New("one of its addresses is empty")
		}
	}
	for _, nameserver := range i.Nameservers {
		if !nameserver.IsValid() {
			return e, errors.New("one of its name servers is empty")
		}
	}
	for _, gateway := range i.Gateways {
		slot := &e.Gateway6
		if gateway.Is4() {
			slot = &e.Gateway4
		}
		if !gateway.IsValid() || *slot != "" {
			return e, fmt.Errorf("its gateways, %v, are not at most one address of each family", i.Gateways)
		}
		*slot = gateway.String()
	}
	return e, nil
}
