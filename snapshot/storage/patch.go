package storage

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"strconv"
	"sync"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// ErrMismatch is for a volume that does not read back as it was written.
var ErrMismatch = errors.New("it does not read back as it was written")

// Patch describes writing into a volume that nobody uses yet.
type Patch struct {
	// ID and Epoch are as for a [Restore]: a call with a lower epoch than the host
	// has seen fails with [ErrTakenOver].
	ID     string
	Epoch  int64
	Volume string
	// Relative has the image's pieces replace those ranges, zeros included. Otherwise
	// the volume has to be empty, or to hold a part of this very image.
	Relative bool
}

// Patch writes an image into a raw volume that is closed, reads all of that back, and
// compares. Unlike the other writes, one that fails leaves part of its work behind. It can be repeated.
func (s *Storage) Patch(ctx context.Context, p Patch, image Image) error {
	if err := s.checkVolume(p.Volume); err != nil || !restoreID.MatchString(p.ID) || p.Epoch < 1 {
		return s.wrap("writing to", p.Volume, cmp.Or(err, fmt.Errorf("%q and %d are no ID and epoch", p.ID, p.Epoch)))
	}
	blocks := newBatcher(image.Size)
	blocks.exact = p.Relative
	reading, stop := context.WithCancel(ctx)
	var working sync.WaitGroup
	working.Go(func() { blocks.fill(reading, image) })
	defer working.Wait()
	defer stop()

	check := &readBack{sent: sha256.New(), got: sha256.New(), written: make(chan struct{})}
	frames := newFramer(s.kind.Stream, blocks)
	frames.onRun = check.add
	received, sent := io.Pipe()
	var errCheck error
	var checking sync.WaitGroup
	checking.Go(func() {
		errCheck = check.compare(reading, &pieces{from: received, size: image.Size, buffer: make([]byte, BlockSize)}, s.kind.Stream)
		_ = received.CloseWithError(cmp.Or(errCheck, errors.New("the host sent more than was asked for")))
	})
	vars := script.Vars{"volume": p.Volume, "id": p.ID, "epoch": strconv.FormatInt(p.Epoch, 10), "identity": ""}
	err := s.stream(ctx, "patch", vars, io.MultiReader(frames, &afterFrames{check: check, frames: frames}), sent)
	_ = sent.CloseWithError(err)
	if err != nil {
		stop()
	}
	checking.Wait()
	return s.wrap("writing to", p.Volume, cmp.Or(frames.cutBy, err, errCheck))
}

// FinishPatch says that the volume is about to be used. Every later Patch with that ID
// fails with [ErrFinished], whatever its epoch, and [Storage.Progress] reports it as finished.
func (s *Storage) FinishPatch(ctx context.Context, p Patch) error {
	return s.wrap("finishing", p.Volume, s.restore(ctx, "close_patch", Restore{ID: p.ID, Epoch: p.Epoch, Volume: p.Volume}))
}

// readBack compares what was sent with what the host then reads.
type readBack struct {
	extents   []placed
	sent, got hash.Hash
	// written is closed when the extents are complete.
	written chan struct{}
}

func (r *readBack) add(run *blockRun) {
	r.sent.Write(run.data)
	e := placed{Extent{run.offset, int64(len(run.data))}, run.offset}
	if n := len(r.extents); n > 0 && r.extents[n-1].Offset+r.extents[n-1].Length == e.Offset {
		r.extents[n-1].Length += e.Length
	} else {
		r.extents = append(r.extents, e)
	}
}

// afterFrames asks for the extents once all have been sent.
type afterFrames struct {
	check  *readBack
	frames *framer
	asked  *bytes.Buffer
}

func (a *afterFrames) Read(p []byte) (int, error) {
	if a.asked == nil {
		a.asked = &bytes.Buffer{}
		for _, e := range a.check.extents {
			if a.frames.cutBy == nil {
				fmt.Fprintln(a.asked, e.at, e.Length)
			}
		}
		close(a.check.written)
	}
	return a.asked.Read(p)
}

func (r *readBack) compare(ctx context.Context, p *pieces, form script.Stream) (err error) {
	select {
	case <-r.written:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// Ceph sends all that has changed, which may be more than the extents, or less where they are zeros.
	left := make([]Extent, len(r.extents))
	for i, e := range r.extents {
		left[i] = e.Extent
	}
	p.put = func(offset int64, data []byte) error {
		for end := offset + int64(len(data)); len(left) > 0 && left[0].Offset < end; {
			e := &left[0]
			part := zeroBlock[:max(min(offset-e.Offset, BlockSize), 0)]
			if e.Offset >= offset {
				part = data[e.Offset-offset:]
			}
			part = part[:min(int64(len(part)), e.Length)]
			r.got.Write(part)
			if e.Offset, e.Length = e.Offset+int64(len(part)), e.Length-int64(len(part)); e.Length == 0 {
				left = left[1:]
			}
		}
		return nil
	}
	if form == script.RBDDiff {
		err = p.readRBDDiff()
	} else {
		err = p.readRanges(r.extents)
	}
	if _ = p.put(p.size, nil); err == nil && !bytes.Equal(r.sent.Sum(nil), r.got.Sum(nil)) {
		return ErrMismatch
	}
	return err
}

// Allocated returns how many of a volume's bytes take room, or 0 if the storage cannot tell.
func (s *Storage) Allocated(ctx context.Context, volume string) (bytes int64, err error) {
	if err = s.checkVolume(volume); err == nil {
		err = s.call(ctx, "allocated", script.Vars{"volume": volume}).scan(&bytes)
	}
	return bytes, s.wrap("measuring", volume, err)
}
