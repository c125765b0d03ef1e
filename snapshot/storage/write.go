package storage

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// Image is what a new volume or snapshot is to hold.
type Image struct {
	Size int64
	// Read calls put with each piece, as [Contents.Read] does: in order of their offsets, and
	// never across a multiple of [BlockSize]. The data need be valid only during the call.
	// What no piece covers is zeros, and a block of zeros takes no room.
	//
	// If Read fails, nothing stays on the host, and the write's error wraps Read's.
	Read func(ctx context.Context, put func(offset int64, data []byte) error) error
}

// WriteVolume makes a new volume, which appears whole or not at all. If the name is taken,
// the error wraps [ErrExists].
func (s *Storage) WriteVolume(ctx context.Context, volume string, image Image) error {
	err := s.checkVolume(volume)
	if err == nil {
		err = s.receive(ctx, volume, script.Vars{"object": "", "record": ""}, image)
	}
	return s.wrap("writing", volume, err)
}

// WriteSnapshot is like WriteVolume, for a snapshot that holds the image and not what its
// volume does. The volume may be in use. It needs the snapshot's Volume, Name, Origin and
// Created. The image may be of any size; a restore never shrinks the volume.
func (s *Storage) WriteSnapshot(ctx context.Context, snapshot Snapshot, image Image) error {
	it := s.creation(Request{Volume: snapshot.Volume, Name: snapshot.Name, Origin: snapshot.Origin}, snapshot.Created)
	err := it.err
	if err == nil {
		err = s.receive(ctx, snapshot.Volume, script.Vars{"object": it.object, "record": it.record}, image)
	}
	return s.wrap("writing snapshot "+snapshot.Name+" of", snapshot.Volume, err)
}

func (s *Storage) receive(ctx context.Context, volume string, vars script.Vars, image Image) error {
	if image.Size <= 0 || image.Read == nil {
		return fmt.Errorf("an image needs a Read function and a size above 0, and its size is %d", image.Size)
	}
	vars["volume"], vars["staged"], vars["wanted_size"] = volume, s.stagedObject(volume, "write+"), strconv.FormatInt(image.Size, 10)
	blocks := newBatcher(image.Size)
	reading, stop := context.WithCancel(ctx)
	var reader sync.WaitGroup
	reader.Go(func() { blocks.fill(reading, image) })
	defer reader.Wait()
	defer stop()

	frames := newFramer(s.kind.Stream, blocks)
	err := s.stream(ctx, "receive", vars, frames, io.Discard)
	// The host can tell only that the bytes ended early.
	return cmp.Or(frames.cutBy, err)
}

// framer reads runs of blocks in the form that the host's script takes. If the image cannot be read,
// it ends without the last record, on which the host removes what it has written.
type framer struct {
	from    *batcher
	record  func(Extent) []byte
	last    []byte
	sending *blockRun
	unsent  net.Buffers
	cutBy   error
	// onRun, if set, sees each run before it is sent.
	onRun func(*blockRun)
}

func newFramer(form script.Stream, from *batcher) *framer {
	if form == script.RBDDiff {
		return &framer{from: from, record: rbdRecord, last: []byte{rbdEnd}, unsent: net.Buffers{[]byte(rbdHeader)}}
	}
	return &framer{from: from, record: func(e Extent) []byte { return fmt.Appendln(nil, e.Offset, e.Length) }, last: []byte("end 0\n")}
}

func (f *framer) Read(p []byte) (int, error) {
	if len(f.unsent) == 0 {
		if f.sending != nil {
			f.from.free <- f.sending
		}
		switch f.sending = <-f.from.full; {
		case f.sending != nil:
			if f.onRun != nil {
				f.onRun(f.sending)
			}
			f.unsent = net.Buffers{f.record(Extent{f.sending.offset, int64(len(f.sending.data))}), f.sending.data}
		case f.from.err != nil || f.last == nil:
			f.cutBy = f.from.err
			return 0, io.EOF
		default:
			f.unsent, f.last = net.Buffers{f.last}, nil
		}
	}
	n, _ := f.unsent.Read(p) // Its only error says that it is empty now.
	return n, nil
}
