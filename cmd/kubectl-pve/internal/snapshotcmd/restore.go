package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/snapshot"
)

type restore struct {
	*target
	opts               snapshot.RestoreOptions
	backup             string
	abort, dryRun, yes bool
	output             *shell.Output
}

func restoreCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "restore (CLAIM | KIND/NAME)... (--snapshot NAME | --backup NAME | --latest | --before TIME | --undo | --abort)",
		GroupID: shell.GroupVolumes,
		Short:   "Bring volumes back to a snapshot or a backup",
		Long: `Bring a claim, a workload or a set of claims back to a snapshot or a backup.

The claim's pods are stopped and kept away, the volume is swapped once nothing
holds it, and the command ends when the pods are Ready again. The claim and
every snapshot stay, and so does what the volume held: --undo brings that back.
A backup is downloaded and checked first, while the pods run.

--to makes new claims instead, and stops nothing. It takes a new name for a claim
or a workload, another namespace, or both.

If a restore is cut short, run the same command again, from any machine, or roll
it back with --abort.`,
		Example: `  kubectl pve restore data-db-1 --snapshot before-upgrade
  kubectl pve restore data-db-1 --undo
  kubectl pve restore statefulset/db --before "2026-01-31 14:30" --dry-run
  kubectl pve restore data-db-1 --latest --to data-db-copy
  kubectl pve restore data-db-1 --backup latest
  kubectl pve restore statefulset/db --backup 20260131-030000 --to staging/ --to-host pve2`,
	}
	r := &restore{}
	flags := cmd.Flags()
	flags.StringVar(&r.opts.Snapshot, "snapshot", "", "restore the snapshot of this `NAME`")
	flags.StringVar(&r.backup, "backup", "", "restore the backup of this `NAME`, or with \"latest\" the newest")
	flags.BoolVar(&r.opts.Latest, "latest", false, "restore the newest snapshot")
	flags.Var((*timeValue)(&r.opts.Before), "before", "restore the newest snapshot from before this time, which is local unless it has a zone")
	flags.BoolVar(&r.opts.Undo, "undo", false, "bring back what the volume held before its last restore")
	flags.BoolVar(&r.abort, "abort", false, "roll back a restore or a quiesced snapshot that is unfinished")
	flags.StringVar(&r.opts.To, "to", "", "restore to new claims, as `[NAMESPACE/]NEW` or NAMESPACE/, and leave the originals running")
	addPlaceFlags(cmd, &r.opts.Place)
	addStopFlags(cmd, &r.opts.StopOptions)
	addPlanFlags(cmd, &r.dryRun, &r.yes)
	r.output = shell.AddOutputFlag(cmd)
	r.target = addTarget(sh, cmd)
	r.completeSnapshots(cmd, "snapshot")
	r.addClusterFlag(cmd, "restore what the cluster of this `ID` took")
	r.repository = connect.AddRepositoryFlags(cmd)
	r.repository.AddLimitFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := shell.Unused(cmd, "with --to, which stops no pod", "delete-unmanaged", "scale", "install-fence"); err != nil && r.opts.To != "" {
			return err
		}
		if err := shell.Unused(cmd, "without --to", "to-class", "to-host", "to-storage"); err != nil && r.opts.To == "" {
			return err
		}
		if err := shell.Unused(cmd, "without --backup", "limit-rate"); err != nil && r.backup == "" {
			return err
		}
		return withHints(r.run(cmd.Context(), args))
	}
	return cmd
}

func (r *restore) run(ctx context.Context, args []string) (err error) {
	if r.abort && r.opts.To != "" {
		return errors.New("a restore --to changes nothing of the original; to give it up, delete the new claim")
	}
	if r.opts.Selection, err = r.explicitSelection(args); err != nil {
		return err
	}
	if r.backup != "" && !r.abort {
		if r.opts.Snapshot != "" || r.opts.Latest || r.opts.Undo || !r.opts.Before.IsZero() && r.backup != snapshot.LatestBackup {
			return snapshot.ErrNoChoice
		}
		if r.backup != snapshot.LatestBackup {
			r.opts.Snapshot = r.backup
		}
		r.opts.Latest = r.opts.Snapshot == "" && r.opts.Before.IsZero()
		repository, err := r.openRepository(ctx, false)
		if err != nil {
			return err
		}
		defer repository.Close()
		r.opts.From = repository
	}
	s, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	plan, err := r.plan(ctx, s)
	if err != nil {
		return err
	}
	shown := proposal{plan: plan, warnings: plan.Warnings, print: func(w io.Writer) error { printRestorePlan(w, plan); return nil }}
	if approved, err := s.approve(ctx, r.output, shown, r.dryRun, r.yes); !approved {
		return err
	}

	stop := s.showProgress()
	result, err := s.Restore(ctx, plan)
	stop()
	if err != nil && (len(result.Volumes) == 0 || !r.output.Structured()) {
		return err
	}
	return errors.Join(err, r.output.Print(r.sh.Out, result, func(w io.Writer) error { r.print(w, plan, result); return nil }))
}

// plan lets --abort be added to the very command that was cut short.
func (r *restore) plan(ctx context.Context, s *session) (*snapshot.RestorePlan, error) {
	if r.abort {
		return s.PlanAbort(ctx, r.opts.Selection, r.opts.StopOptions)
	}
	return s.PlanRestore(ctx, r.opts)
}

func (r *restore) print(w io.Writer, plan *snapshot.RestorePlan, result snapshot.RestoreResult) {
	for _, v := range result.Volumes {
		switch {
		case plan.Outdated:
			fmt.Fprintf(w, "%s/%s is untouched, and its outdated journal is gone.\n", v.Namespace, v.Claim)
		case v.Deleted:
			fmt.Fprintf(w, "%s/%s has lost its volume, so there was nothing to put back.\n", v.Namespace, v.Claim)
		case r.abort:
			fmt.Fprintf(w, "%s/%s is as it was before.\n", v.Namespace, v.Claim)
		case v.Swapped:
			fmt.Fprintf(w, "%s/%s got %s in an earlier run, and keeps what was written since.\n", v.Namespace, v.Claim, source(v.From))
		default:
			fmt.Fprintf(w, "%s/%s holds %s.\n", v.Namespace, v.Claim, source(v.From))
		}
	}
	if result.Downtime > 0 {
		fmt.Fprintf(w, "The pods were away for %s.\n", result.Downtime.Round(100*time.Millisecond))
	}
	if result.UndoCommand != "" {
		fmt.Fprintf(w, "To undo it: %s\n", result.UndoCommand)
	}
}
