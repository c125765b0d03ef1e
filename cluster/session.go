package cluster

import (
	"context"
	"slices"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/pve"
	"github.com/kubepve/kubepve/cluster/internal/services"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// session is the connections of one call, and what it has observed.
type session struct {
	*observe.Clients
	cluster *Cluster
	seen    *state.Cluster
	// newSecrets is set when the secrets are stand-ins for those that Apply will make.
	newSecrets bool
	// services has the tasks of seen.Services.
	services []services.Task
}

// desired returns what the file asks for, as yet without secrets.
func (c *Cluster) desired(ctx context.Context) *desired.Cluster {
	return &desired.Cluster{
		File: c.file, Addons: c.addons, Lookup: c.opts.Lookup, Commands: c.opts.Commands, Factory: c.factory,
		Manifests: sync.OnceValues(func() ([]talos.Manifest, error) {
			rendered, err := c.charts.Inline(ctx, c.addons, c.file.Kubernetes.Version.String())
			manifests := make([]talos.Manifest, len(rendered))
			for i, manifest := range rendered {
				manifests[i] = talos.Manifest(manifest)
			}
			return manifests, err
		}),
	}
}

// connect returns clients for the cluster with an ID, or else for that of the secrets file.
func (c *Cluster) connect(ctx context.Context, id string, opts ...proxmox.Option) (*observe.Clients, error) {
	client, err := pve.Connect(c.file.Proxmox.Connection, c.opts.Lookup, c.file.Problem, append(opts, c.opts.Proxmox...)...)
	if err != nil {
		return nil, err
	}
	want := c.desired(ctx)
	want.ID = id
	return &observe.Clients{File: c.file, Want: want, PVE: client, DNSProvider: c.opts.DNS, FindSecrets: c.findSecrets, PlanOnly: c.opts.PlanOnly}, nil
}

// observe connects and reads the cluster. The caller closes the session.
func (c *Cluster) observe(ctx context.Context, id string) (*session, error) {
	clients, err := c.connect(ctx, id)
	if err != nil {
		return nil, err
	}
	seen, err := clients.Observe(ctx)
	if err != nil {
		clients.Close()
		return nil, err
	}
	return &session{Clients: clients, cluster: c, seen: seen}, nil
}

// look is like observe, for a call that needs a true picture and no plan.
func (c *Cluster) look(ctx context.Context) (*session, error) {
	s, err := c.observe(ctx, "")
	if err == nil && s.seen.Found.Err() != nil {
		s.Close()
		return nil, s.seen.Found.Err()
	}
	return s, err
}

// ensureSecrets gives a new cluster stand-ins for its secrets, so that its
// machine configs can be checked before anything is created.
func (s *session) ensureSecrets() error {
	if s.newSecrets = s.Want.Secrets == nil; !s.newSecrets {
		return nil
	}
	secrets, err := throwawaySecrets()
	if err != nil {
		return err
	}
	return s.UseSecrets(secrets)
}

func (c *Cluster) serviceClients(clients *observe.Clients, kubeUp bool) services.Clients {
	s := services.Clients{Proxmox: clients.PVE, ClusterID: clients.Want.ID, Charts: c.charts, Commands: c.opts.Commands, OnEvent: c.onEvent}
	if kubeUp {
		s.Kube = rest.CopyConfig(clients.Kube.Config)
	}
	return s
}

// planServices plans the tokens, add-ons and fence, unless Kubernetes should answer and does not.
func (s *session) planServices(ctx context.Context) error {
	seen := s.seen
	if seen.KubeErr != nil && slices.ContainsFunc(seen.Nodes, func(n *state.Node) bool { return n.At(marker.Joined) }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.File.Timeouts.Ready.Std())
	defer cancel()
	manifests, err := nodeconfig.Manifests(s.File, s.Want.Lookup)
	if err != nil {
		return err
	}
	file, err := services.ForCluster(s.File, s.Want.Addons, manifests, s.Want.Lookup)
	if err != nil {
		return err
	}
	clients := s.cluster.serviceClients(s.Clients, seen.KubeErr == nil)
	if s.newSecrets {
		clients.ClusterID = ""
	}
	site := services.Site{TokenID: seen.TokenID, Major: seen.Version.Major, Permissions: seen.Permissions, Storages: seen.Storages, Guests: seen.All, PlanOnly: seen.PlanOnly}
	for _, h := range seen.Hosts {
		site.Hosts = append(site.Hosts, h.Host)
	}
	observed, err := services.Observe(ctx, clients, file, site)
	if err != nil {
		return err
	}
	planned, err := services.Plan(file, observed)
	if err != nil {
		return err
	}
	s.services = slices.Concat(planned.Tokens, planned.Addons)
	seen.Services = state.Services{Tokens: services.Steps(planned.Tokens), Addons: services.Steps(planned.Addons), Rights: planned.Rights}
	seen.Found.Warnings = lists.AppendNew(seen.Found.Warnings, planned.Warnings...)
	return nil
}

// planRevoke plans to delete all of the cluster's tokens.
func (s *session) planRevoke(ctx context.Context) error {
	file, err := services.ForCluster(s.File, s.Want.Addons, nil, s.Want.Lookup)
	if err == nil {
		s.services, err = services.PlanRevoke(ctx, s.cluster.serviceClients(s.Clients, false), file)
	}
	s.seen.Services.Tokens = services.Steps(s.services)
	return err
}
