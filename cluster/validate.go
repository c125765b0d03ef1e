package cluster

import (
	"cmp"
	"fmt"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/talos"
)

// Validate goes beyond [New]: it reads the file's patches and manifests, and
// checks that each node's machine config is one that Talos accepts. It needs
// no network and no secret, so it suits CI. It returns the file's warnings,
// also when it fails.
func (c *Cluster) Validate() (warnings []string, err error) {
	found := state.Findings{Locate: c.file.Problem}
	for _, warning := range c.file.Warnings() {
		found.Warn("%v", warning)
	}
	found.Warnings = lists.AppendNew(found.Warnings, c.addons.Warnings...)
	for _, release := range c.addons.Charts {
		found.Add(release.Check(c.opts.Lookup))
	}
	throwaway, err := throwawaySecrets()
	if err != nil {
		return found.Warnings, err
	}
	// Nodes of one pool with the same patches and Talos differ in nothing that could make a config invalid.
	checked := map[string]bool{}
	for _, n := range c.file.Nodes {
		if variant := fmt.Sprint(n.Pool, n.Patches, n.Talos); !checked[variant] {
			checked[variant] = true
			host := cmp.Or(n.Host, desired.Unplaced)
			_, err := nodeconfig.Config(c.file, withoutSecrets(n.OnHost(host)), nodeconfig.Inputs{
				Secrets: throwaway, Host: host, Lookup: c.opts.Lookup, Addons: c.addons.Machine,
			})
			found.Add(err)
		}
	}
	return found.Warnings, found.Err()
}

// throwawaySecrets makes a bundle as Talos 1.6 did. Later ones have an RSA key,
// which takes seconds to find and makes no difference to a check.
func throwawaySecrets() (*talos.Secrets, error) {
	bundle, err := secrets.NewBundle(secrets.NewClock(), config.TalosVersion1_6)
	if err != nil {
		return nil, err
	}
	data, err := yaml.Marshal(bundle)
	if err != nil {
		return nil, err
	}
	return talos.ParseSecrets(data)
}

// withoutSecrets puts stand-ins in place of a node's secret references. It changes the node's maps.
func withoutSecrets(n spec.Node) spec.Node {
	for _, service := range n.ExtensionServices {
		for _, refs := range []map[string]spec.SecretSource{service.SecretEnvironment, service.Files} {
			for name := range refs {
				refs[name] = spec.Literal("stand-in")
			}
		}
	}
	return n
}
