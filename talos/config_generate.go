package talos

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"
	documents "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/config/types/runtime/extensions"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"
)

// NewConfig writes a node's machine config in the form that its Talos version
// reads, and validates it as that node would. The same inputs give the same
// bytes. The error matches [ErrInvalidConfig] and lists every problem found.
func NewConfig(s *Secrets, opts ConfigOptions) (Config, error) {
	c, err := render(s, &opts)
	if err != nil {
		return Config{}, &configError{hostname: opts.Hostname, err: err}
	}
	return c, nil
}

func render(s *Secrets, o *ConfigOptions) (Config, error) {
	if s == nil || s.bundle == nil {
		return Config{}, errors.New("the cluster's secrets are missing")
	}
	version, err := parseSupported(o.TalosVersion)
	if err = cmp.Or(err, o.check()); err != nil {
		return Config{}, err
	}
	generated, err := assemble(s, o, contractOf(version))
	if err != nil {
		return Config{}, err
	}
	d := &draft{cfg: generated, minor: int(version.Minor)}
	for _, patch := range o.Patches {
		if err := d.apply(patch); err != nil {
			return Config{}, fmt.Errorf("patch %s: %w", cmp.Or(patch.Name, "without a name"), err)
		}
	}
	if err := cmp.Or(validate(d.cfg, o), d.mirror(o.PlainHTTPRegistry)); err != nil {
		return Config{}, err
	}
	data, err := d.encode(len(o.Patches) > 0)
	if err != nil {
		return Config{}, err
	}
	c := configOf(data)
	c.conflicts = conflicts(o, generated, d.cfg)
	return c, nil
}

func assemble(s *Secrets, o *ConfigOptions, contract *config.VersionContract) (config.Provider, error) {
	options := []generate.Option{
		generate.WithSecretsBundle(s.bundle),
		generate.WithVersionContract(contract),
		generate.WithInstallDisk(o.InstallDisk),
		generate.WithInstallImage(o.InstallerImage),
		generate.WithLocalAPIServerPort(o.APIServerPort),
		generate.WithKubePrismPort(cmp.Or(o.KubePrismPort, constants.DefaultKubePrismPort)),
		generate.WithDNSDomain(cmp.Or(o.DNSDomain, constants.DefaultDNSDomain)),
		generate.WithAllowSchedulingOnControlPlanes(o.ScheduleOnControlPlanes),
	}
	if o.NoCNI {
		options = append(options, generate.WithClusterCNIConfig(&v1alpha1.CNIConfig{CNIName: constants.NoneCNI}))
	}
	input, err := generate.NewInput(o.Cluster, o.Endpoint, "", options...)
	if err != nil {
		return nil, err
	}
	if len(o.PodSubnets) > 0 {
		input.PodNet = texts(o.PodSubnets)
	}
	if len(o.ServiceSubnets) > 0 {
		input.ServiceNet = texts(o.ServiceSubnets)
	}
	role := machine.TypeWorker
	if o.ControlPlane {
		role = machine.TypeControlPlane
	}
	generated, err := input.Config(role)
	if err != nil {
		return nil, err
	}

	// The generated config shares maps with machinery's defaults and keys with s.
	main := generated.RawV1Alpha1().DeepCopy()
	setMachine(main, o)
	if o.ControlPlane {
		setControlPlane(main, o)
		// Secrets that an old cluster wrote under this key must stay readable.
		main.ClusterConfig.ClusterAESCBCEncryptionSecret = s.bundle.Secrets.AESCBCEncryptionSecret
	}
	all := []documents.Document{main}
	if contract.MultidocNetworkConfigSupported() {
		all = append(all, networkDocuments(o)...)
	} else {
		setLegacyNetwork(main, o)
	}
	for _, service := range o.ExtensionServices {
		all = append(all, service.document())
	}
	return container.New(all...)
}

func setMachine(main *v1alpha1.Config, o *ConfigOptions) {
	m := main.MachineConfig
	m.MachineCertSANs = slices.Clone(o.SANs)
	if o.ControlPlane {
		m.MachineCertSANs = o.endpointSANs()
	}
	if len(o.Labels) > 0 && m.MachineNodeLabels == nil {
		m.MachineNodeLabels = map[string]string{}
	}
	maps.Copy(m.MachineNodeLabels, o.Labels)
	if o.NoDNSForwarding {
		m.MachineFeatures.HostDNSSupport.HostDNSForwardKubeDNSToHost = new(false)
	}
	if o.ExternalCloudProvider {
		main.ClusterConfig.ExternalCloudProviderConfig = &v1alpha1.ExternalCloudProviderConfig{ExternalEnabled: new(true)}
	}

	kubelet := m.MachineKubelet
	kubelet.KubeletImage = constants.KubeletImage + ":" + tag(o.Kubernetes.Kubelet)
	if o.RegisterWithFQDN {
		kubelet.KubeletRegisterWithFQDN = new(true)
	}
	if o.RotateServerCertificates {
		kubelet.KubeletExtraArgs = args(map[string]string{"rotate-server-certificates": "true"})
	}
	if len(o.KubeletSubnets) > 0 {
		kubelet.KubeletNodeIP = &v1alpha1.KubeletNodeIPConfig{KubeletNodeIPValidSubnets: slices.Clone(o.KubeletSubnets)}
	}
	if len(o.Taints) > 0 {
		var taints []any
		for _, t := range o.Taints {
			taint := map[string]any{"key": t.Key, "effect": t.Effect}
			if t.Value != "" {
				taint["value"] = t.Value
			}
			taints = append(taints, taint)
		}
		kubelet.KubeletExtraConfig.Object = map[string]any{"registerWithTaints": taints}
	}
}

func setControlPlane(main *v1alpha1.Config, o *ConfigOptions) {
	c := main.ClusterConfig
	c.APIServerConfig.ContainerImage = constants.KubernetesAPIServerImage + ":" + tag(o.Kubernetes.APIServer)
	c.ControllerManagerConfig.ContainerImage = constants.KubernetesControllerManagerImage + ":" + tag(o.Kubernetes.ControllerManager)
	c.SchedulerConfig.ContainerImage = constants.KubernetesSchedulerImage + ":" + tag(o.Kubernetes.Scheduler)
	c.ProxyConfig.ContainerImage = constants.KubeProxyImage + ":" + tag(o.Kubernetes.Proxy)
	if o.NoKubeProxy {
		c.ProxyConfig.Disabled = new(true)
	}
	c.APIServerConfig.CertSANs = o.endpointSANs()
	c.EtcdConfig.EtcdAdvertisedSubnets = slices.Clone(o.EtcdSubnets)

	if oidc := o.OIDC; oidc != nil {
		c.APIServerConfig.ExtraArgsConfig = args(map[string]string{
			"oidc-issuer-url":      oidc.IssuerURL,
			"oidc-client-id":       oidc.ClientID,
			"oidc-username-claim":  oidc.UsernameClaim,
			"oidc-username-prefix": oidc.UsernamePrefix,
			"oidc-groups-claim":    oidc.GroupsClaim,
			"oidc-groups-prefix":   oidc.GroupsPrefix,
		})
	}
	if len(o.TalosAPIRoles) > 0 {
		main.MachineConfig.MachineFeatures.KubernetesTalosAPIAccessConfig = &v1alpha1.KubernetesTalosAPIAccessConfig{
			AccessEnabled:                     new(true),
			AccessAllowedRoles:                slices.Clone(o.TalosAPIRoles),
			AccessAllowedKubernetesNamespaces: slices.Clone(o.TalosAPINamespaces),
		}
	}
	if o.ExternalCloudProvider {
		c.ExternalCloudProviderConfig.ExternalManifests = slices.Clone(o.CloudProviderManifests)
	}
	c.ExtraManifests = slices.Clone(o.ManifestURLs)
	for _, manifest := range o.InlineManifests {
		c.ClusterInlineManifests = append(c.ClusterInlineManifests, v1alpha1.ClusterInlineManifest{
			InlineManifestName:     manifest.Name,
			InlineManifestContents: manifest.Contents,
		})
	}
}

// networkDocuments takes the place of the generated HostnameConfig, whose
// automatic hostname conflicts with a static one. It holds no link document,
// because any such document turns off DHCP on every other link.
func networkDocuments(o *ConfigOptions) []documents.Document {
	hostname := network.NewHostnameConfigV1Alpha1()
	hostname.ConfigAuto = new(nethelpers.AutoHostnameKindOff)
	hostname.ConfigHostname = o.Hostname
	all := []documents.Document{hostname}
	if o.hasVIP() {
		vip := network.NewLayer2VIPConfigV1Alpha1(o.VIP.String())
		vip.LinkName = vipLink
		all = append(all, vip)
	}
	if len(o.Nameservers) > 0 {
		resolver := network.NewResolverConfigV1Alpha1()
		for _, address := range o.Nameservers {
			resolver.ResolverNameservers = append(resolver.ResolverNameservers, network.NameserverConfig{Address: network.Addr{Addr: address}})
		}
		all = append(all, resolver)
	}
	return all
}

//nolint:staticcheck // Talos 1.11 reads these settings nowhere else.
func setLegacyNetwork(main *v1alpha1.Config, o *ConfigOptions) {
	settings := &v1alpha1.NetworkConfig{NetworkHostname: o.Hostname, NameServers: texts(o.Nameservers)}
	if o.hasVIP() {
		settings.NetworkInterfaces = v1alpha1.NetworkDeviceList{{
			DeviceInterface: vipLink,
			DeviceVIPConfig: &v1alpha1.DeviceVIPConfig{SharedIP: o.VIP.String()},
		}}
	}
	main.MachineConfig.MachineNetwork = settings
}

const vipLink = "eth0"

func (o *ConfigOptions) hasVIP() bool { return o.ControlPlane && o.VIP.IsValid() }

func (o *ConfigOptions) endpointSANs() []string {
	sans := slices.Clone(o.SANs)
	if endpoint, err := url.Parse(o.Endpoint); err == nil {
		sans = append(sans, endpoint.Hostname())
	}
	if o.hasVIP() {
		sans = append(sans, o.VIP.String())
	}
	slices.Sort(sans)
	return slices.Compact(sans)
}

func (s ExtensionService) document() documents.Document {
	document := extensions.NewServicesConfigV1Alpha1()
	document.ServiceName = s.Name
	for _, name := range slices.Sorted(maps.Keys(s.Environment)) {
		document.ServiceEnvironment = append(document.ServiceEnvironment, name+"="+s.Environment[name])
	}
	for _, path := range slices.Sorted(maps.Keys(s.Files)) {
		document.ServiceConfigFiles = append(document.ServiceConfigFiles, extensions.ConfigFile{
			ConfigFileMountPath: path,
			ConfigFileContent:   s.Files[path],
		})
	}
	return document
}

// args returns command-line flags, without those that have no value.
func args(flags map[string]string) v1alpha1.Args {
	result := v1alpha1.Args{}
	for name, value := range flags {
		if value != "" {
			result[name] = v1alpha1.NewArgValue(value, nil)
		}
	}
	return result
}

func texts[T netip.Prefix | netip.Addr](values []T) []string {
	var result []string
	for _, value := range values {
		result = append(result, fmt.Sprint(value))
	}
	return result
}
