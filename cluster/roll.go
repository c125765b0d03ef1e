package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/talos"
)

// roll calls do for each node: control planes one at a time, then workers by
// maxUnavailable. Unhealthy nodes go first, since they are down already and
// the change may be their cure. After a failure no further node is begun.
func (r *run) roll(ctx context.Context, nodes []*node, do func(context.Context, *node) error) error {
	sick := filter(nodes, func(n *node) bool { return r.lastHealth(n) != nil })
	well := filter(nodes, func(n *node) bool { return !slices.Contains(sick, n) })
	return inOrder(ctx,
		inTurn(controlPlanes(sick), 1, do),
		inTurn(filter(sick, (*node).worker), r.file.Rollout.MaxUnavailable, do),
		inTurn(controlPlanes(well), 1, do),
		func(ctx context.Context) error {
			workers := filter(well, (*node).worker)
			room, err := r.workerRoom(ctx, workers)
			if err != nil {
				return err
			}
			return inTurn(workers, room, do)(ctx)
		},
	)
}

// inTurn lets those that have begun finish, so that a failure strands no other node halfway.
func inTurn(nodes []*node, atOnce int, do func(context.Context, *node) error) phase {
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
					return fmt.Errorf("the roll stopped at %s: %w", n.name(), err)
				}
				return nil
			})
		}
		return group.Wait()
	}
}

// workerRoom returns how many workers may be worked on at once. If any of them
// is to reboot, those that are down already count against maxUnavailable.
func (r *run) workerRoom(ctx context.Context, workers []*node) (int, error) {
	room := r.file.Rollout.MaxUnavailable
	if !r.networked || !slices.ContainsFunc(workers, r.mayReboot) {
		return room, nil
	}
	all := filter(r.nodes, (*node).worker)
	var down []*node
	err := wait.For(ctx, r.file.Timeouts.Ready.Std(), "a worker's turn", func(ctx context.Context) error {
		if _, err := r.readNodes(ctx, all); err != nil {
			return err
		}
		if down = filter(all, func(n *node) bool { return !n.ready() }); len(down) >= room {
			return fmt.Errorf("spec.rollout.maxUnavailable is %d, and these are down already: %s", room, names(down))
		}
		return nil
	})
	return room - len(down), err
}

func (r *run) mayReboot(n *node) bool {
	step, _ := r.planned(change.Node, n.name())
	return step.Reboots
}

// lastHealth judges a node as it was last seen.
func (r *run) lastHealth(n *node) error {
	if r.networked {
		return n.healthy()
	}
	return n.registered()
}

// health looks at a node now. A control plane's own pods count too.
func (r *run) health(ctx context.Context, n *node) (err error) {
	if err := r.probeAll(ctx, []*node{n}); err != nil {
		return err
	}
	if err := n.talos.Healthy(); err != nil {
		return err
	}
	if n.controlPlane() {
		r.route(r.nodes, nil)
	}
	if n.kube, err = r.kube.Node(ctx, n.name()); err != nil {
		return err
	}
	if err := r.lastHealth(n); err != nil || n.worker() {
		return err
	}
	for _, component := range kube.Components {
		pod, err := r.kube.Component(ctx, component, n.name())
		if err != nil {
			return err
		}
		if !pod.Ready {
			return fmt.Errorf("its %s is not ready", component)
		}
	}
	return nil
}

func (r *run) awaitHealthy(ctx context.Context, n *node) error {
	return wait.For(ctx, r.file.Timeouts.Ready.Std(), n.name()+" to be healthy", func(ctx context.Context) error { return r.health(ctx, n) })
}

// gate returns nil once a node may be disturbed.
func (r *run) gate(ctx context.Context, n *node, reboots bool) error {
	if r.holding() {
		if err := r.hold(ctx); err != nil {
			return err
		}
	}
	if n.worker() {
		return nil
	}
	ask, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if r.health(ask, n) != nil {
		// Its cure must not wait for others that have the same illness, unless etcd would stop.
		if reboots && n.running && (n.etcdHealthy() || !isConfigured(n)) && len(controlPlanes(r.nodes)) > 2 {
			return r.checkSpare(ctx, n)
		}
		return nil
	}
	for _, other := range controlPlanes(r.nodes) {
		if other == n {
			continue
		}
		if err := r.awaitHealthy(ctx, other); err != nil {
			return fmt.Errorf("it is left alone while another control plane is unhealthy: %w", err)
		}
	}
	return nil
}

// checkSpare returns nil if etcd keeps its quorum while a member is down.
func (r *run) checkSpare(ctx context.Context, n *node) error {
	members, err := r.readMembers(ctx)
	if err != nil {
		// A node that does not answer may still vote, but not in an etcd that has stopped already.
		if !isConfigured(n) {
			return ctx.Err()
		}
		return err
	}
	others := filter(controlPlanes(r.nodes), func(other *node) bool { return other != n && other.etcdHealthy() })
	if len(others) <= len(members)/2 {
		return fmt.Errorf("rebooting it would stop etcd, since only %d of the other %d members are healthy", len(others), len(members)-1)
	}
	return nil
}

// restartPatience is how long a control plane's pod may take to be replaced
// before the change counts as one that did not concern it.
const restartPatience = time.Minute

// failurePatience is how long a new kubelet or network setting gets to show
// that it is bad. Just after it is applied, the old one still passes every check.
const failurePatience = 10 * time.Second

func slowToFail(c talos.FieldChange) bool {
	section, rest, _ := strings.Cut(c.Path, ".")
	if section != "machine" {
		return section != "cluster" // a document of its own, as most network settings are
	}
	return strings.HasPrefix(rest, "network") || strings.HasPrefix(rest, "kubelet") && !strings.Contains(rest, "registerWithTaints")
}

var componentSections = map[kube.Component]string{
	kube.APIServer:         "cluster.apiServer",
	kube.ControllerManager: "cluster.controllerManager",
	kube.Scheduler:         "cluster.scheduler",
}

// applyLive applies a config that needs no reboot. It waits for the pods that
// the config concerns to be replaced, or the old ones would pass for healthy.
func (r *run) applyLive(ctx context.Context, n *node, config talos.Config, diff talos.ConfigDiff) error {
	before := map[kube.Component]types.UID{}
	for component, section := range componentSections {
		if n.controlPlane() && slices.ContainsFunc(diff.Changes, func(c talos.FieldChange) bool { return strings.HasPrefix(c.Path, section) }) {
			ask, cancel := context.WithTimeout(ctx, askTimeout)
			if pod, err := r.kube.Component(ask, component, n.name()); err == nil {
				before[component] = pod.UID
			}
			cancel()
		}
	}
	if err := r.applyConfig(ctx, n, config, talos.ApplyNoReboot); err != nil {
		return err
	}
	if slices.ContainsFunc(diff.Changes, slowToFail) {
		select {
		case <-time.After(failurePatience):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	// The wait for health that follows reports an API that does not come back.
	_ = wait.For(ctx, min(restartPatience, r.file.Timeouts.Ready.Std()), "its pods to restart", func(ctx context.Context) error {
		for component, old := range before {
			if pod, err := r.kube.Component(ctx, component, n.name()); err != nil || pod.UID == old {
				return errors.New("an old pod is still there")
			}
		}
		return nil
	})
	return r.awaitTalos(ctx, n)
}

func (r *run) applyConfig(ctx context.Context, n *node, config talos.Config, mode talos.ApplyMode) error {
	return r.persist(ctx, r.file.Timeouts.Task.Std(), "it to take its config", func(ctx context.Context) error {
		_, err := r.talos.Apply(ctx, n.target(), config, talos.ApplyOptions{Mode: mode})
		return err
	})
}
