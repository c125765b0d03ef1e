package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/internal/services"
	"github.com/kubepve/kubepve/cluster/spec"
)

// Status is how a cluster stands.
type Status struct {
	Cluster string `json:"cluster"`
	// ID comes from the cluster's secrets, and marks what is its own in Proxmox and DNS.
	ID       string `json:"id,omitempty"`
	Endpoint string `json:"endpoint"`
	// Healthy is set when no node or add-on has a problem, and there are no Problems.
	Healthy  bool            `json:"healthy"`
	Nodes    []NodeStatus    `json:"nodes"`
	Addons   []addons.Status `json:"addons,omitempty"`
	Problems []string        `json:"problems,omitempty"`
	Warnings []string        `json:"warnings,omitempty"`
}

// NodeStatus is how one node stands. What could not be read is left empty.
type NodeStatus struct {
	Name       string     `json:"name"`
	Pool       string     `json:"pool"`
	Role       spec.Role  `json:"role"`
	Host       string     `json:"host,omitempty"`
	VMID       int        `json:"vmid,omitempty"`
	Address    netip.Addr `json:"address,omitzero"`
	Talos      string     `json:"talos,omitempty"`
	Kubernetes string     `json:"kubernetes,omitempty"`
	EtcdMember bool       `json:"etcdMember,omitempty"`
	// Addresses are all that the guest agent reports on the first NIC, of both families.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	Ready     bool         `json:"ready"`
	// Cordoned means that the Node takes no new pods. It may be Ready all the same.
	Cordoned bool `json:"cordoned,omitempty"`
	// Problem says why the node is not ready, and what else is wrong with it.
	Problem string `json:"problem,omitempty"`
}

// look observes a cluster for a call that needs no plan.
func (c *Cluster) look(ctx context.Context) (*clients, *observation, error) {
	clients, err := c.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	found := findings{locate: c.file.Problem}
	o, err := clients.observe(ctx, &found)
	if err = errors.Join(err, found.err()); err != nil {
		clients.close()
		return nil, nil, err
	}
	o.remarks = found.warnings
	return clients, o, nil
}

// Status reads the cluster. One that is unhealthy, or not there, is no error.
func (c *Cluster) Status(ctx context.Context) (*Status, error) {
	clients, o, err := c.look(ctx)
	if err != nil {
		return nil, err
	}
	defer clients.close()
	status := &Status{Cluster: c.file.Name, ID: clients.clusterID, Endpoint: c.file.Kubernetes.Endpoint.URL(), Nodes: make([]NodeStatus, len(o.nodes)), Warnings: o.remarks}
	err = each(ctx, o.nodes, func(ctx context.Context, n *node) error {
		status.Nodes[slices.Index(o.nodes, n)] = clients.nodeStatus(ctx, o, n)
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	if clients.secrets != nil {
		status.checkExpiry(clients.secrets.Expiries(), time.Now())
	}
	if o.kubeErr != nil {
		status.Problems = append(status.Problems, o.kubeErr.Error())
	} else {
		if status.Addons, err = clients.addonStatus(ctx); err != nil {
			status.Problems = append(status.Problems, fmt.Sprint("reading the add-ons: ", err))
		}
		status.Problems = append(status.Problems, clients.systemProblems(ctx)...)
		if err := clients.checkVIP(ctx); err != nil {
			status.Problems = append(status.Problems, err.Error())
		}
	}
	status.Problems = append(status.Problems, o.clusterProblems()...)
	status.Healthy = len(status.Problems) == 0 &&
		!slices.ContainsFunc(status.Nodes, func(n NodeStatus) bool { return n.Problem != "" }) &&
		!slices.ContainsFunc(status.Addons, func(a addons.Status) bool { return !a.Ready })
	return status, nil
}

func (c *clients) nodeStatus(ctx context.Context, o *observation, n *node) NodeStatus {
	s := NodeStatus{
		Name: n.name(), Pool: n.id.pool, Role: spec.Worker, Host: n.host, Address: n.address,
		Talos: n.talos.Image.Version, EtcdMember: memberOf(o.members, n) != nil,
	}
	if n.controlPlane() {
		s.Role = spec.ControlPlane
	}
	if static := staticAddresses(n); !s.Address.IsValid() && len(static) > 0 {
		s.Address = static[0]
	}
	if n.kube != nil {
		s.Kubernetes, s.Cordoned = n.kube.Status.NodeInfo.KubeletVersion, n.kube.Spec.Unschedulable
	}
	if n.exists() {
		s.VMID = n.vmid()
	}
	if n.running {
		s.Addresses, _ = c.addresses(ctx, n)
	}
	problems := o.nodeProblems(n)
	err := o.whyNotReady(n)
	if s.Ready = err == nil; !s.Ready {
		problems = slices.Insert(problems, 0, err.Error())
	} else if n.controlPlane() {
		problems = append(problems, c.controlPlaneProblems(ctx, n)...)
	}
	s.Problem = strings.Join(problems, "; ")
	return s
}

func (c *clients) addonStatus(ctx context.Context) ([]addons.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*askTimeout)
	defer cancel()
	return services.Status(ctx, c.services(true), c.addons)
}
