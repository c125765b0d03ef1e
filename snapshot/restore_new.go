package snapshot

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/kubepve/kubepve/snapshot/internal/journal"
)

// newRestore chooses the snapshots of a restore in place, unless backups have been
// picked, and adds to the plan what has to be brought to the volumes first.
func (s *survey) newRestore(ctx context.Context, plan *RestorePlan, claims []string, picked map[string]located, opts RestoreOptions, choice journal.Choice) ([]*member, map[string]located, error) {
	volumes, problems := s.locateAll(claims)
	s.inspect(ctx)
	for _, v := range volumes {
		_, err := v.state()
		problems = append(problems, cmp.Or(err, v.checkCloses("restore to a new claim"), opts.checkChoosable(v.store)))
	}
	err := errors.Join(problems...)
	if err == nil && len(volumes) == 0 {
		err = errNoClaims
	}
	if err == nil && picked == nil {
		picked, err = s.pickSnapshots(ctx, volumes, opts)
	}
	if err != nil {
		return nil, nil, err
	}

	name := stagedName(picked[volumes[0].key])
	shared := journal.Spec{ID: newID(), Operation: journal.Restore, Choice: choice, Snapshot: name, Claims: keysOf(volumes)}
	members := make([]*member, len(volumes))
	for i, v := range volumes {
		source := picked[v.key]
		if err := s.checkNotAnew(source, s.sourcesOf(v)); err != nil && opts.Latest {
			return nil, nil, err
		}
		if !source.isElsewhere(v) {
			err = s.reserve(v.store, source)
		} else if d, downloadErr := s.planDownload(ctx, v, source); d != nil || downloadErr != nil {
			plan.downloads, err = append(plan.downloads, d), downloadErr
		}
		if err != nil {
			return nil, nil, err
		}
		if j := s.journals[v.key]; j != nil && !givesWay(j, v, name, opts) {
			return nil, nil, s.client.busy(j)
		}
		members[i] = s.draft(v, shared)
	}
	return members, picked, nil
}

// isElsewhere reports whether a source is no snapshot of the volume itself.
func (one located) isElsewhere(v *volume) bool {
	return one.backup != nil || one.Handle != v.handle.String()
}

func (s *survey) sourcesOf(v *volume) (own []located) {
	for _, stored := range v.snapshots() {
		own = append(own, located{Snapshot: s.describe(v.key, v.store, stored), stored: stored, store: v.store, pv: v.pv})
	}
	return own
}

// pickSnapshots asks the other hosts only if the choice could fall on a volume that a claim had before.
func (s *survey) pickSnapshots(ctx context.Context, volumes []*volume, opts RestoreOptions) (map[string]located, error) {
	all, complete := sources{}, opts.Cluster == ""
	for _, v := range volumes {
		_, has := v.find(opts.Snapshot)
		if complete = complete && has; opts.Cluster == "" {
			all[v.key] = s.sourcesOf(v)
		} else {
			all[v.key] = nil
		}
	}
	if !complete && !opts.Undo {
		found, err := s.readSnapshots(ctx, true)
		if err != nil {
			return nil, err
		}
		for _, one := range found.chosen {
			if _, chosen := all[one.key()]; chosen && (one.Orphaned || opts.Cluster != "") {
				all.add(one)
			}
		}
		for _, claim := range all {
			slices.SortStableFunc(claim, func(a, b located) int { return a.Created.Compare(b.Created) })
		}
	}
	return s.pick(ctx, all, opts)
}

func (s *survey) pickBackups(ctx context.Context, claims []string, opts RestoreOptions) (map[string]located, error) {
	all, err := s.backupsOf(claims, opts)
	if err != nil {
		return nil, err
	}
	return s.pick(ctx, all, opts)
}
