package audit

import (
	"context"
	"errors"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/restconfig"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot"
)

// Client looks at one Kubernetes cluster on one Proxmox cluster. It is safe for
// concurrent use.
type Client struct {
	config    *rest.Config
	kube      kubernetes.Interface
	proxmox   *proxmox.Client
	commands  cmdline.Builder
	region    string
	snapshots Snapshots
	backups   Backups
}

// Snapshots reads what only the hosts themselves know. A [*snapshot.Client] is one.
type Snapshots interface {
	List(context.Context, snapshot.Selection) ([]snapshot.Snapshot, error)
	Pools(context.Context, snapshot.Selection) ([]snapshot.Pool, error)
}

// Backups lists a repository's backups. Every [snapshot.Archive] does.
type Backups interface {
	Backups(context.Context) ([]snapshot.Backup, error)
}

// Option changes how a [Client] works.
type Option func(*Client)

// WithRegion gives the driver's name for the Proxmox cluster. It is needed only
// if the Kubernetes cluster spans several regions; the others are not checked.
func WithRegion(region string) Option { return func(c *Client) { c.region = region } }

// WithSnapshots lets the client see snapshots, which Proxmox's API does not show.
func WithSnapshots(s Snapshots) Option { return func(c *Client) { c.snapshots = s } }

// WithBackups lets the client see backups. Without it, only their CronJobs are judged.
func WithBackups(b Backups) Option { return func(c *Client) { c.backups = b } }

// WithCommands has the commands that the client suggests reach its cluster.
func WithCommands(b cmdline.Builder) Option { return func(c *Client) { c.commands = b } }

// New returns a client, and connects to nothing yet. The driver's own Proxmox
// token is enough for all but a few checks, which also need Sys.Audit on /.
func New(kube *rest.Config, pve *proxmox.Client, opts ...Option) (*Client, error) {
	if kube == nil || pve == nil {
		return nil, errors.New("an audit needs both Kubernetes and Proxmox")
	}
	c := &Client{config: restconfig.ForLibrary(kube), proxmox: pve}
	for _, opt := range opts {
		opt(c)
	}
	var err error
	c.kube, err = kubernetes.NewForConfig(c.config)
	return c, err
}
