package talos

import (
	"context"
	"time"

	"github.com/kubepve/kubepve/internal/wait"
)

// backoff paces a loop. Its pauses grow slowly, so that the end of a wait is
// noticed within about a tenth of the time that it took.
type backoff struct {
	next, limit time.Duration
}

func (b *backoff) sleep(ctx context.Context) error {
	pause := min(b.next, b.limit)
	b.next = min(b.next+b.next/10, b.limit)
	return wait.Sleep(ctx, pause)
}
