// Package image keeps a volume's raw image as one file of a Kopia repository.
//
// The file is an indirect object that lists groups, and each group is one that
// lists blocks. A block is an object of its own, so a later image takes over all
// that has not changed without reading it, and is whole all the same. Groups keep
// the lists short, and are small because Kopia's own reader holds one in memory.
package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/object"

	"github.com/kubepve/kubepve/snapshot/storage"
)

const (
	blockSize = storage.BlockSize
	groupSize = 64 * blockSize
	// workers is how many blocks are under way at once. Each may hold a pack of 20 MiB.
	workers = 4
)

// Image is a file in a repository.
type Image struct {
	Object object.ID `json:"object"`
	Size   int64     `json:"size"`
	// Data counts the bytes in blocks that are not all zeros.
	Data int64 `json:"data"`
	// Zeros are the blocks and groups that holes point to.
	Zeros []object.ID `json:"zeros"`
}

func (i Image) isZeros(id object.ID) bool { return slices.Contains(i.Zeros, id) }

type entry = object.IndirectObjectEntry

// index is the stored form of an indirect object. Kopia exports only its entries.
type index struct {
	Stream  string  `json:"stream"`
	Entries []entry `json:"entries"`
}

const indexStream = "kopia:indirect"

// split returns the entries for a length, without their objects.
func split(length, step int64) []entry {
	var entries []entry
	for start := int64(0); start < length; start += step {
		entries = append(entries, entry{Start: start, Length: min(step, length-start)})
	}
	return entries
}

// readIndex returns the entries of an indirect object, which must be those that split gives.
func readIndex(ctx context.Context, rep repo.Repository, of entry, step int64) ([]entry, error) {
	id, _ := of.Object.IndexObjectID()
	file, err := rep.OpenObject(ctx, id)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var stored index
	if err := json.NewDecoder(file).Decode(&stored); err != nil {
		return nil, err
	}
	if !slices.EqualFunc(stored.Entries, split(of.Length, step), func(a, b entry) bool { return a.Start == b.Start && a.Length == b.Length }) {
		return nil, fmt.Errorf("object %s does not list %d bytes in parts of %d", of.Object, of.Length, step)
	}
	return stored.Entries, nil
}

func (i Image) groups(ctx context.Context, rep repo.Repository) ([]entry, error) {
	return readIndex(ctx, rep, entry{Length: i.Size, Object: i.Object}, groupSize)
}

// readObject fills data with an object. Kopia authenticates what it decrypts, and
// ties it to the object's ID.
func readObject(ctx context.Context, rep repo.Repository, id object.ID, data []byte) error {
	file, err := rep.OpenObject(ctx, id)
	if err != nil {
		return err
	}
	defer file.Close()
	if file.Length() != int64(len(data)) {
		return fmt.Errorf("object %s has %d bytes, and should have %d", id, file.Length(), len(data))
	}
	_, err = io.ReadFull(file, data)
	return err
}

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

func newBlock() *[blockSize]byte { return blocks.Get().(*[blockSize]byte) }

// ErrDamaged comes with the error of an image that cannot be read back.
var ErrDamaged = errors.New("the backup is damaged")

// damage blames the data unless ctx has ended, as it does when the storage fails.
func damage(ctx context.Context, offset int64, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("%w at byte %d: %w", ErrDamaged, offset, err)
}
