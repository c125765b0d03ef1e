package cluster

import (
	"context"

	"github.com/kubepve/kubepve/cluster/internal/nodeops"
)

// Backup is a snapshot of etcd in a file. It holds every object of the cluster.
type Backup struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
	// Node is the control plane that it was taken from.
	Node string `json:"node"`
}

// BackupOptions configures [Cluster.BackUpEtcd].
type BackupOptions struct {
	// Path is a file that must not exist yet. By default a new one is made in spec.etcd.backupDir.
	Path string
}

// BackUpEtcd saves a snapshot of etcd, with mode 0600, and checks its checksum.
// It lists the file in the .gitignore beside it.
func (c *Cluster) BackUpEtcd(ctx context.Context, opts BackupOptions) (Backup, error) {
	s, err := c.look(ctx)
	if err != nil {
		return Backup{}, err
	}
	defer s.Close()
	c.ignoreCredentials()
	backup, err := nodeops.New(s.Clients, nodeops.Options{OnEvent: c.onEvent}).Etcd.BackUp(ctx, s.seen.Nodes, opts.Path)
	return Backup(backup), err
}
