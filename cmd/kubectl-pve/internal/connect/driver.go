package connect

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/proxmox"
)

// ClientOrDriver is like Client, but takes what the user left out from the CSI
// driver's config. The region is empty if neither that config nor --region names it.
func (p *Proxmox) ClientOrDriver(ctx context.Context, sh *shell.Shell, config *rest.Config) (client *proxmox.Client, region string, err error) {
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, "", err
	}
	driver, findErr := csi.Find(ctx, kube)
	conn, ca, region, err := p.withDriver(sh, driver, findErr)
	if err != nil {
		return nil, "", err
	}
	client, err = newClient(sh, conn, ca)
	return client, region, err
}

// withDriver lays the user's connection over the driver's, which is nil if findErr is not.
func (p *Proxmox) withDriver(sh *shell.Shell, driver *csi.Installation, findErr error) (conn spec.Connection, ca []byte, region string, err error) {
	if err := p.Complete(sh, &conn); err != nil {
		return conn, nil, "", err
	}
	complete := func() bool { return len(conn.Endpoints) > 0 && !conn.Token.IsZero() }
	if findErr != nil {
		if complete() {
			return conn, nil, p.region, nil
		}
		return conn, nil, "", fmt.Errorf("%s and %s are not both set, and the CSI driver's config cannot stand in: %w", envEndpoint, envToken, findErr)
	}

	atEndpoint := regionAt(driver.Config, conn.Endpoints)
	own, err := driver.Config.Choose(cmp.Or(p.region, atEndpoint))
	switch {
	case err != nil && p.region == "" && complete():
		return conn, nil, "", nil // The volumes say which region it is.
	case err != nil:
		return conn, nil, "", fmt.Errorf("%w; choose with --region", err)
	case atEndpoint != "" && atEndpoint != own.Region && len(p.endpoints) > 0:
		return conn, nil, "", fmt.Errorf("--proxmox-endpoint is the driver's URL for region %q, and --region asks for %q", atEndpoint, own.Region)
	case atEndpoint != "" && atEndpoint != own.Region:
		// The environment is that of another Proxmox cluster, whose token must not go to this one.
		conn = spec.Connection{Token: spec.SecretSource{File: absolute(p.tokenFile)}, CAFile: absolute(p.caFile), Insecure: p.insecure}
	case complete():
		return conn, nil, own.Region, nil
	}

	if conn.Token.IsZero() {
		if own.RevealToken() == "" {
			return conn, nil, "", fmt.Errorf("the CSI driver logs in to region %q with a password, so give an API token in %s or --proxmox-token-file", own.Region, envToken)
		}
		conn.Token = spec.Literal(own.RevealToken())
	}
	if len(conn.Endpoints) == 0 {
		conn.Endpoints = []string{own.URL}
	}
	if conn.CAFile == "" && !conn.Insecure {
		ca, conn.Insecure = driver.CA, own.Insecure && !p.mustVerify()
	}
	return conn, ca, own.Region, nil
}

// regionAt returns the region that the driver reaches at one of the endpoints, or "".
func regionAt(config csi.Config, endpoints []string) string {
	for _, own := range config.Clusters {
		ownURL, _ := proxmox.NormalizeURL(own.URL)
		if slices.ContainsFunc(endpoints, func(endpoint string) bool {
			url, err := proxmox.NormalizeURL(endpoint)
			return err == nil && url == ownURL
		}) {
			return own.Region
		}
	}
	return ""
}
