// Package connect turns flags and the environment into clients for Proxmox
// and Kubernetes.
package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/proxmox"
)

// The first three are the Terraform provider's.
const (
	envEndpoint = "PROXMOX_VE_ENDPOINT"
	envToken    = "PROXMOX_VE_API_TOKEN"
	envInsecure = "PROXMOX_VE_INSECURE"
	envCA       = "KUBEPVE_PROXMOX_CA"
)

// Proxmox holds the flags that say how to reach Proxmox. None takes the token
// itself, since a command line is there for every user of a machine to read.
type Proxmox struct {
	endpoints []string
	tokenFile string
	caFile    string
	insecure  bool
}

// AddProxmoxFlags adds the --proxmox-* flags.
func AddProxmoxFlags(cmd *cobra.Command) *Proxmox {
	p := &Proxmox{}
	flags := cmd.Flags()
	flags.StringSliceVar(&p.endpoints, "proxmox-endpoint", nil, "the Proxmox API's `URL`; repeat it for more hosts (default $"+envEndpoint+")")
	flags.StringVar(&p.tokenFile, "proxmox-token-file", "", "a `FILE` that holds user@realm!name=secret (default: the token in $"+envToken+")")
	flags.StringVar(&p.caFile, "proxmox-ca", "", "a PEM `FILE` with the authority of the API's certificate (default $"+envCA+")")
	flags.BoolVar(&p.insecure, "proxmox-insecure", false, "do not check the API's certificate (default $"+envInsecure+")")
	return p
}

// Complete lays the flags over a file's connection, and the environment under it.
func (p *Proxmox) Complete(sh *shell.Shell, conn *spec.Connection) error {
	if len(p.endpoints) > 0 {
		conn.Endpoints = p.endpoints
	} else if fromEnv := sh.Getenv(envEndpoint); len(conn.Endpoints) == 0 && fromEnv != "" {
		conn.Endpoints = strings.Split(fromEnv, ",")
	}

	if p.tokenFile != "" {
		conn.Token = spec.SecretSource{File: absolute(p.tokenFile)}
	} else if conn.Token.IsZero() && sh.Getenv(envToken) != "" {
		conn.Token = spec.SecretSource{Env: envToken}
	}

	// Trust comes whole from one place, so the environment cannot weaken what a file says.
	switch {
	case p.caFile != "" && p.insecure:
		return errors.New("--proxmox-ca and --proxmox-insecure exclude each other")
	case p.caFile != "" || p.insecure:
		conn.CAFile, conn.Insecure = absolute(p.caFile), p.insecure
	case conn.CAFile != "" || conn.Insecure:
	case sh.Getenv(envCA) != "":
		conn.CAFile = absolute(sh.Getenv(envCA))
	default:
		var err error
		if conn.Insecure, err = strconv.ParseBool(cmp.Or(sh.Getenv(envInsecure), "false")); err != nil {
			return fmt.Errorf("%s is %q: set it to true or false", envInsecure, sh.Getenv(envInsecure))
		}
	}
	return nil
}

// absolute keeps a path from being taken as relative to the cluster file.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil && path != "" {
		return abs
	}
	return path
}

// Client returns a client from the flags and the environment.
func (p *Proxmox) Client(sh *shell.Shell) (*proxmox.Client, error) {
	var conn spec.Connection
	if err := p.Complete(sh, &conn); err != nil {
		return nil, err
	}
	return newClient(sh, conn, nil)
}

// ClientOrDriver is like Client, but takes what the user left out from the CSI
// driver's config. The region is empty unless that config was read.
func (p *Proxmox) ClientOrDriver(ctx context.Context, sh *shell.Shell, kube kubernetes.Interface) (client *proxmox.Client, region string, err error) {
	var conn spec.Connection
	if err := p.Complete(sh, &conn); err != nil {
		return nil, "", err
	}
	complete := len(conn.Endpoints) > 0 && !conn.Token.IsZero()
	driver, own, err := findDriver(ctx, kube, conn.Endpoints)
	switch {
	case complete:
		client, err = newClient(sh, conn, nil)
		return client, own.Region, err
	case err != nil:
		return nil, "", fmt.Errorf("%s and %s are not both set, and the CSI driver's config cannot stand in: %w", envEndpoint, envToken, err)
	}
	if conn.Token.IsZero() {
		if own.RevealToken() == "" {
			return nil, "", fmt.Errorf("the CSI driver logs in with a password, so set %s to an API token", envToken)
		}
		conn.Token = spec.Literal(own.RevealToken())
	}
	if len(conn.Endpoints) == 0 {
		conn.Endpoints = []string{own.URL}
	}
	var ca []byte
	if conn.CAFile == "" && !conn.Insecure {
		ca, conn.Insecure = driver.CA, own.Insecure
	}
	client, err = newClient(sh, conn, ca)
	return client, own.Region, err
}

// findDriver returns the driver's entry for the endpoints, or its only entry.
func findDriver(ctx context.Context, kube kubernetes.Interface, endpoints []string) (*csi.Installation, csi.Connection, error) {
	driver, err := csi.Find(ctx, kube)
	if err != nil {
		return nil, csi.Connection{}, err
	}
	if len(driver.Config.Clusters) == 1 {
		return driver, driver.Config.Clusters[0], nil
	}
	for _, own := range driver.Config.Clusters {
		ownURL, _ := proxmox.NormalizeURL(own.URL)
		for _, endpoint := range endpoints {
			if url, err := proxmox.NormalizeURL(endpoint); err == nil && url == ownURL {
				return driver, own, nil
			}
		}
	}
	return nil, csi.Connection{}, fmt.Errorf("it has %d regions: choose one by giving its URL with --proxmox-endpoint", len(driver.Config.Clusters))
}

func newClient(sh *shell.Shell, conn spec.Connection, ca []byte) (*proxmox.Client, error) {
	var missing []error
	if len(conn.Endpoints) == 0 {
		missing = append(missing, fmt.Errorf("there is no Proxmox URL: set %s or --proxmox-endpoint", envEndpoint))
	}
	if conn.Token.IsZero() {
		missing = append(missing, fmt.Errorf("there is no Proxmox API token: set %s or --proxmox-token-file", envToken))
	}
	if len(missing) > 0 {
		return nil, errors.Join(missing...)
	}
	text, err := conn.Token.Resolve(spec.Lookup{Env: sh.LookupEnv})
	if err != nil {
		return nil, err
	}
	token, err := proxmox.ParseToken(text)
	if err != nil {
		return nil, err
	}
	if conn.CAFile != "" {
		if ca, err = os.ReadFile(conn.CAFile); err != nil {
			return nil, fmt.Errorf("reading Proxmox's authority: %w", err)
		}
	}
	opts := ProxmoxOptions(sh)
	if conn.Insecure {
		opts = append(opts, proxmox.WithInsecure())
	} else if len(ca) > 0 {
		opts = append(opts, proxmox.WithCA(ca))
	}
	return proxmox.New(conn.Endpoints, token, opts...)
}

// ProxmoxOptions returns the client options that the global flags ask for.
func ProxmoxOptions(sh *shell.Shell) []proxmox.Option {
	if !sh.Verbose {
		return nil
	}
	return []proxmox.Option{proxmox.WithTrace(func(t proxmox.Trace) { sh.Trace("proxmox: %s", t) })}
}
