package snapshot

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot/storage"
)

// history reads names that are times in 2026, as in 01-31T03. A leading "u"
// marks an undo copy, "m" a mixed one, and "p" the common script's copy from
// before a restore.
func history(t *testing.T, names string) (stored []storage.Snapshot) {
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
	}
	return stored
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
		"nothing to undo":                 {undo, []string{""}, "has no snapshots"},
		"the newest whole set":            {latest, []string{"01-01T03 01-02T03", "01-01T03"}, "01-01T03 [some of the claims have a newer"},
		"no whole set":                    {latest, []string{"01-01T03", "01-02T03"}, "one at a time"},
		"one claim lacks it":              {RestoreOptions{Snapshot: "01-01T03"}, []string{"01-01T03", "01-02T03"}, "exclude it"},
		"undo never skips a restore":      {undo, []string{"u01-01T03", "u01-01T03 u01-02T03"}, "not last restored together"},
	} {
		snapshots := map[string][]storage.Snapshot{}
		for i, names := range c.claims {
			snapshots[string(rune('a'+i))] = history(t, names)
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
