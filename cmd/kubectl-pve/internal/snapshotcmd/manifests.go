package snapshotcmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/kubepve/kubepve/internal/duration"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/yamlfile"
	"github.com/kubepve/kubepve/snapshot/manifests"
)

func manifestsCommand(sh *shell.Shell) *cobra.Command {
	return shell.Parent("manifests", "Print the fence, roles and schedules", "",
		fenceCommand(sh), rbacCommand(sh), cronJobCommand(sh, false), systemdCommand(sh, false))
}

func backupManifestsCommand(sh *shell.Shell) *cobra.Command {
	return shell.Parent("manifests", "Print roles and schedules for backups", "", rbacCommand(sh), cronJobCommand(sh, true), systemdCommand(sh, true))
}

// printing makes cmd print the objects that build returns.
func printing(sh *shell.Shell, cmd *cobra.Command, build func() ([]*unstructured.Unstructured, error)) *cobra.Command {
	output := shell.AddOutputFlag(cmd)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(*cobra.Command, []string) error {
		objects, err := build()
		if err != nil {
			return err
		}
		var printer printers.ResourcePrinter = &printers.YAMLPrinter{}
		if output.Is("json") {
			printer = &printers.JSONPrinter{}
		}
		for _, object := range objects {
			if err := printer.PrintObj(object, sh.Out); err != nil {
				return err
			}
		}
		return nil
	}
	return cmd
}

func fenceCommand(sh *shell.Shell) *cobra.Command {
	return printing(sh, &cobra.Command{
		Use:     "fence",
		Short:   "Print the restore journal's resource type and admission policy",
		Example: "  kubectl pve snapshot manifests fence | kubectl apply -f -",
	}, func() ([]*unstructured.Unstructured, error) { return manifests.Fence(), nil })
}

func rbacCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rbac",
		Short: "Print a ServiceAccount with just the rights for a way of working",
		Long: `Print a ServiceAccount with just the rights for a way of working:

  snapshot        create, list, delete and prune; only reads Kubernetes
  backup          the same, for backups
  restore         also restore and --quiesce, behind the fence
  restore-scale   the same with --scale, or where the cluster has no fence
  clone           restore --to, which creates namespaces, claims and PersistentVolumes
  recover         also recover, which binds Released volumes again
  move            restore, and move, which replaces PersistentVolumes
  audit           volumes and doctor; only reads`,
		Example: `  kubectl pve snapshot manifests rbac --role snapshot --driver-secret csi-proxmox/proxmox-csi-plugin
  kubectl pve snapshot manifests rbac --role restore,clone --token`,
	}
	var opts manifests.RBACOptions
	flags := cmd.Flags()
	roles := flags.StringSlice("role", []string{string(manifests.RoleRestore)}, "the `ROLES` to grant")
	flags.StringVar(&opts.Name, "name", "", "the account's `NAME` (default: kubepve- and the first role)")
	flags.StringVarP(&opts.Namespace, "namespace", "n", "", "the account's `NAMESPACE` (default kube-system)")
	flags.BoolVar(&opts.Token, "token", false, "add a Secret with a long-lived token, for use on a Proxmox host")
	secret := flags.String("driver-secret", "", "let it read the driver's Proxmox token from this Secret, as `NAMESPACE/NAME`")
	return printing(sh, cmd, func() ([]*unstructured.Unstructured, error) {
		for _, role := range *roles {
			opts.Roles = append(opts.Roles, manifests.Role(role))
		}
		var whole bool
		if opts.DriverSecret.Namespace, opts.DriverSecret.Name, whole = strings.Cut(*secret, "/"); !whole && *secret != "" {
			return nil, errors.New("give --driver-secret as NAMESPACE/NAME")
		}
		return manifests.RBAC(opts)
	})
}

// addBackupFlags makes a command that is written for snapshots print a schedule of backups.
// The repository has no default from the environment, which is not that of the schedule.
func addBackupFlags(cmd *cobra.Command, backup *manifests.Backup) {
	flags := cmd.Flags()
	flags.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = strings.HasPrefix(flag.Name, "keep-undo-")
		flag.Usage = strings.ReplaceAll(flag.Usage, "snapshot", "backup")
	})
	flags.Lookup("quiesce").Usage = "stop the pods for the moment of each snapshot, and not for the copy"
	flags.StringVar(&backup.Repository, "repository", "", "the `ADDRESS` of the repository, which backup init has made")
	flags.Func("limit-rate", "copy at most this `SIZE` in a second, as in 20Mi", func(text string) (err error) {
		backup.LimitRate, err = yamlfile.ParseSize(text)
		return err
	})
	flags.Var(duration.Flag(&backup.Deadline, 24*time.Hour), "deadline", "end a run that takes longer")
	_ = cmd.MarkFlagRequired("repository") // The flag exists.
}

// addScheduleFlags returns a function that gives the schedule, once the flags
// have been parsed.
func addScheduleFlags(cmd *cobra.Command, backups bool) func() manifests.Schedule {
	var (
		s      manifests.Schedule
		claims sweep
		hosts  login
	)
	claims.addFlags(cmd)
	hosts.addFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&s.Quiesce, "quiesce", false, "stop the pods for the moment of each snapshot")
	s.Keep.AddFlags(flags)
	flags.StringVar(&s.Keep.Schedule, "schedule-name", "", "the `NAME` that tells its snapshots from other schedules' (default: from --name)")
	flags.StringVar(&s.Pushgateway, "pushgateway", "", "push Prometheus metrics to this `URL`")
	if backups {
		s.Backup = &manifests.Backup{}
		addBackupFlags(cmd, s.Backup)
	}
	return func() manifests.Schedule {
		s.Namespaces, s.ExcludeNamespaces, s.Selector = claims.include, claims.exclude, claims.selector
		s.Hosts, s.SSHUser, s.Sudo = hosts.addresses, hosts.user, hosts.sudo
		return s
	}
}

func cronJobCommand(sh *shell.Shell, backups bool) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cronjob --image IMAGE --ssh-secret NAME",
		Short: "Print a CronJob that snapshots and prunes",
		Example: `  kubectl pve snapshot manifests cronjob --image registry.example.com/kubepve --ssh-secret pve-ssh \
    --host pve1=192.0.2.11 --exclude-namespace ci --keep-within 14d`,
	}
	var opts manifests.CronJobOptions
	flags := cmd.Flags()
	flags.StringVar(&opts.Image, "image", "", "an `IMAGE` with kubectl-pve and ssh")
	flags.StringVar(&opts.SSHSecret, "ssh-secret", "", "a `SECRET` with the keys ssh-privatekey and known_hosts")
	flags.StringVar(&opts.Proxmox.Secret, "proxmox-secret", "", "a `SECRET` with PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN (default: read the driver's)")
	flags.StringVar(&opts.Proxmox.CAConfigMap, "proxmox-ca-configmap", "", "a `CONFIGMAP` with the authority of the API's certificate as ca.crt")
	flags.StringVar(&opts.Cron, "schedule", "", "when to run, in `CRON` format (default: 03:00 each day)")
	flags.StringVar(&opts.TimeZone, "time-zone", "", "the `ZONE` of the schedule")
	flags.StringVar(&opts.Name, "name", "", "the CronJob's `NAME` (default: kubepve-snapshot, and the schedule's name)")
	flags.StringVarP(&opts.Namespace, "namespace", "n", "", "the CronJob's `NAMESPACE` (default kube-system)")
	flags.StringVar(&opts.ServiceAccount, "service-account", "", "the `ACCOUNT` that it runs as (default: --name, or kubepve-snapshot)")
	schedule := addScheduleFlags(cmd, backups)
	if backups {
		cmd.Use, cmd.Short = "cronjob --image IMAGE --ssh-secret NAME --repository ADDRESS --repository-secret NAME", "Print a CronJob that backs up and prunes"
		cmd.Example = `  kubectl pve backup manifests cronjob --image registry.example.com/kubepve --ssh-secret pve-ssh \
    --repository s3://backups/lab --repository-secret kubepve-repository --keep-daily 7 --keep-monthly 6`
		flags.StringVar(&opts.Repository.Secret, "repository-secret", "", "a `SECRET` with KUBEPVE_REPOSITORY_PASSWORD, and for S3 AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
		flags.StringVar(&opts.Repository.Claim, "repository-claim", "", "the `CLAIM` to mount at a repository that is a directory")
	}
	flags.Lookup("ssh-user").Usage = "the `USER` on the hosts (default root)"
	return printing(sh, cmd, func() ([]*unstructured.Unstructured, error) {
		opts.Schedule = schedule()
		return manifests.CronJob(opts)
	})
}

func systemdCommand(sh *shell.Shell, backups bool) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "systemd",
		Short: "Print a service and timer that snapshot and prune from a Proxmox host",
		Example: `  kubectl pve snapshot manifests systemd --exclude-namespace ci --keep-daily 7 --keep-weekly 4
  kubectl pve snapshot manifests systemd --keep-within 14d --out /etc/systemd/system`,
		Args: cobra.NoArgs,
	}
	var opts manifests.SystemdOptions
	flags := cmd.Flags()
	flags.StringVar(&opts.OnCalendar, "schedule", "", "when to run, as systemd's `CALENDAR` (default: 03:00 each day)")
	flags.StringVar(&opts.Name, "name", "", "the units' `NAME` (default: kubepve-snapshot, and the schedule's name)")
	flags.StringVar(&opts.Program, "program", "", "the `PATH` of kubectl-pve on the host (default /usr/local/bin/kubectl-pve)")
	flags.StringVar(&opts.Kubeconfig, "kubeconfig", "", "the `PATH` of the kubeconfig on the host (default /etc/kubepve/kubeconfig)")
	metricsFile := flags.String("metrics-file", "", "write Prometheus metrics to this `FILE` on the host")
	out := flags.String("out", "", "write the units into this `DIRECTORY`, instead of printing them")
	schedule, output := addScheduleFlags(cmd, backups), shell.AddOutputFlag(cmd)
	if backups {
		cmd.Use, cmd.Short = "systemd --repository ADDRESS", "Print a service and timer that back up and prune from a Proxmox host"
		cmd.Example = "  kubectl pve backup manifests systemd --repository sftp://backup@nas.example.com/srv/kubepve --keep-daily 7"
		flags.StringVar(&opts.PasswordFile, "password-file", "", "the `PATH` of the repository's password on the host (default /etc/kubepve/repository-password)")
	}
	cmd.RunE = func(*cobra.Command, []string) error {
		opts.Schedule = schedule()
		opts.MetricsFile = *metricsFile
		units, err := manifests.Systemd(opts)
		if err != nil {
			return err
		}
		if *out != "" {
			return writeUnits(sh, *out, units)
		}
		return output.Print(sh.Out, units, func(w io.Writer) error {
			for _, unit := range units {
				fmt.Fprintf(w, "# /etc/systemd/system/%s\n%s\n", unit.Name, unit.Content)
			}
			return nil
		})
	}
	return cmd
}

func writeUnits(sh *shell.Shell, dir string, units []manifests.Unit) error {
	for _, unit := range units {
		path := filepath.Join(dir, unit.Name)
		if err := os.WriteFile(path, []byte(unit.Content), 0o644); err != nil {
			return err
		}
		fmt.Fprintln(sh.Out, path)
	}
	return nil
}
