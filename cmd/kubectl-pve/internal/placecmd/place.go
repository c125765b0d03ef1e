// Package placecmd holds "kubectl pve place".
package placecmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/clustercmd"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/placecmd/placefile"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/yamlfile"
	"github.com/kubepve/kubepve/placement"
)

type flags struct {
	file              clustercmd.PlacementSource
	output            *shell.Output
	strategy          string
	tolerate          int
	without, headroom []string
	repair, rebalance bool
	options           placement.Options
}

// Commands returns the place command.
func Commands(sh *shell.Shell) []*cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use:     "place -f FILE",
		GroupID: shell.GroupFiles,
		Short:   "Work out which host each VM goes on",
		Long: `Work out which host each VM goes on, or why there is no room.

A Placement file needs no Proxmox. For a Cluster file the hosts and VMs are read
from Proxmox, and its pools are the groups. It changes nothing. VMs that exist
stay where they are, unless you ask for moves. The exit code is 1 if there is no plan.`,
		Example: `  # Place the VMs, and see what the loss of each host would cost
  kubectl pve place -f placement.yaml

  # How many more workers fit, if any one host may fail?
  kubectl pve place -f placement.yaml --headroom worker --tolerate-host-failures 1

  # Could the live cluster do without pve2?
  kubectl pve place -f cluster.yaml --without pve2

  # Which moves empty pve2?
  kubectl pve place -f placement.yaml --without pve2 --repair`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd, sh) },
	}
	f.file = clustercmd.AddPlacementSource(sh, cmd)
	f.output = shell.AddOutputFlag(cmd)
	set := cmd.Flags()
	set.StringVar(&f.strategy, "strategy", "", "replace the file's strategy: spread, pack or balance")
	set.IntVar(&f.tolerate, "tolerate-host-failures", 0, "replace the file's tolerateHostFailures: 0 or 1")
	set.StringSliceVar(&f.without, "without", nil, "do without this `host`, and find its VMs another")
	set.StringSliceVar(&f.headroom, "headroom", nil, "also say how many more VMs of this `group` fit")
	set.BoolVar(&f.repair, "repair", false, "list the fewest moves after which every VM keeps every rule")
	set.BoolVar(&f.rebalance, "rebalance", false, "like --repair, and follow the strategy as well as a fresh layout would")
	set.Int64Var(&f.options.Budget, "budget", placement.DefaultBudget, "limit the search to this much `work`")
	cmd.MarkFlagsMutuallyExclusive("repair", "rebalance")
	// The flag was registered just above, so this cannot fail.
	_ = cmd.RegisterFlagCompletionFunc("strategy", cobra.FixedCompletions([]string{"spread", "pack", "balance"}, cobra.ShellCompDirectiveNoFileComp))
	return []*cobra.Command{cmd}
}

func (f *flags) run(cmd *cobra.Command, sh *shell.Shell) error {
	problem, err := f.read(cmd, sh)
	if err != nil {
		return err
	}
	if cmd.Flags().Changed("strategy") {
		problem.Strategy = placement.Strategy(f.strategy)
	}
	if cmd.Flags().Changed("tolerate-host-failures") {
		problem.TolerateHostFailures = f.tolerate
	}
	result, err := f.answer(cmd.Context(), problem)
	if refusal, ok := errors.AsType[*placement.Refusal](err); ok && f.output.Structured() {
		if err := f.output.Print(sh.Out, refused(refusal), nil); err != nil {
			return err
		}
		return shell.ExitError{Code: 1}
	}
	if err != nil {
		return err
	}
	err = f.output.Print(sh.Out, result, func(w io.Writer) error { return result.print(w, sh, problem.Current) })
	for _, warning := range result.Warnings {
		sh.Warn("%s", warning)
	}
	return err
}

func (f *flags) read(cmd *cobra.Command, sh *shell.Shell) (placement.Problem, error) {
	r, name, err := sh.Open(f.file.Path())
	if err != nil {
		return placement.Problem{}, err
	}
	defer r.Close()
	data, err := yamlfile.ReadAll(r)
	if err != nil {
		return placement.Problem{}, fmt.Errorf("reading %s: %w", name, err)
	}
	docs, _ := yamlfile.Read(name, data) // what is wrong with it is told below
	has := func(kind string) bool {
		return slices.ContainsFunc(docs, func(doc *yamlfile.Document) bool { return doc.Kind == kind })
	}
	if has(spec.KindCluster) && !has(placefile.Kind) {
		return f.file.Live(cmd.Context(), name, data)
	}
	if err := shell.Unused(cmd, "with a Placement file", "proxmox-endpoint", "proxmox-token-file", "proxmox-ca", "proxmox-insecure"); err != nil {
		return placement.Problem{}, err
	}
	return placefile.Parse(name, data)
}

func (f *flags) answer(ctx context.Context, p placement.Problem) (r result, err error) {
	current := p.Current
	for _, host := range f.without {
		if p, err = p.Without(host); err != nil {
			return r, err
		}
	}
	r.Status = "placed"
	if f.repair || f.rebalance {
		migrate := placement.Repair
		if f.rebalance {
			migrate = placement.Rebalance
		}
		// The VMs of a host to do without are moved, where they would else be new.
		p.Current = current
		migration, err := migrate(ctx, p, f.options)
		if err != nil {
			return r, err
		}
		r.Plan, r.Moves, r.FewestMoves = migration.Plan, migration.Moves, &migration.Fewest
		p.Current = migration.Plan.Assignments
	} else if r.Plan, err = placement.Solve(ctx, p, f.options); err != nil {
		return r, err
	}
	for _, group := range slices.Compact(f.headroom) {
		room, err := placement.Headroom(ctx, p, group, f.options)
		if err != nil {
			return r, err
		}
		r.Headroom = append(r.Headroom, room)
	}
	return r, nil
}
