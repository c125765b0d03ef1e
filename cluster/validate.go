package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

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
// no network and no secret, so it suits CI: what it cannot check without one
// is a warning. It returns the warnings also when it fails.
func (c *Cluster) Validate() (warnings []string, err error) {
	c = c.pinned()
	found := state.Findings{Locate: c.file.Problem}
	for _, warning := range c.file.Warnings() {
		found.Warn("%v", warning)
	}
	found.Warnings = lists.AppendNew(found.Warnings, c.addons.Warnings...)
	for _, release := range c.addons.Charts {
		unchecked, err := release.Check(c.opts.Lookup)
		found.Warnings = append(found.Warnings, unchecked...)
		found.Add(err)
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
			c.validateNode(n, throwaway, &found)
		}
	}
	return found.Warnings, c.mask.Error(found.Err())
}

// validateNode checks a config with stand-ins for the variables that are not set.
func (c *Cluster) validateNode(n spec.Node, secrets *talos.Secrets, found *state.Findings) {
	in := nodeconfig.Inputs{Secrets: secrets, Host: cmp.Or(n.Host, desired.Unplaced), Lookup: c.opts.Lookup, Addons: c.addons.Machine}
	n = withoutSecrets(n.OnHost(in.Host))
	standIns := maps.Clone(c.file.Variables)
	for name, variable := range standIns {
		if _, err := variable.Resolve(in.Lookup); spec.IsUnavailable(err) {
			standIns[name] = spec.Variable{SecretSource: spec.Literal("stand-in")}
		}
	}
	// check leaves out what takes a secret that the variables do not give.
	check := func(variables map[string]spec.Variable) ([]nodeconfig.Unavailable, error) {
		whole := *c.file
		whole.Variables = variables
		file, node, left := nodeconfig.WithoutUnavailable(&whole, n, in.Lookup)
		file.Variables = standIns
		_, err := nodeconfig.Config(file, node, in)
		return left, err
	}
	left, err := check(standIns)
	if err != nil && !errors.Is(err, talos.ErrUnknownKey) {
		// The fault may be the stand-in's, where an address or a key is wanted.
		left, err = check(c.file.Variables)
	}
	for _, input := range left {
		found.Warn("%v", c.file.Problem(input.Field, "not checked: %v", input.Err))
	}
	found.Add(err)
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
