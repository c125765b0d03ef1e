package snapshotcmd

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/shell"
)

func exportCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export CLAIM --snapshot NAME",
		Short: "Write a snapshot's raw image to standard output",
		Long: `Write the raw image of a snapshot to standard output, while the pods run.

The image is whole only if the command succeeds. A LUKS volume stays encrypted.`,
		Example: `  kubectl pve snapshot export data-db-1 --snapshot before-upgrade | zstd > data-db-1.img.zst`,
	}
	name := cmd.Flags().String("snapshot", "", "the snapshot's `NAME`")
	t := &target{sh: sh}
	t.addConnectionFlags(cmd)
	t.completeSnapshots(cmd, "snapshot")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		selection, err := t.selection(args)
		switch {
		case err != nil:
			return err
		case len(args) != 1 || len(selection.Claims) != 1:
			return errors.New("name one claim")
		case *name == "":
			return errors.New("say which snapshot to export with --snapshot")
		case shell.IsTerminal(sh.Out):
			return errors.New("the image is not for a terminal; send it to a file or a pipe")
		}
		s, err := t.connect(cmd.Context())
		if err != nil {
			return err
		}
		defer s.Close()
		defer s.showProgress()()
		_, err = s.Export(cmd.Context(), selection.Namespaces[0], selection.Claims[0], *name, sh.Out)
		return err
	}
	return cmd
}
