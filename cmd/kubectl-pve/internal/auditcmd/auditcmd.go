// Package auditcmd is "kubectl pve volumes" and "kubectl pve doctor".
package auditcmd

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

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
	region  string
	noHosts bool
}

func addConnectionFlags(sh *shell.Shell, cmd *cobra.Command) *connection {
	c := &connection{sh: sh, kube: connect.AddKubeFlags(cmd), proxmox: connect.AddProxmoxFlags(cmd), hosts: snapshotcmd.AddHostFlags(cmd)}
	cmd.Flags().StringVar(&c.region, "region", "", "the driver's `NAME` for this Proxmox cluster, if it has several")
	cmd.Flags().BoolVar(&c.noHosts, "no-ssh", false, "use only the two APIs; snapshots are then not seen")
	return c
}

// use calls f with a client, and then closes its connections to the hosts.
func (c *connection) use(ctx context.Context, f func(*audit.Client) error) error {
	config, err := c.kube.RESTConfig(c.sh)
	if err != nil {
		return err
	}
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	pve, region, err := c.proxmox.ClientOrDriver(ctx, c.sh, kube)
	if err != nil {
		return err
	}
	defer pve.Close()
	if region != "" && cmp.Or(c.region, region) != region {
		return fmt.Errorf("the driver calls this Proxmox cluster %q, not %q; give that region's URL with --proxmox-endpoint", region, c.region)
	}
	region = cmp.Or(c.region, region)
	opts := []audit.Option{audit.WithRegion(region)}
	if !c.noHosts {
		hosts, err := c.hosts.Hosts(c.sh)
		if err != nil {
			return err
		}
		defer hosts.Close()
		snapshots, err := snapshot.New(config, pve, hosts, snapshot.WithRegion(region))
		if err != nil {
			return err
		}
		opts = append(opts, audit.WithSnapshots(snapshots))
	}
	client, err := audit.New(config, pve, opts...)
	if err != nil {
		return err
	}
	return f(client)
}
