package observe

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/internal/kept"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
)

// ReadRecords returns the records of volumes that destroyed clusters of this name have left.
func (c *Clients) ReadRecords(ctx context.Context) ([]kept.Stored, error) {
	users, err := c.PVE.Users(ctx)
	if err != nil {
		return nil, fmt.Errorf("looking for the volumes of an earlier cluster: %w", err)
	}
	return kept.Find(users, c.File.Name)
}

// ReadKubeUID returns the UID of kube-system, by which snapshots and backups know a cluster.
func (c *Clients) ReadKubeUID(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	namespace, err := c.Kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("reading the namespace kube-system: %w", err)
	}
	return string(namespace.UID), nil
}

// ReadEarlier reads the records of volumes, and looks for their disks.
func (c *Clients) ReadEarlier(ctx context.Context, o *state.Cluster) (err error) {
	if o.Earlier.Records, err = c.ReadRecords(ctx); err != nil || len(o.Earlier.Records) == 0 {
		return err
	}
	if o.KubeErr == nil {
		if o.KubeUID, err = c.ReadKubeUID(ctx); err != nil {
			return err
		}
	}
	o.Earlier.Gone = map[csi.Handle]bool{}
	listed := map[csi.Handle][]proxmox.Volume{}
	for _, v := range kept.Missing(o.Earlier.Records, nil) {
		// Only a full listing proves a disk gone: an offline host or a hidden storage does not.
		hosts := slices.DeleteFunc(slices.Clone(o.Hosts), func(h *state.Host) bool {
			_, usable := h.Storage(v.Storage)
			return !usable || !v.Shared() && h.Name != v.Zone
		})
		storage, _ := o.Storage(v.Storage)
		if len(hosts) == 0 || v.Shared() && !storage.Shared || !o.Permissions.Has("/storage/"+v.Storage, "Datastore.Allocate") {
			continue
		}
		place := csi.Handle{Zone: hosts[0].Name, Storage: v.Storage}
		disks, known := listed[place]
		if !known {
			if disks, err = c.PVE.Volumes(ctx, place.Zone, place.Storage, ""); err != nil {
				return err
			}
			listed[place] = disks
		}
		o.Earlier.Gone[v.Handle] = !slices.ContainsFunc(disks, func(d proxmox.Volume) bool { return string(d.ID) == v.VolumeID() })
	}
	return nil
}
