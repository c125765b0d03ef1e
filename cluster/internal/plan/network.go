package plan

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/talos"
)

// checkClusterNetwork refuses edits that Talos takes at once, and that the
// running pods and Services cannot follow.
func (p *planner) checkClusterNetwork(n *state.Node, d state.Diff) {
	subnets := func(list string) []string { return strings.Split(strings.Trim(list, "[]"), ", ") }
	dualStack := slices.ContainsFunc(p.KubeNodes, func(node corev1.Node) bool { return len(node.Spec.PodCIDRs) > 1 })
	for _, f := range lists.Filter(d.Fields, func(f change.Field) bool { return !f.Drift }) {
		field := "spec.kubernetes" + path.Ext(f.Path)
		switch f.Path {
		case talos.PathPodSubnets, talos.PathServiceSubnets:
			// A second IP family that no Node ever got can be taken back.
			if dualStack || !slices.Equal(subnets(f.To), subnets(f.From)[:1]) {
				p.Refuse(field, "must stay %s, since a Node cannot get another range and a Service no other address: make a new cluster", f.From)
			}
		case talos.PathDNSDomain:
			p.Refuse(field, "must stay %s, since running pods and their Services would no longer find each other: make a new cluster", f.From)
		case talos.PathEndpoint:
			p.Warn("the endpoint is also the issuer of service account tokens, so running pods lose access to the API until their tokens are renewed: " +
				"restart them afterwards, and print a new kubeconfig")
		}
	}
	if p.Flannel && n.ControlPlane() && state.IsConfigured(n) && d.Final.CNI() != n.Talos.Config.CNI() && d.Final.CNI() != "flannel" {
		p.Refuse("spec.addons.cilium", "Flannel would go on running beside the new pod network; to switch, with an outage until every pod is restarted, first run: %s",
			p.want.Commands.Kubectl("delete", "daemonset", "-n", "kube-system", "kube-flannel"))
	}
}

// checkLeases refuses a new node whose DHCP address would be in the cluster's own subnets, as the hosts' are.
func (p *planner) checkLeases(n *state.Node) {
	for _, nic := range lists.Filter(n.Want.NICs, func(nic spec.NIC) bool { return nic.DHCP4 && nic.VLAN == 0 }) {
		for _, h := range p.Hosts {
			if err := p.file.Kubernetes.CheckOutside(h.Networks[nic.Bridge].Masked().Addr()); err != nil {
				p.Refuse(nic.Field, "the network of %s: %v", nic.Bridge, err)
			}
		}
	}
}

func (p *planner) warnOfMissingNetwork() {
	if left := p.want.LeftToInstall(&p.Cluster); len(left) > 0 && !slices.ContainsFunc(p.Nodes, (*state.Node).Ready) {
		p.Warn("no Node is Ready, and no add-on starts, until you install %s", words.List(left, "and"))
	}
}

// planManifests keeps CoreDNS, kube-proxy and Flannel as Talos would make them now.
func (p *planner) planManifests() {
	step := change.Step{Action: change.Update, Kind: change.Addon, Name: state.ManifestsStep, Fields: p.OutdatedManifests}
	switch {
	case p.ManifestsWillChange():
		step.Summary = "CoreDNS, kube-proxy and Flannel, as the control planes then give them; nothing is deleted"
	case !p.Bootstrapped() && desired.PodNameservers(&p.Cluster) != "":
		step.Action, step.Summary = change.Create, "note which name servers CoreDNS asks"
	case len(step.Fields) == 0:
		return
	}
	p.step(step)
}
