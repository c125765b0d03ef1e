package image

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kopia/kopia/repo/object"
	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/snapshot/storage"
)

// Write stores the pieces that source gives. The rest is as in parent, which has the same
// size, or zeros if that is nil. Damage in the parent gives [ErrDamaged].
func Write(ctx context.Context, to Objects, source storage.Image, parent *Image) (Image, error) {
	if source.Size <= 0 {
		return Image{}, errors.New("the volume has no size")
	}
	w := &writer{ctx: ctx, to: to, image: Image{Size: source.Size}, zeroBlocks: map[int64]object.ID{}}
	w.working.SetLimit(workers)
	err := w.startWithZeros()
	if err == nil && parent != nil {
		w.data.Store(parent.Data)
		w.groups, err = parent.groups(ctx, to.Repository)
		err = damage(ctx, 0, err)
	}
	if err == nil {
		err = source.Read(ctx, w.put)
	}
	if err == nil {
		w.closeGroup()
	}
	if err := cmp.Or(w.working.Wait(), err); err != nil {
		return Image{}, err
	}
	w.image.Data = w.data.Load()
	w.image.Object, err = w.writeIndex(w.groups)
	return w.image, err
}

type writer struct {
	ctx context.Context
	to  Objects

	image      Image
	groups     []entry
	zeroBlocks map[int64]object.ID // by length
	data       atomic.Int64

	working errgroup.Group
	failed  atomic.Bool
	// end is that of the last piece, which went into this group and block.
	end   int64
	group *group
	block *block
}

// group and block point to their entries, which they replace when they are stored.
type group struct {
	*entry
	blocks  []entry
	storing sync.WaitGroup
}

type block struct {
	*entry
	offset int64
	data   *[blockSize]byte
	// given are the parts of data that the source has filled.
	given []storage.Extent
}

var zeros [blockSize]byte

// startWithZeros makes the image one hole.
func (w *writer) startWithZeros() (err error) {
	w.groups = split(w.image.Size, groupSize)
	for i := range w.groups {
		g := &w.groups[i]
		if i > 0 && g.Length == groupSize {
			g.Object = w.groups[0].Object
			continue
		}
		entries := split(g.Length, blockSize)
		for j, e := range entries {
			if _, known := w.zeroBlocks[e.Length]; !known {
				if w.zeroBlocks[e.Length], err = w.to.Write(w.ctx, Metadata, zeros[:e.Length]); err != nil {
					return err
				}
				w.image.Zeros = append(w.image.Zeros, w.zeroBlocks[e.Length])
			}
			entries[j].Object = w.zeroBlocks[e.Length]
		}
		if g.Object, err = w.writeIndex(entries); err != nil {
			return err
		}
		w.image.Zeros = append(w.image.Zeros, g.Object)
	}
	return nil
}

func (w *writer) writeIndex(entries []entry) (object.ID, error) {
	text, _ := json.Marshal(index{indexStream, entries}) // It has only plain values.
	id, err := w.to.Write(w.ctx, Metadata, text)
	if err != nil {
		return id, err
	}
	return object.ParseID("I" + id.String())
}

func (w *writer) put(offset int64, data []byte) error {
	length := int64(len(data))
	switch {
	case w.failed.Load():
		return errors.New("a block was not stored") // Write returns the cause.
	case length == 0:
		return nil
	case offset < w.end || offset+length > w.image.Size || offset%blockSize+length > blockSize:
		return fmt.Errorf("the piece of %d bytes at %d is out of order, or crosses a block's end", length, offset)
	}
	if e := &w.groups[offset/groupSize]; w.group == nil || w.group.entry != e {
		w.closeGroup()
		entries, err := readIndex(w.ctx, w.to.Repository, *e, blockSize)
		if err != nil {
			return damage(w.ctx, e.Start, err)
		}
		w.group = &group{entry: e, blocks: entries}
	}
	if e := &w.group.blocks[offset%groupSize/blockSize]; w.block == nil || w.block.entry != e {
		w.closeBlock()
		w.block = &block{entry: e, offset: offset - offset%blockSize, data: newBlock()}
	}
	copy(w.block.data[offset%blockSize:], data)
	w.block.given, w.end = append(w.block.given, storage.Extent{Offset: offset % blockSize, Length: length}), offset+length
	return nil
}

func (w *writer) start(work func() error) {
	w.working.Go(func() error {
		err := work()
		if err != nil {
			w.failed.Store(true)
		}
		return err
	})
}

func (w *writer) closeBlock() {
	if g, b := w.group, w.block; b != nil {
		g.storing.Add(1)
		w.start(func() error {
			defer g.storing.Done()
			defer blocks.Put(b.data)
			return w.store(b)
		})
	}
	w.block = nil
}

func (w *writer) closeGroup() {
	w.closeBlock()
	if g := w.group; g != nil {
		w.start(func() (err error) {
			g.storing.Wait()
			g.Object, err = w.writeIndex(g.blocks)
			return err
		})
	}
	w.group = nil
}

func (w *writer) store(b *block) (err error) {
	if err := w.complete(b); err != nil {
		return err
	}
	if !w.image.isZeros(b.Object) {
		w.data.Add(-b.Length)
	}
	if bytes.Equal(b.data[:b.Length], zeros[:b.Length]) {
		b.Object = w.zeroBlocks[b.Length]
		return nil
	}
	w.data.Add(b.Length)
	b.Object, err = w.to.Write(w.ctx, Data, b.data[:b.Length])
	return err
}

// complete fills what the source left out of a block from the one that it replaces.
func (w *writer) complete(b *block) error {
	var gaps []storage.Extent
	end := int64(0)
	for _, e := range slices.Concat(b.given, []storage.Extent{{Offset: b.Length}}) {
		if e.Offset > end {
			gaps = append(gaps, storage.Extent{Offset: end, Length: e.Offset - end})
		}
		end = e.Offset + e.Length
	}
	old := &zeros
	if len(gaps) > 0 && !w.image.isZeros(b.Object) {
		old = newBlock()
		defer blocks.Put(old)
		if err := readObject(w.ctx, w.to.Repository, b.Object, old[:b.Length]); err != nil {
			return damage(w.ctx, b.offset, err)
		}
	}
	for _, gap := range gaps {
		copy(b.data[gap.Offset:gap.Offset+gap.Length], old[gap.Offset:])
	}
	return nil
}
