package snapshotcmd

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/snapshot/host"
)

const (
	envSSHConfig = "KUBEPVE_SSH_CONFIG"
	// thisMachine is the value of --local when it is given none.
	thisMachine = "hostname"
)

// HostFlags say how commands reach the Proxmox hosts.
type HostFlags struct {
	login
	config, key, knownHosts, local string
	// Names lists the flags.
	Names []string
}

// login is the part of the flags that a schedule passes on to its runs.
type login struct {
	addresses map[string]string
	user      string
	sudo      bool
}

func (l *login) addFlags(cmd *cobra.Command) { l.define(cmd.Flags()) }

func (l *login) define(flags *pflag.FlagSet) {
	flags.StringToStringVar(&l.addresses, "host", nil, "reach a Proxmox host at another address than its name, as `NAME=[USER@]ADDR[:PORT]`")
	flags.Lookup("host").DefValue = ""
	flags.StringVar(&l.user, "ssh-user", "", "the `USER` on the hosts (default: as ssh would choose)")
	flags.BoolVar(&l.sudo, "sudo", false, "run commands on the hosts through sudo")
}

// AddHostFlags adds --host, --local, --sudo and the --ssh-* flags.
func AddHostFlags(cmd *cobra.Command) *HostFlags {
	h := &HostFlags{}
	flags := pflag.NewFlagSet("hosts", pflag.ContinueOnError)
	h.define(flags)
	h.defineFiles(flags)
	flags.StringVar(&h.local, "local", "", "this machine is the Proxmox host of that `NAME`, so it needs no SSH")
	flags.Lookup("local").NoOptDefVal = thisMachine
	h.Names = connect.Add(cmd, flags)
	return h
}

// AddSSHFlags adds only the flags that an SFTP repository needs.
func AddSSHFlags(cmd *cobra.Command) *HostFlags {
	h := &HostFlags{}
	flags := pflag.NewFlagSet("ssh", pflag.ContinueOnError)
	h.defineFiles(flags)
	h.Names = connect.Add(cmd, flags)
	return h
}

func (h *HostFlags) defineFiles(flags *pflag.FlagSet) {
	flags.StringVar(&h.config, "ssh-config", "", "the SSH config `FILE` (default $"+envSSHConfig+", then your own)")
	flags.StringVar(&h.key, "ssh-key", "", "a private key `FILE` to offer first")
	flags.StringVar(&h.knownHosts, "ssh-known-hosts", "", "the `FILE` of host keys to trust, in place of your own")
}

// SSH returns the options that hold for an SFTP repository too.
func (h *HostFlags) SSH(sh *shell.Shell) []host.Option {
	return []host.Option{host.WithSSHConfig(cmp.Or(h.config, sh.Getenv(envSSHConfig))), host.WithIdentityFile(h.key), host.WithKnownHosts(h.knownHosts)}
}

// Hosts returns the hosts, which the caller closes. Nothing is dialled yet.
func (h *HostFlags) Hosts(sh *shell.Shell) (*host.Connections, error) {
	local := h.local
	if local == thisMachine {
		var err error
		if local, err = hostname(); err != nil {
			return nil, fmt.Errorf("%w; give the host's name with --local=NAME", err)
		}
	}
	opts := append(h.SSH(sh), host.WithUser(h.user), host.WithLocal(local))
	for name, address := range h.addresses {
		opts = append(opts, host.WithAddress(name, address))
	}
	if h.sudo {
		opts = append(opts, host.WithSudo())
	}
	return host.New(opts...)
}

// hostname leaves out the domain, as Proxmox does in a host's name.
func hostname() (string, error) {
	name, err := os.Hostname()
	name, _, _ = strings.Cut(name, ".")
	return name, err
}
