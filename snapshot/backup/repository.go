package backup

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/blob/s3"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup/internal/blobs"
	"github.com/kubepve/kubepve/snapshot/backup/internal/image"
	"github.com/kubepve/kubepve/snapshot/backup/location"
	"github.com/kubepve/kubepve/snapshot/host"
)

// Test for these with [errors.Is].
var (
	// ErrNoRepository means that the location holds none. [Init] makes one.
	ErrNoRepository = errors.New("there is no repository")
	// ErrNoPassword means that Options.Password is empty.
	ErrNoPassword = errors.New("a repository needs a password")
	// ErrWrongPassword means that the password does not open the repository.
	ErrWrongPassword = errors.New("the password is wrong")
	// ErrNoKeys means that an S3 repository lacks one of its keys.
	ErrNoKeys = blobs.ErrNoKeys
	// ErrDamaged means that a backup's data is missing from the repository, or has changed there.
	ErrDamaged = image.ErrDamaged
)

// Options say where a repository is, and how to use it.
type Options struct {
	// Location is a directory, or an address as [location.Parse] reads it.
	Location string
	// Password is all that protects the backups, and without it they are lost.
	Password string
	// SSH has the config, key and known hosts for SFTP, which goes through the ssh program.
	SSH []host.Option
	S3  S3
	// BytesPerSecond bounds the traffic with the repository, and that with a host
	// while it is backed up. The default is no limit.
	BytesPerSecond int64
	// Full has a backup read all of its volume, and check what the repository has of that.
	Full bool
	// OnEvent hears of checks, prunes and waits. The subject is a claim, or "repository".
	OnEvent progress.Func

	// The rest is for tests.
	timing blobs.Timing
	format *repo.NewRepositoryOptions
	// around puts something between Kopia and the storage.
	around func(blob.Storage) blob.Storage
}

// S3 is what an s3:// location needs. Its own endpoint and region come before these.
type S3 struct {
	AccessKey, SecretKey, SessionToken string
	Endpoint, Region                   string
}

// Repository is an open repository. It does one thing at a time; any number of
// programs can use the same location at once. Close it after use.
type Repository struct {
	opts    Options
	storage *blobs.Guard
	kopia   repo.DirectRepository
	release func()
	// ahead is how far the storage's clock is ahead of ours. Kopia orders its
	// changes by time, so all clients go by that one clock.
	ahead atomic.Int64

	mu     sync.Mutex
	warned string
}

var _ snapshot.Archive = (*Repository)(nil)

// subject is that of events about the whole repository.
const subject = "repository"

// Open opens a repository, and changes nothing in it.
func Open(ctx context.Context, opts Options) (*Repository, error) {
	r, _, err := open(ctx, opts, false)
	return r, err
}

// Init makes a repository where nothing is yet. If there is one that the
// password opens, it changes nothing, and reports that it made none.
func Init(ctx context.Context, opts Options) (made bool, err error) {
	r, made, err := open(ctx, opts, true)
	if err != nil {
		return false, err
	}
	if made {
		err = r.write(ctx, r.takeOverMaintenance)
	}
	return made, errors.Join(err, r.Close())
}

func open(ctx context.Context, opts Options, create bool) (_ *Repository, made bool, err error) {
	where, err := location.Parse(opts.Location)
	if err != nil {
		return nil, false, err
	}
	if opts.Password == "" {
		return nil, false, ErrNoPassword
	}
	if opts.timing == (blobs.Timing{}) {
		opts.timing = blobs.DefaultTiming
	}
	opts.OnEvent = opts.OnEvent.Serialized()
	storage, holds, err := blobs.Open(ctx, where, blobs.Access{SSH: opts.SSH, S3: s3.Options{
		AccessKeyID: opts.S3.AccessKey, SecretAccessKey: opts.S3.SecretKey, SessionToken: opts.S3.SessionToken, Endpoint: opts.S3.Endpoint, Region: opts.S3.Region,
	}})
	if err != nil {
		return nil, false, fmt.Errorf("reaching the repository %s: %w", where, err)
	}
	if opts.around != nil {
		storage = opts.around(storage)
	}
	switch {
	case holds == blobs.Repository:
	case !create:
		err = ErrNoRepository
	case holds == blobs.SomethingElse:
		err = errors.New("it holds other files, and a repository needs a place of its own")
	default:
		made, err = true, repo.Initialize(ctx, storage, opts.format, opts.Password)
	}
	r := &Repository{opts: opts, storage: &blobs.Guard{Storage: storage, Limit: blobs.NewLimit(opts.BytesPerSecond)}}
	if err == nil {
		err = r.storage.Run(ctx, nil, r.connect)
	}
	if errors.Is(err, repo.ErrInvalidPassword) {
		if err = ErrWrongPassword; opts.Password != strings.TrimSpace(opts.Password) {
			err = fmt.Errorf("%w; it begins or ends with a space, which counts", err)
		}
	}
	if err != nil {
		_ = storage.Close(ctx)
		return nil, false, fmt.Errorf("%s: %w", where, err)
	}
	return r, made, nil
}

// ID implements [snapshot.Archive].
func (r *Repository) ID() string { return hex.EncodeToString(r.kopia.UniqueID()[:4]) }

// Close ends the connection.
func (r *Repository) Close() error {
	defer r.release()
	return r.kopia.Close(context.Background())
}

func (r *Repository) now() time.Time { return time.Now().Add(time.Duration(r.ahead.Load())).Round(0) }
