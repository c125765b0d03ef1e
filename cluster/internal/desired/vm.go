package desired

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
)

// TagPrefix starts the tag that says which VMs are worth reading. Tags are
// listed without lag, even for a host that is offline, but prove nothing.
const TagPrefix = "kubepve."

// Tag returns the tag of this cluster's VMs.
func (c *Cluster) Tag() string { return TagPrefix + c.File.Name }

// VMSettings returns the options that kubepve keeps as the file says.
func (c *Cluster) VMSettings(want *spec.Node) proxmox.VMOptions {
	settings := proxmox.VMSpec{
		Name:           want.Name,
		Tags:           append(slices.Clone(want.Tags), c.Tag()),
		Cores:          want.CPU,
		Sockets:        1,
		CPUType:        want.CPUType,
		Memory:         want.Memory,
		OSType:         "l26",
		SCSIController: want.SCSIController,
		Agent:          true,
		// The Talos ISO halts a machine that is installed already.
		// Proxmox adds a CD-ROM drive to the order when it is filled, so cidata is named too.
		BootOrder: []string{state.DiskSlot(0), state.ImageSlot, state.CidataSlot},
		Extra:     proxmox.VMOptions{"onboot": flag(want.OnBoot)},
	}
	maps.Copy(settings.Extra, want.VMOptions)
	for i, disk := range want.Disks {
		properties := proxmox.Properties{"backup": flag(disk.Backup), "format": disk.Format}
		maps.Copy(properties, disk.Options)
		settings.Disks = append(settings.Disks, proxmox.Disk{Slot: state.DiskSlot(i), Storage: disk.Storage, Size: disk.Size, Properties: properties})
	}
	for i, nic := range want.NICs {
		settings.NICs = append(settings.NICs, proxmox.NIC{
			Slot: "net" + strconv.Itoa(i), MAC: nic.MAC, Bridge: nic.Bridge, VLAN: nic.VLAN, MTU: nic.MTU, Properties: nic.Options,
		})
	}
	return settings.Options()
}

func flag(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

// NewMarker returns the marker of a VM that is about to be made.
func (c *Cluster) NewMarker(want *spec.Node, vmid int, uuid string) marker.Marker {
	return marker.Marker{
		ClusterID: c.ID, Cluster: c.File.Name, Region: c.File.Proxmox.Region,
		Pool: want.Pool, Index: want.Index, VMID: vmid, UUID: uuid, Stage: marker.New,
		Node: want.Name, ControlPlane: want.Role == spec.ControlPlane, BootStorage: want.Disks[0].Storage,
		Settings: digests(c.VMSettings(want)), Endpoint: c.File.Kubernetes.Endpoint.URL(), Addresses: c.ClaimedAddresses(want),
	}
}

// ClaimedAddresses lists the addresses that the file gives a node.
func (c *Cluster) ClaimedAddresses(want *spec.Node) (addresses []string) {
	for _, nic := range want.NICs {
		for _, prefix := range nic.Addresses {
			addresses = append(addresses, prefix.Addr().String())
		}
	}
	if vip, err := netip.ParseAddr(c.File.Kubernetes.Endpoint.VIP); err == nil && want.Role == spec.ControlPlane {
		addresses = append(addresses, vip.String())
	}
	return addresses
}

func digests(settings proxmox.VMOptions) map[string]string {
	short := map[string]string{}
	for key, value := range settings {
		short[key] = Digest([]byte(value))[:6]
	}
	return short
}

// Digest returns the short hash that a marker records.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// Claim moves the VMs that are provably this cluster's from foreign to ours,
// and records those that make it unsafe to go on.
func (c *Cluster) Claim(f *state.Guests, found *state.Findings) {
	f.Foreign = slices.DeleteFunc(f.Foreign, func(read *proxmox.VM) bool {
		m, notes, err := marker.Parse(read.Description)
		switch {
		case errors.Is(err, marker.ErrAbsent):
		case err != nil:
			if slices.Contains(read.Tags, c.Tag()) {
				found.Refuse("", "VM %d on %s cannot be told from a node: %v", read.Ref.VMID, read.Ref.Host, err)
			}
		case m.ClusterID != c.ID && m.Cluster != c.File.Name:
		case !state.Describes(m, read):
			found.Warn("VM %d on %s is somebody's copy of node %s, and is left alone", read.Ref.VMID, read.Ref.Host, m.Node)
		case c.ID == "":
			found.Refuse("spec.secrets.file", "cluster %s exists (its ID is %s), but its secrets are not at %s: put that file back, since new secrets would not open its nodes",
				m.Cluster, m.ClusterID, c.SecretsPath())
		case m.ClusterID != c.ID:
			found.Refuse("spec.secrets.file", "%s holds the secrets of cluster ID %s, but cluster %s on this Proxmox has ID %s: use its own secrets file, or another name for a second cluster",
				c.SecretsPath(), c.ID, m.Cluster, m.ClusterID)
		case m.Cluster != c.File.Name:
			found.Refuse("metadata.name", "%s holds the secrets of cluster %s: a cluster cannot be renamed, and a second one needs secrets of its own", c.SecretsPath(), m.Cluster)
		default:
			f.Ours = append(f.Ours, &state.VM{VM: read, Marker: m, Notes: notes})
			return true
		}
		return false
	})
}

// TakesAddresses reports whether the file gives a node an endpoint or an address that its marker does not record.
func (c *Cluster) TakesAddresses(n *state.Node) bool {
	return n.VM == nil || n.VM.Marker.Endpoint != c.File.Kubernetes.Endpoint.URL() || !slices.Equal(n.VM.Marker.Addresses, c.ClaimedAddresses(n.Want))
}
