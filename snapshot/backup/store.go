package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kopia/kopia/fs"
	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/manifest"
	"github.com/kopia/kopia/repo/object"
	kopia "github.com/kopia/kopia/snapshot"
	"github.com/kopia/kopia/snapshot/snapshotfs"

	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup/internal/blobs"
	"github.com/kubepve/kubepve/snapshot/backup/internal/image"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Store implements [snapshot.Archive]. It reads only what differs from the newest
// of the bases that has a backup here. If it has reason to doubt that backup, it
// reads everything, and mends the blocks that the repository has lost.
func (r *Repository) Store(ctx context.Context, source snapshot.Source) (snapshot.Backup, error) {
	s := stored{record: newRecord(source.Backup)}
	err := r.run(ctx, writing, func(ctx context.Context) error {
		c, err := readCatalog(ctx, r.kopia)
		if err != nil {
			return err
		}
		all, err := r.kopia.FindManifests(ctx, map[string]string{manifest.TypeLabelKey: doubtType, "claim": s.key()})
		if err != nil {
			return err
		}
		// Another cluster's claim of this name may have other blocks, so its doubts stay.
		doubts := lists.Filter(all, func(m *manifest.EntryMetadata) bool { return m.Labels["cluster"] == s.Cluster })
		// A backup that reads everything can come upon any damaged block, also of another claim.
		parent := c.parent(source)
		how := storing{parent: parent, doubts: doubts, check: r.opts.Full || len(doubts) > 0 ||
			parent == nil && (len(all) > 0 || slices.ContainsFunc(c.backups, func(s stored) bool { return s.Damage != "" }))}
		err = r.store(ctx, &s, source, how)
		if errors.Is(err, ErrDamaged) && !how.check {
			r.opts.OnEvent.Report(s.key(), progress.Warning, "all of %s is read, since the backup before cannot be built on: %v", s.key(), err)
			err = r.store(ctx, &s, source, storing{check: true})
		}
		return err
	})
	if err != nil {
		return snapshot.Backup{}, err
	}
	return s.describe(), nil
}

// parent returns the backup of the newest base, if there is one.
func (c catalog) parent(source snapshot.Source) *stored {
	for _, s := range slices.Backward(c.backups) {
		if s.Handle == source.Backup.Handle && s.Damage == "" && s.Image.Size == source.Backup.Size && slices.Contains(source.Bases, s.Base) {
			return &s
		}
	}
	return nil
}

// storing says how a backup is made.
type storing struct {
	parent *stored
	// check builds on no parent, reads every block back from the repository, and so ends the doubts.
	check  bool
	doubts []*manifest.EntryMetadata
}

func (r *Repository) store(ctx context.Context, s *stored, source snapshot.Source, how storing) error {
	var added atomic.Int64
	opts := repo.WriteSessionOptions{Purpose: owner, OnUpload: func(n int64) { added.Add(n) }}
	return repo.DirectWriteSession(ctx, r.kopia, opts, func(ctx context.Context, w repo.DirectRepositoryWriter) error {
		to := image.Objects{Repository: w, Repair: how.check}
		if err := r.writeImage(ctx, to, s, source, how.parent); err != nil {
			return err
		}
		files, err := writeManifests(ctx, to, s, source)
		if err != nil {
			return err
		}
		files = append(files, file{imageFile, s.Image.Object, s.Image.Size})
		if s.manifest, err = newManifest(ctx, w, s.Cluster, "/"+s.key(), s.Created, files); err != nil {
			return err
		}
		// The blocks are durable before anything names them.
		if err := w.Flush(ctx); err != nil {
			return err
		}
		s.manifest.Description, s.manifest.Tags["tag:name"] = s.Name, s.Name
		s.Added = added.Load()
		for _, doubt := range how.doubts {
			err = errors.Join(err, w.DeleteManifest(ctx, doubt.ID))
		}
		return errors.Join(err, s.save(ctx, w))
	})
}

func (r *Repository) writeImage(ctx context.Context, to image.Objects, s *stored, source snapshot.Source, parent *stored) error {
	base, onTop := "", (*image.Image)(nil)
	if parent != nil && !to.Repair {
		base = parent.Base
	}
	from, relative, err := source.Open(ctx, base)
	switch {
	case err != nil:
		return err
	case from.Size != source.Backup.Size || relative && base == "":
		return fmt.Errorf("the image is not the whole of %d bytes that was announced", source.Backup.Size)
	case relative:
		onTop = &parent.Image
	}
	limit := blobs.NewLimit(r.opts.BytesPerSecond)
	s.Read, s.Incremental = 0, relative
	s.Image, err = image.Write(ctx, to, storage.Image{Size: from.Size, Read: func(ctx context.Context, put func(int64, []byte) error) error {
		return from.Read(ctx, func(offset int64, data []byte) error {
			s.Read += int64(len(data))
			return cmp.Or(limit.Wait(ctx, len(data)), put(offset, data))
		})
	}}, onTop)
	return err
}

// file is one that a Kopia snapshot has in its top directory.
type file struct {
	name   string
	object object.ID
	size   int64
}

// newManifest writes a directory, and returns the Kopia snapshot of it. Its pin
// keeps Kopia's own retention policy from it.
func newManifest(ctx context.Context, w repo.RepositoryWriter, cluster, path string, created time.Time, files []file) (*kopia.Manifest, error) {
	var dir snapshotfs.DirManifestBuilder
	at := fs.UTCTimestampFromTime(created)
	for _, f := range files {
		dir.AddEntry(&kopia.DirEntry{Name: f.name, Type: kopia.EntryTypeFile, Permissions: 0o600, FileSize: f.size, ModTime: at, ObjectID: f.object})
	}
	listing := dir.Build(at, "")
	id, err := snapshotfs.WriteDirManifest(ctx, w, path, listing, image.Compression)
	return &kopia.Manifest{
		Source:    kopia.SourceInfo{UserName: owner, Host: cluster, Path: path},
		StartTime: at, EndTime: fs.UTCTimestampFromTime(w.Time()), Pins: []string{owner}, Tags: map[string]string{},
		Stats:     kopia.Stats{TotalFileSize: listing.Summary.TotalFileSize, TotalFileCount: int32(len(files)), TotalDirectoryCount: 1},
		RootEntry: &kopia.DirEntry{Type: kopia.EntryTypeDirectory, Permissions: 0o700, ModTime: at, ObjectID: id, DirSummary: listing.Summary},
	}, err
}
