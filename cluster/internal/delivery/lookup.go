package delivery

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/internal/wait"
)

// get returns the cluster's copy of an object, or nil if it has none.
func (c *Client) get(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if c.config == nil {
		return nil, nil
	}
	var live *unstructured.Unstructured
	resource, err := c.resource(object)
	if err == nil {
		live, err = resource.Get(ctx, object.GetName(), metav1.GetOptions{})
	}
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", describe(object), err)
	}
	return live, nil
}

func (c *Client) resource(object *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	kind := object.GroupVersionKind()
	mapping, err := c.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return c.dynamic.Resource(mapping.Resource), nil
	}
	namespace := object.GetNamespace()
	if namespace == "" {
		namespace = metav1.NamespaceDefault // as Talos has it
	}
	return c.dynamic.Resource(mapping.Resource).Namespace(namespace), nil
}

// awaitKind waits for the cluster to serve an object's kind.
func (c *Client) awaitKind(ctx context.Context, object *unstructured.Unstructured, timeout time.Duration) error {
	return wait.For(ctx, timeout, "its kind", func(context.Context) error {
		_, err := c.resource(object)
		if meta.IsNoMatchError(err) {
			c.mapper.Reset()
			return c.notServed(object)
		}
		return err
	})
}

// defines reports whether one of objects is the definition of object's kind.
func defines(objects []*unstructured.Unstructured, object *unstructured.Unstructured) bool {
	return slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool {
		kind, _, _ := unstructured.NestedString(o.Object, "spec", "names", "kind")
		return o.GetKind() == "CustomResourceDefinition" && kind == object.GetKind()
	})
}

// prunable are the kinds that go when an add-on no longer has them. None holds
// data: namespaces, Secrets, claims and resource types are never removed.
var prunable = []schema.GroupVersionResource{
	{Group: "apps", Version: "v1", Resource: "deployments"},
	{Group: "apps", Version: "v1", Resource: "daemonsets"},
	{Group: "batch", Version: "v1", Resource: "cronjobs"},
	{Group: "batch", Version: "v1", Resource: "jobs"},
	{Group: "policy", Version: "v1", Resource: "poddisruptionbudgets"},
	{Version: "v1", Resource: "services"},
	{Version: "v1", Resource: "configmaps"},
	{Version: "v1", Resource: "serviceaccounts"},
	{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "rolebindings"},
	{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "roles"},
	{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterrolebindings"},
	{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterroles"},
	{Group: "storage.k8s.io", Version: "v1", Resource: "storageclasses"},
}

// labelled returns the prunable objects that were applied for an add-on, other
// than those since handed over to Helm.
func (c *Client) labelled(ctx context.Context, addon string) ([]*unstructured.Unstructured, error) {
	found := make([][]*unstructured.Unstructured, len(prunable))
	err := each(prunable, func(i int, resource schema.GroupVersionResource) error {
		list, err := c.dynamic.Resource(resource).List(ctx, metav1.ListOptions{LabelSelector: addons.LabelAddon + "=" + addon})
		if err != nil {
			return fmt.Errorf("listing its %s: %w", resource.Resource, err)
		}
		for _, item := range list.Items {
			if len(item.GetOwnerReferences()) == 0 && item.GetAnnotations()[annotationRelease] == "" && item.GetDeletionTimestamp() == nil {
				found[i] = append(found[i], &item)
			}
		}
		return nil
	})
	return slices.Concat(found...), err
}

// deleteObjects deletes the very objects that were read, and no newer namesake.
func (c *Client) deleteObjects(ctx context.Context, live []*unstructured.Unstructured) error {
	for _, object := range live {
		resource, err := c.resource(object)
		if err == nil {
			err = resource.Delete(ctx, object.GetName(), metav1.DeleteOptions{
				Preconditions:     &metav1.Preconditions{UID: new(object.GetUID())},
				PropagationPolicy: new(metav1.DeletePropagationBackground),
			})
		}
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return fmt.Errorf("deleting %s: %w", describe(object), err)
		}
	}
	return nil
}

func describe(object *unstructured.Unstructured) string {
	if namespace := object.GetNamespace(); namespace != "" {
		return object.GetKind() + " " + namespace + "/" + object.GetName()
	}
	return object.GetKind() + " " + object.GetName()
}

// without returns the objects that have no namesake among others.
func without(objects, others []*unstructured.Unstructured) []*unstructured.Unstructured {
	return slices.DeleteFunc(slices.Clone(objects), func(object *unstructured.Unstructured) bool {
		return slices.ContainsFunc(others, func(other *unstructured.Unstructured) bool { return describe(other) == describe(object) })
	})
}

// each calls f for all items, a few at a time, and returns the first error.
func each[T any](items []T, f func(int, T) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for i, item := range items {
		group.Go(func() error { return f(i, item) })
	}
	return group.Wait()
}

// kubectl returns a command that acts on an object.
func (c *Client) kubectl(verb string, object *unstructured.Unstructured, args ...string) string {
	if namespace := object.GetNamespace(); namespace != "" {
		args = append([]string{"-n", namespace}, args...)
	}
	// With its group, since two resource types may have one kind.
	kind := strings.ToLower(object.GroupVersionKind().GroupKind().String())
	return c.opts.Commands.Kubectl(append([]string{verb, kind, object.GetName()}, args...)...)
}
