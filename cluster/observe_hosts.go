package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/proxmox"
)

// datacenter is what Proxmox offers.
type datacenter struct {
	version     proxmox.Version
	quorate     bool
	permissions proxmox.Permissions
	storages    []proxmox.Storage
	hosts       []*host
}

// host is a Proxmox host. Only its name is known unless it is online.
type host struct {
	proxmox.Host
	guests   []proxmox.Guest
	storages []proxmox.StorageStatus
	bridges  []string
	// volumes lists the storages that the file names, by storage.
	volumes map[string][]proxmox.Volume
}

func (d *datacenter) host(name string) *host {
	return find(d.hosts, func(h *host) bool { return h.Name == name })
}

func (d *datacenter) storage(name string) (proxmox.Storage, bool) {
	i := slices.IndexFunc(d.storages, func(s proxmox.Storage) bool { return s.Name == name })
	if i < 0 {
		return proxmox.Storage{}, false
	}
	return d.storages[i], true
}

// storage returns the status of a storage that the host can use now.
func (h *host) storage(name string) (proxmox.StorageStatus, bool) {
	i := slices.IndexFunc(h.storages, func(s proxmox.StorageStatus) bool { return s.Name == name && s.Active })
	if i < 0 {
		return proxmox.StorageStatus{}, false
	}
	return h.storages[i], true
}

func (h *host) holds(id proxmox.VolumeID) bool {
	return slices.ContainsFunc(h.volumes[id.Storage()], func(v proxmox.Volume) bool { return v.ID == id })
}

func (c *clients) readDatacenter(ctx context.Context) (*datacenter, error) {
	d := &datacenter{quorate: true}
	var err error
	// Alone and first, so that a bad address, certificate or token is told once.
	if d.version, err = c.pve.Version(ctx); err != nil {
		return nil, err
	}
	var hosts []proxmox.Host
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { d.permissions, err = c.pve.Permissions(groupCtx, ""); return err })
	group.Go(func() (err error) { d.storages, err = c.pve.Storages(groupCtx); return err })
	group.Go(func() (err error) { hosts, err = c.pve.Hosts(groupCtx); return err })
	group.Go(func() error {
		status, err := c.pve.Cluster(groupCtx)
		if err == nil {
			d.quorate = status.Quorate || status.Name == ""
		}
		return unlessForbidden(err)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, h := range hosts {
		d.hosts = append(d.hosts, &host{Host: h, volumes: map[string][]proxmox.Volume{}})
	}
	var shared sync.Map
	return d, each(ctx, d.hosts, func(ctx context.Context, h *host) error {
		if !h.Online {
			return nil
		}
		err := c.readHost(ctx, h, &shared)
		if errors.Is(err, proxmox.ErrUnreachable) {
			*h = host{Host: proxmox.Host{Name: h.Name}}
			return nil
		}
		return unlessForbidden(err)
	})
}

// readHost lists a shared storage only if no other host has, as shared remembers.
func (c *clients) readHost(ctx context.Context, h *host, shared *sync.Map) (err error) {
	if h.guests, err = c.pve.HostGuests(ctx, h.Name); err != nil {
		return err
	}
	if h.storages, err = c.pve.HostStorages(ctx, h.Name); err != nil {
		return err
	}
	bridges, err := c.pve.Bridges(ctx, h.Name)
	if err != nil {
		return err
	}
	for _, bridge := range bridges {
		h.bridges = append(h.bridges, bridge.Name)
	}
	for _, use := range c.storageUses() {
		status, usable := h.storage(use.storage)
		if _, listed := h.volumes[use.storage]; listed || !usable {
			continue
		}
		if known, ok := shared.Load(use.storage); ok {
			h.volumes[use.storage] = known.([]proxmox.Volume)
			continue
		}
		if h.volumes[use.storage], err = c.pve.Volumes(ctx, h.Name, use.storage, ""); err != nil {
			return err
		}
		if status.Shared {
			shared.Store(use.storage, h.volumes[use.storage])
		}
	}
	return nil
}

// unlessForbidden drops a refusal, which the check of the token's rights
// reports together with all the others.
func unlessForbidden(err error) error {
	if errors.Is(err, proxmox.ErrForbidden) {
		return nil
	}
	return err
}

// storageUse is one place where the file names a storage.
type storageUse struct{ storage, content, field string }

func (c *Cluster) storageUses() []storageUse {
	uses := []storageUse{{c.file.Proxmox.ISOStorage, proxmox.ContentISO, "spec.proxmox.isoStorage"}}
	if iso := proxmox.VolumeID(c.file.Talos.ISO); iso != "" {
		uses = append(uses, storageUse{iso.Storage(), proxmox.ContentISO, "spec.talos.iso"})
	}
	for _, n := range c.file.Nodes {
		for _, disk := range n.Disks {
			uses = appendNew(uses, storageUse{disk.Storage, proxmox.ContentImages, disk.Field})
		}
	}
	for i, class := range c.file.StorageClasses {
		uses = append(uses, storageUse{class.Storage, proxmox.ContentImages, fmt.Sprintf("spec.storageClasses[%d].storage", i)})
	}
	return uses
}
