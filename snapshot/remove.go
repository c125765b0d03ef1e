package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// RemovePlan is what [Client.Remove] will do.
type RemovePlan struct {
	Remove []Snapshot `json:"remove"`
	// Kept counts the claims' other snapshots.
	Kept     int      `json:"kept"`
	Warnings []string `json:"warnings,omitempty"`

	selection Selection
	targets   []located
	// unread says which pools a prune could not look at.
	unread error
}

// PlanPrune finds the snapshots that keep lets go, and changes nothing. They are
// only ever ones that this package took for this cluster, never a volume's last,
// and none that an unfinished restore needs.
//
// A host that cannot be asked does not stop the pruning of the others: the plan
// warns of it, and Remove returns its error at the end.
func (c *Client) PlanPrune(ctx context.Context, selection Selection, keep Retention) (*RemovePlan, error) {
	if err := keep.check(); err != nil {
		return nil, err
	}
	s, err := c.survey(ctx, selection)
	if err != nil {
		return nil, err
	}
	found, unread := s.list(ctx)
	if unread != nil && len(found) == 0 {
		return nil, unread
	}
	if unread != nil {
		s.warn("%v", unread)
	}
	ours := slices.DeleteFunc(slices.Clone(found), func(one located) bool { return one.stored.Cluster != s.clusterID })
	byVolume := map[string][]Snapshot{}
	for _, one := range ours {
		byVolume[one.Handle] = append(byVolume[one.Handle], one.Snapshot)
	}
	expired, now := map[string][]string{}, time.Now()
	for handle, snapshots := range byVolume {
		expired[handle] = keep.expired(snapshots, now)
	}
	targets := slices.DeleteFunc(ours, func(one located) bool {
		if !slices.Contains(expired[one.Handle], one.Name) {
			return true
		}
		err := s.checkUnneeded(one)
		if err != nil {
			s.warn("kept: %v", err)
		}
		return err != nil
	})
	plan := s.planRemoval(targets, len(found))
	plan.unread = unread
	return plan, nil
}

// PlanDelete finds the chosen claims' snapshots of one name, and changes
// nothing. Unlike a prune it takes a volume's last snapshot, and one that
// another program left. It takes an undo copy only if that is orphaned or another
// cluster's, since a prune may never reach those.
func (c *Client) PlanDelete(ctx context.Context, selection Selection, name string) (*RemovePlan, error) {
	s, err := c.survey(ctx, selection)
	if err != nil {
		return nil, err
	}
	found, err := s.list(ctx)
	if err != nil {
		return nil, err
	}
	targets := slices.DeleteFunc(slices.Clone(found), func(one located) bool { return one.Name != name })
	if len(targets) == 0 {
		return nil, s.explainNotFound(fmt.Errorf("snapshot %q: %w; \"snapshot list\" shows the names", name, ErrNotFound))
	}
	var problems []error
	for _, one := range targets {
		if one.Kind == storage.Undo && !one.Orphaned && one.stored.Cluster == s.clusterID {
			return nil, fmt.Errorf("%s is an undo copy of the volume that %s has now, which only prune removes: see its --keep-undo-within and --keep-undo-last", name, one.key())
		}
		problems = append(problems, s.checkUnneeded(one))
		if !slices.ContainsFunc(found, func(other located) bool { return other.Handle == one.Handle && other.Name != name }) {
			s.warn("%s is the last snapshot of %s", name, one.key())
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return s.planRemoval(targets, len(found)), nil
}

func (s *survey) planRemoval(targets []located, of int) *RemovePlan {
	plan := &RemovePlan{Remove: []Snapshot{}, Kept: of - len(targets), Warnings: s.warnings, selection: s.selection, targets: targets}
	for _, one := range targets {
		plan.Remove = append(plan.Remove, one.Snapshot)
	}
	return plan
}

// checkUnneeded objects to what a restore reads, or needs to be rolled back.
func (s *survey) checkUnneeded(one located) error {
	if err := s.badJournals[one.key()]; err != nil {
		return err
	}
	j := s.journals[one.key()]
	needed := j != nil && (j.Spec.Snapshot == one.Name || one.Kind == storage.Undo && one.stored.Set == j.Spec.ID)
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
// returns the snapshots that are gone, also with an error.
func (c *Client) Remove(ctx context.Context, plan *RemovePlan) ([]Snapshot, error) {
	removed := []Snapshot{}
	if len(plan.targets) == 0 {
		return removed, plan.unread
	}
	// A restore may have begun while someone read the plan.
	now, err := c.survey(ctx, plan.selection)
	if err != nil {
		return removed, err
	}
	targets := slices.DeleteFunc(slices.Clone(plan.targets), func(one located) bool {
		err := now.checkUnneeded(one)
		if err != nil {
			c.onEvent.Report(one.key(), progress.Warning, "kept: %v", err)
		}
		return err != nil
	})
	gone, err := eachPool(byPool(targets, func(one located) *pool { return one.pool }), func(p *pool, targets []located) ([]storage.Snapshot, error) {
		stored := make([]storage.Snapshot, len(targets))
		for i, one := range targets {
			stored[i] = one.stored
		}
		return p.store.Delete(ctx, stored...)
	})
	for _, one := range targets {
		if hasSnapshot(storage.Report{Snapshots: gone[one.pool]}, one.stored.Volume, one.Name) {
			removed = append(removed, one.Snapshot)
		}
	}
	return removed, errors.Join(plan.unread, err)
}
