package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// Image is what a new volume or snapshot is to hold.
type Image struct {
	Size int64
	// Extents are in order, and begin at multiples of [BlockSize]. The rest is zeros, and takes no room.
	Extents []Extent
	// Data has the bytes of the extents, one after another.
	Data io.Reader
}

// WriteVolume makes a new volume, which appears whole or not at all. If the name is taken,
// the error wraps [ErrExists]. ZFS gives [ErrUnsupported].
func (s *Storage) WriteVolume(ctx context.Context, volume string, image Image) error {
	err := s.checkVolume(volume)
	if err == nil {
		err = s.receive(ctx, volume, script.Vars{"object": "", "record": ""}, image)
	}
	return s.wrap("writing", volume, err)
}

// WriteSnapshot is like WriteVolume, for a snapshot that holds the image and not what its
// volume does. The volume may be in use. It needs the snapshot's Volume, Name, Origin and
// Created. Ceph RBD gives [ErrUnsupported] too.
func (s *Storage) WriteSnapshot(ctx context.Context, snapshot Snapshot, image Image) error {
	it := s.creation(Request{Volume: snapshot.Volume, Name: snapshot.Name, Origin: snapshot.Origin}, snapshot.Created)
	err := it.err
	if s.kind.Stream == script.RBDDiff {
		err = fmt.Errorf("%w: on Ceph, a snapshot can only be taken of the image itself", ErrUnsupported)
	}
	if err == nil {
		err = s.receive(ctx, snapshot.Volume, script.Vars{"object": it.object, "record": it.record}, image)
	}
	return s.wrap("writing snapshot "+snapshot.Name+" of", snapshot.Volume, err)
}

// longestRecord bounds what rbd holds in memory.
const longestRecord = 4 * BlockSize

func (s *Storage) receive(ctx context.Context, volume string, vars script.Vars, image Image) error {
	vars["volume"], vars["staged"], vars["wanted_size"] = volume, s.stagedObject(volume, "write+"), strconv.FormatInt(image.Size, 10)
	framed, frames := io.Pipe()
	var writing sync.WaitGroup
	writing.Go(func() { _ = frames.CloseWithError(s.frame(frames, image)) })
	defer writing.Wait()
	defer framed.Close()
	return s.stream(ctx, "receive", vars, framed, io.Discard)
}

// frame ends the stream properly only if every byte has come.
func (s *Storage) frame(w io.Writer, image Image) error {
	begin, end, most := "", "end 0\n", image.Size
	record := func(e Extent) []byte { return fmt.Appendln(nil, e.Offset, e.Length) }
	if s.kind.Stream == script.RBDDiff {
		begin, end, most, record = rbdHeader, string(rbdEnd), longestRecord, rbdRecord
	}
	if _, err := io.WriteString(w, begin); err != nil {
		return err
	}
	for _, e := range image.Extents {
		for ; e.Length > 0; e.Offset, e.Length = e.Offset+most, e.Length-most {
			part := Extent{e.Offset, min(e.Length, most)}
			if _, err := w.Write(record(part)); err != nil {
				return err
			}
			if _, err := io.CopyN(w, image.Data, part.Length); errors.Is(err, io.EOF) {
				return io.ErrUnexpectedEOF
			} else if err != nil {
				return err
			}
		}
	}
	_, err := io.WriteString(w, end)
	return err
}
