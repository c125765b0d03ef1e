package observe

import (
	"context"
	"errors"
	"net/netip"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/proxmox"
)

func (c *Clients) readDatacenter(ctx context.Context) (*state.Datacenter, error) {
	d := &state.Datacenter{TokenID: c.PVE.TokenID(), Quorate: true, PlanOnly: c.PlanOnly}
	var err error
	// Alone and first, so that a bad address, certificate or token is told once.
	if d.Version, err = c.PVE.Version(ctx); err != nil {
		return nil, err
	}
	var hosts []proxmox.Host
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { d.Permissions, err = c.PVE.Permissions(groupCtx, ""); return err })
	group.Go(func() (err error) { d.Storages, err = c.PVE.Storages(groupCtx); return err })
	group.Go(func() (err error) { hosts, err = c.PVE.Hosts(groupCtx); return err })
	group.Go(func() error {
		status, err := c.PVE.Cluster(groupCtx)
		if err == nil {
			d.Quorate = status.Quorate || status.Name == ""
		}
		return unlessForbidden(err)
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, h := range hosts {
		d.Hosts = append(d.Hosts, &state.Host{Host: h, Networks: map[string]netip.Prefix{}, Volumes: map[string][]proxmox.Volume{}})
	}
	var shared sync.Map
	return d, Each(ctx, d.Hosts, func(ctx context.Context, h *state.Host) error {
		if !h.Online {
			return nil
		}
		err := c.readHost(ctx, h, &shared)
		if errors.Is(err, proxmox.ErrUnreachable) {
			*h = state.Host{Host: proxmox.Host{Name: h.Name}}
			return nil
		}
		return unlessForbidden(err)
	})
}

// readHost lists a shared storage only if no other host has, as shared remembers.
func (c *Clients) readHost(ctx context.Context, h *state.Host, shared *sync.Map) (err error) {
	if h.Guests, err = c.PVE.HostGuests(ctx, h.Name); err != nil {
		return err
	}
	if h.Storages, err = c.PVE.HostStorages(ctx, h.Name); err != nil {
		return err
	}
	bridges, err := c.PVE.Bridges(ctx, h.Name)
	if err != nil {
		return err
	}
	for _, bridge := range bridges {
		h.Bridges = append(h.Bridges, bridge.Name)
		h.Networks[bridge.Name], _ = netip.ParsePrefix(bridge.CIDR)
	}
	for _, use := range c.Want.StorageUses() {
		status, usable := h.Storage(use.Storage)
		if _, listed := h.Volumes[use.Storage]; listed || !usable {
			continue
		}
		if known, ok := shared.Load(use.Storage); ok {
			h.Volumes[use.Storage] = known.([]proxmox.Volume)
			continue
		}
		if h.Volumes[use.Storage], err = c.PVE.Volumes(ctx, h.Name, use.Storage, ""); err != nil {
			return err
		}
		if status.Shared {
			shared.Store(use.Storage, h.Volumes[use.Storage])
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
