package image

import (
	"cmp"
	"context"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/object"
)

// The prefixes keep data and metadata in different packs.
const (
	Data     content.IDPrefix = ""
	Metadata content.IDPrefix = "x"
)

// Compression is that of every object.
const Compression = "zstd-fastest"

// Objects writes objects.
type Objects struct {
	Repository repo.DirectRepositoryWriter
	// Repair reads each one back, and replaces it if it is damaged. Otherwise Kopia
	// takes an object that it knows to be good. That mends every image which has it.
	Repair bool
}

// Write stores data as one object.
func (o Objects) Write(ctx context.Context, prefix content.IDPrefix, data []byte) (object.ID, error) {
	id, err := o.write(ctx, prefix, data)
	if err != nil || !o.Repair || readObject(ctx, o.Repository, id, make([]byte, len(data))) == nil {
		return id, err
	}
	contents, err := o.Repository.VerifyObject(ctx, id)
	for _, damaged := range contents {
		err = cmp.Or(err, context.Cause(ctx), o.Repository.ContentManager().DeleteContent(ctx, damaged))
	}
	if err != nil {
		return id, err
	}
	return o.write(ctx, prefix, data)
}

func (o Objects) write(ctx context.Context, prefix content.IDPrefix, data []byte) (object.ID, error) {
	file := o.Repository.NewObjectWriter(ctx, object.WriterOptions{Prefix: prefix, Compressor: Compression, Splitter: "FIXED-8M"})
	defer file.Close()
	if _, err := file.Write(data); err != nil {
		return object.EmptyID, err
	}
	return file.Result()
}
