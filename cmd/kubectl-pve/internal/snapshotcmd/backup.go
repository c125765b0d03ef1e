package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup"
)

func backupCommand(sh *shell.Shell) *cobra.Command {
	cmd := shell.Parent("backup", "Copy volumes to an encrypted repository, away from their hosts", shell.GroupVolumes,
		backupInitCommand(sh), backupCreateCommand(sh), backupListCommand(sh), backupVerifyCommand(sh),
		backupDeleteCommand(sh), backupPruneCommand(sh), backupManifestsCommand(sh))
	cmd.Aliases = []string{"backups"}
	cmd.Long = `Copy volumes to an encrypted, deduplicated Kopia repository: a directory, SFTP or S3.

"restore --backup" brings a claim back, and "recover" all that a disaster took.
The repository is $KUBEPVE_REPOSITORY, and its password $KUBEPVE_REPOSITORY_PASSWORD.
Keep a copy of the password away from the cluster: nothing opens the backups without it.`
	cmd.Example = `  kubectl pve backup init
  kubectl pve backup create -A --keep-daily 7 --keep-weekly 4 --yes
  kubectl pve backup verify -A --name latest`
	return cmd
}

func backupInitCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make a repository",
		Long: `Make a repository in an empty directory, on an SFTP server or in an S3 bucket.

SFTP goes through your ssh. S3 takes $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY,
and the bucket has to exist.`,
		Example: `  kubectl pve backup init --repository sftp://backup@nas.example.com/srv/kubepve --password-file password.txt`,
		Args:    cobra.NoArgs,
	}
	repository, ssh, output := connect.AddRepositoryFlags(cmd), AddSSHFlags(cmd), shell.AddOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opts, err := repository.Options(sh, ssh.SSH(sh))
		if err != nil {
			return err
		}
		result := struct {
			Repository string `json:"repository"`
			Created    bool   `json:"created"`
		}{Repository: opts.Location}
		if result.Created, err = backup.Init(cmd.Context(), opts); err != nil {
			return err
		}
		return output.Print(sh.Out, result, func(w io.Writer) error {
			if result.Created {
				fmt.Fprintf(w, "Made a repository at %s.\nKeep its password away from the cluster too: nothing opens the backups without it.\n", opts.Location)
			} else {
				fmt.Fprintf(w, "%s is a repository already, and the password opens it.\n", opts.Location)
			}
			return nil
		})
	}
	return cmd
}

// addBackupTarget is addTarget for a command that works on a repository.
func addBackupTarget(sh *shell.Shell, cmd *cobra.Command, clusterUsage string) *target {
	repository := connect.AddRepositoryFlags(cmd)
	t := addTarget(sh, cmd)
	t.repository = repository
	t.addClusterFlag(cmd, clusterUsage)
	return t
}

// inRepository opens the repository for work. It asks the cluster only for a workload's
// claims and, if ours is set and the flags name none, for the cluster's ID.
func (t *target) inRepository(ctx context.Context, selection snapshot.Selection, ours bool, work func(*backup.Repository, snapshot.Selection) error) error {
	repository, err := t.openRepository(ctx, false)
	if err != nil {
		return err
	}
	defer repository.Close()
	if ours && t.cluster == "" || len(selection.Workloads) > 0 {
		s, err := t.connect(ctx)
		if err == nil {
			defer s.Close()
			selection, err = s.Resolve(ctx, selection)
		}
		if err != nil && ours && t.cluster == "" {
			return fmt.Errorf("%w\nWithout the cluster, say whose backups are meant with --from-cluster", err)
		} else if err != nil {
			return err
		}
		fmt.Fprintln(t.sh.Err, s.cluster.Target)
	}
	return work(repository, selection)
}

func backupListCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [CLAIM | KIND/NAME]...",
		Aliases: []string{"ls"},
		Short:   "List backups",
		Long: `List the backups of claims, oldest first, whichever cluster took them.

It needs only the repository, so it works when the cluster is gone.`,
		Example: `  kubectl pve backup list data-db-1
  kubectl pve backup list -A -o wide`,
	}
	output := shell.AddOutputFlag(cmd, "wide")
	t := addBackupTarget(sh, cmd, "list only the backups of the cluster of this `ID`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		selection, err := t.selection(args)
		if err != nil {
			return err
		}
		return t.inRepository(cmd.Context(), selection, false, func(repository *backup.Repository, selection snapshot.Selection) error {
			backups, err := repository.List(cmd.Context(), selection)
			if err != nil && len(backups) == 0 {
				return err
			}
			return errors.Join(err, output.Print(sh.Out, backups, func(w io.Writer) error {
				if len(backups) > 0 {
					return t.table(output).printBackups(w, backups)
				}
				if selection.AllNamespaces {
					fmt.Fprintln(sh.Err, "There are no backups.")
				} else {
					fmt.Fprintf(sh.Err, "There are no backups from %s; -A lists those of all namespaces.\n", words.List(selection.Namespaces, "or"))
				}
				return nil
			}))
		})
	}
	return cmd
}

func backupVerifyCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [CLAIM | KIND/NAME]... [--name NAME]",
		Short: "Read backups back, and check every byte",
		Long: `Read backups back from the repository, and check every byte. What they share is read once.
With -A, the backups of etcd are checked too.

A volume's damaged backup is marked. "restore --backup latest" and "recover" then
pass over it, and the claim's next backup replaces the blocks that its volume still has.`,
		Example: `  kubectl pve backup verify -A
  kubectl pve backup verify data-db-1 --name latest --limit-rate 20Mi`,
	}
	name := cmd.Flags().String("name", "", "check only the backups of this `NAME`, or with \"latest\" each claim's newest")
	output := shell.AddOutputFlag(cmd, "wide")
	t := addBackupTarget(sh, cmd, "check only the backups of the cluster of this `ID`")
	t.repository.AddLimitFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		selection, err := t.selection(args)
		if err != nil {
			return err
		}
		return t.inRepository(cmd.Context(), selection, false, func(repository *backup.Repository, selection snapshot.Selection) error {
			stop := t.showProgress()
			result, err := repository.Verify(cmd.Context(), selection, *name)
			if stop(); len(result.Backups)+len(result.Etcd) == 0 {
				return err
			}
			return errors.Join(err, output.Print(sh.Out, result, func(w io.Writer) error {
				checked := words.Count(len(result.Backups), "backup")
				if len(result.Etcd) > 0 {
					checked += " of volumes and " + words.Count(len(result.Etcd), "backup") + " of etcd"
				}
				if err == nil {
					defer fmt.Fprintf(w, "\nRead %s back, and found no damage in %s.\n", words.Size(result.Bytes), checked)
				}
				return t.table(output).printBackups(w, result.Backups)
			}))
		})
	}
	return cmd
}

func (t table) printBackups(w io.Writer, backups []snapshot.Backup) error {
	t.cluster = t.wide || slices.ContainsFunc(backups, func(b snapshot.Backup) bool { return b.Cluster != backups[0].Cluster })
	rows := shell.Table(w, t.pick("CLUSTER", "NAMESPACE", []string{"CLAIM", "NAME", "AGE", "SIZE", "DATA", "ADDED", "TYPE"}, []string{"READ", "CREATED", "VOLUME", "KOPIA ID"})...)
	for _, b := range backups {
		kind := string(b.Consistency)
		if b.Named {
			kind += ",named"
		}
		if b.Damage != "" {
			kind += ",damaged"
		}
		rows.Row(t.pick(snapshot.ShortID(b.Cluster), b.Namespace,
			[]string{b.Claim, b.Name, shell.Age(b.Created), words.Size(b.Size), words.Size(b.Data), words.Size(b.Added), kind},
			[]string{words.Size(b.Read), b.Created.Format(time.RFC3339), b.PersistentVolume, b.ID})...)
	}
	return rows.Flush()
}
