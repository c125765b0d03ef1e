package talos

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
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

func (c FieldChange) String() string {
	return fmt.Sprintf("%s: %s -> %s", c.Path, cmp.Or(c.From, "(none)"), cmp.Or(c.To, "(none)"))
}

// Diff compares two configs field by field.
func Diff(from, to Config) (ConfigDiff, error) {
	if bytes.Equal(from.raw(), to.raw()) {
		return ConfigDiff{}, nil
	}
	before, err := flatten(from.raw())
	if err != nil {
		return ConfigDiff{}, fmt.Errorf("%w: %s", ErrInvalidConfig, withoutValues(err))
	}
	after, err := flatten(to.raw())
	if err != nil {
		return ConfigDiff{}, fmt.Errorf("%w: %s", ErrInvalidConfig, withoutValues(err))
	}

	pairs := map[string][2]field{}
	for side, fields := range [][]field{before, after} {
		for _, f := range fields {
			pair := pairs[f.path]
			pair[side] = f
			pairs[f.path] = pair
		}
	}
	var diff ConfigDiff
	for path, pair := range pairs {
		if pair[0].value == pair[1].value {
			continue
		}
		change := FieldChange{Path: path, From: pair[0].display(), To: pair[1].display(), Reboot: needsReboot(path)}
		diff.Changes = append(diff.Changes, change)
		diff.Reboot = diff.Reboot || change.Reboot
	}
	slices.SortFunc(diff.Changes, func(a, b FieldChange) int { return strings.Compare(a.Path, b.Path) })
	return diff, nil
}

// liveFields are the parts of the machine section that a running node takes at
// once. The list is that of CanApplyImmediate, the same in Talos 1.11 to 1.13.
var liveFields = []string{
	"ca", "acceptedCAs", "time", "certSANs", "install", "network", "sysfs", "sysctls", "logging",
	"controlPlane", "kubelet", "kernel", "registries", "pods", "seccompProfiles",
	"nodeAnnotations", "nodeLabels", "nodeTaints",
	"features.kubernetesTalosAPIAccess", "features.kubePrism", "features.hostDNS",
	"features.imageCache", "features.nodeAddressSortAlgorithm",
}

func needsReboot(path string) bool {
	rest, inMachine := strings.CutPrefix(path, "machine.")
	if !inMachine {
		// Talos takes new etcd settings at once, but etcd reads them only as it starts.
		return path == "version" || path == "persist" || strings.HasPrefix(path, "cluster.etcd.")
	}
	return !slices.ContainsFunc(liveFields, func(live string) bool {
		return rest == live || strings.HasPrefix(rest, live+".") || strings.HasPrefix(rest, live+"[")
	})
}
