package snapshot

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
)

// PlanAbort plans to roll back the unfinished restore or quiesced snapshot that
// the chosen claims are in, for its whole set. [Client.Restore] carries it out.
// If pods have written to a restored volume, that is kept as an undo copy. Of
// a volume that has been deleted, only what was prepared for it is removed.
func (c *Client) PlanAbort(ctx context.Context, selection Selection, opts StopOptions) (*RestorePlan, error) {
	s, err := c.survey(ctx, selection)
	if err != nil {
		return nil, err
	}
	claims, err := s.selected(ctx)
	if err != nil {
		return nil, err
	}
	members, err := s.toAbort(ctx, claims)
	if err != nil {
		return nil, err
	}
	plan := &RestorePlan{Abort: true, Volumes: s.describeMembers(members)}
	if members[0].Journal.UID != "" {
		plan.Unfinished = new(c.operationOf(members[0].Journal))
	}
	return s.completeRestore(ctx, plan, offline.Request{Abort: true}, members, func(m *member) bool {
		spec := m.Journal.Spec
		untouched := spec.Phase == journal.Working && !spec.SwapBack && !mayHaveSwapped(m.Member, m.store.report)
		return spec.Operation == journal.Restore && m.MayBeChanged() && !untouched
	}, opts)
}

func (s *survey) toAbort(ctx context.Context, claims []string) ([]*member, error) {
	i := slices.IndexFunc(claims, func(claim string) bool { return s.journals[claim] != nil })
	if i < 0 {
		return s.interrupted(ctx, claims)
	}
	first := s.journals[claims[i]]
	if first.Spec.Operation == journal.Move {
		return nil, s.client.busy(first)
	}
	if err := s.widen(ctx, first); err != nil {
		return nil, err
	}
	for _, claim := range claims {
		if other := s.journals[claim]; other != nil && other.Spec.ID != first.Spec.ID {
			return nil, fmt.Errorf("%s and %s are in different operations; abort one at a time, beginning with: %s", first.Claim(), claim, s.client.operationOf(first).AbortCommand)
		}
	}
	present, missing := s.journalsOf(first)
	if spec := first.Spec; len(missing) > 0 && spec.Operation == journal.Restore && spec.Phase.Released() && !spec.Aborting {
		s.warn("part of the set had finished, and stays restored; undo that with: %s", s.client.command("restore", missing, "--undo"))
	}
	var members []*member
	for _, j := range present {
		m, err := s.memberOf(j)
		if err != nil {
			return nil, err
		}
		members = append(members, m)
	}
	s.inspect(ctx)
	return members, nil
}

// interrupted finds a swap that died halfway and whose journal was then removed.
func (s *survey) interrupted(ctx context.Context, claims []string) ([]*member, error) {
	volumes, problems := s.locateAll(claims)
	s.inspect(ctx)
	for _, v := range volumes {
		problems = append(problems, v.store.err)
		if id := v.store.report.Interrupted[v.handle.Disk]; id != "" {
			m := s.draft(v, journal.Spec{ID: id, Operation: journal.Restore, Claims: []string{v.key}})
			// The lost journal's epoch is unknown, so this one outranks any.
			m.Journal.Spec.Epoch, m.Journal.Spec.Aborting, m.Journal.Spec.Identity = math.MaxInt32, true, ""
			m.Journal.Enter(journal.Working)
			return []*member{m}, nil
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	return nil, missingError("there is no unfinished restore; to undo one that has finished: " + s.client.command("restore", claims, "--undo"))
}
