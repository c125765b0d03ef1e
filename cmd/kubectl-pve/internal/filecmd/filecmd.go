// Package filecmd holds the commands that write and check files: init and validate.
package filecmd

import (
	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/shell"
)

// Commands returns init and validate.
func Commands(sh *shell.Shell) []*cobra.Command {
	return []*cobra.Command{initCommand(sh), validateCommand(sh)}
}
