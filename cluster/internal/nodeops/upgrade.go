package nodeops

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/talos"
)

// UpgradeKubernetes moves one part at a time, node by node, after an etcd backup.
func (o Updates) UpgradeKubernetes(ctx context.Context) error {
	return o.do(change.Kubernetes, state.KubernetesStep, "upgraded to "+o.File.Kubernetes.Version.Bare(), func() error {
		if err := o.Etcd.BackUpOnce(ctx); err != nil {
			return err
		}
		for _, part := range state.Parts {
			if !o.absent(part) {
				o.OnEvent.In(StepUpgrade).Report(state.KubernetesStep, progress.Working, "upgrading %s", part.Name)
			}
			nodes := o.Nodes
			if part.Name != state.KubeletPart {
				nodes = state.ControlPlanes(nodes)
			}
			if err := o.inOrderOfHealth(ctx, nodes, func(ctx context.Context, n *state.Node) error { return o.upgradePart(ctx, n, part) }); err != nil {
				return err
			}
			if part.Name == state.ProxyPart {
				if err := o.upgradeProxy(ctx, nodes[0].Talos.Config.ProxyImage()); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// upgradePart moves one part on one node. It also waits for a part that an
// earlier run moved and did not see running.
func (o Updates) upgradePart(ctx context.Context, n *state.Node, part state.Part) error {
	if err := o.Health.awaitTalos(ctx, n); err != nil {
		return err
	}
	versions := n.Talos.Config.Kubernetes()
	*part.Version(&versions) = ""
	config, err := o.Want.MachineConfig(n, versions)
	if err != nil {
		return err
	}
	target := part.In(config)
	if target != part.In(n.Talos.Config) {
		if !o.absent(part) {
			o.report(n, StepUpgrade, "upgrading %s to %s", part.Name, target)
		}
		err := inOrder(ctx,
			// A version that does not exist then fails before anything is stopped.
			func(ctx context.Context) error { return o.pull(ctx, n, config) },
			func(ctx context.Context) error { return o.Health.Gate(ctx, n, false) },
			func(ctx context.Context) error { return o.applyConfig(ctx, n, config, talos.ApplyNoReboot) },
		)
		if err != nil {
			return err
		}
	}
	err = wait.For(ctx, o.File.Timeouts.Ready.Std(), part.Name+" "+target+" to be healthy", func(ctx context.Context) error {
		if err := o.Health.check(ctx, n); err != nil {
			return err
		}
		running, err := o.runningVersion(ctx, n, part)
		if err == nil && running != target {
			err = fmt.Errorf("it still runs %s", running)
		}
		return err
	})
	if err != nil {
		return err
	}
	if part.Name == state.KubeletPart {
		o.OnEvent.Report(n.Name(), progress.Done, "runs Kubernetes %s", target)
	}
	return o.VMs.recordConfig(ctx, n)
}

func (o Updates) pull(ctx context.Context, n *state.Node, config talos.Config) error {
	present := n.Talos.Config.Images()
	images := lists.Filter(config.Images(), func(image string) bool { return !slices.Contains(present, image) })
	return o.retryTalos(ctx, o.File.Timeouts.Image.Std(), "it to pull its images", func(ctx context.Context) error { return o.Talos.Pull(ctx, n.Target(), images...) })
}

func (o Updates) runningVersion(ctx context.Context, n *state.Node, part state.Part) (string, error) {
	switch {
	case part.Component != "":
		pod, err := o.Kube.Component(ctx, part.Component, n.Name())
		if err == nil && !pod.Ready {
			err = fmt.Errorf("its %s is not ready", part.Name)
		}
		return pod.Version, err
	case part.Name == state.KubeletPart:
		return strings.TrimPrefix(n.Kube.Status.NodeInfo.KubeletVersion, "v"), nil
	}
	return part.In(n.Talos.Config), nil
}

func (o Updates) upgradeProxy(ctx context.Context, image string) error {
	return wait.For(ctx, o.File.Timeouts.Ready.Std(), "kube-proxy to roll out", func(ctx context.Context) error {
		running, err := o.Kube.ProxyImage(ctx)
		if err != nil || running == "" || image == "" {
			return err
		}
		if running != image {
			if err := o.Kube.SetProxyImage(ctx, image); err != nil {
				return err
			}
		}
		return o.Kube.ProxyRolledOut(ctx)
	})
}

// absent reports whether the cluster does not run a part. Its version still moves in the config.
func (o Updates) absent(part state.Part) bool {
	return part.Name == state.ProxyPart && o.Seen.ProxyImage == ""
}

// SyncManifests updates the objects that Talos created, as its manifests now have them. It creates and deletes none.
func (o Updates) SyncManifests(ctx context.Context) error {
	return o.do(change.Addon, state.ManifestsStep, "up to date", func() error {
		var objects []*unstructured.Unstructured
		err := wait.For(ctx, o.File.Timeouts.Ready.Std(), "a control plane's manifests", func(ctx context.Context) (err error) {
			if err = o.ProbeAll(ctx, state.ControlPlanes(o.Nodes)); err == nil {
				objects, err = o.TalosObjects(ctx, o.Nodes, desired.PodNameservers(o.Seen))
			}
			return err
		})
		if err != nil {
			return err
		}
		client, err := delivery.New(o.Kube.Config, nil, delivery.Options{NoPodsYet: !o.Networked, OnEvent: o.OnEvent.In(StepUpgrade)})
		if err != nil {
			return err
		}
		return client.Update(ctx, state.ManifestsStep, objects, o.File.Timeouts.Ready.Std())
	})
}
