package cluster

import (
	"context"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/plan"
	"github.com/kubepve/kubepve/cluster/internal/review"
	"github.com/kubepve/kubepve/cluster/spec"
)

// planID returns the ID of a plan that the session made.
func (s *session) planID(ctx context.Context, p *plan.Plan) (string, error) {
	var key []byte
	if !s.newSecrets {
		key = s.Want.Secrets.DeriveKey("plan ID")
	}
	d := review.NewDigest(key)
	d.Add(s.File.Name, p.Portable())
	if len(p.Steps) == 0 {
		return d.ID()
	}
	// Where things are kept and how Proxmox is reached is each machine's own business.
	file := *s.File
	file.Proxmox.Connection = file.Proxmox.Portable()
	file.Secrets, file.Etcd = spec.Secrets{}, spec.Etcd{}
	d.Add(file)
	if s.newSecrets {
		d.Add(file.StoredInputs(s.Want.Lookup))
	}
	for _, n := range s.seen.Nodes {
		d.AddSecret(s.seen.Diffs[n.ID].Final.Bytes())
		if n.VM != nil && p.Has(change.Node, n.Name()) {
			d.Add(n.VM.UUID)
		}
	}
	d.AddAddons(ctx, s.Want.Addons, p.Steps, s.cluster.charts, s.Want.Lookup)
	return d.ID()
}
