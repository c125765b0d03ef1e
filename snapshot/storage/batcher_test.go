package storage

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

type piece struct {
	offset int64
	data   []byte
}

// batchPieces returns the runs that the pieces make, and the image that those make.
func batchPieces(t *testing.T, size int64, pieces ...piece) (runs []Extent, image []byte, _ error) {
	b := newBatcher(size)
	go b.fill(t.Context(), Image{Size: size, Read: func(_ context.Context, put func(int64, []byte) error) error {
		for _, p := range pieces {
			_ = put(p.offset, p.data) // A careless reader must not get a damaged image written.
		}
		return nil
	}})
	image = make([]byte, size)
	for run := range b.full {
		runs = append(runs, Extent{run.offset, int64(copy(image[run.offset:], run.data))})
		b.free <- run
	}
	return runs, image, b.err
}

func TestNeighbouringBlocksAreJoinedAndZerosLeftOut(t *testing.T) {
	pieces := []piece{{0, make([]byte, 10)}}
	for block := range int64(10) {
		pieces = append(pieces, piece{(1+block)*BlockSize + 7, []byte{1}})
	}
	pieces = append(pieces, piece{11 * BlockSize, make([]byte, BlockSize)}, piece{12 * BlockSize, []byte{1}})
	runs, _, err := batchPieces(t, 12*BlockSize+512, pieces...)
	if want := []Extent{{BlockSize, 8 * BlockSize}, {9 * BlockSize, 2 * BlockSize}, {12 * BlockSize, 512}}; err != nil || !slices.Equal(runs, want) {
		t.Errorf("got %v, %v; want %v", runs, err, want)
	}
}

func TestRunsHoldExactlyThePieces(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random, want := rand.New(source), make([]byte, 48*BlockSize)
	var pieces []piece
	for at := 0; at < len(want); at += random.IntN(BlockSize) * (1 + 2*(random.IntN(9)/8)) {
		data := want[at : at+random.IntN(min(BlockSize-at%BlockSize, 4096)+1)]
		_, _ = source.Read(data)
		pieces, at = append(pieces, piece{int64(at), data}), at+len(data)
	}
	if runs, got, err := batchPieces(t, int64(len(want)), pieces...); err != nil || len(runs) <= runsInMemory || !bytes.Equal(got, want) {
		t.Errorf("%d runs; equal: %t; error: %v", len(runs), bytes.Equal(got, want), err)
	}
}

func TestAMisplacedPieceSpoilsTheImage(t *testing.T) {
	for _, offset := range []int64{-1, 9, BlockSize - 1, 2*BlockSize + 511} {
		_, _, err := batchPieces(t, 2*BlockSize+512, piece{0, make([]byte, 10)}, piece{offset, []byte{1, 2}})
		if err == nil || !strings.Contains(err.Error(), "out of order") {
			t.Errorf("at %d: %v", offset, err)
		}
	}
}
