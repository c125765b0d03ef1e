package delivery

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/wait"
)

const (
	ownManager   = "kubepve"
	talosManager = "talos"
	// present is the value of a field that stands for a whole object.
	present = "present"
)

// PlanObjects returns what [Client.ApplyObjects] would change.
func (c *Client) PlanObjects(ctx context.Context, objects []*unstructured.Unstructured) ([]change.Field, error) {
	differences, err := c.compare(ctx, objects, ownManager)
	var fields []change.Field
	for _, d := range differences {
		fields = append(fields, d.fields...)
	}
	return fields, err
}

// ApplyObjects applies objects in order, on the server's side. Fields and labels
// that others have added stay. It deletes only a StorageClass or a Job whose
// change Kubernetes would refuse, to make it anew.
func (c *Client) ApplyObjects(ctx context.Context, objects []*unstructured.Unstructured) error {
	if c.config == nil {
		return errNoCluster
	}
	for _, object := range objects {
		if err := c.applyObject(ctx, object); err != nil {
			return fmt.Errorf("applying %s: %w", describe(object), err)
		}
	}
	return nil
}

func (c *Client) applyObject(ctx context.Context, object *unstructured.Unstructured) error {
	resource, err := c.awaitKind(ctx, object, time.Minute)
	if err != nil {
		return err
	}
	if err := c.clearImmutable(ctx, object); err != nil {
		return err
	}
	applied, err := serverApply(ctx, resource, object, ownManager)
	if err != nil {
		return err
	}
	// While Talos shares a field with us, leaving that field out cannot remove it.
	if !managedBy(applied, talosManager) {
		return nil
	}
	byTalos := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == talosManager }
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := resource.Get(ctx, object.GetName(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if managers := slices.DeleteFunc(live.GetManagedFields(), byTalos); len(managers) > 0 {
			live.SetManagedFields(managers)
			_, err = resource.Update(ctx, live, metav1.UpdateOptions{FieldManager: ownManager})
		}
		return err
	})
}

func managedBy(live *unstructured.Unstructured, manager string) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == manager })
}

func serverApply(ctx context.Context, resource dynamic.ResourceInterface, object *unstructured.Unstructured, manager string, dryRun ...string) (*unstructured.Unstructured, error) {
	data, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	return resource.Patch(ctx, object.GetName(), types.ApplyPatchType, data,
		metav1.PatchOptions{FieldManager: manager, Force: new(true), DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict})
}

// difference is how one object differs from the cluster's.
type difference struct {
	object *unstructured.Unstructured
	fields []change.Field
	// replace is set when the object has to be deleted and made anew.
	replace bool
	// talosOnly is set for an object that Talos made and we have never applied.
	talosOnly bool
}

// compare asks the server what applying each object would come to, which allows
// for its defaults and for the fields of other owners.
func (c *Client) compare(ctx context.Context, objects []*unstructured.Unstructured, manager string) ([]difference, error) {
	differences := make([]difference, len(objects))
	err := each(objects, func(i int, object *unstructured.Unstructured) error {
		d := &differences[i]
		d.object = object
		live, err := c.get(ctx, object)
		if err != nil {
			return err
		}
		if live == nil {
			if !expires(object) {
				d.fields = []change.Field{{Path: describe(object), To: present}}
			}
			return nil
		}
		d.talosOnly = managedBy(live, talosManager) && !managedBy(live, manager)
		if d.fields = immutableChanges(live, object); len(d.fields) > 0 {
			d.replace = true
			return nil
		}
		resource, err := c.resource(object)
		if err != nil {
			return err
		}
		next, err := serverApply(ctx, resource, object, manager, metav1.DryRunAll)
		switch {
		case immutableJob(object, err):
			d.replace, d.fields = true, []change.Field{{Path: describe(object), From: present, To: "replaced"}}
		case err != nil:
			return fmt.Errorf("trying out %s: %w", describe(object), err)
		case next.GetResourceVersion() != live.GetResourceVersion():
			// It changed between the two requests; compare like with like.
			if live, err = c.get(ctx, object); err != nil || live == nil {
				return err
			}
			fallthrough
		default:
			d.fields = diffObjects(live, next)
		}
		return nil
	})
	return differences, err
}

// expires reports whether an object is a Job that goes once it has run.
func expires(object *unstructured.Unstructured) bool {
	_, found, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "ttlSecondsAfterFinished")
	return found && object.GetKind() == "Job"
}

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
func (c *Client) awaitKind(ctx context.Context, object *unstructured.Unstructured, timeout time.Duration) (dynamic.ResourceInterface, error) {
	var resource dynamic.ResourceInterface
	err := wait.For(ctx, timeout, "its kind", func(context.Context) (err error) {
		if resource, err = c.resource(object); meta.IsNoMatchError(err) {
			c.mapper.Reset()
			return c.notServed(object)
		}
		return err
	})
	return resource, err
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
