package backup

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/kopia/kopia/repo"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup/internal/blobs"
)

// access is what a task needs of the repository.
type access int

const (
	// looking takes no lock, so a prune can make it fail.
	looking access = iota
	// reading keeps prunes away if it can. A repository that is full or read-only can still be read.
	reading
	writing
	alone
)

// run does one task on the repository as it is now.
func (r *Repository) run(ctx context.Context, needs access, work func(context.Context) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var lock *blobs.Lock
	if needs != looking {
		var err error
		lock, err = blobs.Acquire(ctx, r.storage.Storage, needs == alone, r.opts.timing, sync.OnceFunc(func() {
			r.opts.OnEvent.Report(subject, progress.Working, "waiting for another run's lock; that of a killed run ends after %s", r.opts.timing.Void)
		}))
		switch {
		case err == nil:
			defer lock.Release(ctx)
			r.ahead.Store(int64(lock.Ahead()))
		case errors.Is(err, blobs.ErrInUse) || ctx.Err() != nil:
			return err
		case needs != reading:
			return fmt.Errorf("%w: %w", snapshot.ErrArchive, err)
		}
	}
	err := r.storage.Run(ctx, lock, func(ctx context.Context) error {
		if err := r.kopia.Refresh(ctx); err != nil {
			return err
		}
		return work(ctx)
	})
	if failure, is := errors.AsType[*blobs.Failure](err); is && ctx.Err() == nil {
		return fmt.Errorf("%w: %w", snapshot.ErrArchive, failure)
	}
	return err
}

// InUse implements [snapshot.Archive].
func (r *Repository) InUse(ctx context.Context) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return blobs.Held(ctx, r.storage.Storage, r.opts.timing)
}

// write commits all that work has written, or nothing if it fails.
func (r *Repository) write(ctx context.Context, work func(context.Context, repo.DirectRepositoryWriter) error) error {
	return r.run(ctx, writing, func(ctx context.Context) error { return r.session(ctx, work) })
}

func (r *Repository) session(ctx context.Context, work func(context.Context, repo.DirectRepositoryWriter) error) error {
	return repo.DirectWriteSession(ctx, r.kopia, repo.WriteSessionOptions{Purpose: owner}, work)
}
