package snapshot

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/restconfig"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
	"github.com/kubepve/kubepve/snapshot/internal/workload"
)

// Hosts runs commands on Proxmox hosts by name. A [*host.Connections] is one.
type Hosts interface {
	Host(name string) host.Runner
}

// Client works on the volumes that one Kubernetes cluster has on one Proxmox
// cluster. It is safe for concurrent use.
type Client struct {
	config   *rest.Config
	kube     kubernetes.Interface
	dynamic  dynamic.Interface
	journals journal.Store
	proxmox  *proxmox.Client
	hosts    Hosts
	commands cmdline.Builder
	region   string
	holder   string
	onEvent  progress.Func
	waits    offline.Waits
}

// Option changes how a [Client] works.
type Option func(*Client)

// WithRegion gives the driver's name for the Proxmox cluster. Volumes of other
// regions are refused. It is needed only if the volumes have several regions.
func WithRegion(region string) Option { return func(c *Client) { c.region = region } }

// WithHolder says who is working, as in "ops@laptop", for those who come upon
// an unfinished restore.
func WithHolder(holder string) Option { return func(c *Client) { c.holder = holder } }

// WithOnEvent reports progress and warnings to f. Their subject is a claim, as
// namespace/name, or a storage.
func WithOnEvent(f progress.Func) Option { return func(c *Client) { c.onEvent = f.Serialized() } }

// WithCommands has the commands that the client suggests reach its cluster.
func WithCommands(b cmdline.Builder) Option { return func(c *Client) { c.commands = b } }

// New returns a client, and connects to nothing yet. The Proxmox token needs
// Datastore.Audit on the storages and, to stop pods, VM.Audit on /vms; the
// driver's own token has both.
func New(kube *rest.Config, pve *proxmox.Client, hosts Hosts, opts ...Option) (*Client, error) {
	if kube == nil || pve == nil || hosts == nil {
		return nil, errors.New("a snapshot client needs Kubernetes, Proxmox and the hosts")
	}
	config := restconfig.ForLibrary(kube)
	c := &Client{config: config, proxmox: pve, hosts: hosts, holder: "a program", waits: offline.DefaultWaits}
	var err error
	if c.kube, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	if c.dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	c.journals = journal.NewStore(c.dynamic)
	for _, opt := range opts {
		opt(c)
	}
	return c, nil
}

func (c *Client) workloads(namespace string) workload.Namespace {
	return workload.Namespace{Kube: c.kube, Dynamic: c.dynamic, Name: namespace}
}

// identity returns the ID that tells this cluster's snapshots from those of others, and when the cluster was created.
func (c *Client) identity(ctx context.Context) (id string, born time.Time, err error) {
	namespace, err := c.kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", born, fmt.Errorf("reading the cluster's identity: %w", err)
	}
	return string(namespace.UID), namespace.CreationTimestamp.Time, nil
}
