package storage_test

import (
	"testing"

	"github.com/kubepve/kubepve/snapshot/storage"
)

func TestAFinishedRestoreIsNeitherRepeatedNorAborted(t *testing.T) {
	t.Parallel()
	d := rawRig(t).newDisk(t, "old")
	d.snapshot("old")
	wantProgress := func(r storage.Restore, want storage.Progress) {
		t.Helper()
		if got, err := d.Progress(d.ctx, r); got != want || err != nil {
			t.Fatalf("restore %s: got %+v, %v; want %+v", r.ID, got, err, want)
		}
	}
	first := d.plan("first", "old")
	wantProgress(first, storage.Progress{})
	first.Epoch = 3
	d.prepare(first)
	must(t, d.Finish(d.ctx, first))
	wantProgress(first, storage.Progress{Epoch: 3})
	d.swap(first)
	wantProgress(first, storage.Progress{Epoch: 3, Swapped: true})

	second := d.plan("second", "old")
	d.swap(second)
	wantProgress(first, storage.Progress{Epoch: 3, Swapped: true, Finished: true})
	wantProgress(second, storage.Progress{Epoch: 1, Swapped: true})
	must(t, d.Finish(d.ctx, second))
	wantProgress(second, storage.Progress{Epoch: 1, Swapped: true, Finished: true})
	d.write("a week of work")
	second.Epoch++
	wantError(t, errorOf(d.Swap(d.ctx, second)), storage.ErrFinished)
	wantError(t, d.PrepareAbort(d.ctx, second), storage.ErrFinished)
	wantError(t, d.Abort(d.ctx, second), storage.ErrFinished)
	d.wantContents("a week of work")

	third := d.plan("third", "old")
	d.swap(third)
	must(t, d.Abort(d.ctx, third))
	wantProgress(third, storage.Progress{Epoch: 1, Aborted: true})
}
