package snapshot

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kubepve/kubepve/snapshot/storage"
)

// history reads names that are times in 2026, as in 01-31T03. A leading "u"
// marks an undo copy, "m" a mixed one, and "p" the common script's copy from
// before a restore.
func history(t *testing.T, names string) (stored []storage.Snapshot, listed []Snapshot) {
	t.Helper()
	for name := range strings.FieldsSeq(names) {
		at, err := time.Parse("2006-01-02T15", "2026-"+strings.TrimLeft(name, "ump"))
		if err != nil {
			t.Fatal(err)
		}
		kind, consistency := storage.Regular, Quiesced
		switch name[0] {
		case 'u':
			kind = storage.Undo
		case 'm':
			kind, consistency = storage.Undo, Mixed
		case 'p':
			kind, name = storage.Legacy, "pre_restore_"+name
		}
		stored = append(stored, storage.Snapshot{Name: name, Kind: kind, Created: at, Origin: storage.Origin{Consistency: string(consistency)}})
		listed = append(listed, Snapshot{Name: name, Kind: kind, Created: at, Consistency: consistency})
	}
	return stored, listed
}

func TestRetention(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Date(2026, time.January, 20, 12, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		keep         Retention
		has, expired string
	}{
		"by count":                         {Retention{Last: 2}, "01-01T03 01-02T03 01-03T03", "01-01T03"},
		"a mixed copy does not count":      {Retention{UndoLast: 1}, "01-01T03 u01-02T03 m01-03T03", "m01-03T03"},
		"by age":                           {Retention{Within: 2 * day}, "01-18T03 01-19T03 01-20T03", "01-18T03"},
		"never the last":                   {Retention{Within: day}, "01-01T03 01-02T03", "01-01T03"},
		"the newest of each day":           {Retention{Daily: 2}, "01-01T03 01-09T03 01-09T15 01-19T03 01-19T15", "01-19T03 01-09T03 01-01T03"},
		"days begin where the user is":     {Retention{Daily: 2, Location: time.FixedZone("", 10*3600)}, "01-09T15 01-19T03 01-19T15", "01-09T15"},
		"weeks begin on Monday":            {Retention{Weekly: 2}, "01-11T03 01-17T03 01-18T03 01-19T03", "01-17T03 01-11T03"},
		"rules add up":                     {Retention{Last: 1, Daily: 2, Weekly: 2}, "01-05T03 01-12T03 01-19T03 01-20T03", "01-05T03"},
		"undo copies need their own rule":  {Retention{Last: 1}, "u01-01T03 01-02T03 u01-03T03", ""},
		"their rule takes nothing else":    {Retention{UndoWithin: day}, "01-01T03 01-02T03 u01-03T03 u01-20T03", "u01-03T03"},
		"an undo copy may be the last one": {Retention{UndoWithin: day}, "u01-01T03 u01-02T03", "u01-01T03"},
		"undo copies by count":             {Retention{UndoLast: 1}, "01-01T03 u01-02T03 u01-03T03", "u01-02T03"},
	} {
		_, snapshots := history(t, c.has)
		if got := strings.Join(c.keep.expired(snapshots, now), " "); got != c.expired {
			t.Errorf("%s: %q expire, want %q", name, got, c.expired)
		}
	}
}

func TestTheCopiesOfARollbackCrowdOutNoRealUndoCopy(t *testing.T) {
	_, snapshots := history(t, "01-01T03 u01-02T03 u01-03T03")
	snapshots[2].RolledBack = true
	if got := (Retention{UndoLast: 1}).expired(snapshots, time.Now()); !slices.Equal(got, []string{"u01-03T03"}) {
		t.Errorf("%q expire, want only the copy from the rollback", got)
	}
}

func TestPruningLeavesSomethingAndASecondPruneFindsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		few := rapid.IntRange(0, 3)
		keep := Retention{
			Last: few.Draw(t, "last"), Daily: few.Draw(t, "daily"), Weekly: few.Draw(t, "weekly"), UndoLast: few.Draw(t, "undo last"),
			Within: time.Duration(few.Draw(t, "within")) * 30 * time.Hour, UndoWithin: time.Duration(few.Draw(t, "undo within")) * 30 * time.Hour,
		}
		now := time.Date(2025, time.December, 20, 0, 0, 0, 0, time.UTC)
		var snapshots []Snapshot
		for _, gap := range rapid.SliceOfN(rapid.IntRange(1, 100), 1, 30).Draw(t, "hours between") {
			now = now.Add(time.Duration(gap) * time.Hour)
			kind := rapid.SampledFrom([]storage.Kind{storage.Regular, storage.Undo}).Draw(t, "kind")
			snapshots = append(snapshots, Snapshot{Name: now.String(), Kind: kind, Created: now})
		}
		now = now.Add(time.Duration(rapid.IntRange(0, 500).Draw(t, "hours since")) * time.Hour)
		expired := keep.expired(snapshots, now)
		left := slices.DeleteFunc(snapshots, func(s Snapshot) bool { return slices.Contains(expired, s.Name) })
		if again := keep.expired(left, now); len(left) == 0 || len(again) > 0 {
			t.Fatalf("%d are left, and then %q expire", len(left), again)
		}
	})
}

func TestChoosingASnapshot(t *testing.T) {
	latest, undo := RestoreOptions{Latest: true}, RestoreOptions{Undo: true}
	before := RestoreOptions{Before: time.Date(2026, time.January, 2, 3, 0, 0, 0, time.UTC)}
	for name, c := range map[string]struct {
		opts RestoreOptions
		// claims has each claim's history, and want the name and the warnings, or the error.
		claims []string
		want   string
	}{
		"latest is not what was replaced": {latest, []string{"01-01T03 01-02T03 u01-03T03 p01-04T03"}, "01-02T03 []"},
		"before is strict":                {before, []string{"01-01T03 01-02T03"}, "01-01T03 []"},
		"nothing before":                  {before, []string{"01-05T03"}, "not found; its newest are 01-05T03"},
		"undo is the newest copy":         {undo, []string{"u01-01T03 u01-02T03 01-03T03"}, "u01-02T03 []"},
		"undo is never a mixed copy":      {undo, []string{"u01-01T03 m01-02T03"}, "u01-01T03 []"},
		"nothing to undo":                 {undo, []string{""}, "an undo copy: not found"},
		"the newest whole set":            {latest, []string{"01-01T03 01-02T03", "01-01T03"}, "01-01T03 [some of the claims have a newer"},
		"no whole set":                    {latest, []string{"01-01T03", "01-02T03"}, "one at a time"},
		"one claim lacks it":              {RestoreOptions{Snapshot: "01-01T03"}, []string{"01-01T03", "01-02T03"}, "--exclude-claim"},
		"undo never skips a restore":      {undo, []string{"u01-01T03", "u01-01T03 u01-02T03"}, "not last restored together"},
	} {
		snapshots := map[string][]storage.Snapshot{}
		for i, names := range c.claims {
			snapshots[string(rune('a'+i))], _ = history(t, names)
		}
		chosen, warnings, err := c.opts.choose(snapshots)
		got := chosen + " [" + strings.Join(warnings, "; ") + "]"
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// These keys are in the records on users' disks.
func TestWhatASnapshotRemembersOfItsVolumeIsFrozen(t *testing.T) {
	got := []string{keyClass, keyMode, keyFSType, keyStageSecret, keyExpandSecret, keyRolledBack}
	if want := []string{"class", "mode", "fs", "stage", "expand", "rolledback"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
