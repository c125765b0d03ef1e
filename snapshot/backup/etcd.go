package backup

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/object"
	kopia "github.com/kopia/kopia/snapshot"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup/internal/image"
	"github.com/kubepve/kubepve/snapshot/retention"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// A backup of etcd is a Kopia snapshot of one file, whose tag of this name holds its record.
const (
	etcdTag     = "kubepve.dev/etcd"
	etcdVersion = 1
	etcdPath    = "/etcd"
	etcdFile    = "etcd.snapshot"
)

// Etcd is a snapshot of a cluster's etcd in a repository. Lists and prunes of volumes' backups leave it alone.
type Etcd struct {
	// Name is the time in UTC.
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	Size    int64     `json:"size"`
}

type storedEtcd struct {
	Version int       `json:"version"`
	Object  object.ID `json:"object"`
	Etcd

	manifest *kopia.Manifest
}

// StoreEtcd stores what take writes, as it comes, for the cluster with an ID. If take fails, no backup appears.
func (r *Repository) StoreEtcd(ctx context.Context, cluster string, take func(context.Context, io.Writer) error) (Etcd, error) {
	if cluster == "" {
		return Etcd{}, errors.New("a backup of etcd needs its cluster's ID")
	}
	s := storedEtcd{Version: etcdVersion}
	err := r.write(ctx, func(ctx context.Context, w repo.DirectRepositoryWriter) error {
		s.Created = w.Time().UTC().Truncate(time.Millisecond)
		s.Name = s.Created.Format("20060102T150405.000Z")
		// Damage to etcd's backups is not noted, so what this shares with them is checked, and mended, each time.
		to, ids := image.Objects{Repository: w, Repair: true}, []object.ID{}
		blocks := bufio.NewWriterSize(writerFunc(func(data []byte) (int, error) {
			for block := range slices.Chunk(data, storage.BlockSize) {
				id, err := to.Write(ctx, image.Data, block)
				if ids = append(ids, id); err != nil {
					return 0, err
				}
			}
			s.Size += int64(len(data))
			return len(data), nil
		}), storage.BlockSize)
		err := take(ctx, blocks)
		if err == nil {
			err = blocks.Flush()
		}
		if err == nil {
			s.Object, err = w.ConcatenateObjects(ctx, ids, repo.ConcatenateOptions{Compressor: image.Compression})
		}
		if err == nil {
			s.manifest, err = newManifest(ctx, w, cluster, etcdPath, s.Created, []file{{etcdFile, s.Object, s.Size}})
		}
		// The blocks are durable before anything names them.
		if err == nil {
			err = w.Flush(ctx)
		}
		if err != nil {
			return err
		}
		text, _ := json.Marshal(s) // It has only plain values.
		s.manifest.Description, s.manifest.Tags["tag:name"], s.manifest.Tags[etcdTag] = s.Name, s.Name, string(text)
		_, err = kopia.SaveSnapshot(ctx, w, s.manifest)
		return err
	})
	if err != nil {
		return Etcd{}, err
	}
	return s.Etcd, nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

// readEtcd returns a cluster's backups, oldest first.
func readEtcd(ctx context.Context, rep repo.Repository, cluster string) (all []storedEtcd, err error) {
	ids, err := kopia.ListSnapshotManifests(ctx, rep, &kopia.SourceInfo{UserName: owner, Host: cluster, Path: etcdPath}, nil)
	if err != nil {
		return nil, fmt.Errorf("reading the list of etcd's backups: %w", err)
	}
	for _, id := range ids {
		var s storedEtcd
		if s.manifest, err = kopia.LoadSnapshot(ctx, rep, id); err == nil {
			err = json.Unmarshal([]byte(s.manifest.Tags[etcdTag]), &s)
		}
		if s.Version > etcdVersion {
			err = storage.ErrNewerFormat
		}
		if err != nil {
			return nil, fmt.Errorf("reading snapshot %s of the repository: %w", id, err)
		}
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b storedEtcd) int { return a.Created.Compare(b.Created) })
	return all, nil
}

// ListEtcd returns the backups of a cluster's etcd, oldest first.
func (r *Repository) ListEtcd(ctx context.Context, cluster string) ([]Etcd, error) {
	list := []Etcd{}
	err := r.run(ctx, reading, func(ctx context.Context) error {
		all, err := readEtcd(ctx, r.kopia, cluster)
		for _, s := range all {
			list = append(list, s.Etcd)
		}
		return err
	})
	return list, err
}

// ReadEtcd writes the backup of a name, which may be [snapshot.LatestBackup], to w.
// It is whole only if there is no error.
func (r *Repository) ReadEtcd(ctx context.Context, cluster, name string, w io.Writer) (found Etcd, err error) {
	err = r.run(ctx, reading, func(ctx context.Context) error {
		all, err := readEtcd(ctx, r.kopia, cluster)
		if err != nil {
			return err
		}
		if all = namedEtcd(all, name); len(all) == 0 || name == "" {
			return fmt.Errorf("the etcd backup %q of cluster %s: %w", name, cluster, snapshot.ErrNotFound)
		}
		s := all[len(all)-1]
		found = s.Etcd
		return s.read(ctx, r.kopia, w)
	})
	return found, err
}

func (s storedEtcd) read(ctx context.Context, rep repo.Repository, w io.Writer) error {
	var errWrite error
	from, err := rep.OpenObject(ctx, s.Object)
	if err == nil {
		defer from.Close()
		_, err = io.CopyN(writerFunc(func(data []byte) (n int, _ error) {
			n, errWrite = w.Write(data)
			return n, errWrite
		}), from, s.Size)
	}
	if err != nil {
		return cmp.Or(errWrite, context.Cause(ctx), fmt.Errorf("etcd backup %s: %w: %w", s.Name, ErrDamaged, err))
	}
	return nil
}

// verifyEtcd reads back the backups of etcd, which only a selection of everything covers.
func (r *Repository) verifyEtcd(ctx context.Context, selection snapshot.Selection, name string) (whole []Etcd, problems error) {
	if !selection.AllNamespaces || !selection.All {
		return nil, nil
	}
	sources, err := kopia.ListSources(ctx, r.kopia)
	if err != nil {
		return nil, fmt.Errorf("reading the list of etcd's backups: %w", err)
	}
	for _, source := range sources {
		if source.UserName != owner || source.Path != etcdPath || !selection.MatchesCluster(source.Host) {
			continue
		}
		all, err := readEtcd(ctx, r.kopia, source.Host)
		problems = errors.Join(problems, err)
		for _, s := range namedEtcd(all, name) {
			if err := s.read(ctx, r.kopia, io.Discard); errors.Is(err, ErrDamaged) {
				problems = errors.Join(problems, fmt.Errorf("cluster %s: %w", snapshot.ShortID(source.Host), err))
			} else if err != nil {
				return whole, errors.Join(problems, err)
			} else {
				whole = append(whole, s.Etcd)
				r.opts.OnEvent.In(StepVerify).Report("etcd", progress.Done, "backup %s is whole, with %s", s.Name, words.Size(s.Size))
			}
		}
	}
	return whole, problems
}

// namedEtcd narrows a cluster's backups to one name, unless that is empty.
func namedEtcd(all []storedEtcd, name string) []storedEtcd {
	if name == snapshot.LatestBackup {
		return all[max(len(all)-1, 0):]
	}
	return slices.DeleteFunc(all, func(s storedEtcd) bool { return name != "" && s.Name != name })
}

// CheckEtcdRules says what is wrong with keep as the rules of [Repository.PruneEtcd], if anything.
func CheckEtcdRules(keep retention.Policy) error {
	if keep.UndoLast != 0 || keep.UndoWithin != 0 || keep.Schedule != "" {
		return errors.New("the backups of etcd have no undo copies and no named schedules")
	}
	return keep.Check()
}

// PruneEtcd deletes those backups of a cluster's etcd that keep lets go, but never the
// newest, and frees their space. It returns the ones that are gone, also with an error.
func (r *Repository) PruneEtcd(ctx context.Context, cluster string, keep retention.Policy) (gone []Etcd, err error) {
	if err := CheckEtcdRules(keep); err != nil {
		return nil, err
	}
	decide := func(ctx context.Context, rep repo.Repository) (going []storedEtcd, err error) {
		all, err := readEtcd(ctx, rep, cluster)
		copies := make([]retention.Copy, len(all))
		for i, s := range all {
			copies[i].Created = s.Created
		}
		for i, reasons := range keep.Apply(copies, time.Now()) {
			if len(reasons) == 0 {
				going = append(going, all[i])
			}
		}
		return going, err
	}
	// Freeing space holds others up, so it is left out if nothing goes.
	var going []storedEtcd
	if err := r.run(ctx, reading, func(ctx context.Context) (err error) { going, err = decide(ctx, r.kopia); return err }); err != nil || len(going) == 0 {
		return nil, err
	}
	_, err = r.removeAndFree(ctx, func(ctx context.Context) error {
		err := r.session(ctx, func(ctx context.Context, w repo.DirectRepositoryWriter) (err error) {
			going, err = decide(ctx, w)
			for _, s := range going {
				err = errors.Join(err, w.DeleteManifest(ctx, s.manifest.ID))
			}
			return err
		})
		for _, s := range going {
			if err == nil {
				gone = append(gone, s.Etcd)
			}
		}
		return err
	})
	return gone, err
}
