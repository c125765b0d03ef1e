package clustercmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/yamlfile"
)

// importResult is what -o prints.
type importResult struct {
	Cluster string   `json:"cluster"`
	Summary string   `json:"summary"`
	Files   []string `json:"files"`
	Notes   []string `json:"notes,omitempty"`
}

func importCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import --talosconfig FILE --out DIR",
		Short: "Write the file of a Talos cluster that you already have",
		Long: `Read a running Talos cluster through its talosconfig and Proxmox, and write DIR/cluster.yaml, its patches and its secrets.
Then list what the file could not express. Nothing in the cluster or in Proxmox is changed, and no file is overwritten.`,
		Example: `  kubectl pve import --talosconfig ~/.talos/config --out prod`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	var opts cluster.ImportOptions
	var talosconfig, dir string
	flags := cmd.Flags()
	flags.StringVar(&talosconfig, "talosconfig", "", "a `FILE` whose current context is an administrator's of the cluster, or - for standard input")
	flags.StringVar(&dir, "out", "", "the `DIR` to write to")
	flags.StringVar(&opts.FactoryURL, "factory-url", "", "the `URL` of your own Talos Image Factory (default: the one that the nodes were installed from)")
	flags.StringVar(&opts.ChartRepository, "chart-repository", "", "the `URL` of a mirror of the add-ons' charts")
	pve, output := connect.AddProxmoxFlags(cmd), shell.AddOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if talosconfig == "" || dir == "" {
			return errors.New("name the cluster's talosconfig with --talosconfig, and the directory to write to with --out")
		}
		r, _, err := sh.Open(talosconfig)
		if err != nil {
			return err
		}
		defer r.Close()
		config, err := yamlfile.ReadAll(r)
		if err != nil {
			return err
		}
		var conn spec.Connection
		if err := pve.Complete(sh, &conn); err != nil {
			return err
		}
		opts.CAFile, opts.Insecure = conn.CAFile, conn.Insecure
		client, err := pve.Client(sh)
		if err != nil {
			return err
		}
		defer client.Close()
		imported, err := cluster.Import(cmd.Context(), client, config, opts)
		if err != nil {
			return err
		}
		result := importResult{Cluster: imported.Name, Summary: imported.Summary, Notes: imported.Notes}
		if result.Files, err = imported.Save(dir); err != nil {
			return err
		}
		err = output.Print(sh.Out, result, result.print)
		fmt.Fprintln(sh.Err, "\nNext:", connect.Commands(cmd, "", "").Plugin("adopt", "-f", filepath.Join(dir, "cluster.yaml")))
		return err
	}
	return cmd
}

func (r importResult) print(w io.Writer) error {
	text := fmt.Sprintf("%s: %s.\n\nWrote:\n  %s\n", r.Cluster, r.Summary, strings.Join(r.Files, "\n  "))
	if len(r.Notes) > 0 {
		text += "\nCheck:\n  - " + strings.Join(r.Notes, "\n  - ") + "\n"
	}
	_, err := io.WriteString(w, text)
	return err
}

func adoptCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt -f FILE",
		Short: "Take over the running VMs of a file's nodes",
		Long: `Find the VM of each node of the file, and add kubepve's marker to its notes and the cluster's tag to its tags.
Nothing else about it changes, and no node reboots. Use it after import; release undoes it.`,
		Example: `  kubectl pve adopt -f prod/cluster.yaml`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	addPlanned(sh, cmd, "Adopt these VMs?", func(ctx context.Context, c *cluster.Cluster, _ string) (*cluster.Plan, error) {
		return c.PlanAdopt(ctx)
	})
	return cmd
}

func releaseCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "release -f FILE",
		Short: "Let go of the cluster's VMs, and leave them running",
		Long: `Take kubepve's marker and the cluster's tag off each of its VMs. The cluster runs on as it is,
and no command touches its VMs until they are adopted again.`,
		Example: `  kubectl pve release -f prod/cluster.yaml`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	addPlanned(sh, cmd, "Release these VMs?", func(ctx context.Context, c *cluster.Cluster, _ string) (*cluster.Plan, error) {
		return c.PlanRelease(ctx)
	})
	return cmd
}
