package storage

import (
	"errors"
	"fmt"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// Test for these with [errors.Is].
var (
	// ErrUnsupported is for a storage or volume that cannot be restored safely.
	ErrUnsupported = errors.New("not supported")
	// ErrNotFound is for a volume, snapshot or pool that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrExists is for a name that is taken.
	ErrExists = errors.New("the name is taken")
	// ErrInUse is for a volume that is open and has to be closed.
	ErrInUse = errors.New("the volume is in use")
	// ErrNeedsQuiesce is for volumes that cannot be snapshotted at one instant
	// while they are in use.
	ErrNeedsQuiesce = errors.New("cannot snapshot at one instant while the pods run")
	// ErrStillPaused is for a VM that its host paused and could not resume.
	ErrStillPaused = errors.New("the VM is still paused")
	// ErrNoSpace is for a storage that is too full.
	ErrNoSpace = errors.New("not enough free space")
	// ErrTakenOver is for a run of a restore after one with a higher epoch.
	ErrTakenOver = errors.New("another run has taken over")
	// ErrAborted is for a restore that was aborted, or overtaken by another.
	ErrAborted = errors.New("the restore was aborted")
	// ErrFinished is for a restore that has been made final.
	ErrFinished = errors.New("the restore has finished")
	// ErrChanged is for a volume that is not the one a restore began with.
	ErrChanged = errors.New("the volume has been replaced")
	// ErrInterrupted is for a volume that another restore left in mid-swap.
	ErrInterrupted = errors.New("a restore stopped in the middle of its swap")
	// ErrNewerFormat is for data that a later version of this module wrote.
	ErrNewerFormat = errors.New("written by a newer kubepve, so upgrade this one")
)

// reasons holds the words that scripts give for a failure.
var reasons = map[string]error{
	"unsupported":   ErrUnsupported,
	"not-found":     ErrNotFound,
	"exists":        ErrExists,
	"in-use":        ErrInUse,
	"needs-quiesce": ErrNeedsQuiesce,
	"still-paused":  ErrStillPaused,
	"no-space":      ErrNoSpace,
	"taken-over":    ErrTakenOver,
	"aborted":       ErrAborted,
	"finished":      ErrFinished,
	"changed":       ErrChanged,
	"interrupted":   ErrInterrupted,
	"newer":         ErrNewerFormat,
}

func failure(a script.Answer) error {
	if reason, ok := reasons[a.Reason]; ok {
		return fmt.Errorf("%w: %s", reason, a.Text)
	}
	return errors.New(a.Text)
}

// Error says which operation failed on which volume.
type Error struct {
	Storage string
	// Volume is empty if the operation was on the whole storage.
	Volume string
	// Op is for people, such as "taking snapshot daily of".
	Op  string
	Err error
}

func (e *Error) Error() string {
	if e.Volume == "" {
		return fmt.Sprintf("%s storage %s: %v", e.Op, e.Storage, e.Err)
	}
	return fmt.Sprintf("%s %s:%s: %v", e.Op, e.Storage, e.Volume, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

func (s *Storage) wrap(op, volume string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Storage: s.id, Volume: volume, Op: op, Err: err}
}
