package spec

// Addons configures what is installed in a new cluster.
type Addons struct {
	// One repository (oci:// or https://) that mirrors the charts of all add-ons.
	ChartRepository string `json:"chartRepository,omitempty"`
	// The pod network. It also replaces kube-proxy.
	Cilium Cilium `json:"cilium,omitzero"`
	// The Proxmox cloud controller, which deletes Nodes whose VM is gone. It also initialises
	// nodes when the Talos cloud controller is off.
	ProxmoxCCM Addon `json:"proxmoxCCM,omitzero"`
	// The Talos cloud controller, which initialises nodes and approves kubelet certificates.
	TalosCCM Addon `json:"talosCCM,omitzero"`
	// The Proxmox CSI driver.
	CSI CSI `json:"csi,omitzero"`
}

// Delivery says who installs an add-on.
type Delivery string

// The ways to deliver an add-on.
const (
	// DeliveryHelm is a Helm release that apply installs and upgrades.
	DeliveryHelm Delivery = "helm"
	// DeliveryInline is an inline manifest in the control planes' machine config.
	DeliveryInline Delivery = "inline"
	// DeliveryURL is a manifest that Talos fetches at bootstrap.
	DeliveryURL Delivery = "url"
	// DeliveryExternal leaves the add-on to someone else, such as GitOps.
	DeliveryExternal Delivery = "external"
)

// Addon holds the settings that every add-on has.
type Addon struct {
	// Whether the cluster has this add-on.
	Enabled *bool `json:"enabled,omitempty" jsonschema:"default=true"`
	// Who installs it: apply as a Helm release, Talos from an inline manifest or a URL, or
	// someone else, such as GitOps. In each case apply writes the Secret that holds its Proxmox token.
	// An external CSI driver takes the objects for restores and snapshots with it.
	Delivery Delivery `json:"delivery,omitempty" jsonschema:"default=helm,enum=helm,enum=inline,enum=url,enum=external"`
	// The manifest's URL, for delivery by url.
	URL string `json:"url,omitempty"`
	// Where its chart comes from. Default: the upstream chart, at a pinned version.
	Chart Chart `json:"chart,omitzero"`
	// Extra chart values, which lie over the generated ones.
	Values map[string]any `json:"values,omitempty"`
	// How long an install or upgrade may take. In a new cluster that includes the wait for the
	// add-ons that it needs.
	Timeout Duration `json:"timeout,omitempty" jsonschema:"default=10m"`
}

// On reports whether the add-on is enabled, as it is by default.
func (a Addon) On() bool { return a.Enabled == nil || *a.Enabled }

// Chart says where a Helm chart comes from.
type Chart struct {
	// An oci:// or https:// repository.
	Repository string `json:"repository,omitempty"`
	// The chart's name in the repository.
	Name string `json:"name,omitempty"`
	// The chart's exact version.
	Version string `json:"version,omitempty"`
	// A local chart directory or archive, instead of a repository.
	Path string `json:"path,omitempty"`
}

// Cilium configures the pod network. Its IP families follow the pod subnets.
type Cilium struct {
	Addon `json:",inline"`
	// Tunnel between nodes, or route natively, with direct routes to the nodes within reach.
	Routing string `json:"routing,omitempty" jsonschema:"default=tunnel,enum=tunnel,enum=native"`
	// With native routing, the subnets that are reached without masquerading: at most one for
	// each IP family. Default: the pod subnets.
	NativeRoutingCIDRs []string `json:"nativeRoutingCIDRs,omitempty"`
	// Run the BGP control plane.
	BGP bool `json:"bgp,omitempty"`
	// Masquerade in BPF. Talos then stops forwarding cluster DNS to the host, which this breaks.
	BPFMasquerade bool `json:"bpfMasquerade,omitempty"`
	// Let LoadBalancer Services take the nodes' addresses.
	NodeIPAM bool `json:"nodeIPAM,omitempty"`
	// Implement the Gateway API.
	GatewayAPI bool `json:"gatewayAPI,omitempty"`
	// Run Envoy as a DaemonSet of its own.
	Envoy bool `json:"envoy,omitempty"`
	// How Cilium reaches the API: through each node's KubePrism, or by the cluster's endpoint.
	APIServer string `json:"apiServer,omitempty" jsonschema:"default=kubePrism,enum=kubePrism,enum=endpoint"`
	// Network observability.
	Hubble Hubble `json:"hubble,omitzero"`
}

// Hubble configures Cilium's network observability.
type Hubble struct {
	// Run the relay, which gathers the flows of all nodes.
	Relay bool `json:"relay,omitempty"`
	// Run the web interface. It needs the relay.
	UI bool `json:"ui,omitempty"`
	// The cron schedule on which a CronJob renews Hubble's certificates.
	CertSchedule string `json:"certSchedule,omitempty"`
}

// CSI configures the Proxmox CSI driver.
type CSI struct {
	Addon `json:",inline"`
	// The driver's namespace.
	Namespace Namespace `json:"namespace,omitzero"`
	// The controller, which creates and attaches disks.
	Controller CSIController `json:"controller,omitzero"`
	// The node plugin, which formats and mounts them.
	Node CSINode `json:"node,omitzero"`
	// The most volumes on one node, up to 29. Default: the driver's 24.
	AttachmentLimit int `json:"attachmentLimit,omitempty"`
	// The VM ID that owns the volumes. No VM may ever have it.
	OwnerVMID int `json:"ownerVMID,omitempty" jsonschema:"default=9999"`
}

// Namespace is the CSI driver's Kubernetes namespace.
type Namespace struct {
	// The namespace's name.
	Name string `json:"name,omitempty" jsonschema:"default=csi-proxmox"`
	// Labels to set. Those that others add are left alone.
	Labels map[string]string `json:"labels,omitempty"`
}

// CSIController sizes the CSI driver's controller.
type CSIController struct {
	// How many controllers run. Default: the chart's.
	Replicas int `json:"replicas,omitempty"`
	// The plugin container's requests and limits.
	Resources Resources `json:"resources,omitzero"`
}

// CSINode sizes the CSI driver's node plugin.
type CSINode struct {
	// The plugin container's requests and limits. With an encrypted class its memory is raised
	// to what unlocking a volume takes.
	Resources Resources `json:"resources,omitzero"`
}

// Resources holds a container's requests and limits, as Kubernetes quantities.
type Resources struct {
	// What the container is guaranteed, such as {cpu: 10m, memory: 32Mi}.
	Requests map[string]string `json:"requests,omitempty"`
	// The most that it may use.
	Limits map[string]string `json:"limits,omitempty"`
}
