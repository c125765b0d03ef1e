package snapshot

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// choice returns how the snapshot is chosen, as the journal records it.
func (o RestoreOptions) choice() (journal.Choice, error) {
	choice := journal.Choice{Snapshot: o.Snapshot, Latest: o.Latest, Undo: o.Undo}
	if !o.Before.IsZero() {
		choice.Before = o.Before.UTC().Format(time.RFC3339)
	}
	given := []bool{o.Snapshot != "", o.Latest, o.Undo, choice.Before != ""}
	if len(slices.DeleteFunc(given, func(is bool) bool { return !is })) != 1 {
		return choice, ErrNoChoice
	}
	if o.Undo && o.From != nil {
		return choice, errors.New("an undo copy is on the volume, and in no backup")
	}
	return choice, nil
}

// ErrNoChoice means that [RestoreOptions] choose no snapshot, or more than one.
var ErrNoChoice = errors.New("choose the snapshot in exactly one way")

func (o RestoreOptions) noun() string {
	if o.From != nil {
		return "backup"
	}
	return "snapshot"
}

func (o RestoreOptions) accepts(s storage.Snapshot) bool {
	switch {
	case o.Snapshot != "":
		return s.Name == o.Snapshot
	case o.Undo:
		return s.Kind == storage.Undo && s.Consistency != storage.Mixed
	case kindOf(s) == BackupBase || kindOf(s) == Staged:
		return false
	case s.Kind == storage.Undo || s.Kind == storage.Legacy && strings.HasPrefix(s.Name, "pre_restore_"):
		// These hold what somebody chose to replace.
		return false
	}
	return o.Latest || s.Created.Before(o.Before)
}

// checkChoosable refuses to choose by age among snapshots that cannot all be read.
func (o RestoreOptions) checkChoosable(p *store) error {
	if err := p.newerFormat(); err != nil && o.Snapshot == "" {
		return fmt.Errorf("%w; that may be the snapshot you mean, so choose one by its name", err)
	}
	return nil
}

// explainNotFound keeps a snapshot that is only unreadable from being reported as lost.
func (s *survey) explainNotFound(notFound error) error {
	if !errors.Is(notFound, ErrNotFound) {
		return notFound
	}
	for _, p := range s.sortedStores() {
		if err := p.newerFormat(); err != nil {
			return fmt.Errorf("%w\n%w; that may be the snapshot you mean", notFound, err)
		}
	}
	if hint := s.otherClustersHint(); hint != "" {
		return fmt.Errorf("%w\n%s", notFound, hint)
	}
	return notFound
}

// choose returns the name of the newest acceptable snapshot that every claim
// has. Each claim's snapshots come oldest first.
func (o RestoreOptions) choose(snapshots map[string][]storage.Snapshot) (name string, warnings []string, err error) {
	claims := slices.Sorted(maps.Keys(snapshots))
	accepted := map[string][]storage.Snapshot{}
	var problems []error
	for _, claim := range claims {
		accepted[claim] = slices.DeleteFunc(slices.Clone(snapshots[claim]), func(s storage.Snapshot) bool {
			return !o.accepts(s) || o.Undo && rolledBack(s, snapshots[claim])
		})
		if len(accepted[claim]) == 0 {
			problems = append(problems, o.noSnapshot(claim, snapshots[claim]))
		}
	}
	if len(problems) > 0 && len(problems) < len(claims) {
		problems = append(problems, errors.New("to restore the other claims, exclude it"))
	}
	if err := errors.Join(problems...); err != nil {
		return "", nil, err
	}

	for _, candidate := range slices.Backward(accepted[claims[0]]) {
		complete, newest, together := true, true, true
		for _, claim := range claims {
			i := slices.IndexFunc(accepted[claim], func(s storage.Snapshot) bool { return s.Name == candidate.Name })
			complete = complete && i >= 0
			newest = newest && accepted[claim][len(accepted[claim])-1].Name == candidate.Name
			together = together && i >= 0 && accepted[claim][i].Set == candidate.Set
		}
		switch {
		case o.Undo && !newest:
			return "", nil, errors.New("these claims were not last restored together; undo them one at a time")
		case !complete:
			continue
		case !newest:
			warnings = append(warnings, fmt.Sprintf("some of the claims have a newer %s than %s, which is the newest that all have", o.noun(), candidate.Name))
		}
		if !together {
			warnings = append(warnings, fmt.Sprintf("the %ss named %s were not taken as one set, and may disagree", o.noun(), candidate.Name))
		}
		return candidate.Name, warnings, nil
	}
	return "", nil, fmt.Errorf("a %s that all of %s have: %w; restore them one at a time", o.noun(), strings.Join(claims, ", "), ErrNotFound)
}

func (o RestoreOptions) noSnapshot(claim string, has []storage.Snapshot) error {
	what := "a " + o.noun()
	switch {
	case o.Snapshot != "":
		what = fmt.Sprintf("%s %q", o.noun(), o.Snapshot)
	case o.Undo:
		what = "an undo copy"
	case !o.Before.IsZero():
		what += " from before " + o.Before.Format(time.RFC3339)
	}
	if len(has) == 0 {
		return missingError("claim " + claim + " has no " + o.noun() + "s")
	}
	var newest []string
	for _, s := range slices.Backward(has[max(len(has)-5, 0):]) {
		newest = append(newest, s.Name)
	}
	return fmt.Errorf("claim %s: %s: %w; its newest are %s", claim, what, ErrNotFound, strings.Join(newest, ", "))
}
