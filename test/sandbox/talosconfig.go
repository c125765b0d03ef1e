package sandbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox/controlplane"
	"github.com/kubepve/kubepve/test/sandbox/standin"
)

func (s *Sandbox) controlPlaneOptions(c config.Provider) controlplane.Options {
	cluster := c.Cluster()
	o := controlplane.Options{
		Identity: controlplane.Identity{
			CACert: cluster.IssuingCA().Crt, CAKey: cluster.IssuingCA().Key,
			AggregatorCACert:  cluster.AggregatorCA().Crt,
			ServiceAccountKey: cluster.ServiceAccount().Key,
			SecretboxKey:      cluster.SecretboxEncryptionSecret(),
		},
		Names:        append([]string{cluster.Endpoint().Hostname()}, cluster.CertSANs()...),
		ServiceCIDRs: cluster.Network().ServiceCIDRs(),
	}
	// One API server plays every control plane, those that join later too.
	for n := firstVIP; n < 255; n++ {
		o.Names = append(o.Names, s.Addr(n).String())
	}
	for _, plugin := range cluster.APIServer().AdmissionControl() {
		o.Admission = append(o.Admission, controlplane.AdmissionPlugin{Name: plugin.Name(), Configuration: plugin.Configuration()})
	}
	return o
}

// coreDNSOf has the CoreDNS of each Talos that is older than machinery.
var coreDNSOf = map[string]string{"v1.11": "v1.12.4", "v1.12": "v1.13.2"}

func bootstrapManifests(info talostest.Info) string {
	c, cluster := info.Config, info.Config.Cluster()
	daemonSets, coreDNS := map[string]string{}, ""
	if cluster.Proxy().Enabled() {
		daemonSets["kube-proxy"] = cluster.Proxy().Image()
	}
	if cluster.Network().CNI().Name() == constants.FlannelCNI {
		daemonSets["kube-flannel"] = "ghcr.io/siderolabs/flannel:" + constants.FlannelVersion
	}
	if cluster.CoreDNS().Enabled() {
		version := cmp.Or(coreDNSOf[fmt.Sprintf("%.5s", info.Version)], constants.DefaultCoreDNSVersion)
		coreDNS = strings.Replace(cluster.CoreDNS().Image(), constants.DefaultCoreDNSVersion, version, 1)
	}
	return render("talos.yaml", map[string]any{
		"DaemonSets": daemonSets, "CoreDNS": coreDNS, "APIAccess": c.Machine().Features().KubernetesTalosAPIAccess().Enabled(),
	})
}

func addressesOf(info talostest.Info) []netip.Addr {
	var addresses []netip.Addr
	for _, prefix := range info.Addresses {
		addresses = append(addresses, prefix.Addr())
	}
	return addresses
}

func virtualIPs(c config.Provider) []netip.Addr {
	var vips []netip.Addr
	for _, document := range c.NetworkVirtualIPConfigs() {
		vips = append(vips, document.VIP())
	}
	for _, device := range c.Machine().Network().Devices() {
		if vip := device.VIPConfig(); vip != nil {
			if address, err := netip.ParseAddr(vip.IP()); err == nil {
				vips = append(vips, address)
			}
		}
	}
	return vips
}

// talosMachine is the kubelet that Talos runs for a machine's config.
func talosMachine(g guest, info talostest.Info) standin.Machine {
	machine, kubelet := info.Config.Machine(), info.Config.Machine().Kubelet()
	arg := func(name string) string { return strings.Join(kubelet.ExtraArgs()[name], ",") }

	m := kubeletOn(g.vm)
	m.Name, m.BootID, m.Addresses = strings.ToLower(cmp.Or(info.FQDN, info.Name)), info.BootID, addressesOf(info)
	if !kubelet.RegisterWithFQDN() {
		m.Name, _, _ = strings.Cut(m.Name, ".")
	}
	m.Up = info.Phase == talostest.Running
	m.OSImage = "Talos (" + info.Version + ")"
	m.KubeletVersion = kubelet.Image()[strings.LastIndex(kubelet.Image(), ":")+1:]
	m.ProviderID, m.Taints = arg("provider-id"), registeredTaints(kubelet.ExtraConfig())
	m.ExternalCloudProvider = info.Config.Cluster().ExternalCloudProvider().Enabled() || arg("cloud-provider") == "external"
	m.RequestsServingCertificate = arg("rotate-server-certificates") == "true" || kubelet.ExtraConfig()["serverTLSBootstrap"] == true
	m.Labels = map[string]string{}
	for label := range strings.SplitSeq(arg("node-labels"), ",") {
		if key, value, ok := strings.Cut(label, "="); ok {
			m.Labels[key] = value
		}
	}

	m.Talos = &standin.Talos{
		ControlPlane: info.ControlPlane, Cluster: info.Config.Cluster().Name(),
		Labels: map[string]string{}, Annotations: machine.NodeAnnotations(),
		Platform: standin.Platform{
			Name: info.Platform, ProviderID: info.Metadata.ProviderID,
			Region: info.Metadata.Region, Zone: info.Metadata.Zone, InstanceType: info.Metadata.InstanceType,
		},
	}
	maps.Copy(m.Talos.Labels, machine.NodeLabels())
	for key, taint := range machine.NodeTaints() {
		i := strings.LastIndex(taint, ":")
		m.Talos.Taints = append(m.Talos.Taints, corev1.Taint{Key: key, Value: taint[:max(i, 0)], Effect: corev1.TaintEffect(taint[i+1:])})
	}
	if prism := machine.Features().KubePrism(); prism.Enabled() {
		m.Talos.KubePrismPort = prism.Port()
	}
	if info.ControlPlane {
		addControlPlane(&m, info)
	}
	return m
}

func registeredTaints(kubeletConfig map[string]any) []corev1.Taint {
	var taints []corev1.Taint
	if list, err := json.Marshal(kubeletConfig["registerWithTaints"]); err == nil {
		_ = json.Unmarshal(list, &taints) // anything else registers without taints
	}
	return taints
}

func addControlPlane(m *standin.Machine, info talostest.Info) {
	c, cluster, t := info.Config, info.Config.Cluster(), m.Talos
	t.Labels[constants.LabelNodeRoleControlPlane] = ""
	if !cluster.ScheduleOnControlPlanes() {
		taint := corev1.Taint{Key: constants.LabelNodeRoleControlPlane, Effect: corev1.TaintEffectNoSchedule}
		t.Taints = append(t.Taints, taint)
		if !slices.ContainsFunc(m.Taints, func(t corev1.Taint) bool { return t.Key == taint.Key }) {
			m.Taints = append(m.Taints, taint)
		}
	}
	if access := c.Machine().Features().KubernetesTalosAPIAccess(); access.Enabled() {
		t.APIRoles, t.APINamespaces = access.AllowedRoles(), access.AllowedKubernetesNamespaces()
	}

	sections := c.RawV1Alpha1().ClusterConfig
	// Each pod is replaced when the secrets that Talos makes from these settings change.
	secrets := []any{cluster.Name(), cluster.Endpoint().String(), cluster.LocalAPIServerPort(), cluster.CertSANs(), cluster.Network().DNSDomain(), cluster.Network().ServiceCIDRs()}
	cloud := cluster.ExternalCloudProvider().Enabled()
	t.StaticPods = []standin.StaticPod{
		staticPod("kube-apiserver", cluster.APIServer(), sections.APIServerConfig, secrets, cloud),
		staticPod("kube-controller-manager", cluster.ControllerManager(), sections.ControllerManagerConfig, secrets, cloud, cluster.Network().PodCIDRs()),
		staticPod("kube-scheduler", cluster.Scheduler(), sections.SchedulerConfig, secrets),
	}
	t.Manifests = []standin.Manifest{{Name: "bootstrap", Contents: bootstrapManifests(info)}}
	for _, url := range slices.Concat(cluster.Network().CNI().URLs(), cluster.ExternalCloudProvider().ManifestURLs(), cluster.ExtraManifestURLs()) {
		t.Manifests = append(t.Manifests, standin.Manifest{URL: url})
	}
	for _, inline := range cluster.InlineManifests() {
		t.Manifests = append(t.Manifests, standin.Manifest{Name: inline.Name(), Contents: inline.Contents()})
	}
}

type component interface {
	Image() string
	ExtraArgs() map[string][]string
}

func staticPod(name string, c component, inputs ...any) standin.StaticPod {
	pod := standin.StaticPod{Name: name, Image: c.Image()}
	for flag, values := range c.ExtraArgs() {
		pod.Args = append(pod.Args, "--"+flag+"="+strings.Join(values, ","))
	}
	slices.Sort(pod.Args)
	settings, _ := json.Marshal(inputs) // what was read from YAML can be written
	pod.Hash = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(settings, pod.Image, pod.Args)))
	return pod
}
