package cluster

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/credentials"
	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/fence"
)

// The names of the steps for objects that are no add-on's.
const (
	fenceStep     = "restore-fence"
	manifestsStep = "manifests"
)

func (c *clients) tokens(d *datacenter, kubeUp bool) *credentials.Manager {
	m := &credentials.Manager{
		Proxmox: c.pve, ProxmoxMajor: d.version.Major, ClusterName: c.file.Name, ClusterID: c.clusterID,
		Lookup: c.opts.Lookup, RestartTimeout: c.file.Timeouts.Ready.Std(), OnEvent: c.onEvent,
	}
	if kubeUp {
		m.Kube = c.kube
	}
	return m
}

func (c *clients) delivery(kubeUp bool) (*delivery.Client, error) {
	var config *rest.Config
	if kubeUp {
		config = rest.CopyConfig(c.kube.Config)
	}
	return delivery.New(config, c.charts, delivery.Options{KubeVersion: c.file.Kubernetes.Version.String(), OnEvent: c.onEvent})
}

// objects returns the file's inline manifests, which Talos creates but never
// updates, and what its snapshots and restores need.
func (c *Cluster) objects() ([]*unstructured.Unstructured, error) {
	manifests, err := nodeconfig.Manifests(c.file, c.opts.Lookup)
	if err != nil {
		return nil, err
	}
	var all []*unstructured.Unstructured
	for _, manifest := range manifests {
		objects, err := chart.Parse(manifest.Contents, "default")
		if err != nil {
			return nil, c.file.Problem("spec.kubernetes.inlineManifests", "%s: %v", manifest.Name, err)
		}
		all = append(all, objects...)
	}
	return slices.Concat(all, c.addons.Snapshots.Access, c.addons.Snapshots.Schedule), nil
}

func (r *run) applyTokens(ctx context.Context) error {
	steps := filter(r.stepsOf(change.Token), func(s change.Step) bool { return s.Action != change.Delete })
	return r.doAll(steps, func() error {
		ctx, cancel := context.WithTimeout(ctx, r.file.Timeouts.Task.Std()+r.file.Timeouts.Ready.Std())
		defer cancel()
		manager := r.tokens(r.seen.datacenter, true)
		return each(ctx, r.addons.Credentials(), manager.Ensure)
	})
}

// doAll runs steps that another package carries out together, and reports on itself.
func (r *run) doAll(steps []change.Step, do func() error) error {
	if len(steps) == 0 {
		return nil
	}
	for _, step := range steps {
		r.begin(step.Kind, step.Name)
	}
	if err := do(); err != nil {
		return err
	}
	for _, step := range steps {
		r.finish(step.Kind, step.Name)
	}
	return nil
}

func (r *run) applyAddons(ctx context.Context) error {
	client, err := r.delivery(true)
	if err != nil {
		return err
	}
	charts := filter(r.stepsOf(change.Addon), func(s change.Step) bool { return s.Name != fenceStep && s.Name != manifestsStep })
	revoked := filter(r.stepsOf(change.Token), func(s change.Step) bool { return s.Action == change.Delete })
	err = inOrder(ctx,
		r.hold,
		r.applyFence,
		func(ctx context.Context) error {
			return r.doAll(charts, func() error {
				done, err := client.Apply(ctx, r.addons)
				for _, step := range done {
					r.finish(step.Kind, step.Name)
				}
				return err
			})
		},
		func(ctx context.Context) error { return r.applyObjects(ctx, client) },
		func(ctx context.Context) error { return r.revokeTokens(ctx, revoked, r.addons.Credentials()...) },
	)
	r.networked = r.networked || r.makesNodesReady()
	return err
}

// makesNodesReady reports whether the cluster brings its own pod network and
// cloud controller, or must wait for GitOps to.
func (c *Cluster) makesNodesReady() bool {
	_, cilium := c.addons.Find(addons.Cilium)
	return (cilium || !c.addons.Machine.NoCNI) && !slices.ContainsFunc(c.addons.Addons, func(a addons.Addon) bool {
		return a.Name != addons.CSI && a.Delivery == spec.DeliveryExternal
	})
}

func (r *run) revokeTokens(ctx context.Context, steps []change.Step, keep ...addons.Credential) error {
	return r.doAll(steps, func() error {
		ctx, cancel := r.taskContext(ctx)
		defer cancel()
		_, err := r.tokens(r.seen.datacenter, false).Remove(ctx, keep...)
		return err
	})
}

func (r *run) applyObjects(ctx context.Context, client *delivery.Client) error {
	if _, planned := r.planned(change.Addon, manifestsStep); !planned {
		return nil
	}
	return r.do(change.Addon, manifestsStep, "applied", func() error {
		objects, err := r.objects()
		if err != nil {
			return err
		}
		ctx, cancel := r.taskContext(ctx)
		defer cancel()
		return client.ApplyObjects(ctx, objects)
	})
}

func (r *run) applyFence(ctx context.Context) error {
	if _, planned := r.planned(change.Addon, fenceStep); !planned {
		return nil
	}
	return r.do(change.Addon, fenceStep, "installed", func() error {
		ctx, cancel := r.taskContext(ctx)
		defer cancel()
		err := fence.Install(ctx, r.kube.Config)
		if errors.Is(err, fence.ErrNoPolicy) {
			r.onEvent.Report(fenceStep, progress.Warning, "%v", err)
			return nil
		}
		return err
	})
}
