package clustercmd

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
)

func planCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what apply would do",
		Long: `Compare a Cluster or ProxmoxCSI file with what exists, and show each change field by field.

It checks the storages and bridges named, and places every new VM. It changes nothing, so a token that can only read
is enough: the plan then lists the rights that apply will need. Its ID is for apply --plan-id.
The kubeconfig flags are for a ProxmoxCSI file; a Cluster is reached with its own secrets.`,
		Example: `  kubectl pve plan -f cluster.yaml

  # Exit with 2 if there are changes, to watch for drift
  kubectl pve plan -f cluster.yaml --exit-code -o json

  # For a pull request
  kubectl pve plan -f cluster.yaml -o markdown`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	file, kube, output := addSource(sh, cmd), connect.AddKubeFlags(cmd), shell.AddOutputFlag(cmd, "markdown")
	file.addEraseFlag()
	file.planOnly = true
	exitCode := cmd.Flags().Bool("exit-code", false, "exit with 2 if there are changes")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		p, err := file.plan(cmd.Context(), kube)
		if err != nil {
			return err
		}
		human := printReview
		if output.Is("markdown") {
			human = printMarkdown
		}
		if err := output.Print(sh.Out, p, func(w io.Writer) error { return human(sh, w, p) }); err != nil {
			return err
		}
		if *exitCode && len(p.Steps) > 0 {
			return shell.ExitError{Code: 2}
		}
		return nil
	}
	return cmd
}

func applyCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Make the cluster what its file says",
		Long: `Show the plan for a Cluster or ProxmoxCSI file, ask, and carry it out.

It creates, scales, reconfigures and upgrades. If it is stopped or fails, run it again: it goes on from where things stand.
The kubeconfig flags are for a ProxmoxCSI file; a Cluster is reached with its own secrets.`,
		Example: `  kubectl pve apply -f cluster.yaml

  # Install the CSI driver on the cluster of the current context, without asking
  kubectl pve apply -f storage.yaml --yes`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	file, kube := addChanger(sh, cmd), connect.AddKubeFlags(cmd)
	file.addEraseFlag()
	cmd.Flags().StringVar(&file.planID, "plan-id", "", "refuse any plan but the one with this `ID`, which plan prints")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		p, err := file.plan(cmd.Context(), kube)
		if err != nil {
			return err
		}
		if file.planID != "" && file.planID != p.ID {
			return errors.Join(printPlan(sh, sh.Err, p), fmt.Errorf(
				"this is plan %s, not %s: the file, something that it names or the cluster has changed since; nothing was applied", p.ID, file.planID))
		}
		return file.carryOut(cmd.Context(), p, "Apply this plan?")
	}
	return cmd
}

func destroyCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "destroy -f FILE",
		Short: "Delete the cluster, and keep its volumes",
		Long: `Delete what is provably this cluster's: its VMs with their own disks, its tokens and its DNS records.

The disks of PersistentVolumeClaims, the Talos image and the secrets file are kept, and listed.
Which claim each disk belongs to is recorded in Proxmox, so that the next cluster of this name can recover them.`,
		Example: `  kubectl pve destroy -f cluster.yaml`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	file := addChanger(sh, cmd)
	file.askName = true
	file.addEraseFlag()
	var opts cluster.DestroyOptions
	cmd.Flags().StringVar(&opts.ClusterID, "cluster-id", "", "the cluster's `ID`, if its secrets file is lost")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return file.run(cmd.Context(), "This cannot be undone.", func(c *cluster.Cluster) (*cluster.Plan, error) { return c.PlanDestroy(cmd.Context(), opts) })
	}
	return cmd
}

func nodeCommand(sh *shell.Shell) *cobra.Command {
	replace := &cobra.Command{
		Use:   "replace NODE -f FILE",
		Short: "Make a node again, healthy or dead",
		Long: `Drain a node, take it out of etcd, delete its VM, and make a new one of the same name.

The node's own disks are erased. The volumes of claims are kept.`,
		Example: `  kubectl pve node replace lab-cp-2 -f cluster.yaml`,
		Args:    cobra.ExactArgs(1),
	}
	file := addChanger(sh, replace)
	file.addEraseFlag()
	replace.RunE = func(cmd *cobra.Command, args []string) error {
		return file.run(cmd.Context(), "Replace it?", func(c *cluster.Cluster) (*cluster.Plan, error) { return c.PlanReplace(cmd.Context(), args[0]) })
	}
	return shell.Parent("node", "Reboot or replace a node", shell.GroupCluster, rebootCommand(sh), replace)
}
