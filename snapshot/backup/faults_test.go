package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kopia/kopia/repo/blob"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup/internal/blobs"
)

var errKilled = errors.New("killed")

func isLock(id blob.ID) bool { return strings.HasPrefix(string(id), "_kubepve_") }

// killAfter lets a program make so many changes, and then none at all. It reports whether that was the end of it.
func (r *rig) killAfter(changes int) (killed func() bool) {
	dead := false
	r.faults.set(func(id blob.ID, _ int) error {
		if !isLock(id) {
			dead, changes = changes <= 0, changes-1
		}
		if dead {
			return errKilled
		}
		return nil
	})
	return func() bool {
		r.faults.set(nil)
		r.voidLocks()
		return dead
	}
}

func TestABackupKilledAtAnyStepLosesNothing(t *testing.T) {
	victim := newRig(t, Options{})
	other, d := victim.another(), newDisk("db", 2*mib)
	other.backUp(d.fill(0, 2*mib), "first")
	for step := 0; ; step++ {
		killed := victim.killAfter(step)
		_, err := victim.try(d.fill(step*chunk, chunk), fmt.Sprint("killed-", step))
		if !killed() {
			if victim.must(err); step < 8 {
				t.Fatalf("a backup has only %d steps", step)
			}
			return
		}
		victim.refused(err, snapshot.ErrArchive, "killed")
		// The next backup builds on what the killed one has left.
		other.backUp(d, fmt.Sprint("after-", step))
		if names := other.whole(); names[0] != "first" {
			t.Fatalf("got %q", names)
		}
	}
}

func TestAPruneKilledAtAnyStepLosesNothing(t *testing.T) {
	const stride = 4
	for first := range stride {
		t.Run(fmt.Sprint(first), func(t *testing.T) {
			victim := newRig(t, Options{})
			other, d := victim.another(), newDisk("db", 2*mib)
			other.backUp(d.fill(0, chunk).fill(mib, chunk), "first")
			for step := first; ; step += stride {
				old := bytes.Clone(d.data)
				other.backUp(d.fill(0, chunk), fmt.Sprint("kept-", step))
				killed := victim.killAfter(step)
				_, err := victim.tryPrune(1)
				if !killed() {
					if victim.must(err); step < 15 {
						t.Fatalf("a prune has only %d steps", step)
					}
					other.holds(fmt.Sprint("kept-", step))
					return
				}
				// This needs the very blocks that the prune was removing.
				other.backUp(&disk{claim: "db", data: old}, fmt.Sprint("again-", step))
				if names := other.whole(); !slices.Contains(names, fmt.Sprint("kept-", step)) {
					t.Fatalf("after step %d: %q", step, names)
				}
			}
		})
	}
}

func TestAFullRepositoryKeepsItsBackupsAndCanBePruned(t *testing.T) {
	r := newRig(t, Options{})
	d := newDisk("db", 2*mib)
	r.backUp(d.fill(0, 2*mib), "one")
	r.backUp(d.fill(0, 2*mib), "two")
	room := r.bytes() + chunk
	r.faults.set(func(_ blob.ID, size int) error {
		used := int64(size)
		_ = r.faults.ListBlobs(t.Context(), "", func(m blob.Metadata) error { used += m.Length; return nil })
		if size > 0 && used > room {
			return syscall.ENOSPC
		}
		return nil
	})
	_, err := r.try(d.fill(0, mib), "three")
	r.refused(err, snapshot.ErrArchive, "no space left")
	r.holds("one", "two")
	r.prune(1)
	r.backUp(d, "three")
	r.holds("two", "three")
}

func TestARepositoryThatIsReadOnlyCanBeRead(t *testing.T) {
	r := newRig(t, Options{})
	d := newDisk("db", mib).fill(0, 100)
	// Kopia would tidy so many manifests as it reads them.
	for i := range 17 {
		r.backUp(d, fmt.Sprint("b", i))
	}
	r.faults.set(func(blob.ID, int) error { return syscall.EROFS })
	if _, err := r.Verify(t.Context(), everything, ""); err != nil || len(r.whole()) != 17 {
		t.Error(err)
	}
	_, err := r.try(d, "more")
	r.refused(err, snapshot.ErrArchive, "read-only")
}

// flip changes a byte in the middle of the largest pack of data.
func (r *rig) flip() {
	var largest []byte
	var name string
	r.must(filepath.WalkDir(filepath.Join(r.opts.Location, "p"), func(path string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); len(data) > len(largest) {
			largest, name = data, path
		}
		return err
	}))
	largest[len(largest)/2] ^= 1
	r.must(os.WriteFile(name, largest, 0o600))
}

func TestAFlippedByteIsFoundAndTheNextBackupMendsIt(t *testing.T) {
	r := newRig(t, Options{})
	d := newDisk("db", 4*mib).fill(0, 3*mib)
	first := r.backUp(d, "first")
	r.backUp(d.fill(3*mib, 100), "second")
	result, err := r.Verify(t.Context(), everything, "")
	if r.must(err); result.Bytes != 4*mib {
		t.Errorf("it read %d bytes", result.Bytes)
	}

	r.flip()
	data, err := r.read(first)
	r.refused(err, ErrDamaged, "at byte")
	for at := 0; at < len(data); at += mib {
		if block := data[at : at+mib]; !bytes.Equal(block, r.want["first"][at:at+mib]) && !bytes.Equal(block, make([]byte, mib)) {
			t.Fatalf("wrong bytes were handed over at %d", at)
		}
	}
	_, err = r.Verify(t.Context(), everything, snapshot.LatestBackup)
	r.refused(err, ErrDamaged, "shop/db", "second")
	backups, err := r.List(t.Context(), everything)
	if r.must(err); backups[0].Damage == "" || backups[1].Damage == "" {
		t.Errorf("the damage is not noted: %+v", backups)
	}

	if third := r.backUp(d, "third"); third.Incremental || third.Added < mib || third.Added > mib+chunk {
		t.Errorf("after the damage: %+v", third)
	}
	if fourth := r.backUp(d, "fourth"); !fourth.Incremental {
		t.Error("the doubt has outlasted the repair")
	}
	result, err = r.another().Verify(t.Context(), everything, "")
	if r.must(err); result.Backups[0].Damage != "" {
		t.Errorf("the mark has stayed: %+v", result.Backups[0])
	}
	r.holds("first", "second", "third", "fourth")
}

func TestTheDoubtOutlastsADamagedBackupThatIsDeleted(t *testing.T) {
	r := newRig(t, Options{})
	d := newDisk("db", mib).fill(0, mib)
	r.backUp(d, "first")
	r.backUp(d, "second")
	r.flip()
	_, err := r.Verify(t.Context(), everything, snapshot.LatestBackup)
	r.refused(err, ErrDamaged)
	plan, err := r.PlanDelete(t.Context(), everything, "second")
	r.must(err)
	_, _ = r.Remove(t.Context(), plan) // It may fail to rewrite the damaged pack.
	// A claim of the same name in another cluster checks only its own blocks.
	other := newDisk("db", mib).source("other")
	other.Backup.Cluster, other.Backup.Handle = "another-cluster", "another/handle"
	_, err = r.Store(t.Context(), other)
	r.must(err)
	r.backUp(d, "third")
	r.want["other"] = make([]byte, mib)
	r.holds("first", "other", "third")
}

func TestABackupDoesNotBuildOnABlockThatItFindsDamaged(t *testing.T) {
	r := newRig(t, Options{})
	d := newDisk("db", mib).fill(0, mib)
	r.backUp(d, "first")
	r.flip()
	b := r.backUp(d.fill(0, 10), "second")
	data, err := r.read(b)
	if r.must(err); b.Incremental || !bytes.Equal(data, d.data) || !r.said("cannot be built on") {
		t.Errorf("got %+v, and %q", b, r.events)
	}
}

func TestAPruneDuringABackupLeavesItsBlocks(t *testing.T) {
	r := newRig(t, Options{})
	pruner, d := r.another(), newDisk("db", 3*mib).fill(0, 3*mib)
	r.backUp(d, "parent")
	r.backUp(newDisk("db", mib), "newer")
	// The backup takes most of its blocks over from the one that is pruned.
	d.fill(0, 10).during = func() {
		removed, err := pruner.tryPrune(1)
		if !pruner.InUse(t.Context()) || err != nil || len(removed.Backups) != 1 || removed.Freed != 0 || !pruner.said("freed by the next prune") {
			t.Errorf("the prune: %+v, %v, %q", removed, err, pruner.events)
		}
	}
	if b := r.backUp(d, "child"); !b.Incremental {
		t.Error("it did not build on its parent")
	}
	if removed := pruner.prune(2); removed.Freed < mib/2 || pruner.InUse(t.Context()) {
		t.Errorf("the next prune freed %d bytes", removed.Freed)
	}
	r.holds("newer", "child")
}

func TestABackupWaitsForAPrune(t *testing.T) {
	r := newRig(t, Options{})
	pruner, d := r.another(), newDisk("db", mib)
	r.backUp(d.fill(0, mib), "old")
	old := bytes.Clone(d.data)
	r.backUp(d.fill(0, mib), "new")

	lock, err := blobs.Acquire(t.Context(), pruner.faults, true, pruner.Repository.opts.timing, func() {})
	r.must(err)
	var backingUp sync.WaitGroup
	backingUp.Go(func() { _, err = r.try(&disk{claim: "db", data: old}, "again") })
	for !r.said("waiting for another run") {
		time.Sleep(10 * time.Millisecond)
	}
	lock.Release(t.Context())
	backingUp.Wait()
	r.must(err)
	r.holds("old", "new", "again")
}

func TestABackupThatSleptThroughAPruneIsNotKept(t *testing.T) {
	r := newRig(t, Options{})
	pruner, d := r.another(), newDisk("db", 2*mib).fill(0, 2*mib)
	r.backUp(d, "parent")
	r.backUp(newDisk("db", mib), "newer")
	r.Repository.opts.timing = blobs.Timing{Renew: 100 * time.Millisecond, Void: 3 * time.Second}
	d.fill(0, 10).during = func() {
		r.faults.set(func(blob.ID, int) error { return errKilled })
		defer r.faults.set(nil)
		// Only this client's view of the sleeper is short, so that its own lock is in no danger.
		time.Sleep(r.Repository.opts.timing.Void + 100*time.Millisecond)
		pruner.voidLocks()
		if removed, err := pruner.tryPrune(1); err != nil || removed.Freed < mib {
			t.Errorf("the prune: %+v, %v", removed, err)
		}
	}
	_, err := r.try(d, "child")
	r.refused(err, snapshot.ErrArchive)
	pruner.holds("newer")
}
