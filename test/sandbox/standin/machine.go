package standin

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// Machine is a VM with a kubelet on it.
type Machine struct {
	// Name is the Node's.
	Name string
	// Up means that the kubelet runs.
	Up bool
	// BootID differs after each boot.
	BootID string
	// UUID is the SMBIOS UUID.
	UUID      string
	Addresses []netip.Addr
	CPUs      int
	Memory    int64
	// VirtIOSCSI means that the VM can see the driver's disks.
	VirtIOSCSI              bool
	OSImage, KubeletVersion string

	// Labels, Taints and ProviderID are what the kubelet registers with.
	Labels     map[string]string
	Taints     []corev1.Taint
	ProviderID string
	// ExternalCloudProvider leaves the Node for a cloud controller to initialise.
	ExternalCloudProvider bool
	// RequestsServingCertificate makes the kubelet file a signing request.
	RequestsServingCertificate bool

	// Talos is nil on another system, whose pod network is taken to work.
	Talos *Talos
}

// Talos is what a Talos machine does beyond running a kubelet.
type Talos struct {
	ControlPlane bool
	Cluster      string
	// Labels, Annotations and Taints are kept on the Node.
	Labels, Annotations map[string]string
	Taints              []corev1.Taint
	// KubePrismPort is zero when KubePrism is off.
	KubePrismPort int
	Platform      Platform

	// The rest applies to control planes.

	StaticPods []StaticPod
	Manifests  []Manifest
	// APIRoles and APINamespaces say which pods may call the Talos API.
	APIRoles, APINamespaces []string
}

// StaticPod is a control plane component.
type StaticPod struct {
	Name, Image string
	Args        []string
	// Hash changes with any of its settings, and the pod is then replaced.
	Hash string
}

// Broken reports whether the component fails to start.
func (p StaticPod) Broken() bool {
	c := corev1.Container{Image: p.Image, Args: p.Args}
	return brokenImage(c) || brokenFlag(c)
}

// Platform is the metadata that the Talos cloud controller copies to a Node.
type Platform struct {
	Name, ProviderID, Region, Zone, InstanceType string
}

// Manifest is YAML that is given inline or by URL.
type Manifest struct {
	Name, Contents, URL string
}
