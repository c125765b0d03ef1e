package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd/metrics"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup"
)

func addBackupRemoval(sh *shell.Shell, cmd *cobra.Command) *removal {
	r := &removal{}
	addPlanFlags(cmd, &r.dryRun, &r.yes)
	r.output = shell.AddOutputFlag(cmd, "wide")
	r.target = addBackupTarget(sh, cmd, "work on the backups of the cluster of this `ID`, and not on this one's")
	r.repository.AddLimitFlag(cmd)
	return r
}

func backupDeleteCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete (CLAIM | KIND/NAME)... --name NAME",
		Short:   "Delete the backups of one name, and free their space",
		Example: `  kubectl pve backup delete data-db-1 --name before-upgrade`,
	}
	name := cmd.Flags().String("name", "", "the backups' `NAME`")
	r := addBackupRemoval(sh, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *name == "" {
			return errors.New("say which backup to delete with --name")
		}
		_, err := r.fromRepository(cmd.Context(), args, func(repository *backup.Repository, selection snapshot.Selection) (*backup.RemovePlan, error) {
			return repository.PlanDelete(cmd.Context(), selection, *name)
		})
		return err
	}
	return cmd
}

func backupPruneCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune (CLAIM | KIND/NAME)... --keep-RULE VALUE",
		Short: "Delete the backups that no rule keeps, and free their space",
		Long: `Delete the backups that none of the --keep rules keeps, and say why each of the
others stays. The rules are those of "snapshot prune".

The space is freed at once, unless a backup or a restore is using the repository.
Then the next prune frees it.`,
		Example: `  kubectl pve backup prune -A --keep-daily 7 --keep-weekly 4 --keep-monthly 12 --dry-run`,
	}
	var keep snapshot.Retention
	addKeepFlags(cmd, ofBackups, &keep)
	report := addMetricsFlags(sh, cmd, ofBackups, &keep)
	r := addBackupRemoval(sh, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return report.around(cmd.Context(), r.dryRun, func(run *metrics.Run) error {
			if keep.IsZero() {
				return errNoRule
			}
			removed, err := r.fromRepository(cmd.Context(), args, func(repository *backup.Repository, selection snapshot.Selection) (*backup.RemovePlan, error) {
				return repository.PlanPrune(cmd.Context(), selection, keep)
			})
			run.Pruned, run.Freed = len(removed.Backups), removed.Freed
			return err
		})
	}
	return cmd
}

func (r *removal) fromRepository(ctx context.Context, args []string, decide func(*backup.Repository, snapshot.Selection) (*backup.RemovePlan, error)) (removed backup.Removed, err error) {
	selection, err := r.explicitSelection(args)
	if err != nil {
		return removed, err
	}
	columns := r.table(r.output)
	err = r.inRepository(ctx, selection, true, func(repository *backup.Repository, selection snapshot.Selection) error {
		plan, err := decide(repository, selection)
		if err != nil {
			return err
		}
		kept := make([]snapshot.Kept, len(plan.Keep))
		for i, one := range plan.Keep {
			kept[i] = snapshot.Kept{Snapshot: one.Snapshot, Reasons: one.Reasons}
		}
		if r.dryRun {
			warn(r.sh, plan.Warnings)
			return r.output.Print(r.sh.Out, plan, func(w io.Writer) error {
				return errors.Join(printKept(w, kept, columns), printBackupsToRemove(w, plan, columns))
			})
		}
		if err := printKept(r.sh.Err, kept, columns); err != nil {
			return err
		}
		if removed, err = r.removeBackups(ctx, repository, plan, columns, r.yes); err != nil && len(removed.Backups) == 0 {
			return err
		}
		return errors.Join(err, r.output.Print(r.sh.Out, removed, func(w io.Writer) error {
			_, err := fmt.Fprintf(w, "Deleted %s, kept %d, and freed %s.\n",
				words.Count(len(removed.Backups), "backup"), plan.Kept+len(plan.Remove)-len(removed.Backups), words.Size(removed.Freed))
			return err
		}))
	})
	return removed, err
}

func (t *target) removeBackups(ctx context.Context, repository *backup.Repository, plan *backup.RemovePlan, columns table, yes bool) (backup.Removed, error) {
	if len(plan.Remove) > 0 {
		if err := printBackupsToRemove(t.sh.Err, plan, columns); err != nil {
			return backup.Removed{}, err
		}
	}
	warn(t.sh, plan.Warnings)
	if err := t.sh.Confirm(ctx, yes || len(plan.Remove) == 0, "Delete them?"); err != nil {
		return backup.Removed{}, err
	}
	defer t.showProgress()()
	return repository.Remove(ctx, plan)
}

func printBackupsToRemove(w io.Writer, plan *backup.RemovePlan, columns table) error {
	if printRemoval(w, len(plan.Remove), plan.Kept, ofBackups); len(plan.Remove) == 0 {
		return nil
	}
	return columns.printBackups(w, plan.Remove)
}
