package cluster

import (
	"context"

	"github.com/kubepve/kubepve/cluster/internal/importer"
	"github.com/kubepve/kubepve/cluster/internal/observe"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/proxmox"
)

// ImportOptions is what [Import] copies into the file: a Proxmox CAFile or Insecure, a FactoryURL
// and a ChartRepository. The zero value works.
type ImportOptions = importer.Options

// Imported is a cluster file with its patches and secrets, which its method Save writes to a
// directory. Its Notes list what the file could not express.
type Imported = importer.Result

// Import reads a Talos cluster that something else has made, through an administrator's
// talosconfig and Proxmox, and describes it as it is. It changes nothing. With the
// file that it returns, [Cluster.PlanAdopt] takes the cluster over.
func Import(ctx context.Context, pve *proxmox.Client, talosconfig []byte, opts ImportOptions) (*Imported, error) {
	return importer.Import(ctx, pve, talosconfig, opts)
}

// PlanAdopt plans to give the cluster's marker and tag to the running VMs of the file's
// nodes, and changes nothing else about them. Each is found by its Node's name, and
// proved by its SMBIOS UUID. The plan's warnings say what [Cluster.Plan] would then do.
func (c *Cluster) PlanAdopt(ctx context.Context) (*Plan, error) {
	if _, err := c.requireSecrets(); err != nil {
		return nil, err
	}
	return c.newPlan(ctx, request{decide: func(ctx context.Context, s *session, in plan.Input) (*plan.Plan, error) {
		if err := s.ReadAdoptable(ctx, s.seen); err != nil {
			return nil, err
		}
		if err := s.Compare(ctx, s.seen, s.seen.Nodes[:len(c.file.Nodes)]); err != nil {
			return nil, err
		}
		s.ReadManifests(ctx, s.seen)
		observe.AcceptManifests(s.seen)
		s.ReadDNS(ctx, s.seen, false)
		s.seen.Found.Add(s.planServices(ctx))
		return plan.Adopt(ctx, in)
	}})
}

// PlanRelease plans to take the marker and the tag off each of the cluster's VMs, adopted
// or not. The cluster runs on as it is, and [Cluster.PlanAdopt] can take it back.
func (c *Cluster) PlanRelease(ctx context.Context) (*Plan, error) {
	return c.newPlan(ctx, request{decide: func(_ context.Context, _ *session, in plan.Input) (*plan.Plan, error) { return plan.Release(in) }})
}
