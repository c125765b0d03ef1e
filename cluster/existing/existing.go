// Package existing gives Proxmox storage to a Kubernetes cluster that something
// else made, from a ProxmoxCSI file.
//
// Use it to install and upgrade the CSI driver on any cluster whose nodes are
// Proxmox VMs. It finds each Node's VM, labels the Nodes, makes the driver's
// token if asked, and installs the driver with its StorageClasses. It creates no
// VM. Every step is safe to repeat: after a failure, plan and apply again.
package existing

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/internal/pve"
	"github.com/kubepve/kubepve/cluster/internal/services"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/chart"
	"github.com/kubepve/kubepve/internal/restconfig"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
)

// Options holds what is needed beyond the file. The zero value works.
type Options struct {
	// Lookup finds the files and environment variables that the file names.
	Lookup spec.Lookup
	// ChartCache is a directory that keeps downloaded charts between runs.
	ChartCache string
	// Proxmox adjusts the API client, for example with [proxmox.WithTrace].
	Proxmox []proxmox.Option
	// PlanOnly lets a token that can only read make the whole plan: what it lacks
	// is listed in [Plan.Rights], and is no error. Apply then refuses to run.
	PlanOnly bool
	// Commands writes the commands that plans and errors suggest.
	Commands cmdline.Builder
	// OnEvent hears what happens to each node and to the driver.
	OnEvent progress.Func
}

// Cluster is a ProxmoxCSI file and the cluster that it is for. It holds no
// observed state, and is safe for concurrent use.
type Cluster struct {
	file   *spec.ResolvedCSI
	addons addons.Set
	config *rest.Config
	opts   Options
}

// New checks a file, and lists all that is wrong with it in a [*spec.Error].
// It contacts nothing.
func New(file *spec.ProxmoxCSI, kube *rest.Config, opts Options) (*Cluster, error) {
	resolved, err := file.Resolve()
	if err != nil {
		return nil, err
	}
	set, err := addons.ForProxmoxCSI(resolved, addons.Options{Lookup: opts.Lookup})
	if err != nil {
		return nil, err
	}
	if kube == nil {
		return nil, errors.New("a ProxmoxCSI file needs the kubeconfig of the cluster that it is for")
	}
	opts.OnEvent = opts.OnEvent.Serialized()
	return &Cluster{file: resolved, addons: set, config: restconfig.ForLibrary(kube), opts: opts}, nil
}

// inputs is what a plan has read of the files and variables that the file names.
// Its Apply reads none of them again.
type inputs struct {
	lookup spec.Lookup
	charts *chart.Loader
}

// clients holds the connections of one call.
type clients struct {
	*Cluster
	inputs
	pve   *proxmox.Client
	major int
	kube  kubernetes.Interface
	// objects labels the Nodes.
	objects  *delivery.Client
	services services.Clients
}

// connect reaches both APIs, and says so if it reaches neither.
func (c *Cluster) connect(ctx context.Context, in inputs) (*clients, error) {
	kube, err := kubernetes.NewForConfig(c.config)
	if err != nil {
		return nil, fmt.Errorf("connecting to Kubernetes: %w", err)
	}
	objects, err := delivery.New(c.config, nil, delivery.Options{Commands: c.opts.Commands})
	if err != nil {
		return nil, err
	}
	client, err := pve.Connect(c.file.Proxmox, in.lookup, c.file.Problem, c.opts.Proxmox...)
	if err != nil {
		return nil, err
	}
	version, proxmoxErr := client.Version(ctx)
	// This namespace lives exactly as long as the cluster does.
	system, kubeErr := kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if kubeErr != nil {
		kubeErr = fmt.Errorf("reaching Kubernetes at %s: %w", c.config.Host, kubeErr)
	}
	if err := errors.Join(proxmoxErr, kubeErr); err != nil {
		client.Close()
		return nil, err
	}
	return &clients{Cluster: c, inputs: in, pve: client, major: version.Major, kube: kube, objects: objects, services: services.Clients{
		Proxmox: client, Kube: c.config, ClusterID: string(system.UID), Charts: in.charts, Commands: c.opts.Commands, OnEvent: c.opts.OnEvent,
	}}, nil
}
