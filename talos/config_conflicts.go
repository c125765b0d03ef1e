package talos

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/blang/semver/v4"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

// Conflict is a setting that Talos accepts, and that will not do what an option asks for.
type Conflict struct {
	// Option names a field of [ConfigOptions]. It is empty for what no cluster can do without.
	Option string
	// Reason names the setting as the config does.
	Reason string
}

// Conflicts judges a config that [NewConfig] wrote: whether its patches undo its
// options, and whether its subnets have room for its nodes.
func (c Config) Conflicts() []Conflict { return slices.Clone(c.conflicts) }

// promise is a setting that must stay as it was generated.
type promise struct {
	option, path string
	applies      bool
	read         func(config.Provider) any
}

func promises(o *ConfigOptions) []promise {
	apiArg := func(c config.Provider, name string) []string { return c.Cluster().APIServer().ExtraArgs()[name] }
	managerArg := func(c config.Provider, name string) []string {
		return c.Cluster().ControllerManager().ExtraArgs()[name]
	}
	return []promise{
		{"InstallDisk", "machine.install.disk", true, func(c config.Provider) any { return c.Machine().Install().Disk() }},
		{"InstallDisk", "machine.install.diskSelector", true, func(c config.Provider) any {
			selector, _ := c.Machine().Install().DiskMatchExpression()
			return selector == nil
		}},
		{"PodSubnets", "the pod subnets", true, func(c config.Provider) any {
			return []any{c.Cluster().Network().PodCIDRs(), managerArg(c, "cluster-cidr")}
		}},
		{"ServiceSubnets", "the service subnets", true, func(c config.Provider) any {
			return []any{c.Cluster().Network().ServiceCIDRs(), apiArg(c, "service-cluster-ip-range"), managerArg(c, "service-cluster-ip-range")}
		}},
		{"DNSDomain", "cluster.network.dnsDomain", true, func(c config.Provider) any { return c.Cluster().Network().DNSDomain() }},
		{"APIServerPort", "the API server's port", o.ControlPlane, func(c config.Provider) any {
			return []any{c.Cluster().LocalAPIServerPort(), apiArg(c, "secure-port")}
		}},
		{"VIP", "the VIP", o.hasVIP(), func(c config.Provider) any { return slices.Contains(virtualIPs(c), o.VIP.String()) }},
		{"NoCNI", "cluster.network.cni", o.NoCNI && o.ControlPlane, func(c config.Provider) any { return c.Cluster().Network().CNI().Name() }},
		{"KubePrismPort", "machine.features.kubePrism", o.KubePrismPort != 0, func(c config.Provider) any {
			return []any{c.Machine().Features().KubePrism().Enabled(), c.Machine().Features().KubePrism().Port()}
		}},
		{"NoDNSForwarding", "machine.features.hostDNS.forwardKubeDNSToHost", o.NoDNSForwarding, func(c config.Provider) any {
			return c.Machine().Features().HostDNS().ForwardKubeDNSToHost()
		}},
		{"ExternalCloudProvider", "cluster.externalCloudProvider", o.ExternalCloudProvider, func(c config.Provider) any {
			return c.Cluster().ExternalCloudProvider().Enabled()
		}},
		{"TalosAPIRoles", "machine.features.kubernetesTalosAPIAccess", o.ControlPlane && len(o.TalosAPIRoles) > 0, func(c config.Provider) any {
			access := c.Machine().Features().KubernetesTalosAPIAccess()
			return access.Enabled() && hasAll(access.AllowedRoles(), o.TalosAPIRoles) && hasAll(access.AllowedKubernetesNamespaces(), o.TalosAPINamespaces)
		}},
		{"Labels", "a label in machine.nodeLabels", true, func(c config.Provider) (values any) {
			own := maps.Clone(map[string]string(c.Machine().NodeLabels()))
			maps.DeleteFunc(own, func(key, _ string) bool { _, given := o.Labels[key]; return !given })
			return fmt.Sprint(own)
		}},
		{"", "machine.kubelet.skipNodeRegistration", true, func(c config.Provider) any { return c.Machine().Kubelet().SkipNodeRegistration() }},
		{"", "machine.controlPlane, to turn off a part of Kubernetes", o.ControlPlane, func(c config.Provider) any {
			return c.Machine().Controlplane().ControllerManager().Disabled() || c.Machine().Controlplane().Scheduler().Disabled()
		}},
		{"", "cluster.ca, which these secrets must match", true, func(c config.Provider) any { return c.Cluster().IssuingCA() }},
		{"", "the key that Secrets are encrypted with", true, func(c config.Provider) any { return c.Cluster().SecretboxEncryptionSecret() }},
	}
}

func hasAll(have, want []string) bool {
	return !slices.ContainsFunc(want, func(item string) bool { return !slices.Contains(have, item) })
}

func virtualIPs(c config.Provider) (vips []string) {
	for _, document := range c.NetworkVirtualIPConfigs() {
		vips = append(vips, document.VIP().String())
	}
	for _, device := range c.Machine().Network().Devices() {
		if shared := device.VIPConfig(); shared != nil {
			vips = append(vips, shared.IP())
		}
	}
	return vips
}

func conflicts(o *ConfigOptions, generated, final config.Provider) (found []Conflict) {
	for _, p := range promises(o) {
		// As text, since a JSON Patch reads the config anew, which turns what was nil into what is empty.
		if p.applies && len(o.Patches) > 0 && fmt.Sprintf("%q", p.read(generated)) != fmt.Sprintf("%q", p.read(final)) {
			found = append(found, Conflict{p.option, "a patch changes " + p.path})
		}
	}
	if !o.ControlPlane {
		return found
	}
	// Another pod network than Flannel, and than the one that NoCNI makes room for, has its own needs.
	if cluster := final.Cluster(); o.NoCNI || cluster.Network().CNI().Name() == constants.FlannelCNI {
		if !o.NoKubeProxy && !cluster.Proxy().Enabled() {
			found = append(found, Conflict{"NoKubeProxy", "a patch turns kube-proxy off, and nothing takes its place"})
		}
		found = append(found, checkPodRanges(final, o.PodRanges)...)
	}
	return append(found, checkServiceRanges(final, o.Kubernetes.APIServer)...)
}

// checkPodRanges follows the controller manager, which gives each node one range of each pod subnet.
func checkPodRanges(c config.Provider, nodes int) (found []Conflict) {
	arg := func(name string) string { return strings.Join(c.Cluster().ControllerManager().ExtraArgs()[name], "") }
	if arg("allocate-node-cidrs") == "false" {
		if nodes > 0 {
			found = append(found, Conflict{"", "a patch turns allocate-node-cidrs off, so no node gets a pod range"})
		}
		return found
	}
	for _, text := range c.Cluster().Network().PodCIDRs() {
		subnet, _ := netip.ParsePrefix(text) // Talos has validated it
		flag, mask := "node-cidr-mask-size-ipv4", 24
		if subnet.Addr().Is6() {
			flag, mask = "node-cidr-mask-size-ipv6", 64
		}
		if given, err := strconv.Atoi(cmp.Or(arg(flag), arg("node-cidr-mask-size"))); err == nil {
			mask = given
		}
		switch spare := mask - subnet.Bits(); {
		case spare > 16 && subnet.Addr().Is6():
			found = append(found, Conflict{"PodSubnets", fmt.Sprintf("Kubernetes does not cut %s into ranges of /%d: use a /%d or smaller", subnet, mask, mask-16)})
		case spare < 0 || spare < 31 && 1<<spare < nodes:
			found = append(found, Conflict{"PodSubnets", fmt.Sprintf("each node takes a /%d, and %s has too few: use a /%d or larger, or set the controller manager's %s in a patch",
				mask, subnet, mask-bits.Len(uint(max(nodes, 1)-1)), flag)})
		}
	}
	return found
}

func checkServiceRanges(c config.Provider, apiServer string) (found []Conflict) {
	version, _ := semver.ParseTolerant(apiServer)
	for _, text := range c.Cluster().Network().ServiceCIDRs() {
		subnet, _ := netip.ParsePrefix(text)
		switch size := subnet.Addr().BitLen(); {
		case size-subnet.Bits() < 4:
			found = append(found, Conflict{"ServiceSubnets", fmt.Sprintf("%s has no tenth address for CoreDNS: use a /%d or larger", subnet, size-4)})
		case size-subnet.Bits() > 20 && version.Minor < 34:
			found = append(found, Conflict{"ServiceSubnets", fmt.Sprintf("the API server of Kubernetes %s does not start with %s: use a /%d or smaller", apiServer, subnet, size-20)})
		}
	}
	return found
}
