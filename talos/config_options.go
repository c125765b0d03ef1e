package talos

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// ConfigOptions describes one node. The fields down to InstallerImage are
// required. Settings that only a control plane reads are left out of a worker's
// config, so one value can serve a whole cluster.
//
// A node's addresses are not here: they come from [Nocloud], which also works
// before the node has a config.
type ConfigOptions struct {
	// Cluster is the cluster's name.
	Cluster string
	// Endpoint is the URL of the Kubernetes API, such as https://192.0.2.10:6443.
	Endpoint string
	// TalosVersion is the version that will read the config.
	TalosVersion string
	Kubernetes   KubernetesVersions
	ControlPlane bool
	Hostname     string
	// RegisterWithFQDN keeps the Hostname's domain in the name of the Kubernetes Node.
	RegisterWithFQDN bool
	// InstallDisk is the device that Talos is installed on, such as /dev/vda.
	InstallDisk string
	// InstallerImage is usually from [Factory.InstallerImage].
	InstallerImage string

	// PlainHTTPRegistry is the host:port of a registry without TLS, from [Factory.PlainHTTPRegistry].
	// It gets the mirror that Talos needs to pull from it, unless a patch gives it one.
	PlainHTTPRegistry string
	// APIServerPort is where a control plane's API server listens. The default
	// is 6443, whatever the Endpoint's port.
	APIServerPort int
	// SANs are further names and addresses for the certificates of the Talos
	// and Kubernetes APIs. The Endpoint's host is always one.
	SANs []string
	// VIP is an address on eth0 that the control planes pass among themselves.
	VIP netip.Addr
	// Nameservers win over those of a DHCP lease, which those in [Nocloud] do not.
	Nameservers []netip.Addr

	// PodSubnets and ServiceSubnets hold one subnet, or one of each family.
	// They default to 10.244.0.0/16 and 10.96.0.0/12.
	PodSubnets, ServiceSubnets []netip.Prefix
	// PodRanges is how many nodes need a range of each pod subnet. See [Config.Conflicts].
	PodRanges int
	// DNSDomain defaults to cluster.local.
	DNSDomain string
	// KubeletSubnets and EtcdSubnets choose among a node's addresses. Each entry
	// is a subnet, or one to exclude after a "!".
	KubeletSubnets, EtcdSubnets []string
	// NoCNI and NoKubeProxy leave out Flannel and kube-proxy.
	NoCNI, NoKubeProxy bool
	// KubePrismPort is where the node's own API balancer listens, 7445 by default.
	KubePrismPort int
	// NoDNSForwarding makes CoreDNS ask the upstream servers and not the node's
	// resolver, which Cilium's BPF masquerading cuts it off from.
	NoDNSForwarding bool

	// ScheduleOnControlPlanes leaves the control planes untainted.
	ScheduleOnControlPlanes bool
	// Labels are kept on the Node by Talos. See [WorkerMaySetLabel].
	Labels map[string]string
	// Taints are set when the Node registers. A worker may not change its
	// taints afterwards, so later changes need the Kubernetes API too.
	Taints []Taint

	// ExternalCloudProvider makes the Node wait for a cloud controller.
	ExternalCloudProvider bool
	// CloudProviderManifests are URLs. They need ExternalCloudProvider.
	CloudProviderManifests []string
	// RotateServerCertificates has the kubelet request its serving certificate.
	// Something in the cluster must approve the request.
	RotateServerCertificates bool
	// TalosAPIRoles, such as os:reader, may be taken by pods in TalosAPINamespaces.
	TalosAPIRoles, TalosAPINamespaces []string

	OIDC              *OIDC
	ExtensionServices []ExtensionService
	// InlineManifests and ManifestURLs are created by the control planes. Talos
	// skips objects that exist, so a changed manifest changes nothing.
	InlineManifests []Manifest
	ManifestURLs    []string

	// Patches are applied last, in order.
	Patches []Patch
}

// Taint is a Kubernetes taint.
type Taint struct {
	Key, Value string
	// Effect is NoSchedule, PreferNoSchedule or NoExecute.
	Effect string
}

// OIDC has the API server accept an OpenID Connect provider's tokens.
type OIDC struct {
	IssuerURL, ClientID           string
	UsernameClaim, UsernamePrefix string
	GroupsClaim, GroupsPrefix     string
}

// ExtensionService configures a service that a system extension runs. Its
// values are taken to be secret.
type ExtensionService struct {
	// Name is the service's, such as "tailscale".
	Name        string
	Environment map[string]string `json:"-" yaml:"-"`
	// Files maps a path in the service's container to its content.
	Files map[string]string `json:"-" yaml:"-"`
}

// Format prints the service's name alone, whatever the verb.
func (s ExtensionService) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "(extension service %s)", s.Name)
}

// Manifest is Kubernetes YAML under a name that is unique in its config.
type Manifest struct {
	Name, Contents string
}

// Patch is a change to a machine config in either of talosctl's forms: a
// strategic merge patch, which appends to lists, or a list of JSON Patch
// operations, which applies to the config's main document.
type Patch struct {
	// Name says in errors where the patch came from.
	Name string
	YAML []byte
}

func (o *ConfigOptions) check() error {
	var errs []error
	for _, required := range [][2]string{
		{"cluster name", o.Cluster}, {"hostname", o.Hostname},
		{"install disk", o.InstallDisk}, {"installer image", o.InstallerImage},
	} {
		if required[1] == "" {
			errs = append(errs, fmt.Errorf("the %s is missing", required[0]))
		}
	}
	errs = append(errs, checkEndpoint(o.Endpoint))

	versions := []string{o.Kubernetes.Kubelet}
	if k := o.Kubernetes; o.ControlPlane {
		versions = append(versions, k.APIServer, k.ControllerManager, k.Scheduler, k.Proxy)
	}
	slices.Sort(versions)
	for _, version := range slices.Compact(versions) {
		errs = append(errs, CheckVersions(o.TalosVersion, version))
	}

	for _, taint := range o.Taints {
		if taint.Key == "" || !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, taint.Effect) {
			errs = append(errs, fmt.Errorf("the taint %s=%s:%s needs a key, and the effect NoSchedule, PreferNoSchedule or NoExecute", taint.Key, taint.Value, taint.Effect))
		}
	}
	if len(o.CloudProviderManifests) > 0 && !o.ExternalCloudProvider {
		errs = append(errs, errors.New("cloud provider manifests need the external cloud provider"))
	}
	if o.OIDC != nil && (o.OIDC.IssuerURL == "" || o.OIDC.ClientID == "") {
		errs = append(errs, errors.New("OIDC needs an issuer URL and a client ID"))
	}
	return errors.Join(errs...)
}
