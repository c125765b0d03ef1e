package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/blang/semver/v4"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/marker"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/talos"
)

const kubernetesStep = "kubernetes"

// part is a piece of Kubernetes that has a version of its own.
type part struct {
	name    string
	version func(*talos.KubernetesVersions) *string
	// component is empty for the parts that are no static pod.
	component kube.Component
}

const (
	proxyPart   = "kube-proxy"
	kubeletPart = "kubelet"
)

// parts is in the order of an upgrade: nothing may be newer than the API server.
var parts = []part{
	{"kube-apiserver", func(v *talos.KubernetesVersions) *string { return &v.APIServer }, kube.APIServer},
	{"kube-controller-manager", func(v *talos.KubernetesVersions) *string { return &v.ControllerManager }, kube.ControllerManager},
	{"kube-scheduler", func(v *talos.KubernetesVersions) *string { return &v.Scheduler }, kube.Scheduler},
	{proxyPart, func(v *talos.KubernetesVersions) *string { return &v.Proxy }, ""},
	{kubeletPart, func(v *talos.KubernetesVersions) *string { return &v.Kubelet }, ""},
}

func (p part) in(config talos.Config) string { return *p.version(new(config.Kubernetes())) }

// joinVersions returns the versions for a new node: those of the oldest API
// server, which an upgrade then moves with the rest, or zero for the file's.
func (o *observation) joinVersions() (versions talos.KubernetesVersions) {
	var oldest semver.Version
	for _, n := range filter(controlPlanes(o.nodes), func(n *node) bool { return n.talos.EtcdData }) {
		running := n.talos.Config.Kubernetes().APIServer
		if version, err := semver.ParseTolerant(running); err == nil && (versions.APIServer == "" || version.LT(oldest)) {
			oldest, versions = version, talos.KubernetesAt(running)
		}
	}
	return versions
}

// versionsOf returns what a node runs by the time that Kubernetes is upgraded,
// or zero if that is not known.
func (p *planner) versionsOf(n *node, d nodeDiff) talos.KubernetesVersions {
	switch {
	case isConfigured(n) && d.replace == "":
		return n.talos.Config.Kubernetes()
	case !n.exists() || n.at(marker.New) || d.replace != "":
		return p.joinVersions()
	}
	return talos.KubernetesVersions{}
}

func (p *planner) planKubernetesUpgrade(diffs map[*node]nodeDiff) {
	step := change.Step{Action: change.Update, Kind: change.Kubernetes, Name: kubernetesStep, Summary: "after an etcd backup, one part and one node at a time"}
	for _, part := range parts {
		for _, n := range p.nodes {
			final := diffs[n].final
			if final.IsZero() || !p.bootstrapped() {
				continue
			}
			from, to := *part.version(new(p.versionsOf(n, diffs[n]))), part.in(final)
			if part.name == proxyPart && from == to && p.proxyImage != "" && p.proxyImage != proxyImage(final) && proxyImage(final) != "" {
				step.Fields = appendNew(step.Fields, change.Field{Path: "kube-proxy image", From: p.proxyImage, To: proxyImage(final)})
			}
			if from == to || from == "" || to == "" {
				continue
			}
			if err := talos.CheckKubernetesUpgrade(from, to); err != nil {
				p.refuse("spec.kubernetes.version", "%v", err)
			}
			step.Fields = appendNew(step.Fields, change.Field{Path: part.name, From: from, To: to})
		}
	}
	if len(step.Fields) == 0 {
		return
	}
	silent := filter(p.nodes, func(n *node) bool {
		return n.want != nil && diffs[n].replace == "" && !n.at(marker.New) && (n.unread != nil || n.running && n.talos.State != talos.Configured)
	})
	if len(silent) > 0 {
		p.refuse("spec.kubernetes.version", "Kubernetes is not upgraded while nodes do not answer (%s): mend, replace or remove them first", names(silent))
	}
	p.step(step)
}

func proxyImage(config talos.Config) string {
	images := config.Images()
	if i := slices.IndexFunc(images, func(image string) bool { return strings.Contains(image, proxyPart) }); i >= 0 {
		return images[i]
	}
	return ""
}

func (r *run) upgradeKubernetes(ctx context.Context) error {
	if _, planned := r.planned(change.Kubernetes, kubernetesStep); !planned {
		return nil
	}
	return r.do(change.Kubernetes, kubernetesStep, "upgraded to "+r.file.Kubernetes.Version.Bare(), func() error {
		if err := r.backUp(ctx); err != nil {
			return err
		}
		for _, part := range parts {
			r.onEvent.Report(kubernetesStep, progress.Working, "upgrading %s", part.name)
			nodes := r.nodes
			if part.name != kubeletPart {
				nodes = controlPlanes(nodes)
			}
			if err := r.roll(ctx, nodes, func(ctx context.Context, n *node) error { return r.upgradePart(ctx, n, part) }); err != nil {
				return err
			}
			if part.name == proxyPart {
				if err := r.upgradeProxy(ctx, proxyImage(nodes[0].talos.Config)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// upgradePart moves one part on one node. It also waits for a part that an
// earlier run moved and did not see running.
func (r *run) upgradePart(ctx context.Context, n *node, part part) error {
	if err := r.awaitTalos(ctx, n); err != nil {
		return err
	}
	versions := n.talos.Config.Kubernetes()
	*part.version(&versions) = ""
	config, err := r.machineConfig(n, versions)
	if err != nil {
		return err
	}
	target := part.in(config)
	if target != part.in(n.talos.Config) {
		r.report(n, "upgrading %s to %s", part.name, target)
		err := inOrder(ctx,
			// A version that does not exist then fails before anything is stopped.
			func(ctx context.Context) error { return r.pull(ctx, n, config) },
			func(ctx context.Context) error { return r.gate(ctx, n, false) },
			func(ctx context.Context) error { return r.applyConfig(ctx, n, config, talos.ApplyNoReboot) },
		)
		if err != nil {
			return err
		}
	}
	err = wait.For(ctx, r.file.Timeouts.Ready.Std(), part.name+" "+target+" to be healthy", func(ctx context.Context) error {
		if err := r.health(ctx, n); err != nil {
			return err
		}
		running, err := r.runningVersion(ctx, n, part)
		if err == nil && running != target {
			err = fmt.Errorf("it still runs %s", running)
		}
		return err
	})
	if err != nil {
		return err
	}
	if part.name == kubeletPart {
		r.onEvent.Report(n.name(), progress.Done, "runs Kubernetes %s", target)
	}
	return r.recordConfig(ctx, n)
}

func (r *run) pull(ctx context.Context, n *node, config talos.Config) error {
	present := n.talos.Config.Images()
	images := filter(config.Images(), func(image string) bool { return !slices.Contains(present, image) })
	return r.persist(ctx, r.file.Timeouts.Image.Std(), "it to pull its images", func(ctx context.Context) error { return r.talos.Pull(ctx, n.target(), images...) })
}

func (r *run) runningVersion(ctx context.Context, n *node, part part) (string, error) {
	switch {
	case part.component != "":
		pod, err := r.kube.Component(ctx, part.component, n.name())
		if err == nil && !pod.Ready {
			err = fmt.Errorf("its %s is not ready", part.name)
		}
		return pod.Version, err
	case part.name == kubeletPart:
		return strings.TrimPrefix(n.kube.Status.NodeInfo.KubeletVersion, "v"), nil
	}
	return part.in(n.talos.Config), nil
}

func (r *run) upgradeProxy(ctx context.Context, image string) error {
	return wait.For(ctx, r.file.Timeouts.Ready.Std(), "kube-proxy to roll out", func(ctx context.Context) error {
		running, err := r.kube.ProxyImage(ctx)
		if err != nil || running == "" || image == "" {
			return err
		}
		if running != image {
			if err := r.kube.SetProxyImage(ctx, image); err != nil {
				return err
			}
		}
		return r.kube.ProxyRolledOut(ctx)
	})
}
