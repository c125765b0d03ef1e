package addons

import (
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
)

// Machine is what the add-ons ask of the Talos machine config. It is read from
// their final values, so it holds for the user's extra values too.
type Machine struct {
	// NoCNI and NoKubeProxy leave out what Talos would install itself.
	NoCNI, NoKubeProxy bool
	// OwnPodRanges is set if Cilium gives pods their addresses without a range from Kubernetes for each node.
	OwnPodRanges bool
	// KubePrismPort is where Cilium expects the API on each node, or zero.
	KubePrismPort int
	// NoDNSForwarding stops CoreDNS from asking the host's resolver, which it
	// cannot reach when Cilium masquerades in BPF.
	NoDNSForwarding bool
	// ExternalCloudProvider has kubelets wait for a cloud controller. It is set
	// only when one of them initialises nodes.
	ExternalCloudProvider bool
	// NodeInitialiser names that cloud controller.
	NodeInitialiser string
	// TopologyLabels has each node set its own region and zone, because the
	// driver needs them and no cloud controller sets them.
	TopologyLabels bool
	// RotateServerCertificates is set only when something approves the requests.
	RotateServerCertificates bool
	// TalosAPIRoles may be held by pods in TalosAPINamespaces. Both are for
	// control planes alone.
	TalosAPIRoles, TalosAPINamespaces []string
	// NodeLabels are for every node.
	NodeLabels map[string]string
	// CloudProviderManifests are the URLs of the add-ons that arrive by URL.
	CloudProviderManifests []string
}

func (b *builder) machine(file *spec.Resolved) {
	m := &b.set.Machine
	if cilium, on := b.set.Find(Cilium); on {
		// The chart takes booleans and numbers as strings too.
		setting := func(path ...string) string {
			value, _, _ := unstructured.NestedFieldNoCopy(cilium.Values, path...)
			return fmt.Sprint(value)
		}
		m.NoCNI = true
		m.NoKubeProxy = setting("kubeProxyReplacement") == "true"
		m.OwnPodRanges = setting("ipam", "mode") != "kubernetes"
		m.NoDNSForwarding = setting("bpf", "masquerade") == "true"
		if host := setting("k8sServiceHost"); host == "localhost" || host == "127.0.0.1" {
			port, err := strconv.Atoi(setting("k8sServicePort"))
			if err != nil || port < 1 || port > 65535 {
				b.problem("spec.addons.cilium.values.k8sServicePort", "%s is not a port for KubePrism", setting("k8sServicePort"))
			}
			m.KubePrismPort = port
		}
	}
	if _, on := b.set.Find(TalosCCM); on {
		m.TalosAPIRoles, m.TalosAPINamespaces = []string{"os:reader"}, []string{metav1.NamespaceSystem}
	}
	for _, manager := range []string{TalosCCM, ProxmoxCCM} {
		if b.runs(manager, initialiseNodes) {
			m.ExternalCloudProvider, m.NodeInitialiser = true, manager
		}
	}
	m.RotateServerCertificates = b.runs(TalosCCM, approveCertificates)
	if len(m.CloudProviderManifests) > 0 && !m.ExternalCloudProvider {
		b.problem("spec.addons", "Talos fetches an add-on by URL only with a cloud controller that initialises nodes; turn one on")
	}
	if file.Addons.CSI.On() {
		m.TopologyLabels = !m.ExternalCloudProvider
		if limit := file.Addons.CSI.AttachmentLimit; limit > 0 {
			m.NodeLabels = csi.NodeLabels{AttachmentLimit: limit}.Map()
		}
	}
}
