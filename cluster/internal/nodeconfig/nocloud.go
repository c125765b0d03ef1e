package nodeconfig

import (
	"fmt"
	"math"
	"strconv"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/talos"
)

// Nocloud returns the cidata of a node whose VM exists on a host.
func Nocloud(file *spec.Resolved, node spec.Node, host string, vmid int) talos.Nocloud {
	gib := math.Round(float64(node.Memory)/float64(spec.GiB)*100) / 100
	data := talos.Nocloud{
		Hostname:     node.Name,
		InstanceID:   strconv.Itoa(vmid),
		InstanceType: fmt.Sprintf("%dVCPU-%gGB", node.CPU, gib),
		ProviderID:   csi.ProviderID(file.Proxmox.Region, vmid),
		Region:       file.Proxmox.Region,
		Zone:         host,
	}
	for i, nic := range node.NICs {
		// Proxmox tags a VLAN at the bridge, so the guest sees a plain link.
		card := talos.Interface{MAC: nic.MAC, DHCP4: nic.DHCP4, DHCP6: nic.DHCP6, Addresses: nic.Addresses, Gateways: nic.Gateways}
		// To Proxmox, an MTU of 1 means the bridge's, which it tells the guest itself.
		if nic.MTU > 1 {
			card.MTU = nic.MTU
		}
		if i == 0 {
			card.Nameservers = node.Nameservers
		}
		data.Interfaces = append(data.Interfaces, card)
	}
	return data
}
