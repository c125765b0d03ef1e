// Package wait polls for a condition, and says what it waited for when it gives up.
package wait

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	firstPause   = 20 * time.Millisecond
	longestPause = 2 * time.Second
	// attemptLimit keeps a connection to a dead peer from using up the whole wait.
	attemptLimit = 30 * time.Second
)

// TimeoutError says what was waited for, and why it had not come about.
type TimeoutError struct {
	What  string
	After time.Duration
	Last  error
}

func (e *TimeoutError) Error() string {
	return fmt.Sprintf("gave up after %s waiting for %s: %v", e.After, e.What, e.Last)
}

// Unwrap returns the last reason, and [context.DeadlineExceeded].
func (e *TimeoutError) Unwrap() []error { return []error{e.Last, context.DeadlineExceeded} }

type finalError struct{ error }

// Final marks an error that waiting longer cannot fix.
func Final(err error) error { return finalError{err} }

// Sleep pauses for d, or returns ctx's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// For calls check until it returns nil or a [Final] error. Any other error is
// the reason to go on waiting.
func For(ctx context.Context, timeout time.Duration, what string, check func(context.Context) error) error {
	start := time.Now()
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	for {
		attempt, cancelAttempt := context.WithTimeout(limited, attemptLimit)
		err := check(attempt)
		cancelAttempt()
		if err == nil {
			return nil
		}
		if final, ok := errors.AsType[finalError](err); ok {
			return final.error
		}
		// An attempt that the deadline cut short says less than the one before it.
		if last == nil || limited.Err() == nil {
			last = err
		}
		// Pausing for a share of the time so far bounds how late a change is seen.
		if Sleep(limited, min(firstPause+time.Since(start)/20, longestPause)) != nil {
			if ctx.Err() != nil {
				return fmt.Errorf("waiting for %s: %w", what, context.Cause(ctx))
			}
			return &TimeoutError{What: what, After: timeout, Last: last}
		}
	}
}
