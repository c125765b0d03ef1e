package snapshot

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Measured is a snapshot with the room that it takes.
type Measured struct {
	Snapshot
	Usage storage.Usage `json:"usage"`
}

// Measure is [Client.List] with each snapshot's usage. That takes longer, since the hosts
// read their block maps. A storage that fails to is a warning, and its figures are unknown.
func (c *Client) Measure(ctx context.Context, selection Selection) ([]Measured, error) {
	s, err := c.survey(ctx, selection)
	if err != nil {
		return nil, err
	}
	found, err := s.list(ctx)
	measured := s.measure(ctx, found)
	for _, warning := range s.warnings {
		c.onEvent.Report("snapshots", progress.Warning, "%s", warning)
	}
	return measured, errors.Join(err, context.Cause(ctx))
}

// measure asks about every snapshot of the volumes, since all of them share blocks.
func (s *survey) measure(ctx context.Context, snapshots []located) []Measured {
	type name struct{ volume, snapshot string }
	usage, err := eachStore(byStore(snapshots, func(one located) *store { return one.store }), func(p *store, chosen []located) (map[name]storage.Usage, error) {
		volumes := map[string][]storage.Snapshot{}
		for _, one := range chosen {
			volumes[one.stored.Volume] = p.snapshots[one.stored.Volume]
		}
		all := slices.Concat(slices.Collect(maps.Values(volumes))...)
		figures, err := p.ops.Measure(ctx, all...)
		byName := map[name]storage.Usage{}
		for i, one := range all {
			byName[name{one.Volume, one.Name}] = figures[i]
		}
		return byName, err
	})
	if err != nil && ctx.Err() == nil {
		s.warn("%v", err)
	}
	measured := make([]Measured, len(snapshots))
	for i, one := range snapshots {
		measured[i] = Measured{one.Snapshot, usage[one.store][name{one.stored.Volume, one.Name}]}
	}
	return measured
}
