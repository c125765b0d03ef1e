package retention_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kubepve/kubepve/snapshot/retention"
)

const day = 24 * time.Hour

// history reads copies such as "data@01-31T03,named": a volume, a time in 2026,
// and marks. The copies of one time are a set.
func history(t *testing.T, text string) (copies []retention.Copy) {
	t.Helper()
	for word := range strings.FieldsSeq(text) {
		marks := strings.Split(word, ",")
		volume, when, _ := strings.Cut(marks[0], "@")
		at, err := time.Parse("2006-01-02T15", "2026-"+cmp.Or(when, volume))
		if err != nil {
			t.Fatal(err)
		}
		if when == "" {
			volume = "data"
		}
		has := func(mark string) bool { return slices.Contains(marks, mark) }
		c := retention.Copy{
			Volume: volume, Claim: volume, Created: at, Set: at.String(),
			Named: has("named"), Undo: has("undo"), Uncounted: has("uncounted"), Orphaned: has("orphaned"),
		}
		if has("hourly") {
			c.Schedule = "hourly"
		}
		if has("held") {
			c.Hold = "held"
		}
		copies = append(copies, c)
	}
	return copies
}

func TestEachCopyStaysForAReasonOrGoes(t *testing.T) {
	type keep = retention.Policy
	now, east := time.Date(2026, time.January, 20, 12, 0, 0, 0, time.UTC), time.FixedZone("", 10*3600)
	for _, c := range []struct {
		name      string
		keep      keep
		has, want string
	}{
		{"by count", keep{Last: 2}, "01-01T03 01-02T03 01-03T03", "[] [last 2] [last 2]"},
		{"in any order", keep{Last: 1}, "01-02T03 01-03T03 01-01T03", "[] [last 1] []"},
		{"by age", keep{Within: 2 * day}, "01-18T03 01-19T03 01-20T03", "[] [within 2d] [within 2d]"},
		{"never the last", keep{Within: day}, "01-01T03 01-02T03", "[] [newest]"},
		{"by hour", keep{Hourly: 2}, "01-01T03 01-02T03 01-02T04", "[] [hourly] [hourly]"},
		{"the newest of each day", keep{Daily: 2}, "01-01T03 01-09T03 01-09T15 01-19T03 01-19T15", "[] [] [daily] [] [daily]"},
		{"days begin where the user is", keep{Daily: 2, Location: east}, "01-09T15 01-19T03 01-19T15", "[] [daily] [daily]"},
		{"weeks begin on Monday", keep{Weekly: 2}, "01-11T03 01-17T03 01-18T03 01-19T03", "[] [] [weekly] [weekly]"},
		{"by month", keep{Monthly: 2}, "01-31T03 02-01T03 02-28T03 04-01T03", "[] [] [monthly] [monthly]"},
		{"rules add up", keep{Last: 1, Daily: 2, Weekly: 2}, "01-05T03 01-12T03 01-19T03 01-20T03", "[] [weekly] [daily] [last 1 daily weekly]"},

		{"a name keeps it", keep{Daily: 7}, "01-20T03,named 01-20T04", "[named] [daily]"},
		{"a named one takes no place", keep{Last: 1}, "01-20T03 01-20T04,named", "[last 1] [named]"},
		{"named ones when asked", keep{Last: 1, IncludeNamed: true}, "01-20T03,named 01-20T04,named", "[] [last 1]"},
		{"a schedule prunes its own", keep{Last: 1, Schedule: "hourly"}, "01-01T03 01-02T03,hourly 01-03T03,hourly 01-04T03",
			"[not of schedule hourly] [] [last 1] [not of schedule hourly]"},
		{"and no other prunes those", keep{Last: 1, IncludeNamed: true}, "01-01T03,hourly 01-02T03", "[of schedule hourly] [last 1]"},

		{"undo copies need their own rule", keep{Last: 1}, "01-01T03,undo 01-02T03", "[no rule for undo copies] [last 1]"},
		{"their rule takes nothing else", keep{UndoWithin: day}, "01-01T03 01-03T03,undo 01-20T03,undo", "[no rule for snapshots] [] [within 1d]"},
		{"an undo copy may be the last one", keep{UndoWithin: day}, "01-01T03,undo 01-02T03,undo", "[] [newest]"},
		{"a rollback crowds out no undo copy", keep{UndoLast: 1}, "01-01T03,named 01-02T03,undo 01-03T03,undo,uncounted", "[named] [last 1] []"},

		{"a set stays whole", keep{Daily: 7}, "data@01-20T03 wal@01-20T03 data@01-20T04", "[in a set with wal (daily)] [daily] [daily]"},
		{"a set goes whole", keep{Last: 1}, "data@01-19T03 wal@01-19T03 data@01-20T03 wal@01-20T03", "[] [] [last 1] [last 1]"},
		{"a hold keeps the set", keep{Last: 1}, "data@01-19T03,held wal@01-19T03 data@01-20T03 wal@01-20T03", "[held] [in a set with data (held)] [last 1] [last 1]"},
		{"a deleted claim pins no sweep", keep{Last: 1}, "ci@01-19T03,orphaned data@01-19T03 data@01-20T03", "[last 1] [] [last 1]"},
		{"deleted claims keep their set", keep{Last: 1}, "data@01-19T03,orphaned wal@01-19T03,orphaned data@01-20T03,orphaned",
			"[in a set with wal (last 1)] [last 1] [last 1]"},
	} {
		if got := fmt.Sprint(c.keep.Apply(history(t, c.has), now)); got != "["+c.want+"]" {
			t.Errorf("%s: got %s, want [%s]", c.name, got, c.want)
		}
	}
}

func TestNoPolicyTakesWhatIsNotItsOwnOrBreaksASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		few, schedules := rapid.IntRange(0, 3), rapid.SampledFrom([]string{"", "hourly"})
		keep := retention.Policy{
			Last: few.Draw(t, "last"), Hourly: few.Draw(t, "hourly"), Daily: few.Draw(t, "daily"), Weekly: few.Draw(t, "weekly"),
			Monthly: few.Draw(t, "monthly"), UndoLast: few.Draw(t, "undo last"), Schedule: schedules.Draw(t, "schedule"),
			Within: time.Duration(few.Draw(t, "within")) * 30 * time.Hour, UndoWithin: time.Duration(few.Draw(t, "undo within")) * 30 * time.Hour,
		}
		now := time.Date(2025, time.December, 20, 0, 0, 0, 0, time.UTC)
		var copies []retention.Copy
		for _, gap := range rapid.SliceOfN(rapid.IntRange(1, 6000), 1, 30).Draw(t, "minutes between") {
			now = now.Add(time.Duration(gap) * time.Minute)
			kind := few.Draw(t, "kind")
			c := retention.Copy{Created: now, Set: now.String(), Undo: kind == 2, Named: kind == 3, Schedule: schedules.Draw(t, "taken by")}
			for _, c.Volume = range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 3, rapid.ID).Draw(t, "volumes") {
				copies = append(copies, c)
			}
		}
		now = now.Add(time.Duration(rapid.IntRange(0, 500).Draw(t, "hours since")) * time.Hour)

		var left, gone []retention.Copy
		for i, reasons := range keep.Apply(copies, now) {
			if len(reasons) > 0 {
				left = append(left, copies[i])
			} else {
				gone = append(gone, copies[i])
			}
		}
		for _, c := range gone {
			switch {
			case !c.Undo && (c.Named || c.Schedule != keep.Schedule):
				t.Fatalf("%+v is not the policy's to remove", c)
			case slices.ContainsFunc(left, func(kept retention.Copy) bool { return kept.Set == c.Set }):
				t.Fatalf("%+v goes, and some of its set stays", c)
			case !slices.ContainsFunc(left, func(kept retention.Copy) bool { return kept.Volume == c.Volume }):
				t.Fatalf("nothing is left of volume %s", c.Volume)
			}
		}
		if again := keep.Apply(left, now); slices.ContainsFunc(again, func(reasons []string) bool { return len(reasons) == 0 }) {
			t.Fatalf("a second prune removes more: %q", again)
		}
	})
}

func TestABadPolicyIsRefused(t *testing.T) {
	for want, keep := range map[string]retention.Policy{
		"no rule":  {Schedule: "hourly", IncludeNamed: true},
		"negative": {Last: 1, Monthly: -1},
		`"undo"`:   {Last: 1, Schedule: "undo"},
		`"Hourly"`: {Last: 1, Schedule: "Hourly"},
	} {
		if err := keep.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %s", keep, err, want)
		}
	}
}
