package talostest

import (
	"bytes"
	"cmp"
	"io/fs"
	"net/netip"
	"strings"
	"testing/fstest"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"
	"go.yaml.in/yaml/v3"
)

// Metadata is what a machine learned from its platform.
type Metadata struct {
	Hostname     string `yaml:"hostname"`
	InstanceID   string `yaml:"instance-id"`
	InstanceType string `yaml:"instance-type"`
	ProviderID   string `yaml:"provider-id"`
	Region       string `yaml:"region"`
	Zone         string `yaml:"zone"`
}

// nocloud is what Talos makes of a cidata volume.
type nocloud struct {
	metadata Metadata
	cards    map[string]card
	// userData is a machine config, or nil.
	userData []byte
}

// card is an entry of ethernets, in version 2 of network-config.
type card struct {
	Match struct {
		MAC string `yaml:"macaddress"`
	}
	DHCP4, DHCP6       bool
	Addresses          []netip.Prefix
	Gateway4, Gateway6 netip.Addr
	Nameservers        struct{ Addresses []netip.Addr }
}

func readNocloud(hardware Hardware) nocloud {
	var cloud nocloud
	volume := findCidata(hardware.Drives)
	if volume == nil {
		return cloud
	}
	userData, err := volume.ReadFile("user-data")
	if first, _, _ := bytes.Cut(userData, []byte("\n")); err == nil && len(userData) > 0 && string(bytes.TrimSpace(first)) != "#cloud-config" {
		cloud.userData = userData
	}

	// The metadata reaches Talos only as part of a good network config.
	network, err := volume.ReadFile("network-config")
	if err != nil {
		return cloud
	}
	if cloud.cards, err = parseNetwork(network); err != nil {
		return cloud
	}
	var meta struct {
		Metadata      `yaml:",inline"`
		LocalHostname string `yaml:"local-hostname"`
	}
	if data, err := volume.ReadFile("meta-data"); err == nil {
		_ = yaml.Unmarshal(data, &meta) // Talos ignores this error too.
	}
	for option := range strings.SplitSeq(hardware.Serial, ";") {
		switch key, value, _ := strings.Cut(option, "="); key {
		case "h":
			meta.Hostname = cmp.Or(value, meta.Hostname)
		case "i":
			meta.InstanceID = cmp.Or(value, meta.InstanceID)
		}
	}
	meta.Hostname = cmp.Or(meta.Hostname, meta.LocalHostname)
	cloud.metadata = meta.Metadata
	return cloud
}

func findCidata(drives []Drive) *iso9660.FileSystem {
	for _, drive := range drives {
		// The reader wants a file, and this is the standard library's in memory.
		disc, err := fstest.MapFS{"disc": {Data: drive.ISO}}.Open("disc")
		if err != nil || len(drive.ISO) == 0 {
			continue
		}
		volume, err := iso9660.Read(file.New(disc, true), int64(len(drive.ISO)), 0, 0)
		if err != nil {
			continue
		}
		if label := strings.TrimRight(volume.Label(), " \x00"); label == "cidata" || label == "CIDATA" {
			return volume
		}
	}
	return nil
}

func parseNetwork(data []byte) (map[string]card, error) {
	type versioned struct {
		Version   int
		Ethernets map[string]card
		Config    []struct {
			Type, Name string
			MAC        string `yaml:"mac_address"`
			Subnets    []struct{ Type, Address, Netmask string }
		}
	}
	var network struct {
		Plain  versioned  `yaml:",inline"`
		Nested *versioned `yaml:"network"`
	}
	if err := yaml.Unmarshal(data, &network); err != nil {
		return nil, err
	}
	config := cmp.Or(network.Nested, &network.Plain)
	if config.Version == 2 {
		return config.Ethernets, nil
	}
	if config.Version != 1 {
		return nil, fs.ErrInvalid
	}
	cards := map[string]card{}
	for _, entry := range config.Config {
		if entry.Type != "physical" {
			continue
		}
		var c card
		c.Match.MAC = entry.MAC
		for _, subnet := range entry.Subnets {
			switch subnet.Type {
			case "dhcp", "dhcp4":
				c.DHCP4 = true
			case "ipv6_dhcpv6-stateful":
				c.DHCP6 = true
			case "static", "static6":
				prefix, err := withNetmask(subnet.Address, subnet.Netmask)
				if err != nil {
					return nil, err
				}
				c.Addresses = append(c.Addresses, prefix)
			}
		}
		cards[entry.Name] = c
	}
	return cards, nil
}
