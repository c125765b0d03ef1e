package spec

import (
	"cmp"
	"maps"
	"slices"
)

// over lays a pool's settings over the defaults. Tags, taints and patches,
// which add up, are left to the caller, who needs to know where each came from.
func (m Machine) over(base Machine) Machine {
	merged := Machine{
		NamePattern: cmp.Or(m.NamePattern, base.NamePattern),
		CPU:         cmp.Or(m.CPU, base.CPU),
		Memory:      cmp.Or(m.Memory, base.Memory),
		Disk:        m.Disk.over(base.Disk),
		ExtraDisks:  listOver(m.ExtraDisks, base.ExtraDisks),
		Networks:    make([]Network, max(len(m.Networks), len(base.Networks), 1)),
		Nameservers: listOver(m.Nameservers, base.Nameservers),
		Public:      cmp.Or(m.Public, base.Public),
		Labels:      mergeMaps(base.Labels, m.Labels),
		VM: VM{
			CPUType:        cmp.Or(m.VM.CPUType, base.VM.CPUType),
			SCSIController: cmp.Or(m.VM.SCSIController, base.VM.SCSIController),
			OnBoot:         cmp.Or(m.VM.OnBoot, base.VM.OnBoot),
			ResourcePool:   cmp.Or(m.VM.ResourcePool, base.VM.ResourcePool),
			Description:    cmp.Or(m.VM.Description, base.VM.Description),
			Options:        mergeMaps(base.VM.Options, m.VM.Options),
		},
	}
	copy(merged.Networks, m.Networks)
	for i, network := range base.Networks {
		merged.Networks[i] = merged.Networks[i].over(network)
	}
	return merged
}

func (d Disk) over(base Disk) Disk {
	return Disk{
		Storage: cmp.Or(d.Storage, base.Storage),
		Size:    cmp.Or(d.Size, base.Size),
		Format:  cmp.Or(d.Format, base.Format),
		Backup:  cmp.Or(d.Backup, base.Backup),
		Options: mergeMaps(base.Options, d.Options),
	}
}

func (n Network) over(base Network) Network {
	return Network{
		Bridge:    cmp.Or(n.Bridge, base.Bridge),
		VLAN:      cmp.Or(n.VLAN, base.VLAN),
		MTU:       cmp.Or(n.MTU, base.MTU),
		MAC:       n.MAC,
		Addresses: n.Addresses,
		Gateways:  listOver(n.Gateways, base.Gateways),
		DHCP4:     cmp.Or(n.DHCP4, base.DHCP4),
		DHCP6:     cmp.Or(n.DHCP6, base.DHCP6),
		Options:   mergeMaps(base.Options, n.Options),
	}
}

// listOver tells a list that is left out, which inherits, from an empty one, which does not.
func listOver[T any](own, base []T) []T {
	if own == nil {
		return slices.Clone(base)
	}
	return slices.Clone(own)
}

func mergeMaps[V any](base, own map[string]V) map[string]V {
	if len(base)+len(own) == 0 {
		return nil
	}
	merged := make(map[string]V, len(base)+len(own))
	maps.Copy(merged, base)
	maps.Copy(merged, own)
	return merged
}
