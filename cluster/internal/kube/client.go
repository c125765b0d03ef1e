// Package kube is what the cluster package does through the Kubernetes API:
// reaching it through any control plane, the Lease, Nodes, and draining.
package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/connrotation"
)

const dialTimeout = 3 * time.Second

// Client reaches the API through whichever control plane answers. The
// cluster's endpoint would not do: a virtual IP, a load balancer and DNS all
// lag behind the very reboots that apply makes.
type Client struct {
	kubernetes.Interface
	// Config goes by the same route, for other clients.
	Config *rest.Config

	conns *connrotation.Dialer

	mu      sync.Mutex
	servers []string
}

// New returns a client for a kubeconfig, with nowhere to go until Use is called.
func New(kubeconfig []byte) (*Client, error) {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("reading the generated kubeconfig: %w", err)
	}
	return connect(config)
}

func connect(config *rest.Config) (c *Client, err error) {
	c = &Client{Config: config}
	c.conns = connrotation.NewDialer(c.dial)
	config.Dial = c.conns.DialContext
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	config.QPS = -1 // the server's fairness rules do better than a fixed rate
	config.WarningHandler = rest.NoWarnings{}
	config.UserAgent = "kubepve"
	c.Interface, err = kubernetes.NewForConfig(config)
	return c, err
}

// Use sets the API servers, as host:port. Connections are dropped when one
// goes, since a connection to a machine that was switched off hangs.
func (c *Client) Use(servers []string) {
	c.mu.Lock()
	dropped := slices.ContainsFunc(c.servers, func(s string) bool { return !slices.Contains(servers, s) })
	c.servers = slices.Clone(servers)
	c.mu.Unlock()
	if dropped {
		c.conns.CloseAll()
	}
}

// Close drops all connections.
func (c *Client) Close() { c.conns.CloseAll() }

// Ready returns nil once the API server serves requests.
func (c *Client) Ready(ctx context.Context) error {
	return c.CoreV1().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
}

// ReadyAt is like Ready, for the server at one host:port. The certificate shows
// that it is this cluster's.
func (c *Client) ReadyAt(ctx context.Context, server string) error {
	direct, err := connect(rest.CopyConfig(c.Config))
	if err != nil {
		return err
	}
	defer direct.Close()
	direct.Use([]string{server})
	return direct.Ready(ctx)
}

func (c *Client) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	c.mu.Lock()
	servers := slices.Clone(c.servers)
	c.mu.Unlock()
	if len(servers) == 0 {
		return nil, errors.New("no control plane answers")
	}
	dialer := net.Dialer{Timeout: dialTimeout}
	var failures []error
	for _, server := range servers {
		conn, err := dialer.DialContext(ctx, network, server)
		if err == nil {
			return conn, nil
		}
		failures = append(failures, err)
	}
	return nil, failures[0]
}
