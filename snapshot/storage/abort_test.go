package storage_test

import (
	"fmt"
	"testing"

	"github.com/kubepve/kubepve/snapshot/storage"
)

func TestAnAbortThatIsCutShortIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	type plan struct {
		rig      func(testing.TB) rig
		commands string
		// swapDiesAt is the command that ends the swap, or none.
		swapDiesAt string
	}
	plans := map[string]plan{
		"lvmthin in mid-swap": {lvmRig, `lv[cer]*`, "lvrename*"},
		"raw after the swap":  {rawRig, `cp*|ln*|mv*`, "none*"},
	}
	faults := []fault{dies}
	if *allFaults {
		plans["lvmthin after the swap"] = plan{lvmRig, `lv*|mv*`, "none*"}
		faults = append(faults, fails)
	}
	for name, p := range plans {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := p.rig(t).newDisk(t, "snapshot")
			d.snapshot("s")
			d.write("original")
			swapping, aborting := d.newShims(p.swapDiesAt), d.newShims(p.commands)
			for i, f := range faults {
				n := 0
				for reached := true; reached; _, reached = aborting.reached(n) {
					n++
					r := d.plan(fmt.Sprint("r", i, "-", n), "s")
					if _, err := swapping.with(dies, 1).Swap(d.ctx, r); (err == nil) != (p.swapDiesAt == "none*") {
						t.Fatalf("the swap ended with %v", err)
					}
					t.Logf("command %d %s: %v", n, f.name, aborting.with(f, n).Abort(d.ctx, r))
					r.Epoch++
					must(t, d.Abort(d.ctx, r))
					d.wantContents("original")
				}
				if n < 3 {
					t.Errorf("the shims saw only %d commands", n-1)
				}
			}
			d.wantNothingStaged()
		})
	}
}

func TestTheRestoreOfADeletedVolumeIsDiscarded(t *testing.T) {
	promise := func(t *testing.T, r rig) {
		d := r.newDisk(t, "old")
		d.snapshot("old")
		swapped := d.plan("swapped", "old")
		d.swap(swapped)
		must(t, d.PrepareAbort(d.ctx, swapped))
		prepared := d.plan("prepared", "old")
		d.prepare(prepared)
		must(t, d.Free(d.ctx, d.name))

		must(t, d.Discard(d.ctx, swapped))
		must(t, d.Discard(d.ctx, prepared))
		d.wantNothingStaged()
	}
	if *allFaults {
		onEveryStorage(t, promise)
		return
	}
	t.Parallel()
	promise(t, rawRig(t))
}

func TestAnAbortWithoutRoomLeavesTheWayForwardOpen(t *testing.T) {
	t.Parallel()
	d := rawRig(t).newDisk(t, "old")
	d.snapshot("old")
	d.write("spoilt")
	r := d.plan("r", "old")
	d.swap(r)
	full := d.newShims("mv*").with(fault{script: "echo No space left on device >&2; exit 1"}, 1)
	wantError(t, full.PrepareAbort(d.ctx, r), storage.ErrNoSpace)
	wantError(t, full.Abort(d.ctx, r), storage.ErrNoSpace)
	must(t, d.PrepareAbort(d.ctx, r))
	d.wantContents("old")
	if !d.prepare(r) {
		t.Error("the restore no longer counts as swapped")
	}
}

func TestARollbackNeedsRoomAndKeepsWhatWasWrittenAfterACrash(t *testing.T) {
	t.Parallel()
	r := rbdRig(t)
	d := r.newDisk(t, "old")
	d.snapshot("old")
	d.write("original")
	plan := d.plan("r", "old")
	nearlyFull := fault{script: `"$@" | sed -E "s/(max_avail.:)[0-9]+/\\14096/g"; exit`}
	wantError(t, errorOf(d.newShims("ceph*").with(nearlyFull, 1).Prepare(d.ctx, plan)), storage.ErrNoSpace)

	if _, err := d.newShims(`rbd\ snap\ rollback*`).with(dies, 1).Swap(d.ctx, plan); err == nil {
		t.Fatal("a killed swap succeeded")
	}
	d.write("days of work")
	must(t, d.Abort(d.ctx, plan))
	d.wantContents("original")
	kept := d.inspect().Snapshots
	d.swap(d.plan("again", kept[len(kept)-1].Name))
	d.wantContents("days of work")
}
