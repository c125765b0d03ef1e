// Package connect turns flags and the environment into clients for Proxmox
// and Kubernetes.
package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubepve/kubepve/cluster/spec"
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
	// insecureFlag is nil without flags.
	insecureFlag *pflag.Flag
	region       string
}

// AddProxmoxFlags adds the --proxmox-* flags.
func AddProxmoxFlags(cmd *cobra.Command) *Proxmox {
	p := &Proxmox{}
	flags := pflag.NewFlagSet("proxmox", pflag.ContinueOnError)
	flags.StringSliceVar(&p.endpoints, "proxmox-endpoint", nil, "the Proxmox API's `URL`; repeat it for more hosts (default $"+envEndpoint+")")
	flags.StringVar(&p.tokenFile, "proxmox-token-file", "", "a `FILE` that holds user@realm!name=secret (default: the token in $"+envToken+")")
	flags.StringVar(&p.caFile, "proxmox-ca", "", "a PEM `FILE` with the authority of the API's certificate (default $"+envCA+")")
	flags.BoolVar(&p.insecure, "proxmox-insecure", false, "do not check the API's certificate (default $"+envInsecure+")")
	p.insecureFlag = flags.Lookup("proxmox-insecure")
	Add(cmd, flags)
	return p
}

// AddRegionFlag adds --region, which [Proxmox.ClientOrDriver] follows.
func (p *Proxmox) AddRegionFlag(cmd *cobra.Command) {
	flags := pflag.NewFlagSet("region", pflag.ContinueOnError)
	flags.StringVar(&p.region, "region", "", "the `NAME` of the driver's Proxmox cluster to use, if it has several")
	Add(cmd, flags)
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
	case conn.CAFile != "" || conn.Insecure && !p.mustVerify():
	case sh.Getenv(envCA) != "" || p.mustVerify():
		conn.CAFile, conn.Insecure = absolute(sh.Getenv(envCA)), false
	default:
		var err error
		if conn.Insecure, err = strconv.ParseBool(cmp.Or(sh.Getenv(envInsecure), "false")); err != nil {
			return fmt.Errorf("%s is %q: set it to true or false", envInsecure, sh.Getenv(envInsecure))
		}
	}
	return nil
}

// mustVerify reports --proxmox-insecure=false.
func (p *Proxmox) mustVerify() bool {
	return p.insecureFlag != nil && p.insecureFlag.Changed && !p.insecure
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
	// An interrupt reaches sops through the terminal.
	lookup := spec.Lookup{Env: sh.LookupEnv, SOPS: spec.SOPSProgram(context.Background())}
	text, err := conn.Token.Resolve(lookup)
	if err != nil {
		return nil, err
	}
	token, err := proxmox.ParseToken(text)
	if err != nil {
		return nil, err
	}
	if conn.CAFile != "" {
		if ca, err = lookup.Read(conn.CAFile); err != nil {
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
