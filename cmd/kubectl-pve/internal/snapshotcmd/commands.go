// Package snapshotcmd holds the commands snapshot, backup, restore, recover and move.
package snapshotcmd

import (
	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/shell"
)

// Commands returns snapshot and backup, with their subcommands, and restore, recover and move.
func Commands(sh *shell.Shell) []*cobra.Command {
	snapshot := shell.Parent("snapshot", "Take, list and prune snapshots of volumes", shell.GroupVolumes,
		createCommand(sh), listCommand(sh), browseCommand(sh), exportCommand(sh), deleteCommand(sh), pruneCommand(sh), cleanCommand(sh), manifestsCommand(sh))
	snapshot.Aliases = []string{"snapshots"}
	snapshot.Long = `Take, list and prune snapshots of the Proxmox CSI driver's volumes, on any cluster.

Proxmox has no call that snapshots one volume, so these commands run the
storage's own tools on the host, through your ssh or, with --local, directly.`
	snapshot.Example = `  kubectl pve snapshot create data-db-1 --name before-upgrade
  kubectl pve snapshot list`
	return []*cobra.Command{snapshot, backupCommand(sh), restoreCommand(sh), recoverCommand(sh), moveCommand(sh)}
}
