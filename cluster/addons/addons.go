// Package addons works out what a cluster's add-ons should be: the chart values
// of Cilium, the Talos and Proxmox cloud controllers and the CSI driver, the
// Proxmox tokens that they need, and what they ask of the machine config.
//
// Use it to deliver the add-ons in your own way. It is free of Helm and calls
// nothing. To have them installed, use package cluster or cluster/existing.
package addons

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
)

// The add-ons, named as their charts and Helm releases are.
const (
	Cilium     = "cilium"
	TalosCCM   = "talos-cloud-controller-manager"
	ProxmoxCCM = "proxmox-cloud-controller-manager"
	CSI        = csi.ChartName
)

// LabelAddon marks objects that are not a Helm release's, so that they can be found
// once the file no longer has them. Its value is the add-on's name.
const LabelAddon = "kubepve.dev/addon"

// LabelOwner marks releases, and objects that have [LabelAddon], with [Addon.Owner].
const LabelOwner = "kubepve.dev/managed"

// upstream holds the charts that the generated values were checked against.
var upstream = map[string]Chart{
	Cilium:     {Repository: "https://helm.cilium.io", Version: "1.20.0"},
	TalosCCM:   {Repository: "oci://ghcr.io/siderolabs/charts", Version: "0.5.4"},
	ProxmoxCCM: {Repository: "oci://ghcr.io/sergelogvinov/charts", Version: "0.2.28"},
	CSI:        {Repository: "oci://ghcr.io/sergelogvinov/charts", Version: "0.5.9"},
}

// Set is the add-ons of one cluster.
type Set struct {
	// Addons are those that are on, each after the ones that it needs.
	Addons []Addon
	// Off are those that the file turns off.
	Off     []Addon
	Machine Machine
	// Charts are a Cluster file's own, in its order. For the other kind of file it is nil.
	Charts []Release
	// Snapshots is what the file asks for to take snapshots and restore them.
	Snapshots Snapshots
	// ExternalSnapshots takes the place of Snapshots when the driver's delivery is
	// external: whoever installs the driver then owns these objects too.
	ExternalSnapshots Snapshots
	// Warnings are about settings that will not do what they seem to.
	Warnings []string
}

// Addon is one add-on, ready to be rendered or installed.
type Addon struct {
	// Name is also the name of its Helm release.
	Name, Namespace string
	// Owner is the kind of file that the add-on is from. Turning it off removes
	// only what the same owner installed, so a Cluster file can leave the driver
	// to a ProxmoxCSI file.
	Owner    string
	Delivery spec.Delivery
	Chart    Chart
	// Values are the generated values with Extra, the user's own, laid over them.
	Values, Extra map[string]any
	// Secrets are those of Values that must not be shown.
	Secrets []Secret
	// Objects go in before the chart: a namespace, a CA, an ExternalSecret.
	Objects []*unstructured.Unstructured
	// Classes are the StorageClasses that Values has the chart make.
	Classes []*unstructured.Unstructured
	// Timeout bounds an install or an upgrade.
	Timeout time.Duration
	// Atomic removes the release again if its first install fails.
	Atomic bool
	// CNI marks the pod network, which is never rolled back or removed.
	CNI bool
	// Credential is set if the add-on's Proxmox token is ours to write.
	Credential *Credential

	needs []need
}

// WithoutClasses returns a with values that leave its Classes to the caller.
func (a Addon) WithoutClasses() Addon {
	if len(a.Classes) > 0 {
		a.Values = maps.Clone(a.Values)
		delete(a.Values, "storageClass")
		a.Classes = nil
	}
	return a
}

// Chart says where a Helm chart is: at Path, or else in a repository.
type Chart struct {
	// Repository starts with oci://, https:// or http://.
	Repository, Name, Version string
	// Path is a directory or an archive.
	Path string
}

// Status is how one add-on stands in a running cluster.
type Status struct {
	Name     string        `json:"name"`
	Delivery spec.Delivery `json:"delivery"`
	// Version is the chart's, if it is a Helm release.
	Version string `json:"version,omitempty"`
	Ready   bool   `json:"ready"`
	// Problems says why it is not ready.
	Problems []string `json:"problems,omitempty"`
}

// Options holds what the add-ons need beyond their file.
type Options struct {
	// Lookup finds the CA file and local charts.
	Lookup spec.Lookup
}

// Credentials returns the tokens that the add-ons need.
func (s Set) Credentials() []Credential {
	var all []Credential
	for _, a := range s.Addons {
		if a.Credential != nil {
			all = append(all, *a.Credential)
		}
	}
	return all
}

// Find returns the named add-on, if it is on.
func (s Set) Find(name string) (Addon, bool) {
	i := slices.IndexFunc(s.Addons, func(a Addon) bool { return a.Name == name })
	if i < 0 {
		return Addon{}, false
	}
	return s.Addons[i], true
}

// ForCluster returns the add-ons of a Cluster file, or all that is wrong with them.
func ForCluster(file *spec.Resolved, opts Options) (Set, error) {
	b := newBuilder(file, file.Proxmox.Connection, opts)
	b.owner, b.mirror = "Cluster", file.Addons.ChartRepository
	b.cilium(file)
	b.talosCCM(file.Addons.TalosCCM)
	b.proxmoxCCM(file.Addons.ProxmoxCCM)
	driver := b.driver("spec.addons.csi", file.Addons.CSI, file.StorageClasses, file.Encryption)
	driver.Controller.NodeSelector, driver.Controller.Tolerations = onControlPlanes(), tolerate(controlPlane)
	driver.Node.Tolerations = tolerate("")
	if b.runs(TalosCCM, initialiseNodes) {
		driver.Node.NodeSelector = map[string]string{"node.cloudprovider.kubernetes.io/platform": "nocloud"}
	}
	b.addDriver("spec.addons.csi", file.Addons.CSI, driver, &Credential{})
	b.machine(file)
	b.charts(file)
	b.snapshots("cluster-snapshots", file.GitOps, driver, file.Addons.CSI.Delivery)
	return b.result()
}

// ForProxmoxCSI returns the one add-on of a ProxmoxCSI file.
func ForProxmoxCSI(file *spec.ResolvedCSI, opts Options) (Set, error) {
	b := newBuilder(file, file.Proxmox, opts)
	b.owner, b.atomic = "ProxmoxCSI", true
	if file.Delivery == spec.DeliveryURL {
		b.problem("spec.delivery", "only Talos fetches manifests by URL; use helm, inline or external")
	}
	driver := b.driver("spec", file.CSI, file.StorageClasses, file.Encryption)
	driver.ConfigSecret = file.DriverToken.ExistingSecret
	var credential *Credential
	if file.DriverToken.Create || !file.DriverToken.Value.IsZero() {
		credential = &Credential{Token: file.DriverToken.Value}
	}
	b.addDriver("spec", file.CSI, driver, credential)
	b.snapshots("csi-snapshots", file.GitOps, driver, file.Delivery)
	return b.result()
}

// positioner is a file that can say on which line a field is.
type positioner interface {
	Problem(field, format string, args ...any) spec.Problem
}

// builder gathers a Set and the problems met on the way.
type builder struct {
	file       positioner
	lookup     spec.Lookup
	owner      string
	mirror     string
	atomic     bool
	connection csi.Connection
	ca         []byte

	set      Set
	problems []spec.Problem
}

func newBuilder(file positioner, proxmox spec.Connection, opts Options) *builder {
	b := &builder{file: file, lookup: opts.Lookup, connection: csi.Connection{Region: proxmox.Region, Insecure: proxmox.Insecure}}
	if b.connection.URL = proxmox.AddonEndpoint; b.connection.URL == "" && len(proxmox.Endpoints) > 0 {
		b.connection.URL = proxmox.Endpoints[0] // the add-ons take only one
	}
	if proxmox.CAFile != "" && !proxmox.Insecure {
		ca, err := opts.Lookup.Read(proxmox.CAFile)
		if err == nil {
			_, err = csi.NewTrust("", "", ca)
		}
		if b.fail("spec.proxmox.caFile", err); err == nil {
			b.ca = ca
		}
	}
	return b
}

// add completes a, which has its generated values, from the user's settings.
func (b *builder) add(field string, settings spec.Addon, a Addon) {
	a.Owner, a.Delivery, a.Timeout, a.Atomic = b.owner, settings.Delivery, settings.Timeout.Std(), b.atomic
	if !settings.On() {
		b.set.Off = append(b.set.Off, Addon{Name: a.Name, Namespace: a.Namespace, Owner: a.Owner, Delivery: a.Delivery, Timeout: a.Timeout, CNI: a.CNI})
		return
	}
	a.Chart = Chart{
		Repository: cmp.Or(settings.Chart.Repository, b.mirror, upstream[a.Name].Repository),
		Name:       cmp.Or(settings.Chart.Name, a.Name),
		Version:    cmp.Or(settings.Chart.Version, upstream[a.Name].Version),
	}
	if settings.Chart.Path != "" {
		a.Chart = Chart{Name: a.Chart.Name, Version: settings.Chart.Version, Path: b.lookup.Path(settings.Chart.Path)}
	}
	extra, err := plainValues(settings.Values)
	b.fail(field+".values", err)
	if a.Delivery == spec.DeliveryURL {
		b.set.Machine.CloudProviderManifests = append(b.set.Machine.CloudProviderManifests, settings.URL)
		if a.Credential != nil && len(b.ca) > 0 {
			b.warn(field+".delivery", "the Proxmox CA cannot be mounted into a manifest that arrives by URL: "+
				"have the manifest mount ConfigMap %s-ca under /etc/ssl/certs, or deliver it by helm or inline", a.Name)
		}
		extra = nil
	}
	b.checkExtra(field+".values", a, extra)
	a.Extra, a.Values = extra, overlay(a.Values, extra)
	b.set.Addons = append(b.set.Addons, a)
}

// checkExtra refuses extra values that would undo what the file says elsewhere.
func (b *builder) checkExtra(field string, a Addon, extra map[string]any) {
	if _, ok := extra["storageClass"]; ok && len(a.Classes) > 0 {
		b.problem(field+".storageClass", "this list would replace the classes under spec.storageClasses; move its entries there")
	}
	if extra["createNamespace"] == true && a.Name == CSI {
		b.problem(field+".createNamespace", "the namespace is made beside the chart, so that it outlives the release; remove this")
	}
	if _, reads := a.Values["existingConfigSecret"]; !reads {
		return
	}
	if _, ok := extra["config"]; ok {
		b.problem(field+".config", "the add-on reads its config from a Secret, not from values, which Helm keeps in its history; remove this")
	}
	for _, key := range []string{"existingConfigSecret", "existingConfigSecretKey"} {
		if _, ok := extra[key]; ok && a.Credential != nil {
			b.problem(field+"."+key, "the add-on would not read the Secret that holds its token; remove this")
		}
	}
}

func (b *builder) problem(field, format string, args ...any) {
	b.problems = append(b.problems, b.file.Problem(field, format, args...))
}

// fail records each error that err joins.
func (b *builder) fail(field string, err error) {
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		for _, err := range joined.Unwrap() {
			b.fail(field, err)
		}
	} else if err != nil {
		b.problem(field, "%v", err)
	}
}

func (b *builder) warn(field, format string, args ...any) {
	b.set.Warnings = append(b.set.Warnings, b.file.Problem(field, "%s", fmt.Sprintf(format, args...)).Error())
}

func (b *builder) result() (Set, error) {
	if len(b.problems) > 0 {
		return Set{}, &spec.Error{Problems: slices.Compact(b.problems)}
	}
	return b.set, nil
}
