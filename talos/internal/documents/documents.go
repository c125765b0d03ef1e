// Package documents knows which Talos version first read each kind of machine
// config document, and each field. Machinery reads all that its own version does,
// whatever version is asked for, and nothing newer.
package documents

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"go.yaml.in/yaml/v3"
)

// MachineryMinor is the x of the newest Talos 1.x that the machinery library knows.
const MachineryMinor = 13

// added lists the kinds that are new in the config schema of each Talos 1.x.
var added = map[int][]string{
	12: {
		"BondConfig", "BridgeConfig", "DHCPv4Config", "DHCPv6Config", "DummyLinkConfig",
		"HCloudVIPConfig", "HostnameConfig", "Layer2VIPConfig", "LinkAliasConfig", "LinkConfig",
		"OOMConfig", "RegistryAuthConfig", "RegistryMirrorConfig", "RegistryTLSConfig",
		"ResolverConfig", "StaticHostConfig", "TimeSyncConfig", "VLANConfig", "WireguardConfig",
	},
	13: {
		"BlackholeRouteConfig", "EnvironmentConfig", "ExternalVolumeConfig", "ImageVerificationConfig",
		"KubeSpanConfig", "KubeSpanEndpointsConfig", "RoutingRuleConfig", "TCPProbeConfig", "VRFConfig",
	},
	14: strings.Fields(`BGPInstanceConfig CRIBaseRuntimeSpecConfig CRICustomizationConfig ContainerConfig DiscoveryIdentityConfig
		DiscoveryServiceConfig EtcFileConfig FilesystemScrubConfig FilesystemTrimConfig HTTPProbeConfig ImageCacheConfig
		KernelModuleConfig KubeAPIServerCAConfig KubeAPIServerConfig KubeAdmissionControlConfig KubeAggregatorCAConfig
		KubeAuditPolicyConfig KubeAuthenticationConfig KubeAuthorizerConfig KubeClusterConfig KubeControllerManagerConfig
		KubeCoreDNSConfig KubeCredentialProviderConfig KubeEtcdEncryptionConfig KubeExternalManifestConfig KubeFlannelCNIConfig
		KubeInlineManifestConfig KubeNetworkConfig KubeNodeConfig KubePrismConfig KubeProxyConfig KubeSchedulerConfig
		KubeServiceAccountConfig KubeStaticPodConfig KubeTalosAPIAccessConfig KubeletConfig LVMLogicalVolumeConfig
		LVMVolumeGroupConfig RAIDArrayConfig SecurityProfileConfig SysctlConfig SysfsConfig UdevRulesConfig UnattendedInstall
		UnattendedInstallConfig VethConfig`),
}

// addedFields matches the fields that are new in each version. A path starts with
// its document's kind, if it has one, and has "[]" for an item of a list.
var addedFields = map[int]*regexp.Regexp{
	12: anyOf(`machine.install.grubUseUKICmdline machine.network.kubespan.filters.excludeAdvertisedNetworks
		EthernetConfig.wakeOnLan UserVolumeConfig.volumeType *.keys[].tpm.options`),
	13: anyOf(`cluster.network.cni.flannel.kubeNetworkPoliciesEnabled *.extraArgs.*[] OOMConfig.strictCgroupClassOrdering
		ExistingVolumeConfig.mount.disableAccessTime ExistingVolumeConfig.mount.secure UserVolumeConfig.mount VolumeConfig.mount`),
	14: anyOf(`DHCPv4Config.ignoreRoutes RegistryTLSConfig.clientIdentity.cert ResolverConfig.hostDNS TimeSyncConfig.ntp.useNTS
		ResolverConfig.nameservers[].protocol ResolverConfig.nameservers[].tlsServerName UserVolumeConfig.filesystem.xfs
		*VolumeConfig.encryption.allowDiscards *VolumeConfig.scrub *VolumeConfig.trim VolumeConfig.filesystem VolumeConfig.mount.disableAccessTime`),
}

func anyOf(paths string) *regexp.Regexp {
	return regexp.MustCompile("^(" + strings.ReplaceAll(strings.Join(strings.Fields(regexp.QuoteMeta(paths)), "|"), `\*`, ".*") + ")$")
}

// Split returns the root of each YAML document in data.
func Split(data []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content...)
	}
}

// Name returns a document's kind, and its name if it has one. The main document has neither.
func Name(root *yaml.Node) (kind, name string) {
	var head struct{ Kind, Name string }
	_ = root.Decode(&head) // a JSON Patch has no kind either
	return head.Kind, head.Name
}

// Needs returns the x of the first Talos 1.x that reads all of a document, and the
// kind or field that is new in it. It is 0 if Talos 1.11 already does.
func Needs(root *yaml.Node) (minor int, what string) {
	kind, name := Name(root)
	if kind == "VolumeConfig" && slices.Contains([]string{"CRI", "ETCD", "KUBELET", "LOG"}, name) {
		return 14, "a VolumeConfig for " + name
	}
	for first, kinds := range added {
		if slices.Contains(kinds, kind) {
			minor, what = first, kind
		}
	}
	var visit func(node *yaml.Node, path string)
	visit = func(node *yaml.Node, path string) {
		for first, fields := range addedFields {
			if first > minor && fields.MatchString(path) {
				minor, what = first, strings.Replace(path+"\n", "[]\n", " as a list", 1)
			}
		}
		for i, child := range node.Content {
			if node.Kind == yaml.SequenceNode {
				visit(child, path+"[]")
			} else if i%2 == 1 {
				visit(child, strings.TrimPrefix(path+"."+node.Content[i-1].Value, "."))
			}
		}
	}
	visit(root, kind)
	return minor, strings.TrimSpace(what)
}

// Check returns an error if a document is too new for Talos 1.minor.
func Check(root *yaml.Node, minor int) error {
	if first, what := Needs(root); first > minor {
		return fmt.Errorf("%s needs Talos 1.%d or later, and this config is for 1.%d", what, first, minor)
	}
	return nil
}

// Opaque reports whether a document is too new for machinery.
func Opaque(root *yaml.Node) bool {
	minor, _ := Needs(root)
	return minor > MachineryMinor
}

// Join returns documents as one YAML text.
func Join(roots []*yaml.Node) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	for _, root := range roots {
		if err := encoder.Encode(root); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return text.Bytes(), err
}

// Load reads a config for Talos 1.minor. Opaque documents stay in its bytes, unread.
func Load(data []byte, minor int) (config.Provider, error) {
	roots, err := Split(data)
	for _, root := range roots {
		err = errors.Join(err, Check(root, minor))
	}
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(roots, Opaque) {
		return configloader.NewFromBytes(data)
	}
	known, err := Join(slices.DeleteFunc(roots, Opaque))
	if err != nil {
		return nil, err
	}
	cfg, err := configloader.NewFromBytes(known)
	if err != nil {
		return nil, err
	}
	return container.NewReadonly(data, cfg.Documents()...)
}
