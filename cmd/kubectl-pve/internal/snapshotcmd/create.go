package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd/metrics"
	"github.com/kubepve/kubepve/internal/duration"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
)

type create struct {
	*target
	opts        snapshot.CreateOptions
	minFree     percentValue
	keep        snapshot.Retention
	dryRun, yes bool
	output      *shell.Output
}

// created is the result, with what was pruned afterwards.
type created struct {
	snapshot.CreateResult
	Pruned []snapshot.Snapshot `json:"pruned,omitempty"`
}

func createCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create (CLAIM | KIND/NAME)... [--name NAME] [--quiesce]",
		Short: "Snapshot claims as one named set",
		Long: `Snapshot a claim, a workload, or the claims that a selector or namespaces choose.

The pods keep running, and each snapshot is as after a power cut. One pod's volumes
are taken at one instant, for which its VM is paused unless they are on ZFS. With
--quiesce the pods are stopped, and the whole set shows one clean state.
With any --keep flag, the same claims are pruned afterwards.`,
		Example: `  kubectl pve snapshot create data-db-1 --name before-upgrade
  kubectl pve snapshot create statefulset/db --quiesce
  kubectl pve snapshot create -A --exclude-namespace ci --keep-daily 7 --yes`,
	}
	c := &create{}
	c.addFlags(sh, cmd, ofSnapshots, c.run)
	return cmd
}

// addFlags gives a command all that snapshots and backups have in common.
func (c *create) addFlags(sh *shell.Shell, cmd *cobra.Command, of noun, run func(context.Context, *metrics.Run) error) {
	c.minFree = snapshot.DefaultMinFree
	flags := cmd.Flags()
	flags.StringVar(&c.opts.Name, "name", "", "the "+string(of)+"s' `NAME`, which keeps prune from them (default: the time in UTC)")
	flags.BoolVar(&c.opts.Quiesce, "quiesce", false, "stop the pods for the moment of the snapshot")
	flags.Var(&c.minFree, "min-free", "refuse a pool with less of its data or metadata free")
	flags.Var(duration.Flag(&c.opts.MaxPause, storage.DefaultMaxPause), "max-pause", "give up on a pod's volumes if its VM has been paused for this long")
	addStopFlags(cmd, &c.opts.StopOptions)
	addKeepFlags(cmd, of, &c.keep)
	report := addMetricsFlags(sh, cmd, of, &c.keep)
	addPlanFlags(cmd, &c.dryRun, &c.yes)
	c.output = shell.AddOutputFlag(cmd, "wide")
	c.target = addTarget(sh, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := shell.Unused(cmd, "without --quiesce", "timeout", "delete-unmanaged", "scale", "install-fence"); err != nil && !c.opts.Quiesce {
			return err
		}
		if err := shell.Unused(cmd, "with --quiesce, which pauses no VM", "max-pause"); err != nil && c.opts.Quiesce {
			return err
		}
		return report.around(cmd.Context(), c.dryRun, func(done *metrics.Run) error {
			if err := c.complete(args); err != nil {
				return err
			}
			return withHints(run(cmd.Context(), done))
		})
	}
}

func (c *create) complete(args []string) (err error) {
	if c.opts.Selection, err = c.explicitSelection(args); err != nil {
		return err
	}
	c.opts.Schedule = c.keep.Schedule
	if c.keep.IncludeNamed && c.keep.IsZero() {
		return errors.New("--include-named has no effect without a --keep rule")
	}
	if c.opts.MinFree = float64(c.minFree); c.minFree == 0 {
		c.opts.MinFree = -1
	}
	return nil
}

func (c *create) run(ctx context.Context, run *metrics.Run) error {
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	plan, err := s.PlanCreate(ctx, c.opts)
	if err != nil {
		return err
	}
	if c.dryRun {
		warn(c.sh, plan.Warnings)
		return s.printPlan(c.output, plan, func(w io.Writer) error { printCreatePlan(w, plan, ofSnapshots, plan.Name); return nil })
	}
	fmt.Fprintln(c.sh.Err, s.cluster.Target)
	if err := c.confirm(ctx, plan, ofSnapshots, plan.Name); err != nil {
		return err
	}

	var result created
	stop := s.showProgress()
	result.CreateResult, err = s.Create(ctx, plan)
	stop()
	// This goes on after a failure, since a full pool is fixed by pruning.
	if !c.keep.IsZero() && ctx.Err() == nil {
		var pruneErr error
		result.Pruned, pruneErr = c.prune(ctx, s)
		err = errors.Join(err, pruneErr)
	}
	run.Created, run.Failed, run.Pruned, run.Pools = len(result.Snapshots), result.Failed, len(result.Pruned), result.Pools
	return errors.Join(err, c.output.Print(c.sh.Out, result, func(w io.Writer) error { return c.print(w, result) }))
}

// confirm asks only if a pod is stopped or the cluster gains the fence.
func (c *create) confirm(ctx context.Context, plan *snapshot.CreatePlan, of noun, name string) error {
	if plan.Stop == nil || len(plan.Stop.Pods)+len(plan.Stop.Install) == 0 {
		warn(c.sh, plan.Warnings)
		return nil
	}
	printCreatePlan(c.sh.Err, plan, of, name)
	warn(c.sh, plan.Warnings)
	return c.sh.Confirm(ctx, c.yes, "Go ahead?")
}

func (c *create) prune(ctx context.Context, s *session) ([]snapshot.Snapshot, error) {
	plan, err := s.PlanPrune(ctx, c.opts.Selection, c.keep)
	if err != nil {
		return nil, err
	}
	return s.confirmAndRemove(ctx, plan, c.table(c.output), c.yes)
}

func (c *create) print(w io.Writer, result created) error {
	if n := len(result.Snapshots); n > 0 {
		if err := c.table(c.output).print(w, result.Snapshots); err != nil {
			return err
		}
		fmt.Fprintf(w, "\nSnapshot %s of %s is %s.\n", result.Name, words.Count(n, "claim"), explain(result.Consistency, n))
	}
	printPauses(w, result.Pauses)
	if len(result.Pruned) > 0 {
		fmt.Fprintf(w, "Pruned %s.\n", words.Count(len(result.Pruned), "snapshot"))
	}
	return nil
}

func printPauses(w io.Writer, pauses []snapshot.Pause) {
	for _, pause := range pauses {
		fmt.Fprintf(w, "%s was paused for %.1fs.\n", pause, pause.Seconds)
	}
}

func printCreatePlan(w io.Writer, plan *snapshot.CreatePlan, of noun, name string) {
	printUnfinished(w, plan.Unfinished)
	fmt.Fprintf(w, "Take the %s %s %s of %s:\n", plan.Consistency, of, name, words.Count(len(plan.Claims), "claim"))
	for _, claim := range plan.Claims {
		fmt.Fprintln(w, "  "+claim)
	}
	for _, pause := range plan.Pauses {
		fmt.Fprintf(w, "Pause %s for the moment of %s.\n", pause, words.List(pause.Claims, "and"))
	}
	for _, reason := range plan.Refused {
		fmt.Fprintln(w, "Refused:", reason)
	}
	printStop(w, plan.Stop)
}
