package state

import (
	"net/netip"
	"slices"

	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
)

// Datacenter is what Proxmox offers.
type Datacenter struct {
	// TokenID is the operator's token, and Permissions are what it holds.
	TokenID     string
	Version     proxmox.Version
	Quorate     bool
	Permissions proxmox.Permissions
	Storages    []proxmox.Storage
	Hosts       []*Host
	// PlanOnly is set if another token is to apply the plan.
	PlanOnly bool
	// TagRules and Mappings are read only if a VM is to get a tag or a device.
	TagRules *proxmox.TagRules
	Mappings []proxmox.Mapping
	// DeviceUsers are the VMs that have a PCI device. They are read with the PCI mappings.
	DeviceUsers []*proxmox.VM
	// ResourcePools are read only if a VM is to join one.
	ResourcePools []string
}

// Check says what the token lacks of a grant, as far as that stops a plan.
func (d *Datacenter) Check(grant rights.Grant) error {
	if d.PlanOnly {
		return grant.CheckSight(d.TokenID, d.Permissions)
	}
	return grant.Check(d.TokenID, d.Permissions)
}

// Host returns the host with a name, or nil.
func (d *Datacenter) Host(name string) *Host {
	return lists.Find(d.Hosts, func(h *Host) bool { return h.Name == name })
}

// Storage returns the storage with a name.
func (d *Datacenter) Storage(name string) (proxmox.Storage, bool) {
	i := slices.IndexFunc(d.Storages, func(s proxmox.Storage) bool { return s.Name == name })
	if i < 0 {
		return proxmox.Storage{}, false
	}
	return d.Storages[i], true
}

// Host is a Proxmox host. Only its name is known unless it is online.
type Host struct {
	proxmox.Host
	Guests   []proxmox.Guest
	Storages []proxmox.StorageStatus
	Bridges  []string
	// Networks has the host's own address on each bridge where it has one.
	Networks map[string]netip.Prefix
	// Volumes lists the storages that the file names, by storage.
	Volumes map[string][]proxmox.Volume
}

// Storage returns the status of a storage that the host can use now.
func (h *Host) Storage(name string) (proxmox.StorageStatus, bool) {
	i := slices.IndexFunc(h.Storages, func(s proxmox.StorageStatus) bool { return s.Name == name && s.Active })
	if i < 0 {
		return proxmox.StorageStatus{}, false
	}
	return h.Storages[i], true
}

// Hidden reports whether the host is up, and the token may not see its size.
func (h *Host) Hidden() bool { return h.Online && h.Memory == 0 }

// Holds reports whether a volume is on one of the host's listed storages.
func (h *Host) Holds(id proxmox.VolumeID) bool {
	return slices.ContainsFunc(h.Volumes[id.Storage()], func(v proxmox.Volume) bool { return v.ID == id })
}
