package delivery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/progress"
)

const maxHistory = 10

// The SDK would own fields under the name of whatever program runs it, and then
// conflict with the helm command and with other programs built on this package.
var actAsHelm = sync.OnceFunc(func() {
	if kube.ManagedFieldsManager == "" {
		kube.ManagedFieldsManager = helmManager
	}
})

// helm returns the SDK set up for one add-on. Only its waits heed ctx.
func (c *Client) helm(ctx context.Context, a addons.Addon) (*action.Configuration, error) {
	actAsHelm()
	config := action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	access := &clusterAccess{config: c.config, namespace: a.Namespace, discovery: memory.NewMemCacheClient(c.kube.Discovery())}
	access.mapper = restmapper.NewDeferredDiscoveryRESTMapper(access.discovery)
	if err := config.Init(access, a.Namespace, "secret"); err != nil {
		return nil, fmt.Errorf("setting up Helm for %s: %w", a.Name, err)
	}
	config.KubeClient = &helmClient{Interface: config.KubeClient, ctx: ctx, client: c, addon: a.Name}
	return config, nil
}

// clusterAccess gives Helm a cluster without a kubeconfig file.
type clusterAccess struct {
	config    *rest.Config
	namespace string
	discovery discovery.CachedDiscoveryInterface
	mapper    meta.RESTMapper
}

func (a *clusterAccess) ToRESTConfig() (*rest.Config, error)    { return rest.CopyConfig(a.config), nil }
func (a *clusterAccess) ToRESTMapper() (meta.RESTMapper, error) { return a.mapper, nil }

func (a *clusterAccess) ToDiscoveryClient() (discovery.CachedDiscoveryInterface, error) {
	return a.discovery, nil
}

func (a *clusterAccess) ToRawKubeConfigLoader() clientcmd.ClientConfig {
	return clientcmd.NewDefaultClientConfig(*clientcmdapi.NewConfig(),
		&clientcmd.ConfigOverrides{Context: clientcmdapi.Context{Namespace: a.namespace}})
}

// helmClient is Helm's own client, except that it can change a StorageClass,
// leaves other tools their fields, and says what is not ready as it waits.
type helmClient struct {
	kube.Interface
	ctx    context.Context
	client *Client
	addon  string
}

// Update serves upgrades and rollbacks alike.
func (h *helmClient) Update(from, to kube.ResourceList, opts ...kube.ClientUpdateOption) (*kube.Result, error) {
	for _, object := range objectsOf(to) {
		// Helm carries on after a cancel, and so makes the class again.
		if err := h.prepare(context.WithoutCancel(h.ctx), object); err != nil {
			return &kube.Result{}, err
		}
	}
	return h.Interface.Update(from, to, opts...)
}

// prepare makes object one that Helm can apply with force, and harm nobody.
func (h *helmClient) prepare(ctx context.Context, object *unstructured.Unstructured) error {
	live, err := h.client.get(ctx, object)
	if err != nil || live == nil {
		return err
	}
	own, left, err := h.client.yield(ctx, live, object, helmManager, Tools)
	switch {
	case err != nil:
		return err
	case own == nil:
		return errors.New(left)
	case left != "":
		h.client.opts.OnEvent.Report(h.addon, progress.Warning, "%s", left)
		object.Object = own.Object
	}
	return h.client.clearImmutable(ctx, live, object)
}

func (h *helmClient) GetWaiter(strategy kube.WaitStrategy) (kube.Waiter, error) {
	waiter, err := h.Interface.(kube.InterfaceWaitOptions).GetWaiterWithOptions(strategy, kube.WithWaitContext(h.ctx))
	return helmWaiter{Waiter: waiter, helm: h}, err
}

type helmWaiter struct {
	kube.Waiter
	helm *helmClient
}

func (w helmWaiter) Wait(resources kube.ResourceList, timeout time.Duration) error {
	return w.helm.client.awaitReady(w.helm.ctx, w.helm.addon, objectsOf(resources), timeout)
}

func objectsOf(resources kube.ResourceList) []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	for _, info := range resources {
		if object, ok := info.Object.(*unstructured.Unstructured); ok {
			objects = append(objects, object)
		}
	}
	return objects
}

// history is what Helm remembers of a release.
type history struct {
	// last is the newest revision, or nil if there is no release.
	last *release.Release
	// good is the newest revision that came up, if any did.
	good *release.Release
}

func (c *Client) history(ctx context.Context, a addons.Addon) (history, error) {
	helm, err := c.helm(ctx, a)
	if err != nil {
		return history{}, err
	}
	stored, err := helm.Releases.History(a.Name)
	if err != nil && !errors.Is(err, driver.ErrReleaseNotFound) {
		return history{}, fmt.Errorf("reading the Helm release %s/%s: %w", a.Namespace, a.Name, err)
	}
	var revisions []*release.Release
	for _, r := range stored {
		revision, ok := r.(*release.Release)
		if !ok {
			return history{}, fmt.Errorf("the Helm release %s/%s was written by a newer Helm", a.Namespace, a.Name)
		}
		revisions = append(revisions, revision)
	}
	slices.SortFunc(revisions, func(a, b *release.Release) int { return a.Version - b.Version })
	var h history
	for _, revision := range revisions {
		h.last = revision
		switch revision.Info.Status {
		case common.StatusDeployed, common.StatusSuperseded:
			// A rollback that fails marks the revision that it left as superseded.
			if revision.Info.Status == common.StatusDeployed || h.good == nil || h.good.Info.Status != common.StatusDeployed {
				h.good = revision
			}
		case common.StatusUninstalled, common.StatusUninstalling:
			h.good = nil
		}
	}
	return h, nil
}

func (h history) installed() bool {
	return h.last != nil && h.last.Info.Status != common.StatusUninstalled
}

// madeBy reports whether the last revision is that owner's, and not made by hand.
func (h history) madeBy(owner string) bool {
	label, marked := h.last.Labels[addons.LabelOwner]
	return marked && label == owner
}

// unfinished reports whether the last run was cut off, or is still going.
func (h history) unfinished() bool {
	return h.last != nil && (h.last.Info.Status.IsPending() || h.last.Info.Status == common.StatusUninstalling)
}
