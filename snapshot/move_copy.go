package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// copier brings a move's target up to numbered snapshots of its source, one after another.
// The target holds the one that the journal names, and perhaps a part of the next. So any
// run can go on by sending that next one's changes again.
type copier struct {
	client    *Client
	clusterID string
	*move
	// taken is the number of the newest snapshot.
	taken int
	// first is the whole of snapshot 1, if that has been looked up.
	first *storage.Contents
	// sums are those of the blocks that the target holds, where the source cannot tell what has changed.
	sums []blockSum
}

// blockSum is zero for a block of zeros.
type blockSum [16]byte

func (c *copier) snapshot(n int) storage.Snapshot {
	return storage.Snapshot{Volume: c.handle.Disk, Name: fmt.Sprintf("to-move-%s-%d", c.id, n), Size: c.size}
}

// begin makes the empty target, and returns how much is to be copied, if that is known.
func (c *copier) begin(ctx context.Context, m *offline.Member, live bool) (bytes int64, err error) {
	spec := m.Journal.Spec
	report, err := c.store.ops.Inspect(ctx, c.handle.Disk)
	if err != nil {
		return 0, err
	}
	if now := report.Volumes[c.handle.Disk]; now.Identity != spec.Identity || now.Size != c.size {
		return 0, fmt.Errorf("its disk on %s has been resized or replaced since the move began: %w", c.store, storage.ErrChanged)
	}
	for c.taken = spec.Copied; hasSnapshot(report.Snapshots, c.handle.Disk, c.snapshot(c.taken+1).Name); {
		c.taken++
	}
	empty := storage.Image{Size: c.size, Read: func(context.Context, func(int64, []byte) error) error { return nil }}
	if spec.Copied == 0 {
		if err := c.to.ops.WriteVolume(ctx, c.target.Disk, empty); err != nil && !errors.Is(err, storage.ErrExists) {
			return 0, err
		}
	}
	// This shuts out the runs that were taken over, and shows that the target can be written.
	if err := c.patch(ctx, m, empty, true); err != nil || !live || spec.Copied > 0 {
		return 0, err
	}
	if c.taken == 0 {
		if err := c.take(ctx, false); err != nil {
			return 0, err
		}
	}
	if c.first, err = c.store.ops.Contents(ctx, c.snapshot(1), nil); err != nil || m.Journal.Spec.Epoch > 1 {
		return 0, err // An earlier run may have taken some of the room already.
	}
	return c.first.Bytes, nil
}

func (c *copier) checkRoom(ctx context.Context, bytes int64) error {
	report, err := c.to.ops.Inspect(ctx)
	if err != nil {
		return err
	}
	return checkRoom(c.to, report.Space, bytes)
}

func (c *copier) patch(ctx context.Context, m *offline.Member, image storage.Image, relative bool) error {
	return c.to.ops.Patch(ctx, storage.Patch{ID: c.id, Epoch: m.Journal.Spec.Epoch, Volume: c.target.Disk, Relative: relative}, image)
}

// finish has the target's host remember that the disk is in use, in case an etcd restore brings the journal back.
func (c *copier) finish(ctx context.Context, m *offline.Member) error {
	return c.to.ops.FinishPatch(ctx, storage.Patch{ID: c.id, Epoch: m.Journal.Spec.Epoch, Volume: c.target.Disk})
}

func (c *copier) take(ctx context.Context, closed bool) error {
	origin := c.origin(c.clusterID, c.id, CrashConsistent)
	origin.Extra[keyStaged] = "1"
	made, err := c.store.ops.Create(ctx, storage.Request{Volume: c.handle.Disk, Name: c.snapshot(c.taken + 1).Name, Closed: closed, Origin: origin})
	if err != nil {
		return err
	}
	if c.taken++; made[0].Size != c.size {
		return fmt.Errorf("the volume has been resized during the move: %w", storage.ErrChanged)
	}
	return nil
}

// sync brings the target up to the volume as it is now.
func (c *copier) sync(ctx context.Context, r *offline.Run, m *offline.Member, closed bool) error {
	r.Report([]*offline.Member{m}, StepSnapshot, progress.Working, "taking a snapshot")
	if err := c.take(ctx, closed); err != nil {
		return err
	}
	return c.catchUp(ctx, r, m)
}

func (c *copier) catchUp(ctx context.Context, r *offline.Run, m *offline.Member) error {
	for n := m.Journal.Spec.Copied + 1; n <= c.taken; n++ {
		image, err := c.changes(ctx, n)
		if err == nil {
			err = c.patch(ctx, m, image, n > 1)
		}
		if err == nil {
			err = r.Note(ctx, m, func(j *journal.Journal) { j.Spec.Copied = n })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// changes returns what makes snapshot n of the one before it.
func (c *copier) changes(ctx context.Context, n int) (_ storage.Image, err error) {
	contents, doing := c.first, "copying to "+c.to.String()
	if n > 1 {
		contents, err = c.store.ops.Contents(ctx, c.snapshot(n), new(c.snapshot(n-1)))
		doing = "sending what has changed"
	} else if contents == nil {
		contents, err = c.store.ops.Contents(ctx, c.snapshot(n), nil)
	}
	if err != nil {
		return storage.Image{}, err
	}
	image := c.client.counted(storage.Image{Size: c.size, Read: contents.Read}, contents.Bytes, c.key, StepSend, doing)
	if contents.Relative || n == 1 && c.store.ops.TracksChanges() {
		c.sums = nil
		return image, nil
	}
	if c.sums == nil {
		c.sums = make([]blockSum, (c.size+storage.BlockSize-1)/storage.BlockSize)
		if n > 1 {
			before, err := c.store.ops.Contents(ctx, c.snapshot(n-1), nil)
			if err == nil {
				err = changedBlocks(storage.Image{Size: c.size, Read: before.Read}, c.sums).Read(ctx, func(int64, []byte) error { return nil })
			}
			if err != nil {
				return image, err
			}
		}
	}
	return changedBlocks(image, c.sums), nil
}

// changedBlocks gives the blocks of a whole image that differ from their sums, and updates those.
func changedBlocks(whole storage.Image, sums []blockSum) storage.Image {
	return storage.Image{Size: whole.Size, Read: func(ctx context.Context, put func(int64, []byte) error) error {
		block, next, filled := make([]byte, storage.BlockSize), 0, false
		// passTo finishes the blocks before one.
		passTo := func(end int) error {
			for ; next < end; next++ {
				offset, sum := int64(next)*storage.BlockSize, blockSum{}
				data := block[:min(storage.BlockSize, whole.Size-offset)]
				if filled {
					full := sha256.Sum256(data)
					sum = blockSum(full[:])
				}
				if sum != sums[next] {
					if err := put(offset, data); err != nil {
						return err
					}
				}
				if sums[next] = sum; filled {
					clear(block)
					filled = false
				}
			}
			return nil
		}
		err := whole.Read(ctx, func(offset int64, data []byte) error {
			err := passTo(int(offset / storage.BlockSize))
			copy(block[offset%storage.BlockSize:], data)
			filled = true
			return err
		})
		if err != nil {
			return err
		}
		return passTo(len(sums))
	}}
}
