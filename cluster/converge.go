package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/progress"
)

// converge carries out a plan from Plan or PlanReplace. New nodes come before
// old ones go, so that pods have somewhere to move.
func (r *run) converge(ctx context.Context) error {
	var added, unfinished []*node
	// Add-ons may depend on a change to the machine config, but a node of a
	// cluster without a pod network never becomes healthy before them.
	addonsFirst := len(r.nodesTo(change.Update)) == 0
	return inOrder(ctx,
		when(r.seen.kubeErr == nil, r.hold),
		r.sweepCidata,
		r.discardTwins,
		r.clearTheWay,
		func(ctx context.Context) error {
			added = filter(r.nodes, func(n *node) bool { return n.replaces != "" })
			added = append(added, r.nodesTo(change.Create)...)
			return r.bringUp(ctx, slices.Concat(added, filter(r.nodesTo(change.Update), func(n *node) bool { return !n.running })))
		},
		r.reviveAPI,
		r.awaitAPI,
		func(ctx context.Context) error { return r.admit(ctx, added) },
		r.applyTokens,
		func(ctx context.Context) error { return r.awaitReady(ctx, added) },
		func(ctx context.Context) error {
			// They are out of service already, so they wait for no turn.
			unfinished = r.leftCordoned()
			return inTurn(unfinished, 1, r.update)(ctx)
		},
		r.removeNodes,
		r.replaceNodes,
		when(addonsFirst, r.applyAddons),
		func(ctx context.Context) error {
			return r.updateNodes(ctx, filter(r.nodesTo(change.Update), func(n *node) bool { return !slices.Contains(unfinished, n) }))
		},
		r.upgradeKubernetes,
		when(!addonsFirst, r.applyAddons),
		r.applyDNS,
		func(ctx context.Context) error { return r.finishNodes(ctx, added) },
		r.awaitVIP,
	)
}

// leftCordoned returns the nodes that an earlier run took out of service, and
// that must be back before others are drained. Upgrades keep their own order.
func (r *run) leftCordoned() []*node {
	if !slices.ContainsFunc(r.nodesTo(change.Delete, change.Replace), (*node).ready) {
		return nil
	}
	return filter(r.nodesTo(change.Update), func(n *node) bool { return kube.Cordoned(n.kube) && r.runsImage(n) && r.lastHealth(n) == nil })
}

type phase func(context.Context) error

func inOrder(ctx context.Context, phases ...phase) error {
	for _, next := range phases {
		if err := next(ctx); err != nil {
			return err
		}
	}
	return nil
}

func on(n *node, do func(context.Context, *node) error) phase {
	return func(ctx context.Context) error { return do(ctx, n) }
}

func when(condition bool, do phase) phase {
	if condition {
		return do
	}
	return func(context.Context) error { return nil }
}

// clearTheWay removes what would hold up new nodes: etcd takes no new member
// while one is down, and before a bootstrap there is nothing to drain.
func (r *run) clearTheWay(ctx context.Context) error {
	for _, n := range r.nodesTo(change.Delete, change.Replace) {
		if r.seen.bootstrapped() && (n.worker() || n.etcdHealthy()) {
			continue
		}
		step, _ := r.planned(change.Node, n.name())
		if err := r.remove(ctx, n); err != nil {
			return err
		}
		if step.Action == change.Delete {
			r.forget(n, step.Name)
		} else {
			r.remade(n, step.Name)
		}
	}
	return nil
}

// forget drops a node whose VM was deleted for good.
func (r *run) forget(n *node, name string) {
	r.nodes = slices.DeleteFunc(r.nodes, func(other *node) bool { return other == n })
	r.finish(change.Node, name)
	r.onEvent.Report(name, progress.Done, "deleted")
}

// reviveAPI applies the control planes' changes first if Kubernetes is down
// for no reason that a start could mend: the change may be the cure.
func (r *run) reviveAPI(ctx context.Context) error {
	down := r.seen.kubeErr != nil && r.seen.bootstrapped()
	if !down || slices.ContainsFunc(controlPlanes(r.seen.nodes), func(n *node) bool { return n.vm != nil && !n.running }) {
		return nil
	}
	return r.updateNodes(ctx, controlPlanes(r.nodesTo(change.Update)))
}

// finishNodes waits until new nodes are Ready, where anything would make them so.
func (r *run) finishNodes(ctx context.Context, added []*node) error {
	if err := r.awaitReady(ctx, added); err != nil {
		return err
	}
	for _, n := range added {
		outcome := "Ready"
		if !r.networked {
			outcome = "joined; it will be Ready once the cluster has a pod network and a cloud controller"
		}
		r.finish(change.Node, cmp.Or(n.replaces, n.name()))
		r.onEvent.Report(n.name(), progress.Done, "%s", outcome)
	}
	return nil
}

// replaceNodes makes nodes again, one at a time.
func (r *run) replaceNodes(ctx context.Context) error {
	for _, n := range filter(r.nodesTo(change.Replace), func(n *node) bool { return n.replaces == "" }) {
		name := n.name()
		if err := r.remove(ctx, n); err != nil {
			return err
		}
		r.remade(n, name)
		for _, next := range []func(context.Context, []*node) error{r.bringUp, r.admit, r.finishNodes} {
			if err := next(ctx, []*node{n}); err != nil {
				return err
			}
		}
	}
	return nil
}

// remade turns a node whose VM was deleted into one that is yet to be made.
func (r *run) remade(n *node, name string) {
	*n = node{id: n.id, want: n.want, replaces: name}
}

// refresh reads a node's VM, Talos and Node again.
func (r *run) refresh(ctx context.Context, n *node) error {
	if err := r.refreshVM(ctx, n); err != nil {
		return err
	}
	if err := r.probeAll(ctx, []*node{n}); err != nil {
		return err
	}
	ask, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var err error
	if n.kube, err = r.kube.Node(ask, n.name()); err != nil && r.holding() {
		return fmt.Errorf("reading Node %s: %w", n.name(), err)
	}
	return nil
}

// holding reports whether Kubernetes has answered in this run.
func (r *run) holding() bool {
	r.leaseMu.Lock()
	defer r.leaseMu.Unlock()
	return r.lease != nil
}
