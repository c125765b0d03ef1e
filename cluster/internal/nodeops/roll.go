package nodeops

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/talos"
)

// inOrderOfHealth calls do for each node: control planes one at a time, then workers by
// maxUnavailable. Unhealthy nodes go first, since they are down already and
// the change may fix them. After a failure no further node is begun.
func (o Updates) inOrderOfHealth(ctx context.Context, nodes []*state.Node, do func(context.Context, *state.Node) error) error {
	unhealthy := lists.Filter(nodes, func(n *state.Node) bool { return o.Health.last(n) != nil })
	healthy := lists.Filter(nodes, func(n *state.Node) bool { return !slices.Contains(unhealthy, n) })
	return inOrder(ctx,
		inTurn(state.ControlPlanes(unhealthy), 1, do),
		inTurn(lists.Filter(unhealthy, (*state.Node).Worker), o.File.Rollout.MaxUnavailable, do),
		inTurn(state.ControlPlanes(healthy), 1, do),
		func(ctx context.Context) error {
			workers := lists.Filter(healthy, (*state.Node).Worker)
			room, err := o.Health.workerRoom(ctx, workers)
			if err != nil {
				return err
			}
			return inTurn(workers, room, do)(ctx)
		},
	)
}

// inTurn lets those that have begun finish, so that a failure strands no other node halfway.
func inTurn(nodes []*state.Node, atOnce int, do func(context.Context, *state.Node) error) phase {
	return func(ctx context.Context) error {
		var group errgroup.Group
		var failed atomic.Bool
		group.SetLimit(atOnce)
		for _, n := range nodes {
			group.Go(func() error {
				if failed.Load() {
					return nil
				}
				if err := do(ctx, n); err != nil {
					failed.Store(true)
					return fmt.Errorf("the roll stopped at %s: %w", n.Name(), err)
				}
				return nil
			})
		}
		return group.Wait()
	}
}

// Roll brings nodes that have joined in line with the file.
func (o Updates) Roll(ctx context.Context, nodes []*state.Node) error {
	upgrading := lists.Filter(nodes, func(n *state.Node) bool { return n.Talos.State == talos.Configured && !o.Want.RunsImage(n) })
	if len(upgrading) > 0 {
		if err := inOrder(ctx, o.Etcd.BackUpOnce, func(ctx context.Context) error { return o.Images.register(ctx, upgrading...) }); err != nil {
			return err
		}
	}
	return o.inOrderOfHealth(ctx, nodes, o.update)
}

// Resume updates nodes that are out of service already, and so wait for no turn.
func (o Updates) Resume(ctx context.Context, nodes []*state.Node) error {
	return inTurn(nodes, 1, o.update)(ctx)
}
