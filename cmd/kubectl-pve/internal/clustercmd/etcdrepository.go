package clustercmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup"
	"github.com/kubepve/kubepve/snapshot/retention"
)

// etcdRepository is where the backups of a cluster's etcd are, if they are not files.
type etcdRepository struct {
	*connect.Repository
	file *source
	ssh  *snapshotcmd.HostFlags
	// names lists the flags.
	names []string
}

func addEtcdRepository(file *source) *etcdRepository {
	r := &etcdRepository{Repository: connect.AddRepositoryFlags(file.cmd), file: file, ssh: snapshotcmd.AddSSHFlags(file.cmd)}
	r.names = append([]string{"repository", "password-file"}, r.ssh.Names...)
	return r
}

// use calls f with the open repository and the cluster's ID.
func (r *etcdRepository) use(ctx context.Context, c *cluster.Cluster, f func(repository *backup.Repository, id string) error) error {
	sh := r.file.sh
	opts, err := r.Options(sh, r.ssh.SSH(sh))
	if err != nil {
		return err
	}
	id, err := c.ID()
	if err != nil {
		return err
	}
	opts.OnEvent = r.file.report
	repository, err := backup.Open(ctx, opts)
	if err != nil {
		return connect.ExplainRepository(err)
	}
	defer repository.Close()
	return f(repository, id)
}

// storedEtcd is the result of a backup to a repository.
type storedEtcd struct {
	backup.Etcd
	Node   string        `json:"node"`
	Pruned []backup.Etcd `json:"pruned,omitempty"`
}

// backUp prunes only after a backup has succeeded, and prints that even if the prune fails.
func (r *etcdRepository) backUp(ctx context.Context, c *cluster.Cluster, keep retention.Policy, output *shell.Output) error {
	if err := backup.CheckEtcdRules(keep); err != nil && !keep.IsZero() {
		return err
	}
	var result storedEtcd
	err := r.file.withProgress(func() error {
		return r.use(ctx, c, func(repository *backup.Repository, id string) (err error) {
			result.Etcd, err = repository.StoreEtcd(ctx, id, func(ctx context.Context, w io.Writer) error {
				taken, err := c.StreamEtcd(ctx, w)
				result.Node = taken.Node
				return err
			})
			if err != nil {
				return fmt.Errorf("backing etcd up: %w", err)
			}
			if r.file.onEvent.Report("etcd", progress.Done, "backed up to the repository, with %s", words.Size(result.Size)); keep.IsZero() {
				return nil
			}
			if result.Pruned, err = repository.PruneEtcd(ctx, id, keep); len(result.Pruned) > 0 {
				r.file.onEvent.Report("etcd", progress.Done, "pruned %s", words.Count(len(result.Pruned), "older backup"))
			}
			return err
		})
	})
	if result.Name == "" {
		return err
	}
	return errors.Join(err, output.Print(r.file.sh.Out, result, func(w io.Writer) error {
		_, err := fmt.Fprintln(w, result.Name)
		return err
	}))
}

// holds reports whether the argument of a restore names a backup in the repository, and no file.
func (r *etcdRepository) holds(name string) bool {
	if r.file.cmd.Flags().Changed("repository") {
		return true
	}
	_, err := os.Stat(name)
	return r.IsSet(r.file.sh) && err != nil && !strings.ContainsAny(name, `/\`) && filepath.Ext(name) != ".snapshot"
}

// fetch downloads a backup into dir, since its objects are checked in a file, and returns its path.
func (r *etcdRepository) fetch(ctx context.Context, c *cluster.Cluster, name, dir string) (path string, err error) {
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return "", err
	}
	err = r.use(ctx, c, func(repository *backup.Repository, id string) error {
		found, err := repository.ReadEtcd(ctx, id, name, file)
		path = filepath.Join(dir, filepath.Base(found.Name)+".snapshot")
		if errors.Is(err, snapshot.ErrNotFound) {
			return fmt.Errorf("%w; to see which there are: %s", err, connect.ClusterCommands(r.file.cmd, c.Name()).Plugin("etcd list"))
		}
		return err
	})
	if err = errors.Join(err, file.Close()); err != nil {
		return "", err
	}
	return path, os.Rename(file.Name(), path)
}

func etcdListCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list -f FILE",
		Short:   "List the cluster's etcd backups in a repository",
		Long:    "List the cluster's etcd backups in a repository. It needs the file and its secrets, and not the cluster.",
		Example: `  kubectl pve etcd list -f cluster.yaml --repository s3://backups/lab`,
		Args:    cobra.NoArgs,
	}
	file, output := addSource(sh, cmd), shell.AddOutputFlag(cmd)
	from := addEtcdRepository(file)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := file.cluster()
		if err != nil {
			return err
		}
		return from.use(cmd.Context(), c, func(repository *backup.Repository, id string) error {
			list, err := repository.ListEtcd(cmd.Context(), id)
			if err != nil {
				return err
			}
			return output.Print(sh.Out, list, func(w io.Writer) error {
				if len(list) == 0 {
					_, err := fmt.Fprintf(sh.Err, "The repository has no etcd backups of %s, whose secrets give it the ID %s.\n", c.Name(), id)
					return err
				}
				table := shell.Table(w, "NAME", "AGE", "SIZE")
				for _, one := range list {
					table.Row(one.Name, shell.Age(one.Created), words.Size(one.Size))
				}
				return table.Flush()
			})
		})
	}
	return cmd
}
