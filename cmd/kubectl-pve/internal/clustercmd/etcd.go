package clustercmd

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/internal/shell"
)

func etcdCommand(sh *shell.Shell) *cobra.Command {
	return shell.Parent("etcd", "Back up or restore Kubernetes' own data", shell.GroupCluster, etcdBackupCommand(sh), etcdRestoreCommand(sh))
}

func etcdBackupCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "backup -f FILE",
		Short:   "Save a snapshot of etcd, and print its path",
		Example: `  kubectl pve etcd backup -f cluster.yaml`,
		Args:    cobra.NoArgs,
	}
	file, output := addSource(sh, cmd), shell.AddOutputFlag(cmd)
	var opts cluster.BackupOptions
	cmd.Flags().StringVar(&opts.Path, "out", "", "the new `FILE` to write (default: one in spec.etcd.backupDir)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := file.cluster()
		if err != nil {
			return err
		}
		backup, err := c.BackUpEtcd(cmd.Context(), opts)
		if err != nil {
			return err
		}
		return output.Print(sh.Out, backup, func(w io.Writer) error {
			_, err := fmt.Fprintln(w, backup.Path)
			return err
		})
	}
	return cmd
}

func etcdRestoreCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore BACKUP -f FILE",
		Short: "Put Kubernetes back to a backup",
		Long: `Erase /var on every control plane, with etcd and any hostPath volumes, and start etcd again from a backup.

Control planes that are missing or dead are made again. Workers and the CSI driver's volumes are not touched.`,
		Example: `  kubectl pve etcd restore lab.etcd-backups/lab-1f0c9a7e5b3d2c48-20260105T031500.000Z.snapshot -f cluster.yaml`,
		Args:    cobra.ExactArgs(1),
	}
	file := addChanger(sh, cmd)
	file.askName = true
	file.addEraseFlag()
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return file.run(cmd.Context(), "All that was changed in Kubernetes since the backup is lost.", func(c *cluster.Cluster) (*cluster.Plan, error) {
			return c.PlanEtcdRestore(cmd.Context(), args[0])
		})
	}
	return cmd
}
