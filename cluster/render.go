package cluster

import (
	"bytes"
	"cmp"
	"context"

	"github.com/kubepve/kubepve/talos"
)

// unplaced stands for the host of a node that has none yet.
const unplaced = "unplaced"

// placed returns n, or a copy with a stand-in host, so that its config can be worked out.
func placed(n *node) *node {
	if n.host != "" {
		return n
	}
	stand := *n
	stand.host = cmp.Or(n.want.Host, unplaced)
	return &stand
}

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
	clients := c.pinned().offline(ctx)
	found := findings{locate: c.file.Problem}
	var err error
	if clients.secrets, err = c.findSecrets(); err == nil && clients.secrets == nil {
		found.warn("there are no secrets at %s, so these configs have throwaway ones: read them, but do not apply them", c.secretsPath())
		clients.secrets, err = talos.GenerateSecrets(c.file.Talos.Version.String())
	}
	if err != nil {
		return nil, err
	}
	rendered := &Rendered{Configs: map[string]talos.Config{}}
	for i := range c.file.Nodes {
		n := placed(&node{want: &c.file.Nodes[i]})
		config, err := clients.machineConfig(n, talos.KubernetesVersions{})
		found.add(err)
		if err == nil && bytes.Contains(config.Bytes(), []byte(": "+unplaced+"\n")) {
			found.warn("%q stands for the host of each node that the file does not pin to one", unplaced)
		}
		rendered.Configs[n.name()] = config
	}
	if err := found.err(); err != nil {
		return nil, err
	}
	rendered.Warnings = found.warnings
	return rendered, nil
}
