package talos

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/internal/fielddiff"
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

// podSections says where each static pod of a control plane is configured.
var podSections = map[string]string{
	"kube-apiserver":          "cluster.apiServer",
	"kube-controller-manager": "cluster.controllerManager",
	"kube-scheduler":          "cluster.scheduler",
}

// Restarts reports whether a control plane that takes the changes replaces one
// of its static pods: kube-apiserver, kube-controller-manager or kube-scheduler.
func (d ConfigDiff) Restarts(pod string) bool {
	return slices.ContainsFunc(d.Changes, func(c FieldChange) bool { return within(c.Path, podSections[pod]) })
}

// MayCutOff reports whether the changes touch the network or the kubelet. A
// node that they break goes on looking healthy for a while.
func (d ConfigDiff) MayCutOff() bool {
	return slices.ContainsFunc(d.Changes, func(c FieldChange) bool {
		if !within(c.Path, "machine") {
			return !within(c.Path, "cluster") // a document of its own, as most network settings are
		}
		return within(c.Path, "machine.network") ||
			within(c.Path, "machine.kubelet") && !within(c.Path, "machine.kubelet.extraConfig.registerWithTaints")
	})
}

func within(path, section string) bool {
	rest, ok := strings.CutPrefix(path, section)
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// settings returns the documents of a config by their names, which is empty for
// the main one. It reads plain YAML, and so also fields that are newer than machinery.
func settings(data []byte) (map[string]map[string]any, error) {
	roots, err := splitDocuments(data)
	if err != nil {
		return nil, err
	}
	documents := map[string]map[string]any{}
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
			documents[name] = document
		}
	}
	return documents, nil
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
	if !within(path, "machine") {
		// Talos takes new etcd settings at once, but etcd reads them only as it starts.
		return path == "version" || path == "persist" || within(path, "cluster.etcd")
	}
	return !slices.ContainsFunc(liveFields, func(live string) bool { return within(path, "machine."+live) })
}
