package clustercmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/snapshot/retention"
)

func etcdCommand(sh *shell.Shell) *cobra.Command {
	return shell.Parent("etcd", "Back up or restore Kubernetes' own data", shell.GroupCluster, etcdBackupCommand(sh), etcdListCommand(sh), etcdRestoreCommand(sh))
}

func etcdBackupCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup -f FILE",
		Short: "Save a snapshot of etcd, and print its path or name",
		Long: `Save a snapshot of etcd in a file, and print its path.

If a flag or the environment names a repository, it goes there instead, and its name is printed.
The keep rules then prune the cluster's older ones.`,
		Example: `  kubectl pve etcd backup -f cluster.yaml
  kubectl pve etcd backup -f cluster.yaml --repository s3://backups/lab --keep-daily 14`,
		Args: cobra.NoArgs,
	}
	file, output := addSource(sh, cmd), shell.AddOutputFlag(cmd)
	var opts cluster.BackupOptions
	cmd.Flags().StringVar(&opts.Path, "out", "", "the new `FILE` to write (default: one in spec.etcd.backupDir, or the repository)")
	to, keep := addEtcdRepository(file), retention.Policy{Location: time.Local}
	to.AddLimitFlag(cmd)
	onlyThere := append(slices.Clone(to.names), "limit-rate")
	rules := pflag.FlagSet{}
	keep.AddFlags(&rules)
	rules.VisitAll(func(rule *pflag.Flag) {
		if !strings.HasPrefix(rule.Name, "keep-undo") {
			rule.Usage, onlyThere = strings.Replace(rule.Usage, " of each volume", "", 1), append(onlyThere, rule.Name)
			cmd.Flags().AddFlag(rule)
		}
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		toFile := opts.Path != "" || !to.IsSet(sh)
		if err := shell.Unused(cmd, "on a backup that goes to a file, and not to a repository", onlyThere...); toFile && err != nil {
			return err
		}
		c, err := file.cluster()
		if err != nil {
			return err
		}
		if !toFile {
			return to.backUp(cmd.Context(), c, keep, output)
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

Control planes that are missing or dead are made again. Workers and the CSI driver's volumes are not touched.

BACKUP is a file or, with a repository, the name of a backup in it, or latest.`,
		Example: `  kubectl pve etcd restore lab.etcd-backups/lab-1f0c9a7e5b3d2c48-20260105T031500.000Z.snapshot -f cluster.yaml
  kubectl pve etcd restore latest -f cluster.yaml --repository s3://backups/lab`,
		Args: cobra.ExactArgs(1),
	}
	file := addChanger(sh, cmd)
	file.askName = true
	file.addEraseFlag()
	from := addEtcdRepository(file.source)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		path, dir := args[0], ""
		if from.holds(path) {
			if dir, err = os.MkdirTemp("", "kubepve-etcd-"); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
		} else if err := shell.Unused(cmd, "with a backup that is a file", from.names...); err != nil {
			return err
		}
		return file.run(cmd.Context(), "All that was changed in Kubernetes since the backup is lost.", func(c *cluster.Cluster) (_ *cluster.Plan, err error) {
			if dir != "" {
				if path, err = from.fetch(cmd.Context(), c, path, dir); err != nil {
					return nil, err
				}
			}
			return c.PlanEtcdRestore(cmd.Context(), path)
		})
	}
	return cmd
}
