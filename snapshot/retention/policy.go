// Package retention decides which copies of volumes a prune keeps, and why.
//
// Use it to see what rules would do to a history, or to prune copies of your
// own as snapshots are pruned. It takes values, and reads no clock.
package retention

import (
	"errors"
	"fmt"
	"regexp"
	"time"
)

// Policy says which copies to keep. One stays if any rule keeps it.
type Policy struct {
	// Last keeps this many of each volume's newest.
	Last int
	// Within keeps those that are younger than this.
	Within time.Duration
	// These keep the newest of each of this many hours, days, ISO weeks and
	// months. Only those with a copy count, so a schedule that has stalled does
	// not eat up the history.
	Hourly, Daily, Weekly, Monthly int

	// UndoLast and UndoWithin are the only rules for undo copies, which belong
	// to no schedule. Without either, every undo copy stays.
	UndoLast   int
	UndoWithin time.Duration

	// Schedule is the one whose copies the rules are for. If it is empty, they
	// are for those of no named schedule. All others stay.
	Schedule string
	// IncludeNamed has the rules judge copies that a person named too.
	IncludeNamed bool
	// Location is where hours, days, weeks and months begin. The default is UTC.
	Location *time.Location
}

// ErrNoRule is the error of a policy that says nothing of what to keep.
var ErrNoRule = errors.New("no rule says what to keep")

// IsZero reports whether there is no rule.
func (p Policy) IsZero() bool {
	return p == Policy{Schedule: p.Schedule, IncludeNamed: p.IncludeNamed, Location: p.Location}
}

// Check says what is wrong with the policy, if anything.
func (p Policy) Check() error {
	if min(p.Last, p.Hourly, p.Daily, p.Weekly, p.Monthly, p.UndoLast) < 0 || min(p.Within, p.UndoWithin) < 0 {
		return errors.New("what to keep cannot be negative")
	}
	if p.IsZero() {
		return ErrNoRule
	}
	return CheckSchedule(p.Schedule)
}

// A schedule's name and a time make a snapshot's name, which has at most 63
// characters, and begins with "undo-" only for an undo copy.
var (
	scheduleName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,45}[a-z0-9])?$`)
	undoName     = regexp.MustCompile(`^undo(-|$)`)
)

// CheckSchedule says what is wrong with a schedule's name, unless it is empty.
func CheckSchedule(name string) error {
	if name != "" && !scheduleName.MatchString(name) || undoName.MatchString(name) {
		return fmt.Errorf(`a schedule's name is at most 47 lower-case letters, digits and inner dots and hyphens, and its first word is not "undo"; got %.80q`, name)
	}
	return nil
}
