package snapshotcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/duration"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
)

type clean struct {
	*target
	opts        snapshot.CleanOptions
	dryRun, yes bool
	output      *shell.Output
}

func cleanCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clean (CLAIM... | --all | -A)",
		Short: "Delete the disks and snapshots that deleted claims have left",
		Long: `Delete Released volumes with their disks and snapshots, the snapshots of volumes
that are gone, and copies that killed restores have left.

Unless its claim is named, a leftover must be a week old. Clean never takes a
disk that a claim or a VM has, what an unfinished operation needs, or what shows
a sign of another cluster. The plan says why each of the others stays, and which
is the last copy of its claim.`,
		Example: `  kubectl pve snapshot clean -A --dry-run
  kubectl pve snapshot clean -n shop --all --older-than 30d
  kubectl pve snapshot clean data-db-2`,
	}
	c := &clean{}
	cmd.Flags().Func("older-than", "take only what is older than this `DURATION` (default 7d, or any age for a named claim)", func(text string) error {
		age, err := duration.ParseAge(text)
		c.opts.OlderThan = cmp.Or(age, -1)
		return err
	})
	addPlanFlags(cmd, &c.dryRun, &c.yes)
	c.output = shell.AddOutputFlag(cmd, "wide")
	c.target = addTarget(sh, cmd)
	// A deleted claim has no labels.
	cobra.CheckErr(cmd.Flags().MarkHidden("selector"))
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args) }
	return cmd
}

func (c *clean) run(ctx context.Context, args []string) (err error) {
	if len(args) == 0 && !c.all && !c.allNamespaces && len(c.include) == 0 {
		return errors.New("name a deleted claim, or choose a namespace's with --all, or every namespace's with -A")
	}
	if c.opts.Selection, err = c.selection(args); err != nil {
		return err
	}
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	plan, err := s.PlanClean(ctx, c.opts)
	if err != nil {
		return err
	}
	shown := proposal{plan: plan, warnings: plan.Warnings, print: func(w io.Writer) error { return c.printPlan(w, plan) }, question: "Delete them for good?"}
	if approved, err := s.approve(ctx, c.output, shown, c.dryRun, c.yes || len(plan.Remove) == 0); !approved {
		return err
	}
	stop := s.showProgress()
	removed, err := s.Clean(ctx, plan)
	stop()
	if err != nil && len(removed) == 0 {
		return err
	}
	return errors.Join(err, c.output.Print(c.sh.Out, removed, func(w io.Writer) error {
		if len(plan.Remove) > 0 {
			fmt.Fprintf(w, "Deleted %d of %s.\n", len(removed), words.Count(len(plan.Remove), "leftover"))
		}
		return nil
	}))
}

// printPlan ends with what cannot be got back, so that the question is beside that.
func (c *clean) printPlan(w io.Writer, plan *snapshot.CleanPlan) error {
	if len(plan.Keep) > 0 {
		fmt.Fprintf(w, "Keep %s:\n", words.Count(len(plan.Keep), "leftover"))
		if err := c.printLeftovers(w, plan.Keep, "WHY IT STAYS", func(l snapshot.Leftover) string { return l.Reason }); err != nil {
			return err
		}
		fmt.Fprintln(w)
	}
	if len(plan.Remove) == 0 {
		_, err := fmt.Fprintln(w, "Nothing to delete.")
		return err
	}
	fmt.Fprintf(w, "Delete %s:\n", words.Count(len(plan.Remove), "leftover"))
	err := c.printLeftovers(w, plan.Remove, "SNAPSHOTS HOLD", func(l snapshot.Leftover) string {
		if len(l.Snapshots) == 0 {
			return ""
		}
		return knownSize(l.SnapshotBytes)
	})
	var notes []string
	for _, l := range plan.Remove {
		note := ""
		if l.LastCopy {
			note = fmt.Sprintf("This deletes the LAST COPY of %s/%s on the storages. Only a backup could bring it back.", l.Namespace, l.Claim)
		} else if l.Replaced {
			note = fmt.Sprintf("%s/%s was made anew. Its present volume stays, and may lack the data that is deleted here.", l.Namespace, l.Claim)
		}
		if note != "" && !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	if len(notes) > 0 {
		fmt.Fprintf(w, "\n%s\n", strings.Join(notes, "\n"))
	}
	return err
}

func (c *clean) printLeftovers(w io.Writer, leftovers []snapshot.Leftover, lastHeader string, last func(snapshot.Leftover) string) error {
	columns := c.table(c.output)
	rows := shell.Table(w, "CLAIM", "WHAT", "STORAGE", "AGE", "SIZE", "SNAPSHOTS", lastHeader)
	for _, l := range leftovers {
		what, age, size := string(l.Kind), "unknown", ""
		if columns.wide || l.Claim == "" {
			what += " " + cmp.Or(l.Object, l.PersistentVolume, l.Handle)
		}
		if !l.Since.IsZero() {
			age = shell.Age(l.Since)
		}
		if l.Size > 0 {
			size = words.Size(l.Size)
		}
		rows.Row(columns.claim(l.Namespace, l.Claim), what, where(l.Host, l.Storage), age, size, fmt.Sprint(len(l.Snapshots)), last(l))
	}
	return rows.Flush()
}
