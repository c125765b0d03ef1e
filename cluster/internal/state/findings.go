package state

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
)

// Findings gathers problems, so that one error can list them all, and warnings.
type Findings struct {
	Locate   func(field, format string, args ...any) spec.Problem
	Problems []spec.Problem
	Others   []error
	Warnings []string
}

// Refuse records a problem, at a field of the file unless field is empty.
func (f *Findings) Refuse(field, format string, args ...any) {
	problem := spec.Problem{Message: fmt.Sprintf(format, args...)}
	if field != "" {
		problem = f.Locate(field, format, args...)
	}
	f.Problems = lists.AppendNew(f.Problems, problem)
}

// Add records an error, if there is one, and each of the problems that it lists.
func (f *Findings) Add(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && errors.As(err, new(*spec.Error)) {
		for _, err := range joined.Unwrap() {
			f.Add(err)
		}
	} else if listed, ok := errors.AsType[*spec.Error](err); ok {
		f.Problems = lists.AppendNew(f.Problems, listed.Problems...)
	} else if err != nil && !slices.ContainsFunc(f.Others, func(e error) bool { return e.Error() == err.Error() }) {
		f.Others = append(f.Others, err)
	}
}

// Warn records a warning, once.
func (f *Findings) Warn(format string, args ...any) {
	f.Warnings = lists.AppendNew(f.Warnings, fmt.Sprintf(format, args...))
}

// Err returns all that was recorded but the warnings, or nil.
func (f *Findings) Err() error {
	if len(f.Problems) == 0 {
		return errors.Join(f.Others...)
	}
	return errors.Join(append([]error{&spec.Error{Problems: f.Problems}}, f.Others...)...)
}

// List returns items sorted and with commas, or "none".
func List(items []string) string {
	return cmp.Or(strings.Join(slices.Sorted(slices.Values(items)), ", "), "none")
}
