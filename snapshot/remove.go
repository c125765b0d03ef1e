package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/retention"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Retention says which snapshots a prune keeps.
type Retention = retention.Policy

// RemovePlan is what [Client.Remove] will do.
type RemovePlan struct {
	Remove []Snapshot `json:"remove"`
	// Kept counts the claims' other snapshots, and a prune lists them in Keep.
	Kept     int      `json:"kept"`
	Keep     []Kept   `json:"keep,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	sealed    sealed
	selection Selection
	// A prune has rules, and a delete has a name.
	rules Retention
	name  string
	// targets are the snapshots of Remove, and unread says which pools were not seen.
	targets []located
	unread  error
}

// Kept is a snapshot that a prune leaves.
type Kept struct {
	Snapshot
	Reasons []string `json:"reasons"`
}

// approval reports whether a snapshot may be deleted at all.
type approval func(Snapshot) bool

func approveAll(Snapshot) bool { return true }

// PlanPrune finds the snapshots that keep lets go, and changes nothing. They are
// only ever ones that this package took for this cluster, never a volume's last,
// and none that an unfinished restore needs. A set goes whole or not at all, so
// one that reaches beyond the selection stays.
//
// A host that cannot be asked does not stop the pruning of sets that have nothing
// there: the plan warns of it, and Remove returns its error at the end.
func (c *Client) PlanPrune(ctx context.Context, selection Selection, keep Retention) (*RemovePlan, error) {
	return c.planPrune(ctx, selection, keep, approveAll)
}

func (c *Client) planPrune(ctx context.Context, selection Selection, keep Retention, approved approval) (*RemovePlan, error) {
	if err := keep.Check(); err != nil {
		return nil, err
	}
	s, found, err := c.listToRemove(ctx, selection)
	if err != nil {
		return nil, err
	}
	if found.unread != nil {
		s.warn("%v", found.unread)
	}
	all := slices.Concat(found.chosen, found.others)
	members := map[string]int{}
	for _, one := range all {
		members[one.set()]++
	}
	copies := make([]retention.Copy, len(all))
	for i, one := range all {
		c := retention.Copy{
			Volume: one.lineage(), Claim: one.key(), Created: one.Created, Set: one.set(), Schedule: one.Schedule, Named: one.Named,
			Undo: one.Kind == storage.Undo, Uncounted: one.RolledBack || one.Consistency == Mixed, Orphaned: one.Orphaned && !s.isMoved(one),
		}
		switch whole := members[c.Set] == one.stored.SetSize; {
		case one.Kind == storage.Legacy:
			c.Exempt = "legacy"
		case one.Kind == BackupBase:
			c.Exempt = "the next backup needs it"
		case one.Kind == Staged:
			c.Exempt = "staged for a restore or a move"
		case one.stored.Cluster != s.clusterID:
			c.Exempt = "another cluster's"
		case i >= len(found.chosen):
			c.Exempt = "not chosen"
		case s.checkUnneeded(one) != nil:
			c.Hold = "an unfinished restore may need it"
		case len(found.unseen) > 0 && !whole:
			c.Hold = "its set may have more on " + found.unseen[0].String()
		case !approved(one.Snapshot):
			c.Hold = "not in the plan"
		}
		copies[i] = c
	}

	plan := &RemovePlan{Remove: []Snapshot{}, Warnings: s.warnings, selection: selection, rules: keep, unread: found.unread}
	for i, reasons := range keep.Apply(copies, time.Now())[:len(found.chosen)] {
		if len(reasons) > 0 {
			plan.Keep = append(plan.Keep, Kept{all[i].Snapshot, reasons})
		} else {
			plan.Remove, plan.targets = append(plan.Remove, all[i].Snapshot), append(plan.targets, all[i])
		}
	}
	plan.Kept = len(plan.Keep)
	if keep.Schedule != "" && !slices.ContainsFunc(all, func(one located) bool { return one.Schedule == keep.Schedule }) {
		return nil, cmp.Or(found.unread, notFound("a snapshot of schedule "+keep.Schedule, keep.Schedule, namesOf(all, func(one located) string { return one.Schedule })))
	}
	plan.sealed = seal(plan)
	return plan, nil
}

// PlanDelete finds the chosen claims' snapshots of one name, and changes
// nothing. Unlike a prune it takes a volume's last snapshot, part of a set, and
// one that another program left. It takes an undo copy only if that is orphaned
// or another cluster's, since a prune may never reach those.
func (c *Client) PlanDelete(ctx context.Context, selection Selection, name string) (*RemovePlan, error) {
	return c.planDelete(ctx, selection, name, approveAll)
}

func (c *Client) planDelete(ctx context.Context, selection Selection, name string, approved approval) (*RemovePlan, error) {
	s, found, err := c.listToRemove(ctx, selection)
	if err := cmp.Or(err, found.unread); err != nil {
		return nil, err
	}
	plan := &RemovePlan{selection: selection, name: name}
	var problems []error
	for _, one := range found.chosen {
		if one.Name != name || !approved(one.Snapshot) {
			plan.Kept++
			continue
		}
		if one.Kind == storage.Undo && !one.Orphaned && one.stored.Cluster == s.clusterID {
			return nil, fmt.Errorf("%s is an undo copy of the volume that %s has now, which only prune removes, by a rule for undo copies", name, one.key())
		}
		problems = append(problems, s.checkUnneeded(one))
		if one.pv == nil && one.Cluster != s.clusterID {
			s.warn("%s of %s is a snapshot of cluster %s, which may still need it", name, one.key(), ShortID(one.Cluster))
		}
		if len(one.store.snapshots[one.stored.Volume]) == 1 {
			s.warn("%s is the last snapshot of %s", name, one.key())
		}
		if i := slices.IndexFunc(found.others, func(other located) bool { return one.set() != "" && other.set() == one.set() }); i >= 0 {
			s.warn("%s is a set that other claims keep, such as %s; they can then not be restored to it together", name, found.others[i].key())
		}
		plan.Remove, plan.targets = append(plan.Remove, one.Snapshot), append(plan.targets, one)
	}
	if len(plan.targets) == 0 {
		return nil, s.explainNotFound(notFound(fmt.Sprintf("snapshot %q", name), name, namesOf(found.chosen, func(one located) string { return one.Name })))
	}
	for _, claim := range selection.Claims {
		if claim := key(selection.scope(), claim); selection.allows(split(claim)) && !slices.Contains(namesOf(plan.targets, located.key), claim) {
			problems = append(problems, fmt.Errorf("claim %s: snapshot %q: %w", claim, name, ErrNotFound))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	plan.Warnings = s.warnings
	plan.sealed = seal(plan)
	return plan, nil
}

// listToRemove refuses a selection that matches nothing, in whole or in part.
func (c *Client) listToRemove(ctx context.Context, selection Selection) (*survey, listing, error) {
	s, err := c.survey(ctx, selection)
	if err != nil {
		return nil, listing{}, err
	}
	found, err := s.readSnapshots(ctx, true)
	switch {
	case err != nil:
	case found.unmatched != nil, found.unread != nil && len(found.chosen) == 0:
		err = errors.Join(found.unmatched, found.unread)
	case len(found.claims)+len(found.chosen) == 0:
		err = errNoClaims
	}
	return s, found, s.explainNotFound(err)
}

func namesOf(snapshots []located, name func(located) string) []string {
	names := make([]string, len(snapshots))
	for i, one := range snapshots {
		names[i] = name(one)
	}
	return names
}

// checkUnneeded objects to what a restore reads, or needs to be rolled back.
func (s *survey) checkUnneeded(one located) error {
	if err := s.badJournals[one.key()]; err != nil {
		return err
	}
	j := s.journals[one.key()]
	needed := j != nil && (j.Spec.Snapshot == one.Name || one.Kind != storage.Regular && one.stored.Set == j.Spec.ID)
	for _, claim := range s.claims {
		if source, snapshot := cloneSource(claim); snapshot == one.Name && source == one.key() {
			needed = true
		}
	}
	if needed {
		return fmt.Errorf("claim %s: %w that needs snapshot %s", one.key(), ErrBusy, one.Name)
	}
	return nil
}

// Remove carries out a plan from [Client.PlanPrune] or [Client.PlanDelete]. It
// decides afresh, and deletes only what both that and the plan let go: a snapshot
// may have become a volume's last meanwhile, or another may have taken its name.
// It returns the snapshots that are gone, also with an error.
func (c *Client) Remove(ctx context.Context, plan *RemovePlan) ([]Snapshot, error) {
	removed := []Snapshot{}
	if err := plan.sealed.check(plan); err != nil || len(plan.Remove) == 0 {
		return removed, cmp.Or(err, plan.unread)
	}
	planned := map[string]bool{}
	for _, one := range plan.Remove {
		planned[one.identity()] = true
	}
	approved := func(one Snapshot) bool { return planned[one.identity()] }
	var err error
	if plan.name != "" {
		plan, err = c.planDelete(ctx, plan.selection, plan.name, approved)
	} else {
		plan, err = c.planPrune(ctx, plan.selection, plan.rules, approved)
	}
	if err != nil {
		return removed, fmt.Errorf("nothing was deleted: %w", err)
	}
	for _, kept := range plan.Keep {
		if approved(kept.Snapshot) {
			c.onEvent.Report(kept.key(), progress.Warning, "%s of %s is kept after all: %s", kept.Name, kept.key(), strings.Join(kept.Reasons, ", "))
		}
	}

	gone, err := eachStore(byStore(plan.targets, func(one located) *store { return one.store }), func(p *store, targets []located) ([]storage.Snapshot, error) {
		stored := make([]storage.Snapshot, len(targets))
		for i, one := range targets {
			stored[i] = one.stored
		}
		return p.ops.Delete(ctx, stored...)
	})
	for _, one := range plan.targets {
		if hasSnapshot(gone[one.store], one.stored.Volume, one.Name) {
			removed = append(removed, one.Snapshot)
		}
	}
	return removed, errors.Join(plan.unread, err)
}
