package spec

import (
	"cmp"
	"slices"
	"strings"
)

// DeliveryOnce is a Helm release that apply installs, and leaves alone once it has come up.
const DeliveryOnce Delivery = "once"

// Release is a Helm chart of your own.
type Release struct {
	// The name of its Helm release.
	Name string `json:"name" jsonschema:"required"`
	// Its namespace, which is created if need be, and never deleted. Default: its name.
	Namespace string `json:"namespace,omitempty"`
	// Labels to set on that namespace, such as pod-security.kubernetes.io/enforce: privileged.
	NamespaceLabels map[string]string `json:"namespaceLabels,omitempty"`
	// Where the chart comes from: a repository and a version, or a path. Its name is by default the release's.
	Chart Chart `json:"chart,omitzero"`
	// Files of chart values. Each lies over those before it.
	ValuesFiles []string `json:"valuesFiles,omitempty"`
	// Chart values, which lie over those of the files.
	Values map[string]any `json:"values,omitempty"`
	// Values that no plan or error shows, by their path, such as auth.password. Write a dot within a key as \.
	SecretValues map[string]SecretSource `json:"secretValues,omitempty"`
	// With helm, apply keeps the release as the file says. With once it only installs it, for
	// something else to take over. With external it leaves it alone.
	Delivery Delivery `json:"delivery,omitempty" jsonschema:"default=helm,enum=helm,enum=once,enum=external"`
	// Set it to false to uninstall the release. One that is only taken out of the file stays.
	Enabled *bool `json:"enabled,omitempty" jsonschema:"default=true"`
	// The chart is the pod network, in place of Cilium and Flannel. It is never rolled back or uninstalled.
	PodNetwork bool `json:"podNetwork,omitempty"`
	// That pod network also takes the place of kube-proxy.
	ReplacesKubeProxy bool `json:"replacesKubeProxy,omitempty"`
	// How long an install or upgrade may take.
	Timeout Duration `json:"timeout,omitempty" jsonschema:"default=10m"`
}

// On reports whether the release is enabled, as it is by default.
func (r Release) On() bool { return r.Enabled == nil || *r.Enabled }

// ValuePath returns the keys in a path of [Release.SecretValues].
func ValuePath(path string) []string {
	keys := strings.Split(strings.ReplaceAll(path, `\.`, "\x00"), ".")
	for i, key := range keys {
		keys[i] = strings.ReplaceAll(key, "\x00", ".")
	}
	return keys
}

var releaseName = newSyntax(`[a-z0-9]([-a-z0-9]*[a-z0-9])?`, 53, "at most 53 lower-case letters, digits and dashes")

func (r *Resolved) resolveCharts(c *checker) {
	fillDefaults(&r.Charts)
	seen, labels, network := names{}, map[[2]string]string{}, ""
	if r.Addons.Cilium.On() {
		network = "Cilium is the pod network; set spec.addons.cilium.enabled to false"
	}
	for i := range r.Charts {
		field, release := item("spec.charts", i), &r.Charts[i]
		release.Namespace = cmp.Or(release.Namespace, release.Name)
		release.check(c, field)
		c.unique(seen, field+".name", release.Name)
		if !release.On() {
			continue
		}
		if release.PodNetwork && network != "" {
			c.fail(field+".podNetwork", "%s", network)
		} else if release.PodNetwork {
			network = release.Name + " is the pod network already"
		}
		for _, key := range sortedKeys(release.NamespaceLabels) {
			label, value := [2]string{release.Namespace, key}, release.NamespaceLabels[key]
			if other, set := labels[label]; set && other != value {
				c.fail(child(field+".namespaceLabels", key), "an earlier chart in this namespace sets it to %q", other)
			}
			labels[label] = value
		}
	}
}

func (r Release) check(c *checker, field string) {
	c.matches(field+".name", r.Name, releaseName)
	if r.Namespace != r.Name {
		c.matches(field+".namespace", r.Namespace, dnsLabel)
	}
	c.labels(field+".namespaceLabels", r.NamespaceLabels)
	Addon{Chart: r.Chart}.check(c, field)
	if r.On() && r.Delivery != DeliveryExternal && r.Chart.Path == "" && (r.Chart.Repository == "" || r.Chart.Version == "") {
		c.fail(field+".chart", "set repository and version, or path")
	}
	if !r.On() && r.Delivery == DeliveryOnce {
		c.fail(field+".enabled", "the delivery once uninstalls nothing; set the delivery helm to uninstall the chart, or take it out of the file to leave it running")
	}
	if r.ReplacesKubeProxy && !r.PodNetwork {
		c.fail(field+".replacesKubeProxy", "needs podNetwork: true")
	}
	for i, file := range r.ValuesFiles {
		if file == "" {
			c.fail(item(field+".valuesFiles", i), "want the path of a file")
		}
	}
	for _, path := range sortedKeys(r.SecretValues) {
		if slices.Contains(ValuePath(path), "") || strings.ContainsAny(path, "[]") {
			c.fail(child(field+".secretValues", path), "want keys with dots between them, such as auth.password; a path cannot lead into a list")
		}
	}
}
