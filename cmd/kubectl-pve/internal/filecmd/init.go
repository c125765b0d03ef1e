package filecmd

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cluster/starter"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/proxmox"
)

const toStdout = "-"

type initFlags struct {
	starter.Options
	path, vip string
	pveum     int
	proxmox   *connect.Proxmox
	output    *shell.Output
}

// initResult is what -o prints.
type initResult struct {
	File          string   `json:"file,omitempty"`
	Summary       string   `json:"summary,omitempty"`
	Notes         []string `json:"notes,omitempty"`
	TokenCommands string   `json:"tokenCommands"`
}

func initCommand(sh *shell.Shell) *cobra.Command {
	f := &initFlags{}
	cmd := &cobra.Command{
		Use:     "init",
		GroupID: shell.GroupFiles,
		Short:   "Write a first cluster file that fits your Proxmox",
		Long: `Read Proxmox's hosts, storages and bridges, and write a cluster file whose nodes
fit beside the guests that are already there. Then print the pveum commands that
create a least-privilege token for it.

Nothing in Proxmox is changed, and no file is overwritten. If you have no token
yet, start with --pveum, which does not connect.`,
		Example: `  # Print the commands that create a token on Proxmox VE 9
  kubectl pve init --pveum 9

  # Write cluster.yaml, with PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN set
  kubectl pve init --name lab --vip 192.0.2.10`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("pveum") {
				var others []string
				cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
					if flag.Name != "pveum" && flag.Name != "output" {
						others = append(others, flag.Name)
					}
				})
				if err := shell.Unused(cmd, "with --pveum, which only prints commands", others...); err != nil {
					return err
				}
				return f.report(sh, initResult{}, f.pveum)
			}
			return f.run(cmd, sh)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.path, "filename", "f", "cluster.yaml", "the `FILE` to write, or - for standard output")
	flags.StringVar(&f.Name, "name", "", "the cluster's `NAME` (default: lab, or lab2 if that is taken)")
	flags.StringVar(&f.vip, "vip", "", "an unused `ADDRESS` for the Kubernetes API (default: a guess in the bridge's subnet)")
	flags.StringVar(&f.Storage, "storage", "", "the `STORAGE` for the nodes' disks (default: the best one with room)")
	flags.StringVar(&f.Bridge, "bridge", "", "the nodes' `BRIDGE` (default: the one with the hosts' gateway)")
	flags.StringVar(&f.FactoryURL, "factory-url", "", "the `URL` of your own Talos Image Factory")
	flags.StringVar(&f.ChartRepository, "chart-repository", "", "the `URL` of a mirror of the add-ons' charts")
	flags.IntVar(&f.pveum, "pveum", 0, "only print the commands that create a token on this Proxmox `VERSION`, 8 or 9")
	f.proxmox, f.output = connect.AddProxmoxFlags(cmd), shell.AddOutputFlag(cmd)
	return cmd
}

func (f *initFlags) run(cmd *cobra.Command, sh *shell.Shell) error {
	if err := f.check(); err != nil {
		return err
	}
	var conn spec.Connection
	if err := f.proxmox.Complete(sh, &conn); err != nil {
		return err
	}
	f.CAFile, f.Insecure = conn.CAFile, conn.Insecure
	pve, err := f.proxmox.Client(sh)
	if err != nil && conn.Token.IsZero() {
		return withTokenHint(err)
	} else if err != nil {
		return err
	}
	defer pve.Close()

	proposal, err := starter.Propose(cmd.Context(), pve, f.Options)
	if errors.Is(err, proxmox.ErrForbidden) {
		return withTokenHint(err)
	} else if err != nil {
		return err
	}
	if err := f.write(sh, proposal); err != nil {
		return err
	}
	for _, note := range proposal.Notes {
		sh.Warn("%s", note)
	}
	if f.path == toStdout {
		return nil
	}
	if err := f.report(sh, initResult{File: f.path, Summary: proposal.Summary, Notes: proposal.Notes}, proposal.ProxmoxMajor); err != nil {
		return err
	}
	fmt.Fprintln(sh.Err, "\nNext:", connect.Commands(cmd, "", "").Plugin("plan", "-f", f.path))
	return nil
}

func withTokenHint(err error) error {
	return fmt.Errorf("%w\nfor the commands that create a token, run: kubectl pve init --pveum 9 (or 8)", err)
}

// check refuses what can be refused before Proxmox is asked.
func (f *initFlags) check() (err error) {
	if f.vip != "" {
		if f.VIP, err = netip.ParseAddr(f.vip); err != nil {
			return fmt.Errorf("--vip wants an IP address with no prefix length, such as 192.0.2.10; got %q", f.vip)
		}
	}
	if f.path == toStdout {
		if f.output.Structured() {
			return errors.New("-f - and -o both write to standard output; use one")
		}
		return nil
	}
	if _, err := os.Lstat(f.path); err == nil {
		return f.exists()
	}
	return nil
}

func (f *initFlags) exists() error {
	return fmt.Errorf("%s already exists, and init never overwrites; name another file with -f", f.path)
}

func (f *initFlags) write(sh *shell.Shell, proposal *starter.Proposal) error {
	if f.path == toStdout {
		_, err := sh.Out.Write(proposal.File)
		return err
	}
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return f.exists()
	} else if err != nil {
		return err
	}
	_, err = file.Write(proposal.File)
	if err = errors.Join(err, file.Close()); err != nil {
		// Half a file would only stand in the way of the next try.
		return errors.Join(err, os.Remove(f.path))
	}
	fmt.Fprintf(sh.Err, "Wrote %s: %s.\n", f.path, proposal.Summary)
	return nil
}

func (f *initFlags) report(sh *shell.Shell, result initResult, proxmoxMajor int) (err error) {
	if result.TokenCommands, err = starter.TokenCommands(proxmoxMajor); err != nil {
		return err
	}
	return f.output.Print(sh.Out, result, func(w io.Writer) error {
		if result.File != "" {
			fmt.Fprint(sh.Err, "\nUnless you already use one, create a token with no more rights than kubepve needs:\n\n")
		}
		_, err := io.WriteString(w, result.TokenCommands)
		return err
	})
}
