package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/talos"
)

// Kubeconfig returns an administrator's kubeconfig that is good for a year. It
// is made from the cluster's secrets, and contacts nothing.
func (c *Cluster) Kubeconfig() ([]byte, error) { return c.KubeconfigWith(KubeconfigOptions{}) }

// KubeconfigOptions configures [Cluster.KubeconfigWith].
type KubeconfigOptions struct {
	// Name is what the kubeconfig calls the cluster. The default is its own name.
	Name string
	// Lifetime is a year by default. Kubernetes cannot revoke a certificate.
	Lifetime time.Duration
	// User takes the administrator's place, with only what RBAC gives that name and Groups.
	User   string
	Groups []string
}

// KubeconfigWith is like [Cluster.Kubeconfig], for another user or lifetime.
func (c *Cluster) KubeconfigWith(opts KubeconfigOptions) ([]byte, error) {
	secrets, err := c.requireSecrets()
	if err != nil {
		return nil, err
	}
	return secrets.Kubeconfig(talos.KubeconfigOptions{
		Cluster: cmp.Or(opts.Name, c.file.Name), Server: c.file.Kubernetes.Endpoint.URL(), Lifetime: opts.Lifetime, User: opts.User, Groups: opts.Groups,
	})
}

// Talosconfig returns an administrator's talosconfig that is good for a year.
// Its endpoints are the control planes, and its default node is the first.
// Proxmox is asked for their addresses unless the file has them.
func (c *Cluster) Talosconfig(ctx context.Context) ([]byte, error) {
	return c.TalosconfigWith(ctx, TalosconfigOptions{})
}

// TalosconfigOptions configures [Cluster.TalosconfigWith].
type TalosconfigOptions struct {
	// Name is what the talosconfig calls the cluster. The default is its own name.
	Name string
	// Lifetime is a year by default. Talos cannot revoke a certificate.
	Lifetime time.Duration
	// Roles are some of [talos.Roles]. The default is os:admin.
	Roles []string
}

// TalosconfigWith is like [Cluster.Talosconfig], for other roles or another lifetime.
func (c *Cluster) TalosconfigWith(ctx context.Context, opts TalosconfigOptions) ([]byte, error) {
	secrets, err := c.requireSecrets()
	if err != nil {
		return nil, err
	}
	var endpoints []string
	planes := c.file.ControlPlanes()
	for _, want := range planes {
		if static := state.StaticAddresses(&state.Node{Want: &want}); len(static) > 0 {
			endpoints = append(endpoints, static[0].String())
		}
	}
	if len(endpoints) < len(planes) {
		if endpoints, err = c.findControlPlanes(ctx); err != nil {
			return nil, err
		}
	}
	// One node only, so that a careless "talosctl reboot" cannot stop them all.
	return secrets.Talosconfig(talos.TalosconfigOptions{
		Cluster: cmp.Or(opts.Name, c.file.Name), Endpoints: endpoints, Nodes: endpoints[:1], Lifetime: opts.Lifetime, Roles: opts.Roles,
	})
}

func (c *Cluster) findControlPlanes(ctx context.Context) (addresses []string, err error) {
	s, err := c.look(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	o := s.seen
	for _, n := range state.ControlPlanes(o.Nodes) {
		if n.Address.IsValid() {
			addresses = append(addresses, n.Address.String())
		}
	}
	if len(addresses) == 0 {
		return nil, fmt.Errorf("no control plane of %s answers, so their addresses are not known; see: %s", c.file.Name, c.opts.Commands.Plugin("status"))
	}
	return addresses, nil
}
