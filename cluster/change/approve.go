package change

import (
	"errors"
	"fmt"
	"slices"
)

// ErrStalePlan is wrapped by the error of an Apply that would have had to do
// something other than its plan shows: the cluster has changed, or the plan was edited.
var ErrStalePlan = errors.New("the plan is stale; plan again")

// ErrPlanOnly is the error of an Apply whose Cluster was opened only to plan.
var ErrPlanOnly = errors.New("the cluster was opened only to plan")

// Clone returns a copy of steps that shares no memory with them.
func Clone(steps []Step) []Step {
	steps = slices.Clone(steps)
	for i := range steps {
		steps[i].Fields = slices.Clone(steps[i].Fields)
	}
	return steps
}

// Unedited returns an error that wraps [ErrStalePlan] unless a plan's steps are
// still those that were planned. Steps depend on each other, so none can be left out.
func Unedited(steps, planned []Step) error {
	equal := func(a, b Step) bool {
		return a.String() == b.String() && a.Summary == b.Summary && a.Reboots == b.Reboots && slices.Equal(a.Fields, b.Fields)
	}
	if !slices.EqualFunc(steps, planned, equal) {
		return fmt.Errorf("its steps were edited, and only an edit of the file changes what is done: %w", ErrStalePlan)
	}
	return nil
}

// Covered reports whether approving one step also approves fresh, a step of a later plan.
func Covered(approved, fresh Step) bool {
	switch {
	case approved.Kind != fresh.Kind || approved.Name != fresh.Name || fresh.Reboots && !approved.Reboots:
		return false
	case approved.Action == Create:
		// Another run may have made a part of it.
		return fresh.Action != Delete && (fresh.Action != Replace || fresh.Kind != Node)
	case approved.Action != fresh.Action:
		return false
	case approved.Kind == Node && approved.Action != Update:
		return approved.Summary == fresh.Summary // it lists the disks that are erased
	}
	return !slices.ContainsFunc(fresh.Fields, func(f Field) bool {
		return !slices.ContainsFunc(approved.Fields, func(a Field) bool { return a.Path == f.Path && a.From == f.From && a.To == f.To })
	})
}
