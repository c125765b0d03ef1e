package cluster

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/internal/pve"
	"github.com/kubepve/kubepve/cluster/spec"
)

// findings gathers problems, so that one error can list them all, and warnings.
type findings struct {
	locate   pve.Locate
	problems []spec.Problem
	others   []error
	warnings []string
}

// refuse records a problem, at a field of the file unless field is empty.
func (f *findings) refuse(field, format string, args ...any) {
	problem := spec.Problem{Message: fmt.Sprintf(format, args...)}
	if field != "" {
		problem = f.locate(field, format, args...)
	}
	f.problems = appendNew(f.problems, problem)
}

func (f *findings) add(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && errors.As(err, new(*spec.Error)) {
		for _, err := range joined.Unwrap() {
			f.add(err)
		}
	} else if listed, ok := errors.AsType[*spec.Error](err); ok {
		f.problems = appendNew(f.problems, listed.Problems...)
	} else if err != nil && !slices.ContainsFunc(f.others, func(e error) bool { return e.Error() == err.Error() }) {
		f.others = append(f.others, err)
	}
}

func (f *findings) warn(format string, args ...any) {
	f.warnings = appendNew(f.warnings, fmt.Sprintf(format, args...))
}

func (f *findings) err() error {
	if len(f.problems) == 0 {
		return errors.Join(f.others...)
	}
	return errors.Join(append([]error{&spec.Error{Problems: f.problems}}, f.others...)...)
}

// appendNew leaves out repeats: a pool's fault is found once for each of its nodes.
func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
