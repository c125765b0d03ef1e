// Package observe reads Proxmox, Talos, Kubernetes and DNS into the values of
// package state. It changes nothing.
package observe

import (
	"context"
	"net"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/dns"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// AskTimeout bounds a question to a part of the cluster that may well be down.
const AskTimeout = 15 * time.Second

// Clients holds the connections of one call.
type Clients struct {
	File *spec.Resolved
	Want *desired.Cluster
	PVE  *proxmox.Client
	// Talos and Kube are nil while the cluster has no secrets.
	Talos *talos.Client
	Kube  *kube.Client
	// DNSProvider, if set, takes the place of the file's.
	DNSProvider dns.Provider
	// FindSecrets returns nil, and no error, if there is no secrets file.
	FindSecrets func() (*talos.Secrets, error)
	// PlanOnly is set if the token need only be able to read.
	PlanOnly bool

	// noAgents is set if the token may not ask guest agents.
	noAgents bool
}

// readers bounds how many nodes or hosts are read at once.
const readers = 16

// Each calls do for all items, a few at a time, and stops at the first error.
func Each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for _, item := range items {
		group.Go(func() error { return do(ctx, item) })
	}
	return group.Wait()
}

// UseSecrets makes the Talos and Kubernetes clients.
func (c *Clients) UseSecrets(secrets *talos.Secrets) error {
	kubeconfig, err := c.Want.Kubeconfig(secrets)
	if err != nil {
		return err
	}
	if c.Kube, err = kube.New(kubeconfig); err != nil {
		return err
	}
	c.Want.Secrets, c.Want.ID = secrets, secrets.ClusterID()
	c.Talos, err = talos.New(secrets)
	return err
}

// Close drops all connections.
func (c *Clients) Close() {
	c.PVE.Close()
	if c.Kube != nil {
		c.Kube.Close()
	}
}

// Route sends Kubernetes requests to the control planes that answer, keeping
// clear of one that is about to go down unless it is the only one.
func (c *Clients) Route(nodes []*state.Node, avoid *state.Node) {
	var healthy, others []string
	for _, n := range state.ControlPlanes(nodes) {
		if n.Talos.State != talos.Configured {
			continue
		}
		server := net.JoinHostPort(n.Address.String(), strconv.Itoa(c.File.Kubernetes.Endpoint.LocalPort()))
		if n != avoid && n.EtcdHealthy() {
			healthy = append(healthy, server)
		} else {
			others = append(others, server)
		}
	}
	if len(healthy) == 0 {
		healthy = others
	}
	c.Kube.Use(healthy)
}
