package plan

import (
	"slices"

	"github.com/blang/semver/v4"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/talos"
)

// checkTalosUpgrade refuses to take a node that runs to the Talos version of want.
func (p *planner) checkTalosUpgrade(n *state.Node, want *spec.Node) {
	version := want.Talos.Version.String()
	if err := talos.CheckUpgrade(n.Talos.Image.Version, version); err != nil {
		p.Refuse(want.VersionField, "%v", err)
	} else if err := talos.CheckVersions(version, n.Talos.Config.Kubernetes().Kubelet); err != nil {
		p.Refuse(want.VersionField, "Talos is upgraded first, but %v: upgrade Kubernetes in an apply of its own", err)
	}
}

// checkJoiningTalos holds a new node to the versions that the cluster could be
// upgraded to. It goes by the oldest control plane, so that one which a failed
// upgrade left ahead of the rest can be replaced at their version.
func (p *planner) checkJoiningTalos(made ...*state.Node) {
	planes := lists.Filter(state.ControlPlanes(p.Nodes), func(n *state.Node) bool { return n.Talos.EtcdData && state.IsConfigured(n) })
	if len(planes) == 0 {
		return
	}
	version := func(n *state.Node) semver.Version {
		parsed, _ := semver.ParseTolerant(n.Talos.Image.Version)
		return parsed
	}
	oldest := slices.MinFunc(planes, func(a, b *state.Node) int { return version(a).Compare(version(b)) })
	for _, n := range made {
		switch want := n.Want; {
		case oldest.Talos.Image.Version == want.Talos.Version.String():
		case want.Role == spec.ControlPlane || want.Talos.Version == p.file.Talos.Version:
			p.checkTalosUpgrade(oldest, want)
		default:
			// A worker holds no etcd data, so a version of its own may be ahead or behind.
			if err := talos.CheckVersions(want.Talos.Version.String(), oldest.Talos.Config.Kubernetes().Kubelet); err != nil {
				p.Refuse(want.VersionField, "%s joins at the cluster's version, but %v: upgrade Kubernetes in an apply of its own", want.Name, err)
			}
		}
	}
}

// versionsOf returns what a node runs by the time that Kubernetes is upgraded,
// or zero if that is not known.
func (p *planner) versionsOf(n *state.Node, d state.Diff) talos.KubernetesVersions {
	switch {
	case state.IsConfigured(n) && d.Replace == "":
		return n.Talos.Config.Kubernetes()
	case !n.Exists() || n.At(marker.New) || d.Replace != "":
		return p.JoinVersions()
	}
	return talos.KubernetesVersions{}
}

func (p *planner) planKubernetesUpgrade() {
	step := change.Step{Action: change.Update, Kind: change.Kubernetes, Name: state.KubernetesStep, Summary: "after an etcd backup, one part and one node at a time"}
	for _, part := range state.Parts {
		for _, n := range p.Nodes {
			final := p.Diffs[n.ID].Final
			if final.IsZero() || !p.Bootstrapped() || part.Name == state.ProxyPart && final.ProxyImage() == "" {
				continue
			}
			from, to := *part.Version(new(p.versionsOf(n, p.Diffs[n.ID]))), part.In(final)
			if part.Name == state.ProxyPart && from == to && p.ProxyImage != "" && p.ProxyImage != final.ProxyImage() {
				step.Fields = lists.AppendNew(step.Fields, change.Field{Path: "kube-proxy image", From: p.ProxyImage, To: final.ProxyImage()})
			}
			if from == to || from == "" || to == "" {
				continue
			}
			if err := talos.CheckKubernetesUpgrade(from, to); err != nil {
				p.Refuse("spec.kubernetes.version", "%v", err)
			}
			step.Fields = lists.AppendNew(step.Fields, change.Field{Path: part.Name, From: from, To: to})
		}
	}
	if len(step.Fields) == 0 {
		return
	}
	silent := lists.Filter(p.Nodes, func(n *state.Node) bool {
		return n.Want != nil && p.Diffs[n.ID].Replace == "" && !n.At(marker.New) && (n.Unread != nil || n.Running && n.Talos.State != talos.Configured)
	})
	if len(silent) > 0 {
		p.Refuse("spec.kubernetes.version", "Kubernetes is not upgraded while nodes do not answer (%s): fix, replace or remove them first", state.Names(silent))
	}
	p.step(step)
}
