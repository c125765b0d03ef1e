package delivery

import (
	"context"
	"fmt"
	"slices"

	"helm.sh/helm/v4/pkg/release/common"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
)

// Status reports on each add-on that is on, whoever delivers it, and on the
// file's own charts that are not handed over. It loads no chart.
func (c *Client) Status(ctx context.Context, set addons.Set) ([]addons.Status, error) {
	if c.config == nil {
		return nil, errNoCluster
	}
	watched := slices.Clone(set.Addons)
	for _, r := range set.Charts {
		if !r.Off && r.Delivery == spec.DeliveryHelm {
			watched = append(watched, r.Addon)
		}
	}
	all := make([]addons.Status, len(watched))
	err := each(watched, func(i int, a addons.Addon) (err error) {
		if all[i], err = c.status(ctx, a); err != nil {
			return fmt.Errorf("add-on %s: %w", a.Name, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

func (c *Client) status(ctx context.Context, a addons.Addon) (addons.Status, error) {
	status := addons.Status{Name: a.Name, Delivery: a.Delivery}
	h, err := c.history(ctx, a)
	if err != nil {
		return status, err
	}
	var objects []*unstructured.Unstructured
	if h.installed() {
		status.Version = h.last.Chart.Metadata.Version
		if h.last.Info.Status != common.StatusDeployed {
			status.Problems = append(status.Problems, fmt.Sprintf("revision %d of its Helm release is %s", h.last.Version, h.last.Info.Status))
		}
		objects, err = chart.Parse(h.last.Manifest, a.Namespace)
	} else if a.Delivery != spec.DeliveryHelm {
		objects, err = c.workloads(ctx, a)
	}
	if err != nil {
		return status, err
	}
	if len(objects) == 0 {
		status.Problems = append(status.Problems, "it is not installed")
	}
	// A workload that wants no pods is ready, but does nothing.
	for _, object := range slices.DeleteFunc(slices.Clone(objects), func(o *unstructured.Unstructured) bool { return !isWorkload(o) }) {
		live, err := c.get(ctx, object)
		if err != nil {
			return status, err
		}
		if live != nil && wantsNoPods(live) && a.Owner != addons.OwnerCharts {
			status.Problems = append(status.Problems, describe(live)+" runs no pods: it is scaled to zero, or no node suits it")
		}
	}
	unready, err := c.unready(ctx, objects)
	status.Problems = append(status.Problems, unready...)
	status.Ready = len(status.Problems) == 0
	return status, err
}

func wantsNoPods(live *unstructured.Unstructured) bool {
	path := []string{"spec", "replicas"}
	if live.GetKind() == "DaemonSet" {
		path = []string{"status", "desiredNumberScheduled"}
	}
	wanted, _, _ := unstructured.NestedInt64(live.Object, path...)
	return wanted == 0
}

// workloads finds an add-on by our label, or by those that its chart sets.
func (c *Client) workloads(ctx context.Context, a addons.Addon) ([]*unstructured.Unstructured, error) {
	var found []*unstructured.Unstructured
	for _, resource := range []string{"deployments", "daemonsets"} {
		list, err := c.dynamic.Resource(schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: resource}).
			Namespace(a.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("listing its %s: %w", resource, err)
		}
		for _, item := range list.Items {
			labels := item.GetLabels()
			if labels[addons.LabelAddon] == a.Name || labels["app.kubernetes.io/name"] == a.Name || labels["app.kubernetes.io/part-of"] == a.Name {
				found = append(found, &item)
			}
		}
	}
	return found, nil
}
