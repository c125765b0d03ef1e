package image

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"sync/atomic"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/object"
	"golang.org/x/sync/errgroup"
)

// readAhead is how many blocks are fetched at once.
const readAhead = 8

// Read calls put with each block that is not all zeros, in order. The data is valid only during the call.
func (i Image) Read(ctx context.Context, rep repo.Repository, put func(offset int64, data []byte) error) error {
	return i.read(ctx, rep, i.isZeros, put)
}

// Verify reads every object of the image that is not among those known to be
// good, and adds it. It tells progress of each block of data that it has read.
func (i Image) Verify(ctx context.Context, rep repo.Repository, good map[object.ID]bool, progress func(n int)) error {
	met := map[object.ID]bool{}
	skip := func(id object.ID) bool {
		known := good[id] || met[id]
		if !known {
			met[id] = true
		}
		return known
	}
	err := i.read(ctx, rep, skip, func(_ int64, data []byte) error {
		if !bytes.Equal(data, zeros[:len(data)]) {
			progress(len(data))
		}
		return nil
	})
	if err == nil {
		maps.Copy(good, met)
	}
	return err
}

// fetch is a block on its way.
type fetch struct {
	entry
	data *[blockSize]byte
	done chan error
}

func (i Image) read(ctx context.Context, rep repo.Repository, skip func(object.ID) bool, put func(int64, []byte) error) error {
	var (
		fetches  = make(chan fetch, readAhead)
		stopped  atomic.Bool
		fetching errgroup.Group
	)
	// Ending a context in mid-read would look like a failure of the storage.
	fetching.Go(func() error {
		defer close(fetches)
		groups, err := i.groups(ctx, rep)
		for _, group := range groups {
			if skip(group.Object) {
				continue
			}
			entries, err := readIndex(ctx, rep, group, blockSize)
			if err != nil || stopped.Load() {
				return damage(ctx, group.Start, err)
			}
			for _, block := range entries {
				if block.Start += group.Start; !stopped.Load() && !skip(block.Object) {
					f := fetch{block, newBlock(), make(chan error, 1)}
					fetches <- f
					go func() { f.done <- readObject(ctx, rep, f.Object, f.data[:f.Length]) }()
				}
			}
		}
		return damage(ctx, 0, err)
	})
	var err error
	for f := range fetches {
		if err = cmp.Or(err, damage(ctx, f.Start, <-f.done), context.Cause(ctx)); err == nil {
			err = put(f.Start, f.data[:f.Length])
		}
		stopped.Store(err != nil)
		blocks.Put(f.data)
	}
	return cmp.Or(err, fetching.Wait())
}
