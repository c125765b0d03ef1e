package snapshot

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kubepve/kubepve/snapshot/storage"
)

// Errors from the host, such as a full pool, match those of package storage.
var (
	// ErrNotFound means that there is no such claim, disk, snapshot or
	// unfinished restore.
	ErrNotFound = storage.ErrNotFound
	// ErrBusy means that the claim has another operation that is unfinished.
	ErrBusy = errors.New("another operation is unfinished")
	// ErrTakenOver means that another run went on with this operation, and that
	// this one has stopped.
	ErrTakenOver = storage.ErrTakenOver
	// ErrUnmanagedPods means that a bare pod or a Job's pod uses the claim, and
	// that StopOptions.DeleteUnmanaged is not set.
	ErrUnmanagedPods = errors.New("it would not simply restart")
	// ErrNotInstalled means that the cluster lacks the journal's resource type.
	// Package fence installs it.
	ErrNotInstalled = errors.New("the restore journal's resource type is not installed")
	// ErrRolledBack comes with the cause of a failure after which every volume
	// is as it was, and the pods have been let back.
	ErrRolledBack = errors.New("nothing was restored, and the workload was put back")
)

// InUseError says who still had a volume when the wait for it ran out.
type InUseError struct {
	// Holders are pods, VolumeAttachments, VMs or processes on the host.
	Holders []string
}

func (e *InUseError) Error() string {
	return "timed out waiting for the volume to be free: " + strings.Join(e.Holders, "; ")
}

// NotReadyError says that the work on the volumes is done, but that pods did
// not become Ready in time.
type NotReadyError struct {
	// Reasons has one entry for each claim whose pods are not Ready.
	Reasons []string
}

func (e *NotReadyError) Error() string {
	return "the pods are not Ready: " + strings.Join(e.Reasons, "; ")
}

// UnfinishedError says that an operation stopped part of the way, and that its
// journal remains.
type UnfinishedError struct {
	Operation Operation
	Err       error
}

func (e *UnfinishedError) Error() string {
	state := "is unfinished"
	if e.Operation.Fenced {
		state += ", and its pods are kept away"
	}
	return fmt.Sprintf("%v\nThe %s %s.\n%s", e.Err, e.Operation.Kind, state, e.Operation.advice())
}

func (e *UnfinishedError) Unwrap() error { return e.Err }
