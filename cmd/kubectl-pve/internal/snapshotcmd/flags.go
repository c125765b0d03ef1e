package snapshotcmd

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd/metrics"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/snapshot"
)

func addPlanFlags(cmd *cobra.Command, dryRun, yes *bool) {
	cmd.Flags().BoolVar(dryRun, "dry-run", false, "show the plan, and change nothing")
	shell.AddYesFlag(cmd, yes)
}

func addStopFlags(cmd *cobra.Command, opts *snapshot.StopOptions) {
	flags := cmd.Flags()
	flags.DurationVar(&opts.Timeout, "timeout", snapshot.DefaultTimeout, "how long to wait for the volumes to be free, and again for the pods to be Ready")
	flags.BoolVar(&opts.DeleteUnmanaged, "delete-unmanaged", false, "also delete bare pods, which nothing brings back, and the pods of Jobs")
	flags.BoolVar(&opts.Scale, "scale", false, "scale Deployments and StatefulSets to zero, instead of using the fence")
	flags.BoolVar(&opts.InstallFence, "install-fence", true, "add installing the fence to the plan, if the cluster lacks it")
}

func addKeepFlags(cmd *cobra.Command, keep *snapshot.Retention) {
	keep.Location = time.Local
	flags := cmd.Flags()
	flags.IntVar(&keep.Last, "keep-last", 0, "keep the newest `N` snapshots of each volume")
	flags.Var((*ageValue)(&keep.Within), "keep-within", "keep the snapshots younger than this, as in 14d")
	flags.IntVar(&keep.Daily, "keep-daily", 0, "keep the newest of each of the last `N` days that have one")
	flags.IntVar(&keep.Weekly, "keep-weekly", 0, "keep the newest of each of the last `N` weeks that have one")
	flags.IntVar(&keep.UndoLast, "keep-undo-last", 0, "prune undo copies too, but for the newest `N`")
	flags.Var((*ageValue)(&keep.UndoWithin), "keep-undo-within", "prune undo copies too, but for those younger than this")
}

// reporter sends metrics where the flags say.
type reporter struct{ gateway, job, file string }

const pushTimeout = 30 * time.Second

func addMetricsFlags(cmd *cobra.Command) *reporter {
	r := &reporter{}
	flags := cmd.Flags()
	flags.StringVar(&r.gateway, "pushgateway", "", "push Prometheus metrics to this `URL`")
	flags.StringVar(&r.job, "metrics-job", "kubepve-snapshot-"+cmd.Name(), "the `JOB` that the Pushgateway files them under")
	flags.StringVar(&r.file, "metrics-file", "", "write Prometheus metrics to this `FILE`")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if r.gateway != "" {
			return nil
		}
		return shell.Unused(cmd, "without --pushgateway", "metrics-job")
	}
	return r
}

// around reports a run however it ends, since a failure is the news that counts.
func (r *reporter) around(ctx context.Context, dryRun bool, work func(*metrics.Run) error) error {
	var run metrics.Run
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
