package proxmox

import (
	"cmp"
	"context"
	"slices"
)

// The kinds of content that this package works with.
const (
	ContentImages = "images"
	ContentISO    = "iso"
)

// Storage is a storage as the cluster configures it.
type Storage struct {
	Name string
	// Type is Proxmox's, such as "lvmthin", "zfspool", "rbd" or "dir".
	Type    string
	Content []string
	// Shared says that every host sees the same volumes.
	Shared   bool
	Disabled bool
	// Hosts is empty when every host has the storage.
	Hosts []string

	// VolumeGroup and ThinPool are LVM's.
	VolumeGroup string
	ThinPool    string
	// Pool is ZFS's or Ceph's.
	Pool string
	// Path is where a storage of files is mounted.
	Path string
	// The rest is Ceph's. Monitors is empty when Proxmox runs Ceph itself.
	Namespace string
	DataPool  string
	Monitors  string
	Username  string
	// KRBD says that hosts map the images with the kernel's client.
	KRBD bool
}

// Holds reports whether the storage accepts the kind of content.
func (s Storage) Holds(content string) bool { return slices.Contains(s.Content, content) }

// OnHost reports whether the storage is enabled on the host.
func (s Storage) OnHost(host string) bool {
	return !s.Disabled && (len(s.Hosts) == 0 || slices.Contains(s.Hosts, host))
}

// sharedTypes are shared whether or not their config says so.
var sharedTypes = []string{"cephfs", "cifs", "glusterfs", "iscsi", "iscsidirect", "nfs", "pbs", "rbd", "zfs"}

// Storages lists the cluster's storages by name. Proxmox leaves out those on
// which the token has neither Datastore.Audit nor Datastore.AllocateSpace.
func (c *Client) Storages(ctx context.Context) ([]Storage, error) {
	type row struct {
		Storage, Type, Content, Path, MonHost              string
		Nodes, VGName, ThinPool, Pool, Namespace, Username text
		Shared, Disable, KRBD                              number
		DataPool                                           text `json:"data-pool"`
	}
	rows, err := get[[]row](ctx, c, "/storage", nil)
	if err != nil {
		return nil, describe(err, "list the Proxmox storages")
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.Storage, b.Storage) })
	storages := convert(rows, func(r row) Storage {
		return Storage{
			Name: r.Storage, Type: r.Type, Content: sortedList(r.Content), Hosts: sortedList(string(r.Nodes)),
			Shared: r.Shared != 0 || slices.Contains(sharedTypes, r.Type), Disabled: r.Disable != 0,
			VolumeGroup: string(r.VGName), ThinPool: string(r.ThinPool), Pool: string(r.Pool), Path: r.Path,
			Namespace: string(r.Namespace), DataPool: string(r.DataPool),
			Monitors: r.MonHost, Username: string(r.Username), KRBD: r.KRBD != 0,
		}
	})
	c.limiter.learn(storages)
	return storages, nil
}

func sortedList(s string) []string {
	return slices.Compact(slices.Sorted(slices.Values(splitList(s))))
}

// StorageStatus is a storage as one host finds it now.
type StorageStatus struct {
	Name    string
	Host    string
	Type    string
	Content []string
	Shared  bool
	// Active is false when the host cannot use the storage. Its sizes are then zero.
	Active bool
	Total  int64
	Used   int64
	Free   int64
}

// Holds reports whether the storage accepts the kind of content.
func (s StorageStatus) Holds(content string) bool { return slices.Contains(s.Content, content) }

// HostStorages lists by name the storages that are enabled on a host and
// visible to the token.
func (c *Client) HostStorages(ctx context.Context, host string) ([]StorageStatus, error) {
	type row struct {
		Storage, Type, Content             string
		Shared, Active, Total, Used, Avail number
	}
	rows, err := get[[]row](ctx, c, route("nodes", host, "storage"), params{"enabled": "1"})
	if err != nil {
		return nil, describe(err, "list the storages of %s", host)
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.Storage, b.Storage) })
	return convert(rows, func(r row) StorageStatus {
		return StorageStatus{
			Name: r.Storage, Host: host, Type: r.Type, Content: sortedList(r.Content),
			Shared: r.Shared != 0, Active: r.Active != 0,
			Total: int64(r.Total), Used: int64(r.Used), Free: int64(r.Avail),
		}
	}), nil
}

// ThinPool is an LVM thin pool. It stops taking writes when either its data or
// its metadata is full.
type ThinPool struct {
	VolumeGroup   string
	Name          string
	Total         int64
	Used          int64
	MetadataTotal int64
	MetadataUsed  int64
}

// ThinPools lists a host's LVM thin pools. It needs Sys.Audit on /.
func (c *Client) ThinPools(ctx context.Context, host string) ([]ThinPool, error) {
	type row struct {
		VG, LV       text
		Size         number `json:"lv_size"`
		Used         number
		MetadataSize number `json:"metadata_size"`
		MetadataUsed number `json:"metadata_used"`
	}
	rows, err := get[[]row](ctx, c, route("nodes", host, "disks", "lvmthin"), nil)
	if err != nil {
		return nil, describe(err, "list the thin pools of %s", host)
	}
	return convert(rows, func(r row) ThinPool {
		return ThinPool{
			VolumeGroup: string(r.VG), Name: string(r.LV), Total: int64(r.Size), Used: int64(r.Used),
			MetadataTotal: int64(r.MetadataSize), MetadataUsed: int64(r.MetadataUsed),
		}
	}), nil
}
