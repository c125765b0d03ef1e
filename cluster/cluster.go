// Package cluster runs a Talos Kubernetes cluster on Proxmox VE from its file.
//
// Use it to create, change, inspect and destroy a whole cluster. [Cluster.Plan]
// compares the file with what exists and changes nothing; [Cluster.Apply]
// carries a plan out. There is no state file: Proxmox, Talos and Kubernetes
// are the state, and every step is safe to repeat, so the way to recover from
// any failure is to plan and apply again.
//
// The image factory, chart repositories and DigitalOcean are reached through
// [net/http.DefaultTransport], and so through the proxy that it is set to use.
//
// For the CSI driver on a cluster that something else made, see cluster/existing.
package cluster

import (
	"github.com/libdns/libdns"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/internal/mask"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/nodeops"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/chart"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// DNSProvider is a DNS service. Nearly every libdns provider is one.
type DNSProvider interface {
	libdns.RecordGetter
	libdns.RecordAppender
	libdns.RecordSetter
	libdns.RecordDeleter
}

// Options holds what a cluster needs beyond its file. The zero value works.
type Options struct {
	// Lookup finds the files and environment variables that the file names.
	Lookup spec.Lookup
	// ChartCache is a directory that keeps downloaded charts between runs.
	ChartCache string
	// DNS keeps the endpoint's records, in place of the provider in the file.
	DNS DNSProvider
	// Proxmox adjusts the API client, for example with [proxmox.WithTrace].
	Proxmox []proxmox.Option
	// EraseDisks names the nodes whose extra disks and local volumes a plan may
	// erase. [Cluster.PlanReplace] and [Cluster.PlanDestroy] need it only for the data
	// disks that a node was adopted with.
	EraseDisks []string
	// PlanOnly lets a token that can only read make the whole plan: what it lacks
	// is listed in [Plan.Rights], and is no error. Apply then refuses to run.
	PlanOnly bool
	// Commands writes the commands that plans and errors suggest.
	Commands cmdline.Builder
	// OnEvent hears what happens to each node and add-on.
	OnEvent progress.Func
}

// Cluster is a cluster file, ready to act on. It holds no connection and no
// observed state, and is safe for concurrent use.
type Cluster struct {
	file    *spec.Resolved
	opts    Options
	addons  addons.Set
	charts  *chart.Loader
	factory *talos.Factory
	onEvent progress.Func
	waits   nodeops.Waits
	// mask has the secrets of the inputs, once they are pinned.
	mask mask.Mask
}

// New checks a file, and lists all that is wrong with it in a [*spec.Error].
// It contacts nothing.
func New(file *spec.Cluster, opts Options) (*Cluster, error) {
	resolved, err := file.Resolve()
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		file:    resolved,
		opts:    opts,
		charts:  &chart.Loader{CacheDir: opts.ChartCache},
		onEvent: opts.OnEvent.Serialized(),
		waits:   nodeops.DefaultWaits,
	}
	found := state.Findings{Locate: resolved.Problem}
	for _, n := range resolved.Nodes {
		field := n.VersionField
		if n.Talos.Version == resolved.Talos.Version {
			field = "spec.kubernetes.version"
		}
		if err := talos.CheckVersions(n.Talos.Version.String(), resolved.Kubernetes.Version.String()); err != nil {
			found.Refuse(field, "%v", err)
		}
	}
	if c.factory, err = talos.NewFactory(resolved.Talos.FactoryURL); err != nil {
		found.Refuse("spec.talos.factoryURL", "%v", err)
	}
	c.addons, err = addons.ForCluster(resolved, addons.Options{Lookup: opts.Lookup})
	found.Add(err)
	if err := found.Err(); err != nil {
		return nil, err
	}
	return c, nil
}

// pinned returns a copy of c that sees no later edit to the files and variables
// that its file names. A plan and its Apply share one.
func (c *Cluster) pinned() *Cluster {
	pinned := *c
	pinned.opts.Lookup = c.opts.Lookup.Once()
	pinned.charts = &chart.Loader{CacheDir: c.opts.ChartCache}
	pinned.mask = nodeconfig.ReadInputs(c.file, pinned.opts.Lookup)
	return &pinned
}

// Name returns the cluster's name.
func (c *Cluster) Name() string { return c.file.Name }
