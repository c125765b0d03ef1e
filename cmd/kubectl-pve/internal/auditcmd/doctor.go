package auditcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/internal/duration"
	"github.com/kubepve/kubepve/internal/shell"
)

// exitFindings says that there are errors or warnings.
const exitFindings = 2

type doctor struct {
	*connection
	output        *shell.Output
	options       audit.DoctorOptions
	fixOptions    audit.FixOptions
	skip          []string
	metricsFile   string
	all, fix, yes bool
}

// diagnosis is the command's result: the cluster as it is after any repairs.
type diagnosis struct {
	*audit.Report
	Fix *audit.FixResult `json:"fix,omitempty"`
}

func doctorCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "doctor",
		GroupID: shell.GroupVolumes,
		Short:   "Find what is wrong with volumes, nodes, tokens and pools",
		Long: `Check the whole cluster against Proxmox. Each finding has an ID, its evidence and the
command that fixes it. A check that cannot run is listed as not checked.

It exits with 2 if there are errors or warnings. It changes nothing without --fix,
which repairs only what cannot lose data: labels, and ghost disks.`,
		Example: `  kubectl pve doctor
  kubectl pve doctor --fix
  kubectl pve doctor --skip snapshot-old --metrics-file /var/lib/node_exporter/kubepve-doctor.prom`,
		Args: cobra.NoArgs,
	}
	d := &doctor{connection: addConnectionFlags(sh, cmd), output: shell.AddOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.Lookup("namespace").Hidden = true
	flags.BoolVar(&d.all, "all", false, "show information in full, every finding of each check, and the checks that passed")
	flags.StringSliceVar(&d.skip, "skip", nil, "leave out a `CHECK`, such as snapshot-old")
	flags.Var(duration.Flag(&d.options.SnapshotAge, 48*time.Hour), "snapshot-age", "how old a claim's newest snapshot may be")
	flags.StringSliceVar(&d.options.WithoutSnapshots, "without-snapshots", nil, "a `NAMESPACE` whose claims need no snapshots")
	flags.IntVar(&d.options.SnapshotsKept, "snapshots-kept", 0, "the `NUMBER` of snapshots a claim gets from schedules that are no CronJob, such as a systemd timer")
	flags.Var(duration.Flag(&d.options.BackupAge, 0), "backup-age", "how old a claim's newest backup may be (default: by its CronJob, or by how often it has had one)")
	flags.Lookup("backup-age").DefValue = ""
	flags.StringSliceVar(&d.options.WithoutBackups, "without-backups", nil, "a `NAMESPACE` whose claims need no backups")
	flags.Var(duration.Flag(&d.options.TokenNotice, 14*24*time.Hour), "token-notice", "how long before a token or a CA expires to warn")
	flags.StringVar(&d.metricsFile, "metrics-file", "", "write Prometheus metrics to `FILE`, for the node exporter")
	flags.BoolVar(&d.fix, "fix", false, "set wrong labels and detach ghost disks")
	flags.Var(duration.Flag(&d.fixOptions.Wait, time.Minute), "wait", "with --fix, how long a ghost must stay one")
	flags.IntVar(&d.fixOptions.MaxDetaches, "max-detaches", 3, "with --fix, the most ghosts to detach")
	shell.AddYesFlag(cmd, &d.yes)
	var checks []string
	for _, check := range audit.Checks() {
		checks = append(checks, string(check))
	}
	_ = cmd.RegisterFlagCompletionFunc("skip", cobra.FixedCompletions(checks, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.Changed("namespace") {
			return errors.New("the doctor looks at the whole cluster; for one namespace, use: kubectl pve volumes -n NAMESPACE")
		}
		if err := shell.Unused(cmd, "without --fix", "wait", "max-detaches", "yes"); err != nil && !d.fix {
			return err
		}
		if min(d.options.SnapshotAge, d.options.TokenNotice, d.fixOptions.Wait) <= 0 || d.fixOptions.MaxDetaches <= 0 {
			return errors.New("--snapshot-age, --token-notice, --wait and --max-detaches must be above zero")
		}
		for _, check := range d.skip {
			d.options.Skip = append(d.options.Skip, audit.Check(check))
		}
		return d.use(cmd.Context(), func(client *audit.Client) error { return d.run(cmd.Context(), client) })
	}
	return cmd
}

func (d *doctor) run(ctx context.Context, client *audit.Client) error {
	report, err := client.Doctor(ctx, d.options)
	if err != nil {
		return err
	}
	result := diagnosis{Report: report}
	var problems []error
	if repairs := report.Repairs(); d.fix && len(repairs) > 0 {
		if err := d.confirm(ctx, repairs); err != nil {
			return err
		}
		var stop func()
		d.fixOptions.OnEvent, stop = d.sh.Progress()
		fixed, fixErr := client.Fix(ctx, repairs, d.fixOptions)
		stop()
		if result.Report, err = client.Doctor(ctx, d.options); err != nil {
			return errors.Join(fixErr, err)
		}
		result.Fix, problems = &fixed, append(problems, fixErr)
	} else if d.fix {
		fmt.Fprintln(d.sh.Err, "There is nothing that --fix can repair.")
	}

	problems = append(problems, d.cluster.Print(d.sh.Out, d.output, result, func(w io.Writer) error { return d.printReport(w, result.Report, d.all) }))
	if d.metricsFile != "" {
		if err := prometheus.WriteToTextfile(d.metricsFile, metricsOf(result.Report)); err != nil {
			problems = append(problems, fmt.Errorf("writing the metrics: %w", err))
		}
	}
	if err := errors.Join(problems...); err != nil || result.Healthy() {
		return err
	}
	return shell.ExitError{Code: exitFindings}
}

func (d *doctor) confirm(ctx context.Context, repairs []audit.Repair) error {
	fmt.Fprintf(d.sh.Err, "%s\nThis will:\n", d.cluster.Target)
	detaches := false
	for _, repair := range repairs {
		fmt.Fprintf(d.sh.Err, "  %s\n", repair)
		detaches = detaches || repair.Action == audit.Detach
	}
	if detaches {
		fmt.Fprintf(d.sh.Err, "It detaches at most %d, each only if it is still a ghost after %s. The disks are kept.\n", d.fixOptions.MaxDetaches, d.fixOptions.Wait)
	}
	return d.sh.Confirm(ctx, d.yes, "Go on?")
}
