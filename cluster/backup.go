package cluster

import (
	"context"
	"io"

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

// StreamEtcd is like [Cluster.BackUpEtcd], but writes to w, and so returns no Path.
// What it has written is a whole snapshot only if there is no error.
func (c *Cluster) StreamEtcd(ctx context.Context, w io.Writer) (Backup, error) {
	s, err := c.look(ctx)
	if err != nil {
		return Backup{}, err
	}
	defer s.Close()
	backup, err := nodeops.New(s.Clients, nodeops.Options{OnEvent: c.onEvent}).Etcd.Stream(ctx, s.seen.Nodes, w)
	return Backup(backup), err
}

// ID returns the cluster's ID, which follows from its secrets. It contacts nothing.
func (c *Cluster) ID() (string, error) {
	secrets, err := c.requireSecrets()
	if err != nil {
		return "", err
	}
	return secrets.ClusterID(), nil
}
