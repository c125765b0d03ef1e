package storage

import (
	"bytes"
	"context"
	"fmt"
)

// Each run costs a process on the host. Together these bound a write's memory.
const (
	longestRun   = 8 * BlockSize
	runsInMemory = 4
)

// blockRun is neighbouring blocks, none of which is all zeros, or neighbouring pieces.
type blockRun struct {
	offset int64
	data   []byte
}

// batcher turns an image's pieces into runs, while earlier ones are being sent.
type batcher struct {
	// The receiver of a full run hands it back to free. Once full is closed, err says why.
	full, free chan *blockRun
	err        error

	// exact has runs be the pieces as they are, zeros included.
	exact     bool
	size, end int64
	// Pieces go to the last block of open.
	open *blockRun
}

func newBatcher(size int64) *batcher {
	b := &batcher{size: size, full: make(chan *blockRun, runsInMemory), free: make(chan *blockRun, runsInMemory)}
	for range runsInMemory {
		b.free <- new(blockRun)
	}
	return b
}

func (b *batcher) fill(ctx context.Context, image Image) {
	defer close(b.full)
	// A piece that was refused spoils the image, also if Read goes on.
	err := image.Read(ctx, func(offset int64, data []byte) error {
		if b.err == nil {
			b.err = b.put(ctx, offset, data)
		}
		return b.err
	})
	if err != nil {
		b.err = err
	} else if b.err == nil && b.open != nil {
		b.full <- b.open
	}
}

var zeroBlock [BlockSize]byte

func isZeros(data []byte) bool { return bytes.Equal(data, zeroBlock[:len(data)]) }

func (b *batcher) put(ctx context.Context, offset int64, data []byte) error {
	length := int64(len(data))
	if offset < b.end || length > b.size-offset || offset%BlockSize+length > BlockSize {
		return fmt.Errorf("the image's piece of %d bytes at %d is out of order, past its end, or in two blocks", length, offset)
	}
	if b.end = offset + length; length == 0 || !b.exact && isZeros(data) {
		return context.Cause(ctx)
	}
	block := offset - offset%BlockSize
	if length = min(BlockSize, b.size-block); b.exact {
		block, length = offset, int64(len(data))
	}
	if b.open != nil {
		if next := b.open.offset + int64(len(b.open.data)); block > next || block == next && int64(len(b.open.data))+length > longestRun {
			b.full <- b.open
			b.open = nil
		}
	}
	if b.open == nil {
		select {
		case b.open = <-b.free:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if b.open.data == nil {
			b.open.data = make([]byte, 0, min(longestRun, b.size))
		}
		b.open.offset, b.open.data = block, b.open.data[:0]
	}
	if block == b.open.offset+int64(len(b.open.data)) {
		b.open.data = append(b.open.data, zeroBlock[:length]...)
	}
	copy(b.open.data[offset-b.open.offset:], data)
	return nil
}
