// Package auditcmd is "kubectl pve volumes" and "kubectl pve doctor".
package auditcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/snapshot"
)

// Commands returns the commands that look at volumes.
func Commands(sh *shell.Shell) []*cobra.Command {
	return []*cobra.Command{volumesCommand(sh), doctorCommand(sh)}
}

// connection holds the flags that say how to reach the cluster and its hosts.
type connection struct {
	sh      *shell.Shell
	kube    *connect.Kube
	proxmox *connect.Proxmox
	hosts   *snapshotcmd.HostFlags
	noHosts bool
	// repository is nil if backups are of no concern.
	repository *connect.Repository
	// cluster is set by use.
	cluster *connect.Cluster
}

func addConnectionFlags(sh *shell.Shell, cmd *cobra.Command) *connection {
	c := &connection{sh: sh, kube: connect.AddKubeFlags(cmd), proxmox: connect.AddProxmoxFlags(cmd), hosts: snapshotcmd.AddHostFlags(cmd)}
	c.proxmox.AddRegionFlag(cmd)
	c.repository = connect.AddRepositoryFlags(cmd)
	cmd.Flags().BoolVar(&c.noHosts, "no-ssh", false, "use no SSH; snapshots, and backups on SFTP, are then not seen")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := shell.Unused(cmd, "without a repository", "password-file"); err != nil && !c.repository.IsSet(sh) {
			return err
		}
		if !c.noHosts {
			return nil
		}
		return shell.Unused(cmd, "with --no-ssh", append(c.hosts.Names, "snapshot-age", "without-snapshots")...)
	}
	return c
}

// use calls f with a client, and then closes its connections to the hosts.
func (c *connection) use(ctx context.Context, f func(*audit.Client) error) error {
	var err error
	if c.cluster, err = c.kube.Cluster(c.sh); err != nil {
		return err
	}
	config := c.cluster.Config
	pve, region, err := c.proxmox.ClientOrDriver(ctx, c.sh, config)
	if err != nil {
		return err
	}
	defer pve.Close()
	opts := []audit.Option{audit.WithRegion(region), audit.WithCommands(c.cluster.Commands)}
	if !c.noHosts {
		hosts, err := c.hosts.Hosts(c.sh)
		if err != nil {
			return err
		}
		defer hosts.Close()
		snapshots, err := snapshot.New(config, pve, hosts, snapshot.WithRegion(region), snapshot.WithCommands(c.cluster.Commands))
		if err != nil {
			return err
		}
		opts = append(opts, audit.WithSnapshots(snapshots))
	}
	if c.seesBackups() {
		opts = append(opts, audit.WithBackups(c.backups()))
	}
	client, err := audit.New(config, pve, opts...)
	if err != nil {
		return err
	}
	return f(client)
}
