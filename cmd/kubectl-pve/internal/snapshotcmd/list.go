package snapshotcmd

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/snapshot"
)

func listCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [CLAIM | KIND/NAME]...",
		Aliases: []string{"ls"},
		Short:   "List snapshots and undo copies",
		Long: `List the snapshots and undo copies of claims, oldest first.

One marked "orphaned" belongs to a claim that has been deleted, or that has
another volume by now. "restore" and "recover" bring it back.`,
		Example: `  kubectl pve snapshot list data-db-1
  kubectl pve snapshot list -A -o wide`,
	}
	space := cmd.Flags().Bool("space", false, "show the room that the snapshots take, which is slower")
	output := shell.AddOutputFlag(cmd, "wide")
	t := addTarget(sh, cmd)
	t.addClusterFlag(cmd, "list the snapshots that the cluster of this `ID` took, or with \"all\" those of every cluster")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *space {
			return t.listSpace(cmd.Context(), args, output)
		}
		snapshots, err := t.list(cmd.Context(), args)
		if err != nil && len(snapshots) == 0 {
			return err
		}
		return errors.Join(err, output.Print(sh.Out, snapshots, func(w io.Writer) error {
			if len(snapshots) == 0 {
				fmt.Fprintln(sh.Err, "There are no snapshots.")
				return nil
			}
			return t.table(output).print(w, snapshots)
		}))
	}
	return cmd
}

func (t *target) list(ctx context.Context, args []string) ([]snapshot.Snapshot, error) {
	selection, err := t.selection(args)
	if err != nil {
		return nil, err
	}
	s, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return s.List(ctx, selection)
}

func (t *target) table(output *shell.Output) table {
	return table{namespace: t.allNamespaces || len(t.include) > 0, cluster: t.cluster != "", wide: output.Is("wide")}
}
