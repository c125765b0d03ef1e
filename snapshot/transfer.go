package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// counted reports an image's bytes as they pass. If it is not known how many
// there are, it reports how far into the volume they have come.
func (c *Client) counted(image storage.Image, total int64, subject string, step progress.Step, message string) storage.Image {
	if c.onEvent == nil {
		return image
	}
	return storage.Image{Size: image.Size, Read: func(ctx context.Context, put func(int64, []byte) error) error {
		event := progress.Event{Subject: subject, State: progress.Working, Step: step, TotalBytes: cmp.Or(total, image.Size), Message: message}
		return image.Read(ctx, func(offset int64, data []byte) error {
			if total == 0 {
				event.Bytes = offset
			}
			event.Bytes += int64(len(data))
			event.TotalBytes = max(event.TotalBytes, event.Bytes)
			c.onEvent(event)
			return put(offset, data)
		})
	}}
}

// open returns a source's bytes, for a claim on a storage that has room for them.
func (c *Client) open(ctx context.Context, source located, claim string, to *store) (storage.Image, error) {
	image, bytes := storage.Image{Size: source.Size}, int64(0)
	if source.backup != nil {
		image, bytes = source.archive.Image(*source.backup), source.backup.Data
	} else {
		contents, err := source.store.ops.Contents(ctx, source.stored, nil)
		if err != nil {
			return image, err
		}
		image.Read, bytes = contents.Read, contents.Bytes
	}
	now, err := to.ops.Inspect(ctx)
	if err == nil {
		err = checkRoom(to, now.Space, bytes)
	}
	return c.counted(image, bytes, claim, StepDownload, "copying "+source.String()), err
}

// checkRoom keeps a copy from filling a pool, which would stop every volume on it.
func checkRoom(p *store, space storage.Space, bytes int64) error {
	if bytes >= space.Free {
		return fmt.Errorf("storage %s: %w: the copy takes %s, and %s is free", p, storage.ErrNoSpace, words.Size(bytes), words.Size(space.Free))
	}
	return nil
}

// reserve counts a source against a storage's room, so that a plan's copies fit together.
func (s *survey) reserve(p *store, source located) error {
	if source.backup != nil {
		if err := checkRoom(p, p.report.Space, source.backup.Data); err != nil {
			return err
		}
		p.report.Space.Free -= source.backup.Data
	}
	if err := p.report.Space.Check(DefaultMinFree); err != nil {
		s.warn("storage %s: %v", p, err)
	}
	return nil
}

// download brings a backup, or a snapshot of an earlier volume, to a claim's volume
// as a [Staged] snapshot. The restore from there is like any other.
type download struct {
	source located
	to     *volume
	staged storage.Snapshot
	// replaces says that the name is taken by a copy of something else.
	replaces bool
}

func digest(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

// stagedName is the same for all of a set, and for each run.
func stagedName(source located) string {
	if source.backup == nil {
		return source.Name
	}
	return "from-backup-" + digest(source.Cluster+" "+source.Name)
}

// planDownload returns nil if an earlier run has done it. Either way, the volume
// is then taken to have the snapshot.
func (s *survey) planDownload(ctx context.Context, v *volume, source located) (*download, error) {
	like, err := s.volumeLike(ctx, source)
	if err != nil {
		return nil, err
	}
	d := &download{source: source, to: v, staged: source.stored}
	d.staged.Volume, d.staged.Name = v.handle.Disk, stagedName(source)
	d.staged.Origin = v.origin(s.clusterID, "", source.Consistency)
	delete(d.staged.Extra, keyFilesystemSize)
	d.staged.Extra[keyStaged] = digest(source.identity())
	if size := source.stored.Extra[keyFilesystemSize]; size != "" {
		d.staged.Extra[keyFilesystemSize] = size
	}

	const instead = "restore it to a new claim"
	there, taken := v.find(d.staged.Name)
	switch {
	case layout(like) != layout(v.pv):
		return nil, fmt.Errorf("claim %s is %s, and %s holds %s; %s", v.key, layout(v.pv), source, layout(like), instead)
	case source.stored.Kind != storage.Regular:
		return nil, fmt.Errorf("claim %s: %s of an earlier volume is no ordinary snapshot; %s", v.key, source.Name, instead)
	case taken && kindOf(there) != Staged:
		return nil, fmt.Errorf("claim %s: its present volume has another snapshot named %s; delete that one, or %s", v.key, there.Name, instead)
	case taken && there.Extra[keyStaged] == d.staged.Extra[keyStaged]:
		return nil, nil
	}
	if has := v.store.report.Volumes[v.handle.Disk].Size; source.Size > has {
		s.warn("the disk of %s grows from %s to %s, more than the claim asks for", v.key, words.Size(has), words.Size(source.Size))
	}
	d.replaces = taken
	v.store.snapshots[v.handle.Disk] = append(slices.DeleteFunc(v.snapshots(), func(one storage.Snapshot) bool { return one.Name == d.staged.Name }), d.staged)
	return d, s.reserve(v.store, source)
}

func (c *Client) download(ctx context.Context, d *download) error {
	to := d.to.store
	if d.replaces {
		if _, err := to.ops.Delete(ctx, d.staged); err != nil {
			return err
		}
	}
	image, err := c.open(ctx, d.source, d.to.key, to)
	if err != nil {
		return err
	}
	return to.ops.WriteSnapshot(ctx, d.staged, image)
}

// dropStaged removes the staged snapshots of a restore that is over.
func (c *Client) dropStaged(ctx context.Context, op *restoring, name string) {
	for _, v := range op.volumes {
		if one, found := v.find(name); found && kindOf(one) == Staged {
			if _, err := v.store.ops.Delete(ctx, one); err != nil {
				c.onEvent.Report(v.key, progress.Warning, "%v\nTo remove that copy: %s", err, c.command("snapshot delete", []string{v.key}, "--name", name))
			}
		}
	}
}
