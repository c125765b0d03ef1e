package addons

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/rights"
)

// DriverCredential is the name of the CSI driver's [Credential].
const DriverCredential = "csi"

// LabelCredential marks a Secret that apply may overwrite. Its value is the [Credential]'s name.
const LabelCredential = "kubepve.dev/credential"

// Credential is a Proxmox token that an add-on needs, and the Secret from which
// it reads it. The add-on reads it only as it starts.
type Credential struct {
	// Name is "csi" or "ccm".
	Name string
	// Namespace and Secret locate the config, whose key is [csi.ConfigKey].
	Namespace, Secret string
	// NamespaceLabels are for whoever has to create the namespace.
	NamespaceLabels map[string]string
	// Config has one connection, which lacks its token.
	Config csi.Config
	// Token is the user's own token. If it is zero, one is to be created.
	Token spec.SecretSource

	replication bool
}

// Privileges returns what the token needs on "/", sorted, for a major version
// of Proxmox VE.
func (c Credential) Privileges(proxmoxMajor int) []string {
	if c.Name == DriverCredential {
		return csi.Privileges(proxmoxMajor, c.replication)
	}
	return rights.CloudController(proxmoxMajor)
}

// SecretData returns the contents of the Secret for a token. [csi.ParseConfig]
// reads the token back.
func (c Credential) SecretData(tokenID string, secret csi.Secret) (map[string][]byte, error) {
	config := c.Config
	if len(config.Clusters) != 1 || config.Clusters[0].URL == "" {
		return nil, errors.New("the add-ons need the URL of the Proxmox API: set spec.proxmox.endpoints")
	}
	config.Clusters = slices.Clone(config.Clusters)
	config.Clusters[0].TokenID, config.Clusters[0].TokenSecret = tokenID, secret
	data, err := config.Marshal()
	if err != nil {
		return nil, fmt.Errorf("writing Secret %s/%s: %w", c.Namespace, c.Secret, err)
	}
	return map[string][]byte{csi.ConfigKey: data}, nil
}
