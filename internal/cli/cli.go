// Package cli is "kubectl pve". Its commands parse, call the library, and print.
package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/cli/auditcmd"
	"github.com/kubepve/kubepve/internal/cli/clustercmd"
	"github.com/kubepve/kubepve/internal/cli/filecmd"
	"github.com/kubepve/kubepve/internal/cli/placecmd"
	"github.com/kubepve/kubepve/internal/cli/shell"
	"github.com/kubepve/kubepve/internal/cli/snapshotcmd"
)

// Run runs one command line, and returns its exit code.
func Run(ctx context.Context, sh *shell.Shell, args []string) int {
	return shell.Execute(ctx, sh, Root(sh), args)
}

// Root returns the whole tree of commands.
func Root(sh *shell.Shell) *cobra.Command {
	return shell.Root(sh, slices.Concat(
		clustercmd.Commands(sh),
		snapshotcmd.Commands(sh),
		auditcmd.Commands(sh),
		filecmd.Commands(sh),
		placecmd.Commands(sh),
		[]*cobra.Command{versionCommand(sh)},
	)...)
}
