package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/internal/desired"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/chart"
	"github.com/kubepve/kubepve/internal/lists"
)

// annotationNameservers, on CoreDNS's pods, has them replaced when the servers change
// that they were told of as they started.
const annotationNameservers = "kubepve.dev/nameservers"

// TalosObjects returns what Talos's own manifests hold, as one of the control planes gives them.
func (c *Clients) TalosObjects(ctx context.Context, nodes []*state.Node, nameservers string) (objects []*unstructured.Unstructured, _ error) {
	plane := lists.Find(state.ControlPlanes(nodes), (*state.Node).EtcdHealthy)
	if plane == nil {
		return nil, errors.New("no control plane is healthy")
	}
	manifests, err := c.Talos.Manifests(ctx, plane.Target())
	if err != nil {
		return nil, err
	}
	for _, manifest := range manifests {
		parsed, err := chart.Parse(manifest.Contents, metav1.NamespaceDefault)
		if err != nil {
			return nil, fmt.Errorf("reading Talos's manifest %s: %w", manifest.Name, err)
		}
		objects = append(objects, parsed...)
	}
	for _, object := range objects {
		if object.GetKind() == "Deployment" && object.GetName() == "coredns" && nameservers != "" {
			return objects, unstructured.SetNestedField(object.Object, nameservers, "spec", "template", "metadata", "annotations", annotationNameservers)
		}
	}
	return objects, nil
}

// ReadManifests compares the cluster with Talos's own manifests, unless a control plane is still to change.
func (c *Clients) ReadManifests(ctx context.Context, o *state.Cluster) {
	if o.KubeErr != nil || o.ManifestsWillChange() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*AskTimeout)
	defer cancel()
	objects, errObjects := c.TalosObjects(ctx, o.Nodes, desired.PodNameservers(o))
	client, err := delivery.New(c.Kube.Config, nil, delivery.Options{})
	if err = cmp.Or(errObjects, err); err == nil {
		_, o.OutdatedManifests, err = client.Outdated(ctx, objects)
		dropAcceptedManifests(o)
	}
	if err != nil {
		o.Found.Warn("CoreDNS, kube-proxy and Flannel could not be compared with Talos's manifests: %v", err)
	}
}
