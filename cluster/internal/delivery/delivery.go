// Package delivery puts add-ons into a cluster and keeps them as the file says.
//
// Each add-on has one owner. A Helm release is installed, upgraded and rolled
// back through the Helm SDK, so "helm list" shows it. An inline manifest is
// applied again, because Talos only ever creates its objects. What is left to
// GitOps is not touched.
package delivery

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/chart"
	"github.com/kubepve/kubepve/internal/restconfig"
	"github.com/kubepve/kubepve/progress"
)

// Options configures a [Client].
type Options struct {
	// KubeVersion is the version that inline manifests are rendered for. It must
	// be the one that the machine config's were. By default it is the server's.
	KubeVersion string
	// RequireKinds fails a plan that needs a kind which the cluster does not
	// serve. Without it, as suits a cluster that is still coming up, a chart waits
	// for its kinds and an ExternalSecret is put off with a warning.
	RequireKinds bool
	// NoPodsYet installs without waiting, in a cluster whose pod network is yet to come.
	NoPodsYet bool
	// Lookup finds the values of a file's own charts.
	Lookup   spec.Lookup
	Commands cmdline.Builder
	OnEvent  progress.Func
}

// Client delivers add-ons to one cluster.
type Client struct {
	charts *chart.Loader
	opts   Options

	// These are nil for a cluster that is not up yet.
	config    *rest.Config
	kube      kubernetes.Interface
	dynamic   dynamic.Interface
	discovery discovery.CachedDiscoveryInterface
	mapper    *restmapper.DeferredDiscoveryRESTMapper
}

var errNoCluster = errors.New("the add-ons need a running Kubernetes API")

// New returns a client for the cluster at config. With a nil config, for a
// cluster that is not up yet, it can only plan.
func New(config *rest.Config, charts *chart.Loader, opts Options) (*Client, error) {
	opts.OnEvent = opts.OnEvent.Serialized()
	c := &Client{charts: charts, opts: opts}
	if charts == nil {
		c.charts = &chart.Loader{}
	}
	if config == nil {
		return c, nil
	}
	c.config = restconfig.ForLibrary(config)
	if c.config.Timeout == 0 {
		c.config.Timeout = time.Minute // Helm makes its requests without a context
	}
	var err error
	if c.kube, err = kubernetes.NewForConfig(c.config); err != nil {
		return nil, fmt.Errorf("connecting to Kubernetes: %w", err)
	}
	if c.dynamic, err = dynamic.NewForConfig(c.config); err != nil {
		return nil, fmt.Errorf("connecting to Kubernetes: %w", err)
	}
	c.discovery = memory.NewMemCacheClient(c.kube.Discovery())
	c.mapper = restmapper.NewDeferredDiscoveryRESTMapper(c.discovery)
	return c, nil
}
