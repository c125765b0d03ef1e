package cluster

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// cidata is the small ISO from which a node learns its name, provider ID and
// addresses. Its file name says whose it is and what it holds.
type cidata struct {
	volume proxmox.VolumeID
	vmid   int
	// network is a digest of the part that a node acts on only when it boots.
	network string
}

var cidataSuffix = regexp.MustCompile(`^(\d+)-([0-9a-f]{6})[0-9a-f]+\.iso$`)

func (c *clients) cidataPrefix() string { return "kubepve-" + c.file.Name + "-" + c.clusterID + "-" }

// parseCidata reports whether a volume is one of this cluster's ISOs.
func (c *clients) parseCidata(volume proxmox.VolumeID) (cidata, bool) {
	suffix, ours := strings.CutPrefix(volume.Name(), "iso/"+c.cidataPrefix())
	match := cidataSuffix.FindStringSubmatch(suffix)
	if !ours || match == nil {
		return cidata{}, false
	}
	vmid, err := strconv.Atoi(match[1])
	return cidata{volume: volume, vmid: vmid, network: match[2]}, err == nil
}

func (c *clients) wantedCidata(n *node) (cidata, talos.Nocloud, error) {
	data := nodeconfig.Nocloud(c.file, *n.want, n.host, n.vm.Ref.VMID)
	whole, err := data.Hash()
	if err != nil {
		return cidata{}, data, err
	}
	network, err := talos.Nocloud{Interfaces: data.Interfaces}.Hash()
	if err != nil {
		return cidata{}, data, err
	}
	network = network[:6]
	name := fmt.Sprintf("%s%d-%s%s.iso", c.cidataPrefix(), n.vm.Ref.VMID, network, whole)
	return cidata{proxmox.ISOVolume(c.file.Proxmox.ISOStorage, name), n.vm.Ref.VMID, network}, data, nil
}

// media returns what is in a CD-ROM drive, or "" if it is empty.
func media(read *proxmox.VM, slot string) proxmox.VolumeID {
	if drive, ok := read.Next().Disk(slot); ok && strings.Contains(string(drive.Volume), ":") {
		return drive.Volume
	}
	return ""
}

func inDrive(volume proxmox.VolumeID) string { return string(volume) + ",media=cdrom" }

// hostedCidata is an ISO and a host through which to reach it.
type hostedCidata struct {
	cidata
	host string
}

// allCidata lists this cluster's ISOs, those on a shared storage once.
func (c *clients) allCidata(o *observation) (all []hostedCidata) {
	for _, h := range o.hosts {
		status, _ := h.storage(c.file.Proxmox.ISOStorage)
		for _, volume := range h.volumes[c.file.Proxmox.ISOStorage] {
			iso, ours := c.parseCidata(volume.ID)
			if ours && (!status.Shared || !slices.ContainsFunc(all, func(seen hostedCidata) bool { return seen.volume == iso.volume })) {
				all = append(all, hostedCidata{iso, h.Name})
			}
		}
	}
	return all
}

// deleteCidata removes an ISO unless a VM has it in a drive, as a clone of its
// node does: that VM would no longer start.
func (r *run) deleteCidata(ctx context.Context, iso hostedCidata) error {
	if _, ours := r.parseCidata(iso.volume); !ours || usesMedia(r.seen.foreign, iso.volume) {
		return nil
	}
	ctx, cancel := r.taskContext(ctx)
	defer cancel()
	if err := r.pve.DeleteVolume(ctx, iso.host, iso.volume); !errors.Is(err, proxmox.ErrNotFound) {
		return err
	}
	return nil
}

func usesMedia(vms []*proxmox.VM, volume proxmox.VolumeID) bool {
	return slices.ContainsFunc(vms, func(read *proxmox.VM) bool {
		_, used := read.SlotOf(volume)
		return used
	})
}

func (iso hostedCidata) String() string { return string(iso.volume) + "@" + iso.host }

// staleCidata lists the ISOs that no VM uses or is about to.
func (c *clients) staleCidata(o *observation) []hostedCidata {
	return filter(c.allCidata(o), func(iso hostedCidata) bool {
		owns := func(g proxmox.Guest) bool { return g.VMID == iso.vmid }
		if usesMedia(o.foreign, iso.volume) || slices.ContainsFunc(o.unread, owns) || slices.ContainsFunc(o.creating, owns) {
			return false
		}
		n := find(o.nodes, func(n *node) bool { return n.vm != nil && n.vm.Ref.VMID == iso.vmid })
		if n == nil {
			return true
		}
		if n.want != nil {
			if wanted, _, err := c.wantedCidata(n); err != nil || wanted.volume == iso.volume {
				return false
			}
		}
		return media(n.vm.VM, cidataSlot) != iso.volume
	})
}

// sweepCidata deletes the stale ISOs that the plan listed. Their VMIDs may have
// been given to new nodes since, by another run.
func (r *run) sweepCidata(ctx context.Context) error {
	for _, iso := range r.staleCidata(r.seen) {
		err := r.do(change.Image, iso.String(), "deleted", func() error {
			guest, err := r.pve.FindGuest(ctx, iso.vmid)
			if err == nil && !guest.Container {
				var read *proxmox.VM
				if read, err = r.pve.VM(ctx, guest.Ref()); err == nil && media(read, cidataSlot) == iso.volume {
					return nil
				}
			}
			if err != nil && !errors.Is(err, proxmox.ErrNotFound) {
				return err
			}
			return r.deleteCidata(ctx, iso)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
