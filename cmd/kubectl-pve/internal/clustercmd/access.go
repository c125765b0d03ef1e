package clustercmd

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/clientconfig"
	"github.com/kubepve/kubepve/internal/duration"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/talos"
)

func kubeconfigCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kubeconfig -f FILE",
		Short: "Print a kubeconfig, or merge it into yours",
		Long: `Sign a new certificate with the cluster's secrets. Nothing is contacted, and the certificate cannot be revoked.

It is an administrator's, unless --user names somebody who then has only what RBAC gives them and their groups.
With --merge it goes into your own kubeconfig, where it renews the one before it. All else in that file stays.`,
		Example: `  kubectl pve kubeconfig -f cluster.yaml --merge

  # For a colleague, for a week
  (umask 077; kubectl pve kubeconfig -f cluster.yaml --user alice --group developers --lifetime 7d > alice.kubeconfig)`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	var opts cluster.KubeconfigOptions
	a := addAccess(addOfflineSource(sh, cmd), &opts.Name, &opts.Lifetime, "$KUBECONFIG, then ~/.kube/config")
	cmd.Flags().StringVar(&opts.User, "user", "", "the `NAME` of a user to sign for, in place of the administrator")
	cmd.Flags().StringArrayVar(&opts.Groups, "group", nil, "a `GROUP` of that user; repeat it for more")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if opts.User == "" {
			if err := shell.Unused(cmd, "without --user", "group"); err != nil {
				return err
			}
		}
		c, err := a.open()
		if err != nil {
			return err
		}
		config, err := c.KubeconfigWith(opts)
		if err != nil {
			return err
		}
		err = a.deliver(config, "kubectl config use-context", func() (clientconfig.Result, error) {
			paths := slices.DeleteFunc(filepath.SplitList(sh.Getenv("KUBECONFIG")), func(path string) bool { return path == "" })
			if a.target != "" || len(paths) == 0 {
				path, err := a.orInHome(a.target, ".kube")
				if paths = []string{path}; err != nil {
					return clientconfig.Result{}, err
				}
			}
			return clientconfig.MergeKubeconfig(cmd.Context(), paths, config)
		})
		if err == nil && opts.User != "" && len(opts.Groups) == 0 {
			fmt.Fprintf(sh.Err, "%s has only the rights that RBAC gives. To let them read the cluster: %s\n", opts.User,
				connect.ClusterCommands(cmd, cmp.Or(opts.Name, c.Name())).Kubectl("create", "clusterrolebinding", "view-"+opts.User, "--clusterrole=view", "--user", opts.User))
		}
		return err
	}
	return cmd
}

func talosconfigCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "talosconfig -f FILE",
		Short: "Print a talosconfig, or merge it into yours",
		Long: `Sign a new certificate with the cluster's secrets. It cannot be revoked.

It is an administrator's, unless --role names less. Proxmox is asked for the control planes' addresses unless the file has them.
With --merge it goes into your own talosconfig, where it renews the one before it. All else in that file stays.`,
		Example: `  kubectl pve talosconfig -f cluster.yaml --merge

  # To read logs and nothing secret, for a day
  (umask 077; kubectl pve talosconfig -f cluster.yaml --role os:reader --lifetime 24h > reader.talosconfig)`,
		GroupID: shell.GroupCluster,
		Args:    cobra.NoArgs,
	}
	var opts cluster.TalosconfigOptions
	a := addAccess(addSource(sh, cmd), &opts.Name, &opts.Lifetime, "$TALOSCONFIG, then ~/.talos/config")
	cmd.Flags().StringSliceVar(&opts.Roles, "role", nil, "a Talos `ROLE` in place of os:admin, such as os:operator, os:reader or os:etcd:backup; repeat it for more")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(talos.Roles(), cobra.ShellCompDirectiveNoFileComp)))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := a.open()
		if err != nil {
			return err
		}
		config, err := c.TalosconfigWith(cmd.Context(), opts)
		if err != nil {
			return err
		}
		return a.deliver(config, "talosctl config context", func() (clientconfig.Result, error) {
			path := cmp.Or(a.target, sh.Getenv("TALOSCONFIG"))
			if home := sh.Getenv("TALOS_HOME"); path == "" && filepath.IsAbs(home) {
				path = filepath.Join(home, "config")
			}
			path, err := a.orInHome(path, ".talos")
			if err != nil {
				return clientconfig.Result{}, err
			}
			return clientconfig.MergeTalosconfig(cmd.Context(), path, config)
		})
	}
	return cmd
}

// access is what kubeconfig and talosconfig have in common.
type access struct {
	*source
	lifetime *time.Duration
	merge    bool
	// target is the file to merge into, whose flag has the command's name.
	target string
}

func addAccess(s *source, name *string, lifetime *time.Duration, defaultFile string) *access {
	a, flags := &access{source: s, lifetime: lifetime}, s.cmd.Flags()
	flags.BoolVar(&a.merge, "merge", false, "add it to your own file, or renew it there, and print nothing secret")
	flags.StringVar(&a.target, s.cmd.Name(), "", "the `FILE` to merge into (default "+defaultFile+")")
	flags.StringVar(name, "name", "", "the cluster's `NAME` in the config (default: its own)")
	flags.Var(duration.Flag(lifetime, talos.DefaultLifetime), "lifetime", "how long the certificate is valid")
	return a
}

func (a *access) open() (*cluster.Cluster, error) {
	if *a.lifetime == 0 {
		return nil, errors.New("--lifetime must be more than zero")
	}
	if !a.merge {
		if err := shell.Unused(a.cmd, "without --merge", a.cmd.Name()); err != nil {
			return nil, err
		}
	}
	return a.cluster()
}

// orInHome returns path, or if that is empty the config in a directory of the user's home.
func (a *access) orInHome(path, dir string) (string, error) {
	home := cmp.Or(a.sh.Getenv("HOME"), a.sh.Getenv("USERPROFILE"))
	if path == "" && home == "" {
		return "", fmt.Errorf("there is no home directory: name the file with --%s", a.cmd.Name())
	}
	return cmp.Or(path, filepath.Join(home, dir, "config")), nil
}

// deliver prints a config or merges it. use is the command that chooses a context.
func (a *access) deliver(config []byte, use string, merge func() (clientconfig.Result, error)) error {
	if !a.merge {
		_, err := a.sh.Out.Write(config)
		return err
	}
	result, err := merge()
	if errors.Is(err, clientconfig.ErrNameTaken) {
		return fmt.Errorf("%w: delete that entry if its cluster is gone, or give this one another name there with --name", err)
	} else if err != nil {
		return err
	}
	if len(result.Replaced) > 0 {
		a.sh.Warn("%s no longer leads to %s, since the cluster has other addresses", result.Context, strings.Join(result.Replaced, ", "))
	}
	did := "Added %s to %s"
	if result.Renewed {
		did = "Renewed %s in %s"
	}
	fmt.Fprintf(a.sh.Out, did+", valid until %s.\n", result.Context, result.Path, result.Expires.UTC().Format(time.RFC3339))
	if !result.Current {
		words := append(strings.Fields(use), result.Context)
		if a.target != "" {
			words = append(words, "--"+a.cmd.Name()+"="+a.target)
		}
		fmt.Fprintln(a.sh.Err, "To switch to it:", cmdline.Join(words...))
	}
	return nil
}
