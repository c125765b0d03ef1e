// Package documents knows which Talos version first read each kind of machine
// config document. Machinery reads them all, whatever version is asked for.
package documents

import "slices"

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
}

// FirstMinor returns the x of the first Talos 1.x that reads a kind of
// document, or 0 if Talos 1.11 already does.
func FirstMinor(kind string) int {
	for minor, kinds := range added {
		if slices.Contains(kinds, kind) {
			return minor
		}
	}
	return 0
}
