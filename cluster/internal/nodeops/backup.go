package nodeops

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/atomicfile"
	"github.com/kubepve/kubepve/internal/gitignore"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/progress"
)

// Backup is a snapshot of etcd in a file, and the node that it was taken from.
type Backup struct {
	Path string
	Size int64
	Node string
}

// BackUpOnce takes one backup in a run, before the first step that could harm etcd.
func (o Etcd) BackUpOnce(ctx context.Context) error {
	return o.once("backup", func() error {
		if err := o.ProbeAll(ctx, state.ControlPlanes(o.Nodes)); err != nil {
			return err
		}
		backup, err := o.BackUp(ctx, o.Nodes, "")
		o.Record.result.Backup = backup.Path
		return err
	})
}

// BackUp saves a snapshot of etcd at path or, if that is empty, in the file's backup directory.
func (o Etcd) BackUp(ctx context.Context, nodes []*state.Node, path string) (Backup, error) {
	source, err := backupSource(nodes)
	if err != nil {
		return Backup{}, err
	}
	if path == "" {
		name := fmt.Sprintf("%s-%s-%s.snapshot", o.File.Name, o.Want.ID, time.Now().UTC().Format("20060102T150405.000Z"))
		path = filepath.Join(o.Want.Lookup.Path(o.File.Etcd.BackupDir), name)
	}
	var backup Backup
	if err = ignoreBackup(path); err == nil {
		err = atomicfile.Create(path, func(file io.Writer) (err error) {
			backup, err = o.Stream(ctx, []*state.Node{source}, file)
			return err
		})
	}
	if backup.Path = path; err != nil {
		return Backup{}, fmt.Errorf("backing etcd up to %s: %w", path, err)
	}
	o.OnEvent.Report("etcd", progress.Done, "backed up to %s", path)
	return backup, nil
}

// Stream writes a snapshot of etcd to w, and checks its checksum.
func (o Etcd) Stream(ctx context.Context, nodes []*state.Node, w io.Writer) (Backup, error) {
	source, err := backupSource(nodes)
	if err != nil {
		return Backup{}, err
	}
	o.OnEvent.In(StepBackUp).Report("etcd", progress.Working, "backing up from %s", source.Name())
	ctx, cancel := context.WithTimeout(ctx, o.File.Timeouts.Image.Std())
	defer cancel()
	size, err := o.Talos.EtcdSnapshot(ctx, source.Target(), w)
	return Backup{Size: size, Node: source.Name()}, err
}

func backupSource(nodes []*state.Node) (*state.Node, error) {
	source := lists.Find(state.ControlPlanes(nodes), (*state.Node).EtcdHealthy)
	if source == nil {
		return nil, errors.New("etcd cannot be backed up, because it is healthy on no control plane")
	}
	return source, nil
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
