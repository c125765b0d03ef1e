package cluster

import (
	"bytes"
	"context"

	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/talos"
)

// Rendered holds the machine configs of a cluster. They contain its secrets.
type Rendered struct {
	// Configs is by node name.
	Configs  map[string]talos.Config
	Warnings []string
}

// RenderTalos returns every node's machine config, and changes nothing. It
// does not ask Proxmox, so a node that the file does not pin has "unplaced"
// for its host. Without a secrets file it uses secrets that it then forgets.
func (c *Cluster) RenderTalos(ctx context.Context) (*Rendered, error) {
	c = c.pinned()
	want := c.desired(ctx)
	found := state.Findings{Locate: c.file.Problem}
	var err error
	if want.Secrets, err = c.findSecrets(); err == nil && want.Secrets == nil {
		found.Warn("there are no secrets at %s, so these configs have throwaway ones: read them, but do not apply them", c.secretsPath())
		want.Secrets, err = talos.GenerateSecrets(c.file.Talos.Version.String())
	}
	if err != nil {
		return nil, err
	}
	rendered := &Rendered{Configs: map[string]talos.Config{}}
	for i := range c.file.Nodes {
		n := desired.Placed(&state.Node{Want: &c.file.Nodes[i]})
		config, err := want.MachineConfig(n, talos.KubernetesVersions{})
		found.Add(err)
		if err == nil && bytes.Contains(config.Bytes(), []byte(": "+desired.Unplaced+"\n")) {
			found.Warn("%q stands for the host of each node that the file does not pin to one", desired.Unplaced)
		}
		rendered.Configs[n.Name()] = config
	}
	if err := found.Err(); err != nil {
		return nil, c.mask.Error(err)
	}
	rendered.Warnings = found.Warnings
	return rendered, nil
}
