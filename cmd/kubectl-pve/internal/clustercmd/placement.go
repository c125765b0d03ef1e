package clustercmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/placement"
)

// PlacementSource is the file of "place", which may be a Cluster.
type PlacementSource struct{ *source }

// AddPlacementSource adds the file's flag, and those that reach Proxmox.
func AddPlacementSource(sh *shell.Shell, cmd *cobra.Command) PlacementSource {
	file := addSource(sh, cmd)
	file.planOnly = true
	return PlacementSource{file}
}

// Path returns the file as it was given.
func (s PlacementSource) Path() string { return s.path }

// Live returns the placement problem of the Cluster in data, with the hosts as Proxmox has them now.
func (s PlacementSource) Live(ctx context.Context, name string, data []byte) (placement.Problem, error) {
	file, err := spec.ParseCluster(name, data)
	if err != nil {
		return placement.Problem{}, err
	}
	c, err := s.open(file)
	if err != nil {
		return placement.Problem{}, err
	}
	problem, warnings, err := c.Placement(ctx)
	for _, warning := range warnings {
		s.sh.Warn("%s", warning)
	}
	return problem, err
}
