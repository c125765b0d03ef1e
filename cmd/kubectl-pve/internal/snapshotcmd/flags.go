package snapshotcmd

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd/metrics"
	"github.com/kubepve/kubepve/internal/duration"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/snapshot"
)

func addPlanFlags(cmd *cobra.Command, dryRun, yes *bool) {
	cmd.Flags().BoolVar(dryRun, "dry-run", false, "show the plan, and change nothing")
	shell.AddYesFlag(cmd, yes)
}

func addStopFlags(cmd *cobra.Command, opts *snapshot.StopOptions) {
	flags := cmd.Flags()
	flags.Var(duration.Flag(&opts.Timeout, snapshot.DefaultTimeout), "timeout", "how long to wait for the volumes to be free, and again for the pods to be Ready")
	flags.BoolVar(&opts.DeleteUnmanaged, "delete-unmanaged", false, "also delete bare pods, which nothing brings back, and the pods of Jobs")
	flags.BoolVar(&opts.Scale, "scale", false, "scale Deployments and StatefulSets to zero, instead of using the fence")
	flags.BoolVar(&opts.InstallFence, "install-fence", true, "add installing the fence to the plan, if the cluster lacks it")
}

func addPlaceFlags(cmd *cobra.Command, place *snapshot.Place) {
	flags := cmd.Flags()
	flags.StringVar(&place.Class, "to-class", "", "make new volumes in this storage `CLASS`")
	flags.StringVar(&place.Host, "to-host", "", "make new volumes on this Proxmox `HOST`")
	flags.StringVar(&place.Storage, "to-storage", "", "make new volumes on this Proxmox `STORAGE`")
}

// noun is "snapshot" or "backup": what a command's parent is about.
type noun string

const (
	ofSnapshots noun = "snapshot"
	ofBackups   noun = "backup"
)

func addKeepFlags(cmd *cobra.Command, of noun, keep *snapshot.Retention) {
	keep.Location = time.Local
	rules := pflag.NewFlagSet("", pflag.ContinueOnError)
	rules.SortFlags = false
	keep.AddFlags(rules)
	rules.BoolVar(&keep.IncludeNamed, "include-named", false, "also prune snapshots that were given a --name")
	rules.StringVar(&keep.Schedule, "schedule-name", "", "work on the snapshots of the schedule of this `NAME`, and prune no others")
	rules.VisitAll(func(flag *pflag.Flag) {
		if flag.Usage = strings.ReplaceAll(flag.Usage, string(ofSnapshots), string(of)); of == ofSnapshots || !strings.Contains(flag.Name, "undo") {
			cmd.Flags().AddFlag(flag)
		}
	})
}

// envPushgateway can hold a login, which a command line would show to all.
const envPushgateway = "KUBEPVE_PUSHGATEWAY"

// reporter sends metrics where the flags say.
type reporter struct {
	of                 noun
	gateway, job, file string
}

const pushTimeout = 30 * time.Second

func addMetricsFlags(sh *shell.Shell, cmd *cobra.Command, of noun, keep *snapshot.Retention) *reporter {
	r, job := &reporter{of: of}, "kubepve-"+string(of)+"-"+cmd.Name()
	flags := cmd.Flags()
	flags.StringVar(&r.gateway, "pushgateway", "", "push Prometheus metrics to this `URL` (default $"+envPushgateway+")")
	flags.StringVar(&r.job, "metrics-job", "", "the `JOB` that the Pushgateway files them under (default: "+job+", and the schedule's name)")
	flags.StringVar(&r.file, "metrics-file", "", "write Prometheus metrics to this `FILE`")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		r.job = cmp.Or(r.job, strings.TrimSuffix(job+"-"+keep.Schedule, "-"))
		if r.gateway = cmp.Or(r.gateway, sh.Getenv(envPushgateway)); r.gateway != "" {
			return nil
		}
		return shell.Unused(cmd, "without --pushgateway", "metrics-job")
	}
	return r
}

// around reports a run however it ends, since a failure is the news that counts.
func (r *reporter) around(ctx context.Context, dryRun bool, work func(*metrics.Run) error) error {
	run := metrics.Run{Backups: r.of == ofBackups}
	start := time.Now()
	err := work(&run)
	if dryRun {
		return err
	}
	run.Finished, run.Duration, run.Success = time.Now(), time.Since(start), err == nil
	if r.file != "" {
		err = errors.Join(err, run.WriteFile(r.file))
	}
	if r.gateway != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pushTimeout)
		defer cancel()
		err = errors.Join(err, run.Push(ctx, r.gateway, r.job))
	}
	return err
}
