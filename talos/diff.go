package talos

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/internal/fielddiff"
	"github.com/kubepve/kubepve/talos/internal/documents"
)

// ConfigDiff is how one machine config differs from another.
type ConfigDiff struct {
	// Changes is sorted by path. It is empty when the configs say the same,
	// however they are laid out.
	Changes []FieldChange `json:"changes,omitempty"`
	// Reboot reports whether a node would reboot to take the changes.
	Reboot bool `json:"reboot,omitempty"`
}

// FieldChange is one field that differs. It never holds a secret.
type FieldChange struct {
	// Path is like machine.kubelet.image in the main document, and like
	// ExtensionServiceConfig[tailscale].environment[TS_AUTHKEY] in another.
	Path string `json:"path"`
	// From and To are for people to read. Each is empty where the field is
	// absent, and "(hidden)" where it may be a secret.
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	Reboot bool   `json:"reboot,omitempty"`
}

// The paths of settings that a node takes at once, and that running pods and Services do not follow.
const (
	PathPodSubnets     = "cluster.network.podSubnets"
	PathServiceSubnets = "cluster.network.serviceSubnets"
	PathDNSDomain      = "cluster.network.dnsDomain"
	PathEndpoint       = "cluster.controlPlane.endpoint"
)

func (c FieldChange) String() string {
	return fmt.Sprintf("%s: %s -> %s", c.Path, cmp.Or(c.From, "(none)"), cmp.Or(c.To, "(none)"))
}

// Diff compares two configs field by field.
func Diff(from, to Config) (ConfigDiff, error) {
	if bytes.Equal(from.raw(), to.raw()) {
		return ConfigDiff{}, nil
	}
	before, beforeErr := settings(from.raw())
	after, afterErr := settings(to.raw())
	if err := cmp.Or(beforeErr, afterErr); err != nil {
		return ConfigDiff{}, fmt.Errorf("%w: %s", ErrInvalidConfig, withoutValues(err))
	}
	var diff ConfigDiff
	for _, c := range compareSettings(before, after) {
		// The ID finds the cluster at the discovery service.
		if c.Path == "cluster.id" {
			c = c.Hide()
		}
		diff.Changes = append(diff.Changes, FieldChange{Path: c.Path, From: c.From, To: c.To, Reboot: needsReboot(c.Path)})
		diff.Reboot = diff.Reboot || needsReboot(c.Path)
	}
	return diff, nil
}

// settings returns the documents of a config by their names, which is empty for
// the main one. It reads plain YAML, and so also fields that are newer than machinery.
func settings(data []byte) (map[string]map[string]any, error) {
	roots, err := documents.Split(data)
	if err != nil {
		return nil, err
	}
	byName := map[string]map[string]any{}
	for _, root := range roots {
		eachScalar(root, keyAsText)
		var document map[string]any
		if err := root.Decode(&document); err != nil {
			return nil, err
		}
		name, _ := document["kind"].(string)
		if own, named := document["name"]; named && name != "" {
			name += fmt.Sprintf("[%v]", own)
			delete(document, "name")
		}
		delete(document, "kind")
		if dropEmpty(document); len(document) > 0 {
			byName[name] = document
		}
	}
	return byName, nil
}

// dropEmpty removes what Talos reads as if it were not there.
func dropEmpty(value any) (isEmpty bool) {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, below any) bool { return dropEmpty(below) })
	case []any:
		for _, item := range value {
			dropEmpty(item)
		}
		return len(value) == 0
	}
	return value == nil
}

// compareSettings returns the changes sorted by path.
func compareSettings(before, after map[string]map[string]any) (changes []fielddiff.Change) {
	all := map[string]map[string]any{}
	maps.Copy(all, before)
	maps.Copy(all, after)
	for name := range all {
		for _, c := range fielddiff.Compare(before[name], after[name]) {
			if c.Path == "apiVersion" {
				c.Path = name // a document counts even when it says nothing more
			} else if name != "" {
				c.Path = name + "." + c.Path
			}
			changes = append(changes, c)
		}
	}
	slices.SortStableFunc(changes, func(a, b fielddiff.Change) int { return strings.Compare(a.Path, b.Path) })
	return changes
}
