// Package cli is "kubectl pve". Its commands parse, call the library, and print.
package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/auditcmd"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/clustercmd"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/filecmd"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/placecmd"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

// Run runs one command line, and returns its exit code.
func Run(ctx context.Context, sh *shell.Shell, args []string) int {
	return shell.Execute(ctx, sh, Root(sh), args)
}

// Root returns the whole tree of commands.
func Root(sh *shell.Shell) *cobra.Command {
	root := shell.Root(sh, slices.Concat(
		clustercmd.Commands(sh),
		snapshotcmd.Commands(sh),
		auditcmd.Commands(sh),
		filecmd.Commands(sh),
		placecmd.Commands(sh),
		[]*cobra.Command{versionCommand(sh)},
	)...)
	explain(root)
	return root
}

// explain adds advice to errors that a flag fixes, of which the library knows nothing.
func explain(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		explain(child)
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			err := connect.ExplainRepository(run(cmd, args))
			if errors.Is(err, topology.ErrNoRegion) {
				return fmt.Errorf("%w, with --region", err)
			}
			if errors.Is(err, proxmox.ErrUntrusted) {
				return fmt.Errorf("%w\nName the authority's file in --proxmox-ca, KUBEPVE_PROXMOX_CA or a file's spec.proxmox.caFile", err)
			}
			return err
		}
	}
}
