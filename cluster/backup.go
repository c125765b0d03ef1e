package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/kubepve/kubepve/internal/atomicfile"
	"github.com/kubepve/kubepve/internal/gitignore"
	"github.com/kubepve/kubepve/progress"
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
	clients, o, err := c.look(ctx)
	if err != nil {
		return Backup{}, err
	}
	defer clients.close()
	c.ignoreCredentials()
	return clients.saveEtcd(ctx, o.nodes, opts.Path)
}

// backUp takes one backup in a run, before the first step that could harm etcd.
func (r *run) backUp(ctx context.Context) error {
	return r.once("backup", func() error {
		if err := r.probeAll(ctx, controlPlanes(r.nodes)); err != nil {
			return err
		}
		backup, err := r.saveEtcd(ctx, r.nodes, "")
		r.result.Backup = backup.Path
		return err
	})
}

func (c *clients) saveEtcd(ctx context.Context, nodes []*node, path string) (Backup, error) {
	source := find(controlPlanes(nodes), (*node).etcdHealthy)
	if source == nil {
		return Backup{}, errors.New("etcd cannot be backed up, because it is healthy on no control plane")
	}
	if path == "" {
		name := fmt.Sprintf("%s-%s-%s.snapshot", c.file.Name, c.clusterID, time.Now().UTC().Format("20060102T150405.000Z"))
		path = filepath.Join(c.opts.Lookup.Path(c.file.Etcd.BackupDir), name)
	}
	c.onEvent.Report("etcd", progress.Working, "backing up from %s", source.name())
	ctx, cancel := context.WithTimeout(ctx, c.file.Timeouts.Image.Std())
	defer cancel()
	backup := Backup{Path: path, Node: source.name()}
	err := ignoreBackup(path)
	if err == nil {
		err = atomicfile.Create(path, func(file io.Writer) (err error) {
			backup.Size, err = c.talos.EtcdSnapshot(ctx, source.target(), file)
			return err
		})
	}
	if err != nil {
		return Backup{}, fmt.Errorf("backing etcd up to %s: %w", path, err)
	}
	c.onEvent.Report("etcd", progress.Done, "backed up to %s", path)
	return backup, nil
}

// ignoreBackup ignores a whole directory only if it has the default name: any
// other may hold the user's own files.
func ignoreBackup(path string) error {
	dir := filepath.Dir(path)
	if filepath.Ext(dir) == ".etcd-backups" {
		return gitignore.Dir(dir)
	}
	return gitignore.Files(dir, filepath.Base(path))
}
