// Package desired works out what a cluster file asks of each VM and node, and how
// an observed node differs from that. It contacts nothing.
package desired

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// Cluster is a cluster file with all that its nodes' settings depend on.
type Cluster struct {
	File     *spec.Resolved
	Addons   addons.Set
	Lookup   spec.Lookup
	Commands cmdline.Builder
	Factory  *talos.Factory
	// Manifests returns the add-ons that Talos installs.
	Manifests func() ([]talos.Manifest, error)

	// ID says which VMs are this cluster's. It comes from Secrets, which is nil until there are some.
	ID      string
	Secrets *talos.Secrets
}

// SecretsPath returns where the secrets bundle is, or is to be.
func (c *Cluster) SecretsPath() string { return c.Lookup.Path(c.File.Secrets.File) }

// Kubeconfig returns an administrator's kubeconfig.
func (c *Cluster) Kubeconfig(secrets *talos.Secrets) ([]byte, error) {
	return secrets.Kubeconfig(talos.KubeconfigOptions{Cluster: c.File.Name, Server: c.File.Kubernetes.Endpoint.URL()})
}

// LeftToInstall lists what the user must install before any Node is Ready.
func (c *Cluster) LeftToInstall(o *state.Cluster) (left []string) {
	var config talos.Config
	if planes := state.ControlPlanes(o.Nodes); len(planes) > 0 {
		config = o.Diffs[planes[0].ID].Final
	}
	for _, a := range c.Addons.Addons {
		if a.Delivery == spec.DeliveryExternal && (a.CNI || a.Name == c.Addons.Machine.NodeInitialiser) {
			left = append(left, a.Name)
		}
	}
	for _, r := range c.Addons.Charts {
		if r.CNI && !r.Off && r.Delivery == spec.DeliveryExternal {
			left = append(left, r.Name)
		}
	}
	if !c.Addons.Machine.NoCNI && config.CNI() == "none" {
		left = append(left, "a pod network")
	}
	if config.ExternalCloudProvider() && !c.Addons.Machine.ExternalCloudProvider {
		left = append(left, "a cloud controller")
	}
	return left
}

// PodNameservers names the servers that CoreDNS asks itself, or is empty if it asks only its nodes.
func PodNameservers(o *state.Cluster) string {
	var all []string
	for _, d := range o.Diffs {
		if servers, direct := d.Final.PodNameservers(); direct && !d.Final.IsZero() {
			all = lists.AppendNew(all, cmp.Or(strings.Join(servers, " "), "default"))
		}
	}
	return strings.Join(slices.Sorted(slices.Values(all)), ", ")
}

// MachineConfig returns a node's config. A version left empty is the file's.
func (c *Cluster) MachineConfig(n *state.Node, versions talos.KubernetesVersions) (talos.Config, error) {
	return c.configFor(n, "", versions)
}

func (c *Cluster) configFor(n *state.Node, talosVersion string, versions talos.KubernetesVersions) (talos.Config, error) {
	config, err := c.fileConfig(n, talosVersion, versions)
	if err != nil {
		return config, err
	}
	return withKept(n, config)
}

func (c *Cluster) fileConfig(n *state.Node, talosVersion string, versions talos.KubernetesVersions) (talos.Config, error) {
	var installer string
	if a := n.Adopted(); a != nil {
		installer = a.Installer
	}
	manifests, err := c.Manifests()
	if err != nil {
		return talos.Config{}, err
	}
	return nodeconfig.Config(c.File, *n.Want, nodeconfig.Inputs{
		Secrets: c.Secrets, Host: n.Host, Lookup: c.Lookup,
		Addons: c.Addons.Machine, Manifests: manifests, Kubernetes: versions, TalosVersion: talosVersion, Installer: installer,
	})
}

// Marks returns the labels and taints that a node's Node should have.
func (c *Cluster) Marks(n *state.Node) kube.Marks {
	want := n.Want.OnHost(n.Host)
	// The cloud controller sets these only once, and a VM can be migrated.
	marks := kube.Marks{Labels: map[string]string{csi.LabelRegion: c.File.Proxmox.Region, csi.LabelZone: n.Host}}
	if n.Adopted() != nil && n.Kube != nil && !c.File.Addons.CSI.On() {
		// Without the driver they may be absent, or mean something else.
		own := n.Kube.Labels[csi.LabelRegion] == c.File.Proxmox.Region && n.Kube.Labels[csi.LabelZone] != ""
		maps.DeleteFunc(marks.Labels, func(string, string) bool { return !own })
	}
	maps.Copy(marks.Labels, c.Addons.Machine.NodeLabels)
	maps.Copy(marks.Labels, want.Labels)
	for _, taint := range want.Taints {
		marks.Taints = append(marks.Taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: corev1.TaintEffect(taint.Effect)})
	}
	return marks
}

// Unplaced stands for the host of a node that has none yet.
const Unplaced = "unplaced"

// Placed returns n, or a copy with a stand-in host, so that its config can be worked out.
func Placed(n *state.Node) *state.Node {
	if n.Host != "" {
		return n
	}
	stand := *n
	stand.Host = cmp.Or(n.Want.Host, Unplaced)
	return &stand
}

// StorageUse is one place where the file names a storage.
type StorageUse struct{ Storage, Content, Field string }

// StorageUses lists each storage that the file names, with what it must hold.
func (c *Cluster) StorageUses() []StorageUse {
	uses := []StorageUse{{c.File.Proxmox.ISOStorage, proxmox.ContentISO, "spec.proxmox.isoStorage"}}
	if iso := proxmox.VolumeID(c.File.Talos.ISO); iso != "" {
		uses = append(uses, StorageUse{iso.Storage(), proxmox.ContentISO, "spec.talos.iso"})
	}
	for _, n := range c.File.Nodes {
		for _, disk := range n.Disks {
			uses = lists.AppendNew(uses, StorageUse{disk.Storage, proxmox.ContentImages, disk.Field})
		}
	}
	for i, class := range c.File.StorageClasses {
		uses = append(uses, StorageUse{class.Storage, proxmox.ContentImages, fmt.Sprintf("spec.storageClasses[%d].storage", i)})
	}
	return uses
}

// BootImage returns the ISO that a new node boots from.
func (c *Cluster) BootImage(want *spec.Node) proxmox.VolumeID {
	return cmp.Or(proxmox.VolumeID(c.File.Talos.ISO), proxmox.ISOVolume(c.File.Proxmox.ISOStorage, nodeconfig.Image(want.Talos).FileName()))
}

// ImageStep names the step that downloads a node's boot image to a host, or to a shared storage.
func (c *Cluster) ImageStep(d *state.Datacenter, want *spec.Node, host string) string {
	site := host
	if storage, _ := d.Storage(c.File.Proxmox.ISOStorage); storage.Shared {
		site = storage.Name
	}
	if image := nodeconfig.Image(want.Talos); image != nodeconfig.Image(c.File.Talos.ForNodes()) {
		return fmt.Sprintf("talos-%s-%.12s@%s", image.Version, image.Schematic, site)
	}
	return "talos@" + site
}
