package talos_test

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"testing"
	"testing/fstest"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"

	"github.com/kubepve/kubepve/talos"
)

func sampleNocloud() talos.Nocloud {
	return talos.Nocloud{
		Hostname: "cp-1", InstanceID: "101", InstanceType: "4VCPU-8GB", ProviderID: "proxmox://dc1/101", Region: "dc1", Zone: "pve1",
		Interfaces: []talos.Interface{{
			MAC:         "BC:24:11:00:00:01",
			Addresses:   []netip.Prefix{netip.MustParsePrefix("192.0.2.11/24"), netip.MustParsePrefix("2001:db8::11/64")},
			Gateways:    []netip.Addr{netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("192.0.2.1")},
			Nameservers: []netip.Addr{netip.MustParseAddr("192.0.2.53")},
		}, {DHCP4: true, DHCP6: true, MTU: 9000}},
	}
}

func TestAnotherReaderFindsTheCidataFiles(t *testing.T) {
	t.Parallel()
	iso := must(sampleNocloud().ISO())
	volume := must(iso9660.Read(file.New(must(fstest.MapFS{"a": {Data: iso}}.Open("a")), true), int64(len(iso)), 0, 0))
	equal(t, "label", volume.Label()[:7], "cidata ")
	equal(t, "meta-data", string(must(volume.ReadFile("meta-data"))), `hostname: cp-1
instance-id: "101"
instance-type: 4VCPU-8GB
provider-id: proxmox://dc1/101
region: dc1
zone: pve1
`)
	equal(t, "network-config", string(must(volume.ReadFile("network-config"))), `version: 2
ethernets:
    eth0:
        match:
            macaddress: bc:24:11:00:00:01
        addresses:
            - 192.0.2.11/24
            - 2001:db8::11/64
        gateway4: 192.0.2.1
        gateway6: 2001:db8::1
        nameservers:
            addresses:
                - 192.0.2.53
    eth1:
        dhcp4: true
        dhcp6: true
        mtu: 9000
`)
}

// The hash is in the names of uploaded ISOs. Another would reboot every node.
func TestTheCidataISOAndItsHashAreFrozen(t *testing.T) {
	t.Parallel()
	data := sampleNocloud()
	equal(t, "hash", must(data.Hash()), "ac418b977731")
	equal(t, "ISO", fmt.Sprintf("%.8x", sha256.Sum256(must(data.ISO()))), "c7f991e656531494")
	data.Zone = "pve2"
	equal(t, "the hash follows the host", must(data.Hash()) != must(sampleNocloud().Hash()), true)
}

func TestWhatTalosWouldDropInSilenceIsRefused(t *testing.T) {
	t.Parallel()
	gateway := netip.MustParseAddr("192.0.2.1")
	_, err := talos.Nocloud{Hostname: "cp-1", Interfaces: []talos.Interface{
		{MAC: "bc:24"}, {Addresses: make([]netip.Prefix, 1)}, {Gateways: []netip.Addr{gateway, gateway.Next()}},
		{Nameservers: make([]netip.Addr, 1)}, {MTU: -1},
	}}.ISO()
	fails(t, err, nil, "eth0 of cp-1", "not a MAC", "addresses is empty", "each family", "name servers", "MTU")
}
