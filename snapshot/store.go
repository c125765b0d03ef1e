package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Pool is the room on one storage of one host.
type Pool struct {
	// Host is empty for a shared storage.
	Host    string `json:"host,omitempty"`
	Storage string `json:"storage"`
	Total   int64  `json:"total"`
	Free    int64  `json:"free"`
	// DataFree and MetadataFree run from 0 to 1. The second is the lesser of a
	// thin pool's and its volume group's, and 1 on other storages.
	DataFree     float64 `json:"dataFree"`
	MetadataFree float64 `json:"metadataFree"`
	// ThinMetadataFree is that of the thin pool alone.
	ThinMetadataFree float64 `json:"-"`
	// These are the volume group's metadata area, in bytes.
	GroupMetadataSize int64 `json:"groupMetadataSize,omitempty"`
	GroupMetadataFree int64 `json:"groupMetadataFree,omitempty"`
}

var errOffline = errors.New("the host is offline")

// errNoPlace comes, without a word, with a storage or host that Proxmox does not have.
var errNoPlace = errors.New("no such place")

type storeKey struct{ zone, storage, host string }

// store is one storage as one host sees it.
type store struct {
	storeKey
	ops *storage.Storage
	// sharedBy has the hosts of a shared storage, or none if all have it.
	sharedBy []string
	// krbd says that hosts map the storage's Ceph images with the kernel's client.
	krbd bool
	// disks are those that inspect asks about.
	disks []string

	inspected bool
	err       error
	report    storage.Report
	snapshots map[string][]storage.Snapshot // by disk
}

func (p *store) String() string { return p.storage + " on " + p.host }

// store returns a storage in a zone, which is empty if the storage is shared.
func (s *survey) store(zone, name, sharedHost string) (*store, error) {
	config, err := s.storageConfig(name)
	if err != nil {
		return nil, err
	}
	k := storeKey{zone: zone, storage: name, host: cmp.Or(zone, sharedHost, s.firstHostOf(config))}
	if p := s.stores[k]; p != nil {
		return p, nil
	}
	// The name comes from Kubernetes, and is dialled only if Proxmox knows it.
	i := slices.IndexFunc(s.hosts, func(found proxmox.Host) bool { return found.Name == k.host })
	if i < 0 {
		return nil, fmt.Errorf("storage %s: this Proxmox cluster has no host %q%.0w", name, k.host, errNoPlace)
	}
	ops, err := storage.Open(s.client.hosts.Host(k.host), storage.Config{
		Name: name, Type: config.Type, Shared: zone == "",
		Path: config.Path, VolumeGroup: config.VolumeGroup, ThinPool: config.ThinPool, Pool: config.Pool,
		DataPool: config.DataPool, Namespace: config.Namespace, Monitors: config.Monitors, Username: config.Username,
	})
	if err != nil {
		return nil, err
	}
	p := &store{storeKey: k, ops: ops, sharedBy: config.Hosts, krbd: config.KRBD}
	if !s.hosts[i].Online {
		p.inspected, p.err = true, fmt.Errorf("storage %s: %w", p, errOffline)
	}
	s.stores[k] = p
	return p, nil
}

func (s *survey) storageConfig(name string) (proxmox.Storage, error) {
	i := slices.IndexFunc(s.storages, func(found proxmox.Storage) bool { return found.Name == name })
	if i < 0 {
		return proxmox.Storage{}, fmt.Errorf("the storage %q does not exist in Proxmox, or the token lacks Datastore.Audit on it%.0w", name, errNoPlace)
	}
	return s.storages[i], nil
}

func (s *survey) isOnline(host string) bool {
	return slices.ContainsFunc(s.hosts, func(found proxmox.Host) bool { return found.Name == host && found.Online })
}

func (s *survey) firstHostOf(config proxmox.Storage) string {
	for _, host := range s.hosts {
		if host.Online && config.OnHost(host.Name) {
			return host.Name
		}
	}
	return ""
}

// inspect asks the hosts, all at once, about each storage that has been named
// since it last ran. A failure stays with its storage.
func (s *survey) inspect(ctx context.Context) {
	var asking sync.WaitGroup
	for _, p := range s.stores {
		if !p.inspected {
			asking.Go(func() { p.inspect(ctx) })
		}
	}
	asking.Wait()
	for _, p := range s.sortedStores() {
		for _, err := range p.report.Unreadable {
			s.warn("storage %s: %v", p, err)
		}
	}
}

func (p *store) inspect(ctx context.Context) {
	p.inspected = true
	slices.Sort(p.disks)
	if p.report, p.err = p.ops.Inspect(ctx, slices.Compact(slices.Clone(p.disks))...); p.err != nil {
		p.err = fmt.Errorf("host %s: %w", p.host, p.err)
	}
	p.snapshots = map[string][]storage.Snapshot{}
	for _, snapshot := range p.report.Snapshots {
		p.snapshots[snapshot.Volume] = append(p.snapshots[snapshot.Volume], snapshot)
	}
}

// newerFormat returns the error of a snapshot that a later version took, if there is one.
func (p *store) newerFormat() error {
	for _, err := range p.report.Unreadable {
		if errors.Is(err, storage.ErrNewerFormat) {
			return fmt.Errorf("host %s: %w", p.host, err)
		}
	}
	return nil
}

func (s *survey) sortedStores() []*store {
	return slices.SortedFunc(maps.Values(s.stores), func(a, b *store) int {
		return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.storage, b.storage))
	})
}

// room returns the figures of the storages that answered.
func (s *survey) room() []Pool {
	var stores []Pool
	for _, p := range s.sortedStores() {
		if space := p.report.Space; p.err == nil && space.Total > 0 {
			stores = append(stores, Pool{
				Host: p.zone, Storage: p.storage, Total: space.Total, Free: space.Free,
				DataFree: float64(space.Free) / float64(space.Total), MetadataFree: min(space.MetadataFree, space.GroupFree()),
				ThinMetadataFree: space.MetadataFree, GroupMetadataSize: space.GroupMetadataSize, GroupMetadataFree: space.GroupMetadataFree,
			})
		}
	}
	return stores
}

func byStore[T any](items []T, storeOf func(T) *store) map[*store][]T {
	groups := map[*store][]T{}
	for _, item := range items {
		groups[storeOf(item)] = append(groups[storeOf(item)], item)
	}
	return groups
}

// eachStore works on all storages at once. It returns what each call returned, also
// one that failed, and every error.
func eachStore[T, R any](groups map[*store][]T, work func(*store, []T) (R, error)) (map[*store]R, error) {
	var (
		working  sync.WaitGroup
		mu       sync.Mutex
		results  = map[*store]R{}
		problems []error
	)
	for p, items := range groups {
		working.Go(func() {
			result, err := work(p, items)
			mu.Lock()
			defer mu.Unlock()
			results[p] = result
			if err != nil {
				problems = append(problems, fmt.Errorf("host %s: %w", p.host, err))
			}
		})
	}
	working.Wait()
	return results, errors.Join(problems...)
}
