package retention

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/internal/duration"
)

// Copy is a snapshot or other copy of one volume.
type Copy struct {
	// Volume is the same for all copies of a volume, and Claim is its name in reasons.
	Volume, Claim string
	Created       time.Time
	// Set is the same for copies that were taken together, and may be empty.
	Set string
	// Schedule names the schedule that took it, if that has a name.
	Schedule string
	// Named means that a person chose its name.
	Named bool
	// Undo marks what a volume held before a restore.
	Undo bool
	// Uncounted copies, such as those of a restore that was rolled back, take
	// none of the places that Last and UndoLast keep.
	Uncounted bool
	// Orphaned means that no claim has the volume. Its last copies stay for
	// good, so they keep none of a set's volumes that are still in use.
	Orphaned bool
	// Hold is the caller's reason to keep it, whatever the rules say. Exempt is
	// the same, for a copy that the rules do not count either.
	Hold, Exempt string
}

// Apply returns, for each copy in the order given, the reasons that it stays.
// One with no reason is to be removed.
//
// The rules judge each volume's history alone, and always keep its newest copy.
// A set then stays whole if any of it stays, so pass every member, and mark
// those that may not be removed.
func (p Policy) Apply(copies []Copy, now time.Time) [][]string {
	reasons := make([][]string, len(copies))
	newestFirst := make([]int, len(copies))
	hasSnapshot := map[string]bool{}
	for i, c := range copies {
		newestFirst[i] = len(copies) - 1 - i
		hasSnapshot[c.Volume] = hasSnapshot[c.Volume] || !c.Undo && c.Exempt == ""
	}
	slices.SortStableFunc(newestFirst, func(a, b int) int { return copies[b].Created.Compare(copies[a].Created) })

	type kind struct {
		volume string
		undo   bool
	}
	tallies := map[kind]*tally{}
	for _, i := range newestFirst {
		c := copies[i]
		if reason := cmp.Or(c.Exempt, p.exempts(c)); reason != "" {
			reasons[i] = []string{reason}
			continue
		}
		k := kind{c.Volume, c.Undo}
		newest := tallies[k] == nil
		if newest {
			tallies[k] = &tally{rules: p.rulesFor(c)}
		}
		switch reasons[i] = tallies[k].judge(c, now); {
		case len(reasons[i]) > 0:
		case newest && (!c.Undo || !hasSnapshot[c.Volume]):
			reasons[i] = []string{"newest"}
		case c.Hold != "":
			reasons[i] = []string{c.Hold}
		}
	}
	keepSetsWhole(copies, reasons)
	return reasons
}

func (p Policy) rulesFor(c Copy) Policy {
	if c.Undo {
		return Policy{Last: p.UndoLast, Within: p.UndoWithin}
	}
	p.UndoLast, p.UndoWithin = 0, 0
	return p
}

// exempts says why the rules do not judge a copy, if they do not.
func (p Policy) exempts(c Copy) string {
	switch noRule := p.rulesFor(c).IsZero(); {
	case c.Undo && noRule:
		return "no rule for undo copies"
	case c.Undo:
		return ""
	case c.Named && !p.IncludeNamed:
		return "named"
	case c.Schedule != p.Schedule && c.Schedule == "":
		return "not of schedule " + p.Schedule
	case c.Schedule != p.Schedule:
		return "of schedule " + c.Schedule
	case noRule:
		return "no rule for snapshots"
	}
	return ""
}

// tally counts what the rules have kept of one volume's history.
type tally struct {
	rules   Policy
	last    int
	periods [4][]string
}

// judge returns the rules that keep a copy. It is given the newest first.
func (t *tally) judge(c Copy, now time.Time) (reasons []string) {
	rules, at := t.rules, c.Created.In(cmp.Or(t.rules.Location, time.UTC))
	if !c.Uncounted && t.last < rules.Last {
		t.last++
		reasons = append(reasons, fmt.Sprint("last ", rules.Last))
	}
	if rules.Within > 0 && now.Sub(at) < rules.Within {
		reasons = append(reasons, "within "+duration.Format(rules.Within))
	}
	for i, rule := range []struct {
		name   string
		limit  int
		period string
	}{
		// With the offset, the hour that comes twice in autumn counts twice.
		{"hourly", rules.Hourly, at.Format("2006-01-02 15 -0700")},
		{"daily", rules.Daily, at.Format(time.DateOnly)},
		{"weekly", rules.Weekly, fmt.Sprint(at.ISOWeek())},
		{"monthly", rules.Monthly, at.Format("2006-01")},
	} {
		if len(t.periods[i]) < rule.limit && !slices.Contains(t.periods[i], rule.period) {
			t.periods[i] = append(t.periods[i], rule.period)
			reasons = append(reasons, rule.name)
		}
	}
	return reasons
}

func keepSetsWhole(copies []Copy, reasons [][]string) {
	// keepers has a kept member of each set, and one that is in use if it can.
	keepers := map[string]int{}
	for i, c := range copies {
		if keeper, found := keepers[c.Set]; c.Set != "" && len(reasons[i]) > 0 && (!found || copies[keeper].Orphaned && !c.Orphaned) {
			keepers[c.Set] = i
		}
	}
	for i, c := range copies {
		if keeper, found := keepers[c.Set]; found && len(reasons[i]) == 0 && (c.Orphaned || !copies[keeper].Orphaned) {
			reasons[i] = []string{fmt.Sprintf("in a set with %s (%s)", copies[keeper].Claim, reasons[keeper][0])}
		}
	}
}
