package snapshot

import (
	"errors"
	"fmt"

	"github.com/kubepve/kubepve/snapshot/internal/offline"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/topology"
)

// Errors from the host, such as a full pool, match those of package storage.
var (
	// ErrNotFound means that there is no such claim, disk, snapshot or
	// unfinished restore.
	ErrNotFound = storage.ErrNotFound
	// ErrAmbiguous means that a choice by age could mean the wrong volume or cluster.
	ErrAmbiguous = errors.New("say which is meant")
	// ErrNoRegion means that the volumes do not tell the region. See [WithRegion].
	ErrNoRegion = topology.ErrNoRegion
	// ErrBusy means that the claim has another operation that is unfinished.
	ErrBusy = offline.ErrBusy
	// ErrTakenOver means that another run went on with this operation, and that
	// this one has stopped.
	ErrTakenOver = storage.ErrTakenOver
	// ErrUnmanagedPods means that a bare pod or a Job's pod uses the claim, and
	// that StopOptions.DeleteUnmanaged is not set.
	ErrUnmanagedPods = offline.ErrUnmanagedPods
	// ErrCannotStop means that stopping a claim's pods could lose data. It can
	// still be restored to a new claim.
	ErrCannotStop = offline.ErrCannotStop
	// ErrNoFence means that the API server lets pods past the fence.
	ErrNoFence = offline.ErrNoFence
	// ErrNotInstalled means that the cluster lacks the journal's resource type.
	// Package fence installs it.
	ErrNotInstalled = offline.ErrNotInstalled
	// ErrRolledBack comes with the cause of a failure after which every volume
	// is as it was, and the pods have been let back.
	ErrRolledBack = offline.ErrRolledBack
	// ErrStalePlan means that a plan was refused, because more or other work would
	// be done than it shows: it was edited, or the cluster has changed since.
	ErrStalePlan = offline.ErrStalePlan
)

// InUseError says who still had a volume when the wait for it ran out.
type InUseError = offline.InUseError

// NotReadyError says that the work on the volumes is done, but that pods did
// not become Ready in time.
type NotReadyError = offline.NotReadyError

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

// missingError is an [ErrNotFound] in words of its own.
type missingError string

func (e missingError) Error() string { return string(e) }
func (missingError) Unwrap() error   { return ErrNotFound }
