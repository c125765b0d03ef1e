package cluster

import (
	"context"
	"net"
	"strconv"
	"sync"

	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/pve"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// clients holds the connections of one call.
type clients struct {
	*Cluster
	pve *proxmox.Client

	// The rest is set by useSecrets, and is nil while a cluster has no secrets.
	secrets *talos.Secrets
	talos   *talos.Client
	kube    *kube.Client
	// clusterID says which VMs are this cluster's.
	clusterID string

	manifests func() ([]talos.Manifest, error)
}

func (c *Cluster) connect(ctx context.Context) (*clients, error) {
	client, err := pve.Connect(c.file.Proxmox.Connection, c.opts.Lookup, c.file.Problem, c.opts.Proxmox...)
	if err != nil {
		return nil, err
	}
	s := c.offline(ctx)
	s.pve = client
	return s, nil
}

// offline returns clients that can work out configs, but not reach Proxmox.
func (c *Cluster) offline(ctx context.Context) *clients {
	return &clients{Cluster: c, manifests: sync.OnceValues(func() ([]talos.Manifest, error) { return c.inlineAddons(ctx) })}
}

func (c *clients) useSecrets(secrets *talos.Secrets) error {
	kubeconfig, err := c.kubeconfig(secrets)
	if err != nil {
		return err
	}
	if c.kube, err = kube.New(kubeconfig); err != nil {
		return err
	}
	c.secrets, c.clusterID = secrets, secrets.ClusterID()
	c.talos, err = talos.New(secrets)
	return err
}

func (c *clients) close() {
	c.pve.Close()
	if c.kube != nil {
		c.kube.Close()
	}
}

// route sends Kubernetes requests to the control planes that answer, keeping
// clear of one that is about to go down unless it is the only one.
func (c *clients) route(nodes []*node, avoid *node) {
	var healthy, others []string
	for _, n := range controlPlanes(nodes) {
		if n.talos.State != talos.Configured {
			continue
		}
		server := net.JoinHostPort(n.address.String(), strconv.Itoa(c.file.Kubernetes.Endpoint.LocalPort()))
		if n != avoid && n.etcdHealthy() {
			healthy = append(healthy, server)
		} else {
			others = append(others, server)
		}
	}
	if len(healthy) == 0 {
		healthy = others
	}
	c.kube.Use(healthy)
}
