package blobs

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/kopia/kopia/repo/blob"
	"golang.org/x/time/rate"
)

// Guard is the storage as Kopia gets it. It changes nothing without a lock that
// holds, keeps to a rate, and ends the task at the storage's first failure: Kopia
// would try some calls again for ever, and report others as damaged data.
type Guard struct {
	blob.Storage
	Limit Limit
	task  atomic.Pointer[task]
}

type task struct {
	lock *Lock
	end  context.CancelCauseFunc
}

// Run does one task, with a lock or, to read, with none. Only one runs at a time.
func (g *Guard) Run(ctx context.Context, lock *Lock, work func(context.Context) error) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	g.task.Store(&task{lock, end})
	defer g.task.Store(nil)
	if err := work(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// IsReadOnly keeps Kopia from tidying its manifests while it reads them.
func (g *Guard) IsReadOnly() bool {
	t := g.task.Load()
	return t == nil || t.lock == nil
}

func (g *Guard) mayWrite() error {
	if g.IsReadOnly() {
		return errors.New("the repository is not locked")
	}
	return g.task.Load().lock.Check()
}

// Failure is one of the storage, and says nothing of the data in it.
type Failure struct {
	doing string
	err   error
}

func (f *Failure) Error() string { return f.doing + " it: " + f.err.Error() }
func (f *Failure) Unwrap() error { return f.err }

// outcome passes on the answers that say something of a blob, and not of the storage.
func (g *Guard) outcome(doing string, err error) error {
	for _, answer := range []error{nil, blob.ErrBlobNotFound, blob.ErrInvalidRange, blob.ErrBlobAlreadyExists, blob.ErrUnsupportedPutBlobOption} {
		if errors.Is(err, answer) {
			return err
		}
	}
	err = &Failure{doing, err}
	if t := g.task.Load(); t != nil {
		t.end(err)
	}
	return err
}

// GetBlob implements [blob.Storage].
func (g *Guard) GetBlob(ctx context.Context, id blob.ID, offset, length int64, out blob.OutputBuffer) error {
	err := g.Storage.GetBlob(ctx, id, offset, length, out)
	return g.outcome("reading", cmp.Or(err, g.Limit.Wait(ctx, out.Length())))
}

// GetMetadata implements [blob.Storage].
func (g *Guard) GetMetadata(ctx context.Context, id blob.ID) (blob.Metadata, error) {
	m, err := g.Storage.GetMetadata(ctx, id)
	return m, g.outcome("reading", err)
}

// ListBlobs implements [blob.Storage].
func (g *Guard) ListBlobs(ctx context.Context, prefix blob.ID, each func(blob.Metadata) error) error {
	return g.outcome("listing", g.Storage.ListBlobs(ctx, prefix, each))
}

// PutBlob implements [blob.Storage].
func (g *Guard) PutBlob(ctx context.Context, id blob.ID, data blob.Bytes, opts blob.PutOptions) error {
	err := cmp.Or(g.Limit.Wait(ctx, data.Length()), g.mayWrite())
	if err == nil {
		err = g.Storage.PutBlob(ctx, id, data, opts)
	}
	return g.outcome("writing to", err)
}

// DeleteBlob implements [blob.Storage].
func (g *Guard) DeleteBlob(ctx context.Context, id blob.ID) error {
	err := g.mayWrite()
	if err == nil {
		err = g.Storage.DeleteBlob(ctx, id)
	}
	return g.outcome("deleting from", err)
}

// Sweep removes the halves of files that killed runs have left. It needs the exclusive lock.
func (g *Guard) Sweep(ctx context.Context) error {
	if f, is := g.Storage.(*files); is {
		return f.sweep(ctx)
	}
	return nil
}

// Limit bounds a rate of bytes. The zero value does not.
type Limit struct{ limiter *rate.Limiter }

const limitStep = 64 << 10

// NewLimit takes 0 for none.
func NewLimit(bytesPerSecond int64) Limit {
	if bytesPerSecond <= 0 {
		return Limit{}
	}
	return Limit{rate.NewLimiter(rate.Limit(bytesPerSecond), max(limitStep, int(bytesPerSecond/10)))}
}

// Wait returns when n more bytes are within the limit.
func (l Limit) Wait(ctx context.Context, n int) error {
	for ; l.limiter != nil && n > 0; n -= limitStep {
		if err := l.limiter.WaitN(ctx, min(n, limitStep)); err != nil {
			return err
		}
	}
	return nil
}
