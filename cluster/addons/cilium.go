package addons

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/spec"
)

// kubePrismPort is where each Talos node balances over the API servers.
const kubePrismPort = 7445

type enabled struct {
	Enabled bool `json:"enabled"`
}

// ciliumPods are pods that are replaced when their ConfigMap changes. Without
// that, an upgrade of the settings changes nothing that runs.
type ciliumPods struct {
	Enabled     bool                `json:"enabled"`
	RollOut     bool                `json:"rollOutPods"`
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
}

type ciliumValues struct {
	IPAM struct {
		Mode string `json:"mode"`
	} `json:"ipam"`
	IPv4 enabled `json:"ipv4"`
	IPv6 enabled `json:"ipv6"`

	KubeProxyReplacement bool   `json:"kubeProxyReplacement"`
	APIHost              string `json:"k8sServiceHost"`
	APIPort              int    `json:"k8sServicePort"`

	RoutingMode     string `json:"routingMode"`
	Underlay        string `json:"underlayProtocol,omitempty"`
	DirectRoutes    bool   `json:"autoDirectNodeRoutes,omitempty"`
	SkipUnreachable bool   `json:"directRoutingSkipUnreachable,omitempty"`
	NativeIPv4      string `json:"ipv4NativeRoutingCIDR,omitempty"`
	NativeIPv6      string `json:"ipv6NativeRoutingCIDR,omitempty"`
	BPF             struct {
		Masquerade bool `json:"masquerade"`
	} `json:"bpf"`

	BGP        enabled    `json:"bgpControlPlane"`
	NodeIPAM   enabled    `json:"nodeIPAM"`
	GatewayAPI enabled    `json:"gatewayAPI"`
	Envoy      ciliumPods `json:"envoy"`

	RollOut bool `json:"rollOutCiliumPods"`
	Cgroup  struct {
		AutoMount enabled `json:"autoMount"`
		HostRoot  string  `json:"hostRoot"`
	} `json:"cgroup"`
	SecurityContext struct {
		Capabilities struct {
			Agent   []string `json:"ciliumAgent"`
			Cleaner []string `json:"cleanCiliumState"`
		} `json:"capabilities"`
	} `json:"securityContext"`
	Operator struct {
		Replicas int    `json:"replicas"`
		Priority string `json:"priorityClassName"`
		RollOut  bool   `json:"rollOutPods"`
	} `json:"operator"`

	Hubble struct {
		Relay ciliumPods `json:"relay"`
		UI    ciliumPods `json:"ui"`
		TLS   struct {
			Auto struct {
				Method   string `json:"method"`
				Schedule string `json:"schedule,omitempty"`
			} `json:"auto"`
		} `json:"tls"`
		PeerService struct {
			Domain string `json:"clusterDomain"`
		} `json:"peerService"`
	} `json:"hubble"`
	CertGen struct {
		Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	} `json:"certgen,omitzero"`
}

func (b *builder) cilium(file *spec.Resolved) {
	const field = "spec.addons.cilium"
	settings := file.Addons.Cilium
	v := ciliumValues{
		KubeProxyReplacement: true, APIHost: "localhost", APIPort: kubePrismPort, RollOut: true,
		BGP: enabled{settings.BGP}, NodeIPAM: enabled{settings.NodeIPAM}, GatewayAPI: enabled{settings.GatewayAPI},
		Envoy: ciliumPods{Enabled: settings.Envoy, RollOut: true},
	}
	if settings.APIServer == "endpoint" {
		v.APIHost, v.APIPort = file.Kubernetes.Endpoint.Host, file.Kubernetes.Endpoint.Port
	}
	v.route(settings, file.Kubernetes.PodSubnets)
	v.fitTalos()
	v.observe(settings.Hubble, file.Kubernetes.DNSDomain)
	v.place(file)

	values, err := plainValues(v)
	b.fail(field, err)
	b.add(field, settings.Addon, Addon{Name: Cilium, Namespace: metav1.NamespaceSystem, Values: values, CNI: true})
}

func (v *ciliumValues) route(settings spec.Cilium, podSubnets []string) {
	pods4, pods6 := byFamily(podSubnets)
	v.IPAM.Mode = "kubernetes"
	v.IPv4.Enabled, v.IPv6.Enabled = pods4 != "", pods6 != ""
	v.RoutingMode, v.BPF.Masquerade = settings.Routing, settings.BPFMasquerade
	switch {
	case settings.Routing == "native":
		native4, native6 := byFamily(settings.NativeRoutingCIDRs)
		v.NativeIPv4, v.NativeIPv6 = cmp.Or(native4, pods4), cmp.Or(native6, pods6)
		v.DirectRoutes, v.SkipUnreachable = true, true
	case pods4 == "":
		v.Underlay = "ipv6"
	}
}

// fitTalos: Talos mounts cgroups itself, and lets nothing load kernel modules.
func (v *ciliumValues) fitTalos() {
	v.Cgroup.HostRoot = "/sys/fs/cgroup"
	v.SecurityContext.Capabilities.Agent = []string{
		"CHOWN", "KILL", "NET_ADMIN", "NET_RAW", "IPC_LOCK", "SYS_ADMIN", "SYS_RESOURCE", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID",
	}
	v.SecurityContext.Capabilities.Cleaner = []string{"NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"}
}

func (v *ciliumValues) observe(hubble spec.Hubble, dnsDomain string) {
	v.Hubble.Relay = ciliumPods{Enabled: hubble.Relay || hubble.UI, RollOut: true}
	v.Hubble.UI = ciliumPods{Enabled: hubble.UI, RollOut: true}
	v.Hubble.PeerService.Domain = dnsDomain
	// The chart's own method makes new keys at each rendering, and puts them in it.
	v.Hubble.TLS.Auto.Method, v.Hubble.TLS.Auto.Schedule = "cronJob", hubble.CertSchedule
}

// place asks for no more pods than the cluster has nodes to take.
func (v *ciliumValues) place(file *spec.Resolved) {
	untainted, workers := 0, 0
	for _, node := range file.Nodes {
		if slices.ContainsFunc(node.Taints, func(t spec.Taint) bool { return t.Effect != string(corev1.TaintEffectPreferNoSchedule) }) {
			continue
		}
		untainted++
		if node.Role == spec.Worker {
			workers++
		}
	}
	v.Operator.Replicas = min(max(untainted, 1), 2) // each needs a node of its own
	v.Operator.Priority, v.Operator.RollOut = "system-cluster-critical", true
	if workers == 0 {
		v.Hubble.Relay.Tolerations = tolerate(controlPlane)
		v.Hubble.UI.Tolerations = tolerate(controlPlane)
		v.CertGen.Tolerations = tolerate(controlPlane)
	}
}

func byFamily(subnets []string) (ipv4, ipv6 string) {
	for _, subnet := range subnets {
		if prefix, err := netip.ParsePrefix(subnet); err == nil && prefix.Addr().Is4() {
			ipv4 = subnet
		} else {
			ipv6 = subnet
		}
	}
	return ipv4, ipv6
}
