package starter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/internal/addresses"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
)

// site is what Proxmox has to offer.
type site struct {
	major   int
	cluster proxmox.Cluster
	hosts   []*host // those that are online
	offline []string
	// guests are those of all hosts, and addresses those that they use.
	guests    []proxmox.Guest
	addresses []addresses.Use
}

type host struct {
	proxmox.Host
	guests   []proxmox.Guest
	storages []proxmox.StorageStatus // those that are active
	bridges  []proxmox.Bridge
}

func survey(ctx context.Context, pve *proxmox.Client) (*site, error) {
	version, err := pve.Version(ctx)
	if err != nil {
		return nil, err
	}
	s := &site{major: version.Major}
	if err := checkSight(ctx, pve, s.major); err != nil {
		return nil, err
	}
	if s.cluster, err = pve.Cluster(ctx); err != nil {
		return nil, err
	}
	hosts, err := pve.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	if s.guests, err = pve.Guests(ctx); err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { s.addresses, err = addresses.InUse(ctx, pve, s.guests); return err })
	for _, listed := range hosts {
		if !listed.Online {
			s.offline = append(s.offline, listed.Name)
			continue
		}
		h := &host{Host: listed}
		s.hosts = append(s.hosts, h)
		group.Go(func() error { return h.read(ctx, pve) })
	}
	if len(s.hosts) == 0 {
		return nil, errors.New("no Proxmox host is online")
	}
	return s, group.Wait()
}

// checkSight refuses a token from which Proxmox would silently hide guests or
// the hosts' sizes, since the hosts would then look emptier than they are.
func checkSight(ctx context.Context, pve *proxmox.Client, major int) error {
	permissions, err := pve.Permissions(ctx, "")
	if err != nil {
		return err
	}
	var missing []string
	for _, grant := range rights.Observe(major) {
		for _, privilege := range grant.Privileges {
			if !permissions.Everywhere(grant.Path, privilege) {
				missing = append(missing, privilege+" on "+grant.Path)
			}
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%w: %s needs %s", proxmox.ErrForbidden, pve.TokenID(), strings.Join(missing, ", "))
	}
	return nil
}

func (h *host) read(ctx context.Context, pve *proxmox.Client) (err error) {
	if h.guests, err = pve.HostGuests(ctx, h.Name); err != nil {
		return err
	}
	if h.storages, err = pve.HostStorages(ctx, h.Name); err != nil {
		return err
	}
	h.storages = slices.DeleteFunc(h.storages, func(s proxmox.StorageStatus) bool { return !s.Active })
	h.bridges, err = pve.Bridges(ctx, h.Name)
	return err
}

func (h *host) storage(name string) (proxmox.StorageStatus, bool) {
	i := slices.IndexFunc(h.storages, func(s proxmox.StorageStatus) bool { return s.Name == name })
	if i < 0 {
		return proxmox.StorageStatus{}, false
	}
	return h.storages[i], true
}

// promised returns how much of a storage is spoken for: thin disks may grow to their full size.
func (h *host) promised(ctx context.Context, pve *proxmox.Client, storage proxmox.StorageStatus) (int64, error) {
	volumes, err := pve.Volumes(ctx, h.Name, storage.Name, proxmox.ContentImages)
	var total int64
	for _, volume := range volumes {
		total += volume.Size
	}
	return max(total, storage.Used), err
}
