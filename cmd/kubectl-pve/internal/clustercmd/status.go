package clustercmd

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/internal/shell"
)

func (s *source) status(ctx context.Context) (*cluster.Status, error) {
	c, err := s.cluster()
	if err != nil {
		return nil, err
	}
	return c.Status(ctx)
}

func statusCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status -f FILE",
		Short: "Show each node and add-on, and what is wrong with it",
		Example: `  kubectl pve status -f cluster.yaml

  # Exit with 2 if it is not healthy, for a monitor
  kubectl pve status -f cluster.yaml --exit-code -o json`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	file, output := addSource(sh, cmd), shell.AddOutputFlag(cmd)
	exitCode := cmd.Flags().Bool("exit-code", false, "exit with 2 if the cluster is not healthy")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := file.status(cmd.Context())
		if err != nil {
			return err
		}
		err = output.Print(sh.Out, status, func(w io.Writer) error { return printStatus(sh, w, status) })
		if err == nil && *exitCode && !status.Healthy {
			return shell.ExitError{Code: 2}
		}
		return err
	}
	return cmd
}

func printStatus(sh *shell.Shell, w io.Writer, status *cluster.Status) error {
	table := shell.Table(w, "NODE", "ROLE", "HOST", "VMID", "ADDRESS", "TALOS", "KUBERNETES", "STATUS")
	for _, n := range status.Nodes {
		var vmid, address string
		if n.VMID != 0 {
			vmid = strconv.Itoa(n.VMID)
		}
		if n.Address.IsValid() {
			address = n.Address.String()
		}
		state := cmp.Or(n.Problem, "Ready")
		switch {
		case n.Ready && n.Problem != "":
			state = "Ready, but " + n.Problem
		case n.Maintenance != "":
			state = cmp.Or(n.Problem, "In maintenance")
		case n.Stopped:
			state = cmp.Or(n.Problem, "Stopped")
		}
		table.Row(n.Name, string(n.Role), n.Host, vmid, address, n.Talos, n.Kubernetes, state)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if len(status.Addons) > 0 {
		fmt.Fprintln(w)
		table = shell.Table(w, "ADD-ON", "DELIVERY", "VERSION", "STATUS")
		for _, a := range status.Addons {
			table.Row(a.Name, string(a.Delivery), a.Version, cmp.Or(strings.Join(a.Problems, "; "), "Ready"))
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	verdict := sh.Paint(w, shell.Green, "healthy")
	if !status.Healthy {
		verdict = strings.TrimSuffix(sh.Paint(w, shell.Red, "not healthy")+": "+strings.Join(status.Problems, "; "), ": ")
	}
	_, err := fmt.Fprintf(w, "\n%s (%s) is %s.\n", status.Cluster, status.Endpoint, verdict)
	for _, warning := range status.Warnings {
		sh.Warn("%s", warning)
	}
	return err
}

func inventoryCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inventory -f FILE",
		Short: "Print an Ansible inventory, with a group for each pool",
		Example: `  kubectl pve inventory -f cluster.yaml > inventory.ini
  kubectl pve inventory -f cluster.yaml -o yaml > inventory.yaml`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	file, output := addSource(sh, cmd), shell.AddOutputFlag(cmd, "ini")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := file.status(cmd.Context())
		if err != nil {
			return err
		}
		for _, n := range status.Nodes {
			if !n.Address.IsValid() || n.VMID == 0 {
				sh.Warn("the inventory has no address for %s: %s", n.Name, cmp.Or(n.Problem, "it is switched off"))
			}
		}
		inventory := status.Inventory()
		return output.Print(sh.Out, inventory, func(w io.Writer) error {
			_, err := io.WriteString(w, inventory.INI())
			return err
		})
	}
	return cmd
}
