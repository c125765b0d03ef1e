package wait_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubepve/kubepve/internal/wait"
)

var errBusy = errors.New("it is busy")

func TestAChangeIsSeenSoonAfterItHappens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ready := time.Now().Add(10 * time.Second)
		err := wait.For(t.Context(), time.Minute, "the disk", func(context.Context) error {
			if time.Now().Before(ready) {
				return errBusy
			}
			return nil
		})
		if late := time.Since(ready); err != nil || late > time.Second {
			t.Errorf("For = %v, %s late", err, late)
		}
	})
}

func TestATimeoutNamesTheWaitAndTheLastRealReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		err := wait.For(t.Context(), time.Second, "the disk", func(ctx context.Context) error {
			if calls++; calls == 1 {
				return errBusy
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if want := "gave up after 1s waiting for the disk: it is busy"; err == nil || err.Error() != want {
			t.Errorf("For = %v, want %s", err, want)
		}
	})
}

func TestAFinalErrorOrACancellationEndsTheWait(t *testing.T) {
	err := wait.For(t.Context(), time.Hour, "the disk", func(context.Context) error { return wait.Final(errBusy) })
	if !errors.Is(err, errBusy) {
		t.Errorf("For = %v, want the final error", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	err = wait.For(ctx, time.Hour, "the disk", func(context.Context) error { cancel(); return errBusy })
	if !errors.Is(err, context.Canceled) {
		t.Errorf("For = %v, want a cancellation", err)
	}
}
