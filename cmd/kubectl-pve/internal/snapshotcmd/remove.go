package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd/metrics"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
)

var errNoRule = errors.New("say what to keep, with --keep-last, --keep-within, --keep-daily or another --keep rule")

// removal is what delete and prune share.
type removal struct {
	*target
	dryRun, yes bool
	output      *shell.Output
}

func addRemoval(sh *shell.Shell, cmd *cobra.Command) *removal {
	r := &removal{}
	addPlanFlags(cmd, &r.dryRun, &r.yes)
	r.output = shell.AddOutputFlag(cmd, "wide")
	r.target = addTarget(sh, cmd)
	return r
}

func deleteCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete (CLAIM | KIND/NAME)... --name NAME",
		Short: "Delete the snapshots of one name",
		Example: `  kubectl pve snapshot delete data-db-1 --name before-upgrade
  kubectl pve snapshot delete -A --name 20260131-030000`,
	}
	name := cmd.Flags().String("name", "", "the snapshots' `NAME`")
	r := addRemoval(sh, cmd)
	r.completeSnapshots(cmd, "name")
	r.addClusterFlag(cmd, "delete the snapshots that the cluster of this `ID` took")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *name == "" {
			return errors.New("say which snapshot to delete with --name")
		}
		ctx := cmd.Context()
		selection, err := r.explicitSelection(args)
		if err != nil {
			return err
		}
		s, err := r.connect(ctx)
		if err != nil {
			return err
		}
		defer s.Close()
		plan, err := s.PlanDelete(ctx, selection, *name)
		if err != nil {
			return err
		}
		_, err = r.carryOut(ctx, s, plan)
		return err
	}
	return cmd
}

func pruneCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune (CLAIM | KIND/NAME)... --keep-RULE VALUE",
		Short: "Delete the snapshots that no rule keeps",
		Long: `Delete the snapshots that none of the --keep rules keeps, and say why each of the
others stays.

A snapshot that was given a --name stays, unless --include-named is given. Those
of a named schedule are pruned only with its --schedule-name, and undo copies
only by a --keep-undo rule. A set stays whole if any of it stays. Prune never
takes a volume's last snapshot, another cluster's, or one that an unfinished
restore needs.`,
		Example: `  kubectl pve snapshot prune data-db-1 --keep-last 3
  kubectl pve snapshot prune -A --keep-daily 7 --keep-weekly 4 --keep-undo-within 14d --dry-run`,
	}
	var keep snapshot.Retention
	addKeepFlags(cmd, ofSnapshots, &keep)
	report := addMetricsFlags(sh, cmd, ofSnapshots, &keep)
	r := addRemoval(sh, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		return report.around(ctx, r.dryRun, func(run *metrics.Run) error {
			selection, err := r.explicitSelection(args)
			if err != nil {
				return err
			}
			if keep.IsZero() {
				return errNoRule
			}
			s, err := r.connect(ctx)
			if err != nil {
				return err
			}
			defer s.Close()
			plan, err := s.PlanPrune(ctx, selection, keep)
			if err != nil {
				return err
			}
			run.Pruned, err = r.carryOut(ctx, s, plan)
			if report.gateway != "" || report.file != "" {
				// A pool that does not answer has failed the prune already.
				run.Pools, _ = s.Pools(ctx, selection)
			}
			return err
		})
	}
	return cmd
}

// carryOut returns how many snapshots are gone.
func (r *removal) carryOut(ctx context.Context, s *session, plan *snapshot.RemovePlan) (int, error) {
	if r.dryRun {
		warn(r.sh, plan.Warnings)
		return 0, s.printPlan(r.output, plan, func(w io.Writer) error {
			return errors.Join(printKept(w, plan.Keep, r.table(r.output)), printRemovePlan(w, plan, r.table(r.output)))
		})
	}
	fmt.Fprintln(r.sh.Err, s.cluster.Target)
	if err := printKept(r.sh.Err, plan.Keep, r.table(r.output)); err != nil {
		return 0, err
	}
	removed, err := s.confirmAndRemove(ctx, plan, r.table(r.output), r.yes)
	if err != nil && len(removed) == 0 {
		return 0, err
	}
	return len(removed), errors.Join(err, r.output.Print(r.sh.Out, removed, func(w io.Writer) error {
		if len(removed) < len(plan.Remove) {
			fmt.Fprintf(w, "Deleted %d of %s.\n", len(removed), words.Count(len(plan.Remove), "snapshot"))
		} else {
			fmt.Fprintf(w, "Deleted %s, and kept %d.\n", words.Count(len(removed), "snapshot"), plan.Kept)
		}
		return nil
	}))
}

func (s *session) confirmAndRemove(ctx context.Context, plan *snapshot.RemovePlan, columns table, yes bool) ([]snapshot.Snapshot, error) {
	if len(plan.Remove) > 0 {
		if err := printRemovePlan(s.sh.Err, plan, columns); err != nil {
			return nil, err
		}
	}
	warn(s.sh, plan.Warnings)
	if err := s.sh.Confirm(ctx, yes || len(plan.Remove) == 0, "Delete them?"); err != nil {
		return nil, err
	}
	return s.Remove(ctx, plan)
}

// printKept comes before what is deleted, so that the question is beside that.
func printKept(w io.Writer, keep []snapshot.Kept, columns table) error {
	if len(keep) == 0 {
		return nil
	}
	defer fmt.Fprintln(w)
	rows := shell.Table(w, "CLAIM", "NAME", "AGE", "WHY IT STAYS")
	for _, kept := range keep {
		claim := kept.Claim
		if columns.namespace {
			claim = kept.Namespace + "/" + claim
		}
		rows.Row(claim, kept.Name, shell.Age(kept.Created), strings.Join(kept.Reasons, ", "))
	}
	return rows.Flush()
}

func printRemovePlan(w io.Writer, plan *snapshot.RemovePlan, columns table) error {
	if printRemoval(w, len(plan.Remove), plan.Kept, ofSnapshots); len(plan.Remove) == 0 {
		return nil
	}
	return columns.print(w, plan.Remove)
}

func printRemoval(w io.Writer, remove, keep int, of noun) {
	if remove == 0 {
		fmt.Fprintf(w, "Nothing to delete: %s to keep.\n", words.Count(keep, string(of)))
	} else {
		fmt.Fprintf(w, "Delete %s, and keep %d:\n", words.Count(remove, string(of)), keep)
	}
}
