package snapshot

import (
	"context"
	"fmt"
	"io"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/restconfig"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/host"
)

// Connection is a [Client] that owns its connections. Close it after use.
type Connection struct {
	*Client
	ssh io.Closer
}

// Connect returns a client for a Kubernetes cluster. It reaches Proxmox with
// the CSI driver's own URL, token and CA, and the hosts as the ssh options say.
// If the driver has several regions, choose one with [WithRegion]. To use
// another token, call [New].
func Connect(ctx context.Context, config *rest.Config, ssh []host.Option, opts ...Option) (*Connection, error) {
	var chosen Client
	for _, opt := range opts {
		opt(&chosen)
	}
	kube, err := kubernetes.NewForConfig(restconfig.ForLibrary(config))
	if err != nil {
		return nil, err
	}
	driver, err := csi.Find(ctx, kube)
	if err != nil {
		return nil, err
	}
	own, err := driver.Config.Choose(chosen.region)
	if err != nil {
		return nil, err
	}
	token, err := proxmox.ParseToken(own.RevealToken())
	if err != nil {
		return nil, fmt.Errorf("the CSI driver has no API token for region %s: %w", own.Region, err)
	}
	var trust []proxmox.Option
	if own.Insecure {
		trust = append(trust, proxmox.WithInsecure())
	} else if len(driver.CA) > 0 {
		trust = append(trust, proxmox.WithCA(driver.CA))
	}
	pve, err := proxmox.New([]string{own.URL}, token, trust...)
	if err != nil {
		return nil, err
	}
	hosts, err := host.New(ssh...)
	if err != nil {
		return nil, err
	}
	client, err := New(config, pve, hosts, append([]Option{WithRegion(own.Region)}, opts...)...)
	if err != nil {
		return nil, err
	}
	return &Connection{Client: client, ssh: hosts}, nil
}

// Close ends the connections to Proxmox and its hosts.
func (c *Connection) Close() error {
	c.proxmox.Close()
	return c.ssh.Close()
}
