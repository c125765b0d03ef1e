// Package blobs is the storage under a Kopia repository: a directory, SFTP or
// S3, and the locks that keep a prune away from those who use it.
package blobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/blob/s3"
	"github.com/kopia/kopia/repo/format"

	"github.com/kubepve/kubepve/snapshot/backup/location"
	"github.com/kubepve/kubepve/snapshot/host"
)

// Access is what it takes to reach a location.
type Access struct {
	SSH []host.Option
	// S3 has the keys, and the defaults for the endpoint and the region.
	S3 s3.Options
}

// Contents says what a location holds.
type Contents int

// What a location can hold.
const (
	Nothing Contents = iota
	Repository
	SomethingElse
)

// Open connects to a location, and writes nothing there.
func Open(ctx context.Context, where location.Location, access Access) (blob.Storage, Contents, error) {
	switch where.Kind {
	case location.S3:
		return openS3(ctx, where, access.S3)
	case location.SFTP:
		remote, err := newSFTP(ctx, where.Host, access.SSH)
		if err != nil {
			return nil, 0, err
		}
		return openFiles(ctx, remote, where.Path)
	}
	return openFiles(ctx, local{}, where.Path)
}

var errFound = errors.New("found")

func openS3(ctx context.Context, where location.Location, opts s3.Options) (_ blob.Storage, _ Contents, err error) {
	// Without keys, the client would ask a cloud's metadata service for some.
	if opts.AccessKeyID == "" || opts.SecretAccessKey == "" {
		return nil, 0, ErrNoKeys
	}
	var secure bool
	if opts.Endpoint, secure, err = location.Endpoint(cmp.Or(where.Endpoint, opts.Endpoint, "s3.amazonaws.com")); err != nil {
		return nil, 0, err
	}
	opts.BucketName, opts.Prefix = where.Bucket, strings.TrimPrefix(where.Path+"/", "/")
	opts.DoNotUseTLS, opts.Region = !secure, cmp.Or(where.Region, opts.Region)
	storage, err := s3.New(ctx, &opts, false)
	if err != nil {
		return nil, 0, fmt.Errorf("bucket %s at %s: %w", opts.BucketName, opts.Endpoint, err)
	}
	if _, err = storage.GetMetadata(ctx, format.KopiaRepositoryBlobID); !errors.Is(err, blob.ErrBlobNotFound) {
		return storage, Repository, err
	}
	err = storage.ListBlobs(ctx, "", func(m blob.Metadata) error {
		if m.BlobID == format.KopiaBlobCfgBlobID {
			return nil
		}
		return errFound
	})
	if errors.Is(err, errFound) {
		return storage, SomethingElse, nil
	}
	return storage, Nothing, err
}

// ErrNoKeys means that S3 is to be reached without both of its keys.
var ErrNoKeys = errors.New("S3 needs an access key and its secret")
