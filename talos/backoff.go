package talos

import (
	"context"
	"time"
)

// backoff paces a loop. Its pauses grow slowly, so that the end of a wait is
// noticed within about a tenth of the time that it took.
type backoff struct {
	next, limit time.Duration
}

func (b *backoff) sleep(ctx context.Context) error {
	timer := time.NewTimer(min(b.next, b.limit))
	defer timer.Stop()
	b.next = min(b.next+b.next/10, b.limit)
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
