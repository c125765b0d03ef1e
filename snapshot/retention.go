package snapshot

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/kubepve/kubepve/snapshot/storage"
)

// Retention says which of a volume's snapshots to keep. One stays if any rule
// keeps it, and the newest always stays.
type Retention struct {
	// Last keeps this many of the newest.
	Last int
	// Within keeps those that are younger than this.
	Within time.Duration
	// Daily and Weekly keep the newest of each of this many days and ISO weeks.
	// Only those with a snapshot count, so a schedule that has stalled does not
	// eat up the history.
	Daily, Weekly int

	// UndoLast and UndoWithin are the only rules for undo copies, and do not
	// touch other snapshots. Without either, every undo copy stays.
	UndoLast   int
	UndoWithin time.Duration

	// Location is where days and weeks begin. The default is UTC.
	Location *time.Location
}

// IsZero reports whether there is no rule.
func (r Retention) IsZero() bool { return r == Retention{Location: r.Location} }

func (r Retention) check() error {
	if r.IsZero() {
		return errors.New("say what to keep, with --keep-last, --keep-within, --keep-daily, --keep-weekly or a --keep-undo rule")
	}
	if min(r.Last, r.Daily, r.Weekly, r.UndoLast) < 0 || min(r.Within, r.UndoWithin) < 0 {
		return errors.New("what to keep cannot be negative")
	}
	return nil
}

// expired takes one volume's snapshots, oldest first, and returns the names of
// those that no rule keeps.
func (r Retention) expired(snapshots []Snapshot, now time.Time) []string {
	var regular, undo []Snapshot
	for _, s := range slices.Backward(snapshots) {
		switch s.Kind {
		case storage.Regular:
			regular = append(regular, s)
		case storage.Undo:
			undo = append(undo, s)
		}
	}
	forRegular := Retention{Last: r.Last, Within: r.Within, Daily: r.Daily, Weekly: r.Weekly, Location: r.Location}
	forUndo := Retention{Last: r.UndoLast, Within: r.UndoWithin}
	return append(forRegular.unkept(regular, true, now), forUndo.unkept(undo, len(regular) == 0, now)...)
}

// unkept takes snapshots newest first.
func (r Retention) unkept(snapshots []Snapshot, keepNewest bool, now time.Time) []string {
	if r.IsZero() {
		return nil
	}
	type period struct{ year, number int }
	days, weeks := map[period]bool{}, map[period]bool{}
	opens := func(seen map[period]bool, p period, limit int) bool {
		if seen[p] || len(seen) >= limit {
			return false
		}
		seen[p] = true
		return true
	}
	var names []string
	counted := 0
	for i, s := range snapshots {
		at := s.Created.In(cmp.Or(r.Location, time.UTC))
		weekYear, week := at.ISOWeek()
		daily := opens(days, period{at.Year(), at.YearDay()}, r.Daily)
		weekly := opens(weeks, period{weekYear, week}, r.Weekly)
		young := r.Within > 0 && now.Sub(at) < r.Within
		recent := !s.RolledBack && s.Consistency != Mixed && counted < r.Last
		if recent {
			counted++
		}
		if kept := i == 0 && keepNewest || recent || young || daily || weekly; !kept {
			names = append(names, s.Name)
		}
	}
	return names
}
