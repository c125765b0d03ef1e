package storage

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"time"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// Restore describes bringing one volume back to one of its snapshots: Prepare
// it, stop the volume's users, Swap, and start them again.
//
// Each call is one command on the host that holds the volume's lock, so it
// waits for a command that a killed client left running. Each can be repeated,
// by any client, after a crash at any point. On a storage that hosts share,
// make all calls for a restore through the same host.
type Restore struct {
	// ID is up to 40 lower-case letters, digits and hyphens. It is the same
	// for every run of a restore, and is never used for the volume again.
	ID string
	// Epoch is at least 1. A run takes the restore over by raising it; calls
	// with a lower one then fail with [ErrTakenOver].
	Epoch  int64
	Volume string
	// Identity is that of the volume before the first run.
	Identity string
	// Snapshot is the name of a snapshot of any kind. Restoring an undo copy
	// undoes the restore that left it.
	Snapshot string
	// Origin is recorded with the undo copy.
	Origin
}

// Swapped is the result of a restore.
type Swapped struct {
	// Undo names the snapshot that holds what the volume held before.
	Undo string
	// Size exceeds SnapshotSize if the volume has grown since the snapshot.
	// The rest reads as zeros, and the file system has yet to grow into it.
	Size, SnapshotSize int64
}

// Prepare takes the restore over and does the part that needs time or space,
// while the volume is still in use. It reports whether an earlier run has
// swapped already.
func (s *Storage) Prepare(ctx context.Context, r Restore) (swapped bool, err error) {
	var state string
	err = s.restore(ctx, "prepare", r, &state)
	return state == "swapped", s.wrap("preparing to restore", r.Volume, err)
}

// Swap gives the volume the snapshot's contents, and keeps the present ones as
// an undo copy. The volume keeps its name and size, and every snapshot stays.
// If the volume is open, nothing changes and the error wraps [ErrInUse].
//
// Once a restore has swapped, Swap returns the same result and changes nothing.
// After an error, keep the volume's users away until Swap or Abort succeeds.
func (s *Storage) Swap(ctx context.Context, r Restore) (Swapped, error) {
	result := Swapped{Undo: UndoName(r.ID)}
	if err := s.restore(ctx, "swap", r, &result.Size, &result.SnapshotSize); err != nil {
		return Swapped{}, s.wrap("restoring", r.Volume, err)
	}
	return result, nil
}

// Finish makes a swap final: every later call for the restore fails with
// [ErrFinished], whatever its epoch. It needs only the ID, Epoch and Volume.
func (s *Storage) Finish(ctx context.Context, r Restore) error {
	return s.wrap("finishing the restore of", r.Volume, s.restore(ctx, "close_restore", r))
}

// Progress is what the host remembers of a restore.
type Progress struct {
	// Epoch is the highest that the host has seen.
	Epoch   int64
	Swapped bool
	// Finished means that Finish was called, or that a later restore has swapped.
	Finished bool
	Aborted  bool
}

// Progress changes nothing, and does not wait for a command that is running. It
// needs only the ID, Epoch and Volume.
func (s *Storage) Progress(ctx context.Context, r Restore) (Progress, error) {
	var (
		p     Progress
		state string
	)
	err := s.restore(ctx, "recall", r, &state, &p.Epoch)
	p.Finished, p.Aborted = state == "finished", state == "aborted" || state == "reversed"
	p.Swapped = p.Finished || state == "swapped"
	return p, s.wrap("reading the restore of", r.Volume, err)
}

// PrepareAbort is to Abort what Prepare is to Swap. It takes the restore over
// and, if that has swapped, readies the way back while the volume is still in
// use. It decides nothing: the restore can still be finished.
func (s *Storage) PrepareAbort(ctx context.Context, r Restore) error {
	return s.wrap("preparing to abort the restore of", r.Volume, s.restore(ctx, "prepare_abort", r))
}

// Abort gives the volume back the contents that it had before the restore,
// however far that got, and ends the restore for good. It needs only the ID,
// Epoch and Volume.
//
// If the restore has swapped, Abort swaps back, which needs the volume closed,
// and keeps what the volume held as the undo copy of the restore ID+"-abort".
func (s *Storage) Abort(ctx context.Context, r Restore) error {
	return s.wrap("aborting the restore of", r.Volume, s.restore(ctx, "abort", r))
}

// Discard is Abort for a volume that has been deleted, or that nobody wants back:
// it removes the copies that were prepared, and leaves a finished swap as it is.
func (s *Storage) Discard(ctx context.Context, r Restore) error {
	return s.wrap("discarding the restore of", r.Volume, s.restore(ctx, "discard", r))
}

const reverseSuffix = "-abort"

var (
	restoreID = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,39}(` + reverseSuffix + `){0,2}$`)
	identity  = regexp.MustCompile(`^\w[\w.-]*$`)
)

func (s *Storage) restore(ctx context.Context, function string, r Restore, results ...any) error {
	vars := script.Vars{"volume": r.Volume, "identity": r.Identity, "epoch": strconv.FormatInt(r.Epoch, 10)}
	problems := []error{s.addRescue(vars, r), s.addRestore(vars, "", r.ID, r)}
	if !restoreID.MatchString(r.ID) {
		problems = append(problems, fmt.Errorf("restore ID %q must be 1 to 40 lower-case letters, digits and hyphens, and not start with a hyphen", r.ID))
	}
	if r.Epoch < 1 {
		problems = append(problems, fmt.Errorf("epoch %d must be at least 1", r.Epoch))
	}
	forward := function == "prepare" || function == "swap"
	if !identity.MatchString(r.Identity) && (forward || r.Identity != "") {
		problems = append(problems, fmt.Errorf("%q is not a volume's identity, as Inspect reports it", r.Identity))
	}
	var err error
	if forward {
		vars["source"], err = s.object(r.Volume, r.Snapshot)
	} else {
		err = errors.Join(s.checkVolume(r.Volume), s.addRestore(vars, "reverse_", r.ID+reverseSuffix, r))
	}
	if err := errors.Join(append(problems, err)...); err != nil {
		return err
	}
	return s.call(ctx, function, vars).scan(results...)
}

// addRescue names the copy that a storage which swaps in place takes before it
// overwrites a volume that it finds in mid-swap. It is dated before the real
// undo copy, so that undoing the newest means that one.
func (s *Storage) addRescue(vars script.Vars, r Restore) (err error) {
	name := UndoName(fmt.Sprintf("%s-%05x", r.ID, rand.N(1<<20)))
	r.Consistency = Mixed
	vars["rescue"] = s.kind.Object(r.Volume, name)
	vars["rescue_record"], err = encodeRecord(Snapshot{Volume: r.Volume, Name: name, Origin: r.Origin, Created: now().Add(-time.Microsecond)})
	return err
}

// addRestore sets the variables that depend on a restore's ID.
func (s *Storage) addRestore(vars script.Vars, prefix, id string, r Restore) (err error) {
	vars[prefix+"id"] = id
	vars[prefix+"undo"] = s.kind.Object(r.Volume, UndoName(id))
	vars[prefix+"staged"] = s.stagedObject(r.Volume, id)
	vars[prefix+"record"], err = encodeRecord(Snapshot{Volume: r.Volume, Name: UndoName(id), Origin: r.Origin, Created: now()})
	return err
}
