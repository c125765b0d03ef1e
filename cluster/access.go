package cluster

import (
	"context"
	"fmt"

	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/talos"
)

// Kubeconfig returns an administrator's kubeconfig that is good for a year. It
// is made from the cluster's secrets, and contacts nothing.
func (c *Cluster) Kubeconfig() ([]byte, error) {
	secrets, err := c.requireSecrets()
	if err != nil {
		return nil, err
	}
	return (&desired.Cluster{File: c.file}).Kubeconfig(secrets)
}

// Talosconfig returns an administrator's talosconfig that is good for a year.
// Its endpoints are the control planes, and its default node is the first.
// Proxmox is asked for their addresses unless the file has them.
func (c *Cluster) Talosconfig(ctx context.Context) ([]byte, error) {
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
	return secrets.Talosconfig(talos.TalosconfigOptions{Cluster: c.file.Name, Endpoints: endpoints, Nodes: endpoints[:1]})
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
