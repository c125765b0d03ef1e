package desired

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

var cidataSuffix = regexp.MustCompile(`^(\d+)-([0-9a-f]{6})[0-9a-f]+\.iso$`)

func (c *Cluster) cidataPrefix() string { return "kubepve-" + c.File.Name + "-" + c.ID + "-" }

// ParseCidata reports whether a volume is one of this cluster's ISOs.
func (c *Cluster) ParseCidata(volume proxmox.VolumeID) (state.Cidata, bool) {
	suffix, ours := strings.CutPrefix(volume.Name(), "iso/"+c.cidataPrefix())
	match := cidataSuffix.FindStringSubmatch(suffix)
	if !ours || match == nil {
		return state.Cidata{}, false
	}
	vmid, err := strconv.Atoi(match[1])
	return state.Cidata{Volume: volume, VMID: vmid, Network: match[2]}, err == nil
}

func (c *Cluster) wantedCidata(n *state.Node) (state.Cidata, talos.Nocloud, error) {
	data := nodeconfig.Nocloud(c.File, *n.Want, n.Host, n.VM.Ref.VMID)
	whole, err := data.Hash()
	if err != nil {
		return state.Cidata{}, data, err
	}
	network, err := talos.Nocloud{Interfaces: data.Interfaces}.Hash()
	if err != nil {
		return state.Cidata{}, data, err
	}
	network = network[:6]
	name := fmt.Sprintf("%s%d-%s%s.iso", c.cidataPrefix(), n.VM.Ref.VMID, network, whole)
	return state.Cidata{Volume: proxmox.ISOVolume(c.File.Proxmox.ISOStorage, name), VMID: n.VM.Ref.VMID, Network: network}, data, nil
}

// AllCidata lists this cluster's ISOs, those on a shared storage once.
func (c *Cluster) AllCidata(o *state.Cluster) (all []state.HostedCidata) {
	for _, h := range o.Hosts {
		status, _ := h.Storage(c.File.Proxmox.ISOStorage)
		for _, volume := range h.Volumes[c.File.Proxmox.ISOStorage] {
			iso, ours := c.ParseCidata(volume.ID)
			if ours && (!status.Shared || !slices.ContainsFunc(all, func(seen state.HostedCidata) bool { return seen.Volume == iso.Volume })) {
				all = append(all, state.HostedCidata{Cidata: iso, Host: h.Name})
			}
		}
	}
	return all
}

// StaleCidata lists the ISOs that no VM uses or is about to.
func (c *Cluster) StaleCidata(o *state.Cluster) []state.HostedCidata {
	return lists.Filter(c.AllCidata(o), func(iso state.HostedCidata) bool {
		owns := func(g proxmox.Guest) bool { return g.VMID == iso.VMID }
		if state.UsesMedia(o.Foreign, iso.Volume) || slices.ContainsFunc(o.Unread, owns) || slices.ContainsFunc(o.Creating, owns) {
			return false
		}
		n := lists.Find(o.Nodes, func(n *state.Node) bool { return n.VM != nil && n.VM.Ref.VMID == iso.VMID })
		if n == nil {
			return true
		}
		if n.Want != nil {
			if wanted, _, err := c.wantedCidata(n); err != nil || wanted.Volume == iso.Volume {
				return false
			}
		}
		return state.Media(n.VM.VM, state.CidataSlot) != iso.Volume
	})
}
