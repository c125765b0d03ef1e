package state

import (
	"github.com/kubepve/kubepve/cluster/internal/kept"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/topology"
)

// Earlier is what destroyed clusters of this name have left.
type Earlier struct {
	// Records are oldest first.
	Records []kept.Stored
	// Gone has those of their disks that are proved not to exist.
	Gone map[csi.Handle]bool
}

// Unclaimed returns the recorded volumes that the cluster lacks. A record of its
// own counts too: it may have come back from a backup of etcd that is older.
func (o *Cluster) Unclaimed() []topology.Volume {
	return kept.Missing(o.Earlier.Records, o.Volumes)
}
