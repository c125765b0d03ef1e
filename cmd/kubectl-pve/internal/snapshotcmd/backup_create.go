package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd/metrics"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup"
)

type backUp struct {
	create
	full bool
}

// backedUp is the result, with what was pruned afterwards.
type backedUp struct {
	snapshot.BackupResult
	Pruned *backup.Removed `json:"pruned,omitempty"`
}

func backupCreateCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create (CLAIM | KIND/NAME)... [--name NAME]",
		Short: "Back claims up as one named set",
		Long: `Snapshot claims as "snapshot create" does, and copy the snapshots to the repository.

The pods keep running. Only allocated blocks are read and, on LVM-thin and Ceph,
after the first time only those that have changed: for that, each volume keeps one
snapshot. Every backup is whole all the same. With any --keep flag, the same
claims' backups are pruned afterwards.`,
		Example: `  kubectl pve backup create data-db-1 --name before-upgrade
  kubectl pve backup create -A --exclude-namespace ci --keep-daily 7 --limit-rate 20Mi --yes`,
	}
	b := &backUp{}
	repository := connect.AddRepositoryFlags(cmd)
	repository.AddLimitFlag(cmd)
	cmd.Flags().BoolVar(&b.full, "full", false, "read all of each volume, and check what the repository has of it")
	b.addFlags(sh, cmd, ofBackups, b.run)
	b.repository = repository
	return cmd
}

func (b *backUp) run(ctx context.Context, run *metrics.Run) error {
	repository, err := b.openRepository(ctx, b.full)
	if err != nil {
		return err
	}
	defer repository.Close()
	s, err := b.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	plan, err := s.PlanBackup(ctx, repository, b.opts)
	if err != nil {
		return err
	}
	if b.dryRun {
		warn(b.sh, plan.Snapshots.Warnings)
		return s.printPlan(b.output, plan, func(w io.Writer) error { printCreatePlan(w, plan.Snapshots, ofBackups, plan.Name); return nil })
	}
	fmt.Fprintln(b.sh.Err, s.cluster.Target)
	if err := b.confirm(ctx, plan.Snapshots, ofBackups, plan.Name); err != nil {
		return err
	}

	var result backedUp
	stop := s.showProgress()
	result.BackupResult, err = s.Backup(ctx, plan)
	stop()
	// This goes on after a failure, since a full repository is fixed by pruning.
	if !b.keep.IsZero() && ctx.Err() == nil {
		removed, pruneErr := b.prune(ctx, s, repository)
		if err == nil || !errors.Is(pruneErr, snapshot.ErrNotFound) {
			err = errors.Join(err, pruneErr)
		}
		result.Pruned, run.Pruned, run.Freed = &removed, len(removed.Backups), removed.Freed
	}
	run.Created, run.Failed, run.Pools = len(result.Backups), result.Failed, result.Pools
	for _, one := range result.Backups {
		run.Read, run.Added = run.Read+one.Read, run.Added+one.Added
	}
	return errors.Join(err, b.output.Print(b.sh.Out, result, func(w io.Writer) error { return b.print(w, result, run) }))
}

func (b *backUp) prune(ctx context.Context, s *session, repository *backup.Repository) (backup.Removed, error) {
	selection, err := s.Resolve(ctx, b.opts.Selection)
	if err != nil {
		return backup.Removed{}, err
	}
	plan, err := repository.PlanPrune(ctx, selection, b.keep)
	if err != nil {
		return backup.Removed{}, err
	}
	return b.removeBackups(ctx, repository, plan, b.table(b.output), b.yes)
}

func (b *backUp) print(w io.Writer, result backedUp, run *metrics.Run) error {
	if n := len(result.Backups); n > 0 {
		if err := b.table(b.output).printBackups(w, result.Backups); err != nil {
			return err
		}
		fmt.Fprintf(w, "\nBackup %s of %s is %s.\nIt read %s, and added %s to the repository.\n",
			result.Name, words.Count(n, "claim"), explain(result.Consistency, n), words.Size(run.Read), words.Size(run.Added))
	}
	printPauses(w, result.Pauses)
	if run.Pruned > 0 {
		fmt.Fprintf(w, "Pruned %s, and freed %s.\n", words.Count(run.Pruned, "backup"), words.Size(run.Freed))
	}
	return nil
}
