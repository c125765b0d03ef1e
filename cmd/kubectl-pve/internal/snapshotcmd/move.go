package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
)

type move struct {
	*target
	opts        snapshot.MoveOptions
	dryRun, yes bool
	output      *shell.Output
}

func moveCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "move (CLAIM | KIND/NAME)... --to-host HOST [--to-storage STORAGE]",
		GroupID: shell.GroupVolumes,
		Short:   "Move volumes to another host or storage",
		Long: `Move claims or a workload to another host or storage.

The volumes are copied while the pods run. Then the pods are stopped, what has
changed is sent and checked, and the pods start on the other side. The claim
stays the same object, and the old disk stays as a Released volume.

If a move is cut short, run the same command again, from any machine, or roll it
back with --abort.`,
		Example: `  kubectl pve move data-db-1 --to-host pve2
  kubectl pve move deployment/wiki --to-storage ceph --dry-run`,
	}
	m := &move{}
	flags := cmd.Flags()
	flags.StringVar(&m.opts.Host, "to-host", "", "the Proxmox `HOST` (default: the same)")
	flags.StringVar(&m.opts.Storage, "to-storage", "", "the Proxmox `STORAGE` (default: the one of the same name)")
	flags.BoolVar(&m.opts.Abort, "abort", false, "roll back a move that is unfinished")
	addStopFlags(cmd, &m.opts.StopOptions)
	addPlanFlags(cmd, &m.dryRun, &m.yes)
	m.output = shell.AddOutputFlag(cmd)
	m.target = addTarget(sh, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if m.opts.Selection, err = m.explicitSelection(args); err != nil {
			return err
		}
		return withHints(m.run(cmd.Context()))
	}
	return cmd
}

func (m *move) run(ctx context.Context) error {
	s, err := m.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	plan, err := s.PlanMove(ctx, m.opts)
	if err != nil {
		return err
	}
	shown := proposal{plan: plan, warnings: plan.Warnings, print: func(w io.Writer) error { printMovePlan(w, plan); return nil }}
	if approved, err := s.approve(ctx, m.output, shown, m.dryRun, m.yes || len(plan.Volumes) == 0); !approved {
		return err
	}

	stop := s.showProgress()
	result, err := s.Move(ctx, plan)
	stop()
	if err != nil && (len(result.Volumes) == 0 || !m.output.Structured()) {
		return err
	}
	return errors.Join(err, m.output.Print(m.sh.Out, result, func(w io.Writer) error {
		for _, v := range result.Volumes {
			if plan.Abort {
				fmt.Fprintf(w, "%s/%s is on %s, as before.\n", v.Namespace, v.Claim, place(v.From.Zone, v.From.Storage))
			} else {
				fmt.Fprintf(w, "%s/%s is on %s. Its old disk stays as the Released volume %s.\n", v.Namespace, v.Claim, place(v.To.Zone, v.To.Storage), v.UndoVolume)
			}
		}
		if result.Downtime > 0 {
			fmt.Fprintf(w, "The pods were away for %s.\n", result.Downtime.Round(100*time.Millisecond))
		}
		return nil
	}))
}

func printMovePlan(w io.Writer, plan *snapshot.MovePlan) {
	printUnfinished(w, plan.Unfinished)
	if len(plan.Volumes) == 0 {
		fmt.Fprintln(w, "Nothing to move: the volumes are there already.")
	}
	for _, v := range plan.Volumes {
		from, to := place(v.From.Zone, v.From.Storage), place(v.To.Zone, v.To.Storage)
		if plan.Abort {
			fmt.Fprintf(w, "Leave %s/%s on %s, and give up its copy on %s\n", v.Namespace, v.Claim, from, to)
			continue
		}
		what, how := "its "+words.Size(v.Size), "while the pods run, and then what has changed"
		if v.Data > 0 {
			what = words.Size(v.Data) + " of " + what
		}
		if !v.Live {
			how = "while the pods are stopped, since its storage cannot snapshot a volume in use"
		} else if !v.TracksChanges {
			how += ", for which all is read again while they are stopped"
		}
		fmt.Fprintf(w, "Move %s/%s from %s to %s\n  copy %s %s\n  the old disk stays, as %s\n", v.Namespace, v.Claim, from, to, what, how, v.UndoVolume)
	}
	printStop(w, plan.Stop)
}
