package nodeconfig

import (
	"cmp"
	"strings"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/talos"
)

// owners says, for each option of a config, which field of the file decides it and who relies on it.
var owners = map[string]struct{ field, advice string }{
	"InstallDisk":           {"spec.talos.installDisk", "a VM boots only from its first disk"},
	"PodSubnets":            {"spec.kubernetes.podSubnets", "set them here, where the add-ons and the checks see them too"},
	"ServiceSubnets":        {"spec.kubernetes.serviceSubnets", "set them here, where the add-ons and the checks see them too"},
	"DNSDomain":             {"spec.kubernetes.dnsDomain", "set it here, where the add-ons see it too"},
	"APIServerPort":         {"spec.kubernetes.endpoint.port", "set it here, where kubepve sees it too"},
	"VIP":                   {"spec.kubernetes.endpoint.vip", "the endpoint needs it"},
	"NoCNI":                 {"spec.addons.cilium", "Cilium or one of spec.charts is the pod network; turn it off to have another"},
	"NoKubeProxy":           {"spec.addons.cilium", "Services would not work"},
	"KubePrismPort":         {"spec.addons.cilium", "Cilium reaches the API there; set its apiServer to endpoint, or its value k8sServicePort"},
	"NoDNSForwarding":       {"spec.addons.cilium.bpfMasquerade", "CoreDNS cannot reach the node's resolver while this is on"},
	"ExternalCloudProvider": {"spec.addons", "the cloud controllers need it to give Nodes their provider IDs and zones"},
	"TalosAPIRoles":         {"spec.addons.talosCCM", "the Talos cloud controller needs os:reader in kube-system"},
}

// check judges a node's final config against what kubepve and the add-ons rely on.
func check(file *spec.Resolved, node spec.Node, host string, config talos.Config, o talos.ConfigOptions) error {
	var problems []spec.Problem
	for _, conflict := range config.Conflicts() {
		owner, patched := owners[conflict.Option], strings.HasPrefix(conflict.Reason, "a patch")
		if patched {
			conflict.Reason += ": " + cmp.Or(owner.advice, "take that out")
		}
		problems = append(problems, file.Problem(cmp.Or(owner.field, node.Field), "%s", conflict.Reason))
	}
	if len(o.Patches) > 0 {
		o.Labels = config.Labels()
	}
	// The driver finds a node's host by these two.
	for _, label := range [][2]string{{csi.LabelRegion, file.Proxmox.Region}, {csi.LabelZone, host}} {
		key, value := label[0], o.Labels[label[0]]
		if value != "" && value != label[1] && (file.Addons.CSI.On() || value != node.Labels[key]) {
			problems = append(problems, file.Problem(node.Field, "kubepve sets the label %s from Proxmox, for the CSI driver: leave it out", key))
		}
	}
	if len(problems) > 0 {
		return &spec.Error{Problems: problems}
	}
	if len(o.Patches) == 0 {
		return nil
	}
	return checkImages(file, node, config, o)
}

// checkImages refuses patches that take the versions out of an upgrade's hands.
func checkImages(file *spec.Resolved, node spec.Node, config talos.Config, o talos.ConfigOptions) error {
	if config.InstallerImage() != o.InstallerImage {
		return file.Problem(node.Field, "a patch sets machine.install.image, which upgrades would not use; set spec.talos.installer instead")
	}
	got, want := config.Kubernetes(), o.Kubernetes
	if !o.ControlPlane {
		got, want = talos.KubernetesAt(got.Kubelet), talos.KubernetesAt(want.Kubelet)
	}
	if got != want {
		return file.Problem(node.Field, "a patch sets the image of a part of Kubernetes, so it could not be upgraded in order; "+
			"set spec.kubernetes.version, and give Talos a registry mirror if images must come from elsewhere")
	}
	return nil
}
