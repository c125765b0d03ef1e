package storage_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/snapshot/storage"
)

var rigs = map[string]func(testing.TB) rig{
	"lvmthin": lvmRig, "raw": rawRig, "qcow2": qcow2Rig, "zfs": zfsRig, "rbd": rbdRig,
}

// onEveryStorage holds each type of storage to the same promise.
func onEveryStorage(t *testing.T, promise func(*testing.T, rig)) {
	t.Parallel()
	for name, start := range rigs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			promise(t, start(t))
		})
	}
}

func TestARestoreBringsTheBytesBackAndLosesNothing(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		d := r.newDisk(t, "monday")
		monday := d.snapshot("monday")
		d.write("tuesday")
		d.snapshot("tuesday")
		must(t, d.Resize(d.ctx, d.name, 8*mib))
		must(t, d.Write(d.ctx, d.name, bytes.Repeat(block("wednesday"), 24)))

		first := d.plan("first", "monday")
		if got, want := d.swap(first), (storage.Swapped{Undo: "undo-first", Size: 8 * mib, SnapshotSize: 4 * mib}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		all, err := d.Read(d.ctx, d.name, 8*mib)
		must(t, err)
		if !bytes.Equal(bytes.TrimRight(all, "\x00"), block("monday")) {
			t.Error("the volume does not hold exactly the snapshot's bytes, followed by zeros")
		}
		report := d.wantSnapshots("monday", "tuesday", "undo-first")
		if diff := cmp.Diff(monday, report.Snapshots[0], cmp.FilterPath(isObject, cmp.Ignore())); diff != "" {
			t.Errorf("the snapshot is not listed as it was made (-made +listed):\n%s", diff)
		}
		if undo := report.Snapshots[2]; undo.Kind != storage.Undo || undo.Size != 8*mib || !cmp.Equal(undo.Origin, origin) {
			t.Errorf("the undo copy is %+v", undo)
		}
		if err := report.Space.Check(0.01); err != nil || report.Space.Free > report.Space.Total {
			t.Errorf("space %+v: %v", report.Space, err)
		}

		d.swap(d.plan("second", "undo-first"))
		d.wantContents("wednesday")
		d.swap(d.plan("third", "tuesday"))
		d.wantContents("tuesday")

		// Proxmox sees one disk, and can still resize and delete it.
		must(t, d.Resize(d.ctx, d.name, 12*mib))
		disks, err := d.Disks(d.ctx)
		must(t, err)
		for name, size := range disks {
			if strings.Contains(name, d.stem()) && name != d.name {
				t.Errorf("Proxmox lists %s, of %d bytes", name, size)
			}
		}
		if disks[d.name] != 12*mib {
			t.Errorf("Proxmox lists the volume with %d bytes", disks[d.name])
		}
		must(t, d.Free(d.ctx, d.name))
	})
}

// Where a snapshot is may change with a restore.
func isObject(p cmp.Path) bool { return p.Last().String() == ".Object" }

// stem is the part of the volume's name that its copies' names would share.
func (d disk) stem() string {
	_, id, _ := strings.Cut(d.name, "pvc-")
	id, _, _ = strings.Cut(id, ".")
	return "pvc-" + id
}

func TestOnlyTheLatestRunSwapsAndOnlyOnceWhileClosed(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		d := r.newDisk(t, "good")
		d.snapshot("good")
		d.write("spoilt")
		must(t, d.Hold(d.ctx, d.name))
		if d.inspect().Volumes[d.name].Holder == "" {
			t.Error("an open volume has no holder")
		}
		wantError(t, errorOf(d.Create(d.ctx, storage.Request{Volume: d.name, Name: "quiet", Closed: true})), storage.ErrInUse)

		stale := d.plan("r", "good")
		abandoned, latest := stale, stale
		abandoned.ID, latest.Epoch = "abandoned", 2
		d.prepare(abandoned)
		if d.prepare(latest) {
			t.Error("a new restore has swapped already")
		}
		wantError(t, errorOf(d.Swap(d.ctx, latest)), storage.ErrInUse)
		must(t, d.Release(d.ctx, d.name))
		wantError(t, errorOf(d.Prepare(d.ctx, stale)), storage.ErrTakenOver)
		wantError(t, errorOf(d.Swap(d.ctx, stale)), storage.ErrTakenOver)
		wantError(t, d.Abort(d.ctx, stale), storage.ErrTakenOver)
		d.wantContents("spoilt")

		result := d.swap(latest)
		d.wantContents("good")
		d.write("new work")
		wantError(t, errorOf(d.Swap(d.ctx, abandoned)), storage.ErrAborted)
		must(t, d.Hold(d.ctx, d.name))
		latest.Epoch++
		if !d.prepare(latest) || d.swap(latest) != result {
			t.Error("a resumed restore does not report the first run's swap")
		}
		wantError(t, d.Abort(d.ctx, latest), storage.ErrInUse)
		must(t, d.Release(d.ctx, d.name))
		d.wantContents("new work")

		must(t, d.Abort(d.ctx, latest))
		d.wantContents("spoilt")
		d.write("later work")
		must(t, d.Hold(d.ctx, d.name))
		must(t, d.Abort(d.ctx, latest))
		must(t, d.Release(d.ctx, d.name))
		wantError(t, errorOf(d.Swap(d.ctx, latest)), storage.ErrAborted)
		d.wantContents("later work")
		d.wantSnapshots("good", "undo-r", "undo-r-abort")
	})
}

func TestARestoreThatCannotBeRightChangesNothing(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		d := r.newDisk(t, "old")
		d.snapshot("old")
		d.write("present")
		plan := d.plan("r", "old")

		other := plan
		other.ID, other.Identity = "replaced", "another"
		wantError(t, errorOf(d.Swap(d.ctx, other)), storage.ErrChanged)
		other = plan
		other.ID, other.Snapshot = "mistyped", "olf"
		wantError(t, errorOf(d.Prepare(d.ctx, other)), storage.ErrNotFound)

		// A run may be so slow that it starts after its restore was aborted.
		must(t, d.Abort(d.ctx, storage.Restore{ID: plan.ID, Epoch: 1, Volume: d.name}))
		wantError(t, errorOf(d.Prepare(d.ctx, plan)), storage.ErrAborted)
		d.wantContents("present")
		d.wantSnapshots("old")
	})
}

func TestABatchCarriesOnAndNeverOverwrites(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		d := r.newDisk(t, "first")
		first := d.snapshot("a")
		made, err := d.Create(d.ctx,
			storage.Request{Volume: r.newName(), Name: "b"},
			storage.Request{Volume: d.name, Name: "a"},
			storage.Request{Volume: d.name, Name: strings.Repeat("-b", 32)[1:], Closed: true},
		)
		wantError(t, err, storage.ErrNotFound)
		wantError(t, err, storage.ErrExists)
		if len(made) != 1 || made[0].Size != 4*mib || made[0].Object == "" {
			t.Fatalf("made %+v", made)
		}
		if diff := cmp.Diff([]storage.Snapshot{first, made[0]}, d.inspect().Snapshots); diff != "" {
			t.Errorf("(-made +listed):\n%s", diff)
		}

		gone, err := d.Delete(d.ctx, first, storage.Snapshot{Volume: d.name, Name: "never"})
		if err != nil || len(gone) != 2 {
			t.Errorf("deleted %v, error %v", gone, err)
		}
		d.wantSnapshots(made[0].Name)
		d.wantContents("first")
	})
}

func TestACloneStandsAlone(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		d := r.newDisk(t, "then")
		then := d.snapshot("then")
		d.write("now")
		wantError(t, errorOf(d.Clone(d.ctx, then, d.name, 0)), storage.ErrExists)
		d.wantContents("now")
		if r.outlivesVolume {
			must(t, d.Free(d.ctx, d.name))
			if report := d.wantSnapshots("then"); len(report.Volumes) != 0 {
				t.Errorf("a deleted volume is reported as %+v", report.Volumes)
			}
		}

		clone := r.disk(t, r.newName())
		made, err := d.Clone(d.ctx, then, clone.name, 8*mib)
		must(t, err)
		if r.outlivesVolume {
			must(t, errorOf(d.Delete(d.ctx, then)))
		} else {
			must(t, d.Free(d.ctx, d.name))
		}
		if listed := clone.wantSnapshots().Volumes[clone.name]; made != listed || made.Size != 8*mib {
			t.Errorf("made %+v, listed %+v", made, listed)
		}
		clone.wantContents("then")
		clone.write("its own")
	})
}
