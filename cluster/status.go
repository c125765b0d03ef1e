package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/services"
	"github.com/kubepve/kubepve/cluster/internal/state"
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
	// Maintenance lists the drained hosts, whose nodes being off is no problem.
	Maintenance []string `json:"maintenance,omitempty"`
	// Evacuated lists the hosts that get no new VM.
	Evacuated []string `json:"evacuated,omitempty"`
	// Stopped is set for a cluster that was switched off.
	Stopped bool `json:"stopped,omitempty"`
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
	// Maintenance is the drained host for which the node is off, and Stopped is set if the cluster is.
	Maintenance string `json:"maintenance,omitempty"`
	Stopped     bool   `json:"stopped,omitempty"`
	// Problem says why the node is not ready, and what else is wrong with it.
	Problem string `json:"problem,omitempty"`
}

// Status reads the cluster. One that is unhealthy, or not there, is no error.
func (c *Cluster) Status(ctx context.Context) (*Status, error) {
	s, err := c.look(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	o := s.seen
	status := &Status{Cluster: c.file.Name, ID: s.Want.ID, Endpoint: c.file.Kubernetes.Endpoint.URL(), Nodes: make([]NodeStatus, len(o.Nodes)), Warnings: o.Found.Warnings}
	err = observe.Each(ctx, o.Nodes, func(ctx context.Context, n *state.Node) error {
		status.Nodes[slices.Index(o.Nodes, n)] = s.nodeStatus(ctx, o, n)
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	if s.Want.Secrets != nil {
		status.checkExpiry(s.Want.Secrets.Expiries(), time.Now())
	}
	if o.KubeErr != nil {
		status.Problems = append(status.Problems, o.KubeErr.Error())
	} else {
		if status.Addons, err = s.addonStatus(ctx); err != nil {
			status.Problems = append(status.Problems, fmt.Sprint("reading the add-ons: ", err))
		}
		status.Problems = append(status.Problems, s.systemProblems(ctx)...)
		if err := s.CheckVIP(ctx); err != nil {
			status.Problems = append(status.Problems, err.Error())
		}
	}
	status.Problems = append(status.Problems, clusterProblems(o)...)
	status.noteMaintenance(o, c.opts.Commands)
	status.Healthy = len(status.Problems) == 0 &&
		!slices.ContainsFunc(status.Nodes, func(n NodeStatus) bool { return n.Problem != "" }) &&
		!slices.ContainsFunc(status.Addons, func(a addons.Status) bool { return !a.Ready })
	return status, nil
}

func (c *session) nodeStatus(ctx context.Context, o *state.Cluster, n *state.Node) NodeStatus {
	s := NodeStatus{
		Name: n.Name(), Pool: n.ID.Pool, Role: spec.Worker, Host: n.Host, Address: n.Address,
		Talos: n.Talos.Image.Version, EtcdMember: state.MemberOf(o.Members, n) != nil,
	}
	if n.ControlPlane() {
		s.Role = spec.ControlPlane
	}
	if static := state.StaticAddresses(n); !s.Address.IsValid() && len(static) > 0 {
		s.Address = static[0]
	}
	if n.Kube != nil {
		s.Kubernetes, s.Cordoned = n.Kube.Status.NodeInfo.KubeletVersion, n.Kube.Spec.Unschedulable
	}
	if n.Exists() {
		s.VMID = n.VMID()
	}
	if n.Running {
		s.Addresses, _ = c.Addresses(ctx, n)
	}
	if n.KeptOff() {
		return s.keptOff(n)
	}
	problems := nodeProblems(o, n)
	err := whyNotReady(o, n)
	if s.Ready = err == nil; !s.Ready {
		problems = slices.Insert(problems, 0, err.Error())
	} else if n.ControlPlane() {
		problems = append(problems, c.controlPlaneProblems(ctx, n)...)
	}
	s.Problem = strings.Join(problems, "; ")
	return s
}

func (c *session) addonStatus(ctx context.Context) ([]addons.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*observe.AskTimeout)
	defer cancel()
	return services.Status(ctx, c.cluster.serviceClients(c.Clients, true), c.Want.Addons)
}
