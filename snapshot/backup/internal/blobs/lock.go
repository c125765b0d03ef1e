package blobs

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/kopia/kopia/repo/blob"

	"github.com/kubepve/kubepve/internal/wait"
)

// A lock is an empty blob that its holder keeps writing anew. Kopia's programs pass
// over it, and its name is short enough to stay in the top directory. All times are
// the storage's own, so the clients' clocks need not agree.
const (
	lockPrefix = "_kubepve_"
	shared     = lockPrefix + "s"
	exclusive  = lockPrefix + "x"
)

// Timing says how often a lock is renewed, and after how long a silence it is void.
type Timing struct{ Renew, Void time.Duration }

// DefaultTiming outlasts a dropped connection.
var DefaultTiming = Timing{Renew: 5 * time.Second, Void: 90 * time.Second}

var (
	// ErrInUse means that others are at work, so the exclusive lock was not taken.
	ErrInUse = errors.New("a backup, restore or check is using the repository")
	// ErrLockLost means that the holder was silent for so long that others may have gone on.
	ErrLockLost = errors.New("the repository's lock was not renewed in time, so a prune may have run meanwhile")
)

// Lock is held by all who need the repository's data to stay, or by one who removes some.
type Lock struct {
	storage blob.Storage
	id      blob.ID
	timing  Timing
	stop    func()

	mu sync.Mutex
	// stamped is the storage's time of the last renewal, and sent is when that began here.
	stamped, sent time.Time
	ahead         time.Duration
	lost          bool
}

// Acquire takes the lock, and calls waiting whenever it has to wait.
//
// A shared lock waits for an exclusive one. An exclusive lock waits only to learn
// whether the others are alive, and gives [ErrInUse] if one is.
func Acquire(ctx context.Context, storage blob.Storage, alone bool, timing Timing, waiting func()) (*Lock, error) {
	l := &Lock{storage: storage, id: blob.ID(shared + strings.ToLower(rand.Text()[:10])), timing: timing, stop: func() {}}
	if alone {
		l.id = exclusive + l.id[len(shared):]
	}
	seen := map[blob.ID]time.Time{}
	for {
		// Of two who write and then look, at least one sees the other.
		others, err := l.announce(ctx, alone)
		if err == nil && len(others) == 0 {
			l.keepRenewing(ctx)
			return l, nil
		}
		if l.Release(ctx); err != nil {
			return nil, err
		}
		for _, other := range others {
			if last, known := seen[other.BlobID]; alone && known && other.Timestamp.After(last) {
				return nil, ErrInUse
			}
			seen[other.BlobID] = other.Timestamp
		}
		waiting()
		if err := wait.Sleep(ctx, timing.Renew/5+mathrand.N(timing.Renew/5)); err != nil {
			return nil, err
		}
	}
}

// Held reports whether anybody's lock is alive, or may be. It takes some seconds to tell that of one.
func Held(ctx context.Context, storage blob.Storage, timing Timing) bool {
	before, err := blob.ListAllBlobs(ctx, storage, lockPrefix)
	if err != nil || len(before) == 0 {
		return err != nil
	}
	// Its times may be whole seconds.
	if wait.Sleep(ctx, timing.Renew+2*time.Second) != nil {
		return true
	}
	after, err := blob.ListAllBlobs(ctx, storage, lockPrefix)
	return err != nil || blob.MaxTimestamp(after).After(blob.MaxTimestamp(before))
}

// announce writes the lock, and returns those in its way.
func (l *Lock) announce(ctx context.Context, alone bool) (others []blob.Metadata, err error) {
	l.stamped = time.Time{}
	if err := l.renew(ctx); err != nil {
		return nil, err
	}
	all, err := blob.ListAllBlobs(ctx, l.storage, lockPrefix)
	for _, other := range all {
		switch {
		case other.BlobID == l.id:
		case l.stamped.Sub(other.Timestamp) > l.timing.Void:
			_ = l.storage.DeleteBlob(ctx, other.BlobID) // It is void either way.
		case alone || strings.HasPrefix(string(other.BlobID), exclusive):
			others = append(others, other)
		}
	}
	return others, err
}

// renew notices every silence that another client could have taken for the end.
func (l *Lock) renew(ctx context.Context) error {
	var stamped time.Time
	sent := time.Now().Round(0) // The monotonic clock stands still while a laptop sleeps.
	if err := l.storage.PutBlob(ctx, l.id, empty{}, blob.PutOptions{GetModTime: &stamped}); err != nil {
		return fmt.Errorf("writing a lock: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stamped.IsZero() {
		l.ahead = time.Until(stamped)
	} else if stamped.Sub(l.stamped) > l.timing.Void {
		l.lost = true
	}
	l.stamped, l.sent = stamped, sent
	return nil
}

func (l *Lock) keepRenewing(ctx context.Context) {
	var renewing sync.WaitGroup
	done := make(chan struct{})
	renewing.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(l.timing.Renew):
				_ = l.renew(ctx) // Check tells if that goes on for too long.
			}
		}
	})
	l.stop = func() { close(done); renewing.Wait() }
}

// Check fails unless the lock has held all along, and has a third of its time left.
func (l *Lock) Check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lost || time.Since(l.sent) > l.timing.Void*2/3 {
		return ErrLockLost
	}
	return nil
}

// Ahead is how far the storage's clock is ahead of this machine's, at the least.
func (l *Lock) Ahead() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ahead
}

// Release also works when ctx has ended. A lock that it cannot remove becomes void.
func (l *Lock) Release(ctx context.Context) {
	l.stop()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), DefaultTiming.Renew)
	defer cancel()
	_ = l.storage.DeleteBlob(ctx, l.id)
}

// empty takes no room, so it can be written where little else can.
type empty struct{}

func (empty) Length() int                      { return 0 }
func (empty) WriteTo(io.Writer) (int64, error) { return 0, nil }
func (empty) Reader() io.ReadSeekCloser        { return emptyReader{strings.NewReader("")} }

type emptyReader struct{ io.ReadSeeker }

func (emptyReader) Close() error { return nil }
