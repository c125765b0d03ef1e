package state

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
)

// The CD-ROM drives. These two IDE slots exist on both i440fx and q35.
const (
	CidataSlot = "ide0"
	ImageSlot  = "ide2"
	EmptyDrive = "none,media=cdrom"
)

// DiskSlot returns the slot of a node's disk; the first is its boot disk.
func DiskSlot(i int) string { return "virtio" + strconv.Itoa(i) }

// VM is a VM whose marker proves that it is a node of this cluster.
type VM struct {
	*proxmox.VM
	Marker marker.Marker
	// Notes is the description without the marker.
	Notes string
}

// Committed reports whether the VM has got its cidata, after which it may have started.
func (v *VM) Committed() bool {
	return v.Marker.Stage != marker.Discarded && (v.Marker.Stage != marker.New || Media(v.VM, CidataSlot) != "")
}

// ID says which node the VM is.
func (v *VM) ID() ID { return ID{v.Marker.Pool, v.Marker.Index} }

func (v *VM) String() string { return fmt.Sprintf("VM %d on %s", v.Ref.VMID, v.Ref.Host) }

// ChooseTwins picks one VM for each node: the committed one, or else the lowest VMID.
func ChooseTwins(vms []*VM) (winners, losers []*VM) {
	rank := func(v *VM) int {
		if v.Committed() {
			return 0
		}
		return 1
	}
	ordered := slices.SortedFunc(slices.Values(vms), func(a, b *VM) int { return cmp.Or(rank(a)-rank(b), a.Ref.VMID-b.Ref.VMID) })
	won := map[ID]bool{}
	for _, v := range ordered {
		if won[v.ID()] || v.Marker.Stage == marker.Discarded {
			losers = append(losers, v)
			continue
		}
		won[v.ID()] = true
		winners = append(winners, v)
	}
	return winners, losers
}

// Describes reports whether a marker was written for this very VM.
func Describes(m marker.Marker, read *proxmox.VM) bool {
	return m.VMID == read.Ref.VMID && strings.EqualFold(m.UUID, read.UUID) && !read.Template
}

// Media returns what is in a CD-ROM drive, or "" if it is empty.
func Media(read *proxmox.VM, slot string) proxmox.VolumeID {
	if drive, ok := read.Next().Disk(slot); ok && strings.Contains(string(drive.Volume), ":") {
		return drive.Volume
	}
	return ""
}

// InDrive returns the option that puts an ISO in a CD-ROM drive.
func InDrive(volume proxmox.VolumeID) string { return string(volume) + ",media=cdrom" }

// UsesMedia reports whether one of the VMs has a volume in a drive.
func UsesMedia(vms []*proxmox.VM, volume proxmox.VolumeID) bool {
	return slices.ContainsFunc(vms, func(read *proxmox.VM) bool {
		_, used := read.SlotOf(volume)
		return used
	})
}

// ClaimDisks lists the volumes in the CSI driver's slots.
func ClaimDisks(v *VM) (volumes []string) {
	for _, disk := range v.Disks {
		if _, driver := csi.ParseSlot(disk.Slot); driver && !disk.CDROM && !v.keepsDisk(disk) {
			volumes = append(volumes, string(disk.Volume))
		}
	}
	return volumes
}

// Cidata is the small ISO from which a node learns its name, provider ID and
// addresses. Its file name says whose it is and what it holds.
type Cidata struct {
	Volume proxmox.VolumeID
	VMID   int
	// Network is a digest of the part that a node acts on only when it boots.
	Network string
}

// HostedCidata is an ISO and a host through which to reach it.
type HostedCidata struct {
	Cidata
	Host string
}

func (iso HostedCidata) String() string { return string(iso.Volume) + "@" + iso.Host }

// Guests sorts the guests of a Proxmox cluster by whose they are.
type Guests struct {
	All  []proxmox.Guest
	Ours []*VM
	// Foreign VMs were read, and are not nodes of this cluster.
	Foreign []*proxmox.VM
	// Unread guests carry this cluster's tag on a host that does not answer.
	Unread []proxmox.Guest
	// Silent guests are on such a host too, and have no such tag.
	Silent []proxmox.Guest
	// Creating guests have no config yet, so they could turn out to be anybody's.
	Creating []proxmox.Guest
}

// TwinName is the name of the step that deletes a twin.
func (v *VM) TwinName() string { return "VM " + strconv.Itoa(v.Ref.VMID) }
