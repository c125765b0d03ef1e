package storage_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot/storage"
)

// wantUsage takes what the snapshots hold together, and then each alone. It allows
// for a tenth more, which a storage's own tables take.
func (d disk) wantUsage(snapshots []storage.Snapshot, together int64, alone ...int64) {
	d.tb.Helper()
	usage, err := d.Measure(d.ctx, snapshots...)
	must(d.tb, err)
	for i, u := range usage {
		if u.Alone == nil || u.Together == nil {
			d.tb.Fatalf("%s has an unknown figure: %+v", snapshots[i].Name, u)
		}
		if *u.Alone < alone[i] || *u.Alone > alone[i]*11/10 || *u.Together < together || *u.Together > together*11/10 {
			d.tb.Errorf("%s holds %d alone and %d together, want %d and %d", snapshots[i].Name, *u.Alone, *u.Together, alone[i], together)
		}
	}
}

func TestSnapshotsHoldWhatWasOverwritten(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		if r.nameFormat == qcow2Names {
			t.Skip("it is measured as any other file is")
		}
		source := rand.NewChaCha8([32]byte{})
		noise := func(size int) []byte {
			data := make([]byte, size)
			_, _ = source.Read(data)
			return data
		}
		d := r.disk(t, r.newName())
		must(t, d.WriteVolume(d.ctx, d.name, imageOf(append(noise(3*mib), make([]byte, 13*mib)...))))
		d.snapshot("first")
		must(t, d.Write(d.ctx, d.name, noise(mib)))
		d.snapshot("second")
		must(t, d.Write(d.ctx, d.name, noise(2*mib)))
		must(t, d.writeSnapshot("written", imageOf(append(noise(2*mib), make([]byte, 2*mib)...))))
		all := d.wantSnapshots("first", "second", "written").Snapshots
		if r.config.Type == "dir" && !d.inspect().Space.Instant {
			d.wantUsage(all, 8*mib, 3*mib, 3*mib, 2*mib)
			return
		}
		// The first two share their second MiB, and the volume still has their third.
		d.wantUsage(all, 5*mib, mib, mib, 2*mib)
		if r.outlivesVolume {
			must(t, d.Free(d.ctx, d.name))
			d.wantUsage(all, 6*mib, mib, mib, 2*mib)
		}
	})
}

func TestTheCopyOfAKilledRunIsListedAndCanBeDeleted(t *testing.T) {
	onEveryStorage(t, func(t *testing.T, r rig) {
		d := r.newDisk(t, "old")
		d.snapshot("kept")
		if r.config.Type == "rbd" {
			// A restore stages nothing there.
			if err := d.newShims(`rbd\ create*`).with(dies, 1).WriteSnapshot(d.ctx, storage.Snapshot{Volume: d.name, Name: "s"}, imageOf(block("s"))); err == nil {
				t.Fatal("a killed write succeeded")
			}
		} else {
			d.prepare(d.plan("abandoned", "kept"))
		}
		found, err := d.StagedCopies(d.ctx)
		must(t, err)
		found = slices.DeleteFunc(found, func(c storage.StagedCopy) bool { return c.Volume != d.name })
		if len(found) != 1 || found[0].Size == 0 || time.Since(found[0].Created).Abs() > time.Hour {
			t.Fatalf("found %+v", found)
		}
		wantError(t, d.DeleteStaged(d.ctx, storage.StagedCopy{Volume: d.name}), storage.ErrNotFound)
		must(t, d.DeleteStaged(d.ctx, found[0]))
		d.wantNothingStaged()
		d.wantSnapshots("kept")
	})
}
