package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/duration"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
)

type recovery struct {
	*target
	opts        snapshot.RecoverOptions
	dryRun, yes bool
	output      *shell.Output
}

func recoverCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "recover (-n NAMESPACE | -A | CLAIM...) [--from-cluster ID]",
		GroupID: shell.GroupVolumes,
		Short:   "Make lost claims again, from their disks, snapshots or backups",
		Long: `Make lost claims again, after a deleted namespace, a dead host or a rebuilt cluster.

For each claim it takes the newest of a disk that has survived, a snapshot and a
backup, and shows which before it asks. Your own manifests then apply to the
claims, so run it before they make empty ones.

It overwrites no claim, and takes no disk that a VM holds or that another
cluster may own. If it is cut short, run it again.`,
		Example: `  kubectl pve recover -A --dry-run
  kubectl pve recover -n shop`,
	}
	r := &recovery{}
	cmd.Flags().StringVar(&r.opts.Volume, "from-volume", "", "of a claim that has had several, take what is left of the PersistentVolume of this `NAME`")
	addPlaceFlags(cmd, &r.opts.Place)
	cmd.Flags().Var(duration.Flag(&r.opts.Timeout, snapshot.DefaultTimeout), "timeout", "how long to wait for each claim to be bound")
	addPlanFlags(cmd, &r.dryRun, &r.yes)
	r.output = shell.AddOutputFlag(cmd)
	r.target = addBackupTarget(sh, cmd, "take what the cluster of this `ID` has left; needed only if several have")
	r.repository.AddLimitFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		r.all = r.all || len(args) == 0 && r.selector == "" && cmd.Flags().Changed("namespace")
		if r.opts.Selection, err = r.explicitSelection(args); err != nil && len(args) == 0 {
			return errors.New("say what to recover, with -n NAMESPACE, -A, or the names of claims")
		} else if err != nil {
			return err
		}
		return withHints(r.run(cmd.Context()))
	}
	return cmd
}

func (r *recovery) run(ctx context.Context) error {
	if r.repository.IsSet(r.sh) {
		repository, err := r.openRepository(ctx, false)
		if err != nil {
			return err
		}
		defer repository.Close()
		r.opts.From = repository
	} else {
		r.sh.Warn("no backups are counted, since neither --repository nor $KUBEPVE_REPOSITORY names any")
	}
	s, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	plan, err := s.PlanRecover(ctx, r.opts)
	if err != nil {
		return err
	}
	shown := proposal{plan: plan, warnings: plan.Warnings, print: func(w io.Writer) error { return printRecoverPlan(w, plan) }}
	if approved, err := s.approve(ctx, r.output, shown, r.dryRun, r.yes || len(plan.Volumes) == 0); !approved {
		return err
	}

	stop := s.showProgress()
	result, err := s.Restore(ctx, plan)
	stop()
	return errors.Join(err, r.output.Print(r.sh.Out, result, func(w io.Writer) error {
		for _, v := range result.Volumes {
			fmt.Fprintf(w, "%s/%s is back, from %s.\n", v.Namespace, v.Claim, source(v.From))
		}
		if err == nil && len(result.Volumes) > 0 {
			fmt.Fprintln(w, "Apply your manifests now, and their pods will find these claims.")
		}
		return nil
	}))
}

func printRecoverPlan(w io.Writer, plan *snapshot.RestorePlan) error {
	defer func() {
		for _, reason := range plan.Refused {
			fmt.Fprintln(w, "Refused:", reason)
		}
	}()
	if len(plan.Volumes) == 0 {
		_, err := fmt.Fprintln(w, "There is no claim to recover.")
		return err
	}
	printNamespaces(w, plan)
	fmt.Fprintf(w, "Recover %s:\n", words.Count(len(plan.Volumes), "claim"))
	rows := shell.Table(w, "CLAIM", "FROM", "AGE", "CLUSTER", "SIZE", "ON")
	for _, v := range plan.Volumes {
		from, age := source(v.From), shell.Age(v.From.Created)
		if v.From.Kind == snapshot.FromDisk {
			// Its time is the last at which it is known to have had its claim.
			if from = "its disk, as it was left"; v.From.Created.IsZero() {
				age = "unknown"
			}
			if v.Copied {
				from = "a copy of its disk"
			}
		}
		rows.Row(v.Namespace+"/"+v.Claim, from, age, snapshot.ShortID(v.From.Cluster), words.Size(v.Size), place(v.Host, v.Storage))
	}
	return rows.Flush()
}
