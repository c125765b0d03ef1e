package clustercmd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd"
	"github.com/kubepve/kubepve/internal/shell"
)

// planner makes a command's plan from its one argument, or from "" if it takes none.
type planner func(ctx context.Context, c *cluster.Cluster, arg string) (*cluster.Plan, error)

// addPlanned makes cmd one that shows a plan, asks, and carries it out, or with --dry-run only shows it.
func addPlanned(sh *shell.Shell, cmd *cobra.Command, question string, plan planner) *changer {
	file := addChanger(sh, cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "show the plan, and change nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := file.cluster()
		if err != nil {
			return err
		}
		planned, err := plan(cmd.Context(), c, append(args, "")[0])
		if err != nil {
			return explain(err)
		}
		p := propose(c, planned)
		if *dryRun {
			return file.output.Print(sh.Out, p, func(w io.Writer) error { return printPlan(sh, w, p) })
		}
		return file.carryOut(cmd.Context(), p, question)
	}
	return file
}

func hostCommand(sh *shell.Shell) *cobra.Command {
	return shell.Parent("host", "Take a Proxmox host out of service, for a while or for good", shell.GroupCluster, drainCommand(sh), resumeCommand(sh), evacuateCommand(sh))
}

func drainCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain HOST -f FILE",
		Short: "Drain a host's nodes and shut them down, so that it can reboot",
		Long: `Say what will stop, then drain the nodes of a Proxmox host and shut them down.

Until "host resume" they do not start with the host, and apply leaves them alone.
It refuses if etcd would lose its quorum.`,
		Example: `  kubectl pve host drain pve2 -f cluster.yaml`,
		Args:    cobra.ExactArgs(1),
	}
	var opts cluster.DrainOptions
	cmd.Flags().BoolVar(&opts.AllowQuorumLoss, "allow-quorum-loss", false, "go on even if etcd, and so the Kubernetes API, stops until the host is resumed")
	addPlanned(sh, cmd, "Drain it?", func(ctx context.Context, c *cluster.Cluster, host string) (*cluster.Plan, error) {
		plan, err := c.PlanDrainHost(ctx, host, opts)
		if errors.As(err, new(*cluster.QuorumError)) {
			err = fmt.Errorf("%w\nto go on all the same, add --allow-quorum-loss", err)
		}
		return plan, err
	})
	return cmd
}

func resumeCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume HOST -f FILE",
		Short: "Start a drained host's nodes, and wait until they are healthy",
		Long: `Start the nodes of a drained host as they were, and wait until they are healthy.

A host that was evacuated may get new VMs again.`,
		Example: `  kubectl pve host resume pve2 -f cluster.yaml`,
		Args:    cobra.ExactArgs(1),
	}
	addPlanned(sh, cmd, "Resume it?", func(ctx context.Context, c *cluster.Cluster, host string) (*cluster.Plan, error) {
		return c.PlanResumeHost(ctx, host)
	})
	return cmd
}

func evacuateCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "evacuate HOST -f FILE",
		Short: "Move a host's nodes and volumes to the other hosts, for good",
		Long: `Find room for a host's nodes and volumes, bring up stand-ins, move the volumes, and make the nodes again there.

The host then gets no new VM, until "host resume". If there is no room, it says what would make some, and changes nothing.
Moving volumes takes SSH to the hosts. Their old disks stay behind, as Released volumes.`,
		Example: `  kubectl pve host evacuate pve2 -f cluster.yaml`,
		Args:    cobra.ExactArgs(1),
	}
	var opts cluster.EvacuateOptions
	addPlanned(sh, cmd, "Evacuate it?", func(ctx context.Context, c *cluster.Cluster, host string) (*cluster.Plan, error) {
		return c.PlanEvacuateHost(ctx, host, opts)
	}).addEraseFlag()
	flags, run := snapshotcmd.AddHostFlags(cmd), cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		hosts, err := flags.Hosts(sh)
		if err != nil {
			return err
		}
		defer hosts.Close()
		opts.Hosts = hosts
		return run(cmd, args)
	}
	return cmd
}

func stopCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop -f FILE",
		Short: "Switch the whole cluster off",
		Long: `Cordon every node, shut the workers down, and then the control planes.

Until "start" no node starts with its host, and apply changes nothing.`,
		Example: `  kubectl pve stop -f cluster.yaml`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	addPlanned(sh, cmd, "Stop the cluster?", func(ctx context.Context, c *cluster.Cluster, _ string) (*cluster.Plan, error) { return c.PlanStop(ctx) })
	return cmd
}

func startCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start -f FILE",
		Short: "Switch a stopped cluster on",
		Long: `Start the control planes, then the workers, and wait until all are healthy.

The nodes of a drained host stay off.`,
		Example: `  kubectl pve start -f cluster.yaml`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	addPlanned(sh, cmd, "Start the cluster?", func(ctx context.Context, c *cluster.Cluster, _ string) (*cluster.Plan, error) {
		return c.PlanStart(ctx)
	})
	return cmd
}

func rebootCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reboot NODE -f FILE",
		Short: "Drain a node, reboot it, and wait until it is healthy",
		Long: `Wait for the node's turn, as a roll does, then drain it, reboot it, and wait until it is healthy.

A node whose Talos does not answer is shut down and started through Proxmox.`,
		Example: `  kubectl pve node reboot lab-worker-2 -f cluster.yaml`,
		Args:    cobra.ExactArgs(1),
	}
	addPlanned(sh, cmd, "Reboot it?", func(ctx context.Context, c *cluster.Cluster, node string) (*cluster.Plan, error) {
		return c.PlanReboot(ctx, node)
	})
	return cmd
}
