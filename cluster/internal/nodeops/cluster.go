// Package nodeops does things to a cluster's nodes: it creates, starts, drains,
// updates and removes them. Each operation reads its object again before it acts,
// and is safe to repeat.
package nodeops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/talos"
)

// Cluster is a cluster that one run works on. Its operations are in groups, such as VMs and Pods.
type Cluster struct {
	*observe.Clients
	Options
	// Seen is what the run's plan was made from, and is never changed.
	Seen *state.Cluster
	// Nodes is kept up to date. A goroutine changes only the node that it works on.
	Nodes []*state.Node
	// Hosts has the host of each node that is to be made, and MayReboot the nodes that may be rebooted.
	Hosts     map[state.ID]string
	MayReboot map[state.ID]bool
	// Networked is set once there is a pod network, without which no Node is Ready.
	Networked bool
	Record    Record
	// Evacuated lists the hosts that get no new VM, which each new VM records.
	Evacuated []string

	Lease   *Lease
	VMs     VMs
	Images  Images
	Health  Health
	Pods    Pods
	Life    Life
	Etcd    Etcd
	Updates Updates
	DNS     DNS
	Volumes Volumes

	onces sync.Map
}

// The groups of operations.
type (
	// VMs creates, changes, starts, stops and deletes VMs, and edits their markers.
	VMs struct{ *Cluster }
	// Images gets the Talos image to the hosts.
	Images struct{ *Cluster }
	// Health waits for nodes, and says when one may be disturbed.
	Health struct{ *Cluster }
	// Pods cordons and drains Nodes.
	Pods struct{ *Cluster }
	// Life brings nodes into the cluster, and takes them out.
	Life struct{ *Cluster }
	// Etcd keeps etcd's members, and backs it up and restores it.
	Etcd struct{ *Cluster }
	// Updates brings nodes that have joined in line with the file.
	Updates struct{ *Cluster }
	// DNS keeps the endpoint's records.
	DNS struct{ *Cluster }
	// Volumes carries the claims of kept disks from a cluster to the next of its name.
	Volumes struct{ *Cluster }
)

// Options configures [New].
type Options struct {
	OnEvent progress.Func
	// OnLeaseLost is called if another run takes over.
	OnLeaseLost func(error)
	Waits       Waits
}

// Waits are the waits that no file sets.
type Waits struct {
	// PodRestart is how long a control plane's pod may take to be replaced before
	// the change counts as one that did not concern it.
	PodRestart time.Duration
	// Failure is how long a new kubelet or network setting gets to show that it is
	// bad. Just after it is applied, the old one still passes every check.
	Failure time.Duration
	// Creating is for a VM that is locked for creation, which may be somebody else's hour-long restore.
	Creating time.Duration
	// VIP is for the control planes to elect the VIP's holder.
	VIP time.Duration
}

// DefaultWaits suit a real cluster.
var DefaultWaits = Waits{PodRestart: time.Minute, Failure: 10 * time.Second, Creating: 30 * time.Second, VIP: time.Minute}

// New returns a Cluster that knows no node until [Cluster.Use] is called.
func New(clients *observe.Clients, opts Options) *Cluster {
	o := &Cluster{Clients: clients, Options: opts}
	o.Lease = &Lease{Cluster: o}
	o.VMs, o.Images, o.Health, o.Pods = VMs{o}, Images{o}, Health{o}, Pods{o}
	o.Life, o.Etcd, o.Updates, o.DNS, o.Volumes = Life{o}, Etcd{o}, Updates{o}, DNS{o}, Volumes{o}
	return o
}

// Use starts from an observation.
func (o *Cluster) Use(seen *state.Cluster) {
	o.Seen, o.Nodes, o.Evacuated = seen, nil, state.Evacuated(seen.Nodes)
	for _, n := range seen.Nodes {
		o.Nodes = append(o.Nodes, new(*n))
	}
	o.Networked = slices.ContainsFunc(o.Nodes, (*state.Node).Ready)
}

func (o *Cluster) report(n *state.Node, step progress.Step, format string, args ...any) {
	o.OnEvent.In(step).Report(n.Name(), progress.Working, format, args...)
}

// done ends a step, and says how.
func (o *Cluster) done(kind change.Kind, name, outcome string) {
	o.Record.Finish(kind, name)
	o.OnEvent.Report(name, progress.Done, "%s", outcome)
}

// do runs one whole step.
func (o *Cluster) do(kind change.Kind, name, outcome string, step func() error) error {
	o.Record.Begin(kind, name)
	if err := step(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	o.done(kind, name, outcome)
	return nil
}

func (o *Cluster) taskContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, o.File.Timeouts.Task.Std())
}

// once runs do for the first caller with a key, and gives all callers its result.
func (o *Cluster) once(key string, do func() error) error {
	first, _ := o.onces.LoadOrStore(key, sync.OnceValue(do))
	return first.(func() error)()
}

// retryTalos repeats a Talos call that is safe to repeat, while the node cannot be reached.
func (o *Cluster) retryTalos(ctx context.Context, timeout time.Duration, what string, call func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return wait.For(ctx, timeout, what, func(context.Context) error {
		err := call(limited)
		if err != nil && !errors.Is(err, talos.ErrUnreachable) {
			return wait.Final(err)
		}
		return err
	})
}

// refresh reads a node's VM, Talos and Node again.
func (o *Cluster) refresh(ctx context.Context, n *state.Node) error {
	if err := o.VMs.reread(ctx, n); err != nil {
		return err
	}
	if err := o.ProbeAll(ctx, []*state.Node{n}); err != nil {
		return err
	}
	ask, cancel := context.WithTimeout(ctx, observe.AskTimeout)
	defer cancel()
	var err error
	if n.Kube, err = o.Kube.Node(ask, n.Name()); err != nil && o.Lease.Held() {
		return fmt.Errorf("reading Node %s: %w", n.Name(), err)
	}
	return nil
}

// together works on all nodes at once. The Proxmox client bounds the load on each host and storage.
func together(ctx context.Context, nodes []*state.Node, do func(context.Context, *state.Node) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, n := range nodes {
		name := n.Name()
		group.Go(func() error {
			if err := do(ctx, n); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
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

func on(n *state.Node, do func(context.Context, *state.Node) error) phase {
	return func(ctx context.Context) error { return do(ctx, n) }
}

func when(condition bool, do phase) phase {
	if condition {
		return do
	}
	return func(context.Context) error { return nil }
}

func unlessGone(err error) error {
	if errors.Is(err, observe.ErrGone) {
		return nil
	}
	return err
}
