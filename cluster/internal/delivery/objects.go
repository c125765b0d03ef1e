package delivery

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
)

// present is the value of a field that stands for a whole object.
const present = "present"

var dryRun = []string{metav1.DryRunAll}

// Diff is how some objects differ from the cluster's.
type Diff struct {
	// Fields is what applying them would change.
	Fields []change.Field
	// Left says, for each object that has any, which fields stay another manager's.
	Left []string
}

// PlanObjects returns what [Client.ApplyObjects] would change.
func (c *Client) PlanObjects(ctx context.Context, objects []*unstructured.Unstructured, respect Respect) (Diff, error) {
	differences, err := c.compare(ctx, objects, ownManager, respect)
	var all Diff
	for _, d := range differences {
		all.Fields = append(all.Fields, d.fields...)
		if d.left != "" {
			all.Left = append(all.Left, d.left)
		}
	}
	return all, err
}

// Outdated returns those of objects that exist and differ. Every other manager keeps its fields.
func (c *Client) Outdated(ctx context.Context, objects []*unstructured.Unstructured) (outdated []*unstructured.Unstructured, fields []change.Field, _ error) {
	differences, err := c.compare(ctx, objects, ownManager, Everyone)
	for _, d := range differences {
		if len(d.fields) > 0 && d.fields[0].To != present {
			outdated, fields = append(outdated, d.object), append(fields, d.fields...)
		}
	}
	return outdated, fields, err
}

// Update applies the [Client.Outdated] objects, and waits for their pods.
func (c *Client) Update(ctx context.Context, subject string, objects []*unstructured.Unstructured, timeout time.Duration) error {
	outdated, _, err := c.Outdated(ctx, objects)
	if err == nil {
		err = c.ApplyObjects(ctx, outdated, Everyone)
	}
	if err != nil {
		return err
	}
	return c.awaitReady(ctx, subject, outdated, timeout)
}

// ApplyObjects applies objects in order, on the server's side. Fields and labels
// that others have added stay. It deletes only a StorageClass or a Job whose
// change Kubernetes would refuse, to make it anew.
func (c *Client) ApplyObjects(ctx context.Context, objects []*unstructured.Unstructured, respect Respect) error {
	if c.config == nil {
		return errNoCluster
	}
	for _, object := range objects {
		err := c.awaitKind(ctx, object, time.Minute)
		if err == nil {
			err = retry.RetryOnConflict(retry.DefaultBackoff, func() error { return c.applyObject(ctx, object, respect) })
		}
		if err != nil {
			return fmt.Errorf("applying %s: %w", describe(object), err)
		}
	}
	return nil
}

func (c *Client) applyObject(ctx context.Context, object *unstructured.Unstructured, respect Respect) error {
	live, err := c.get(ctx, object)
	if err != nil {
		return err
	}
	if live != nil {
		if object, _, err = c.yield(ctx, live, object, ownManager, respect); err != nil || object == nil {
			return err
		}
		if err := c.clearImmutable(ctx, live, object); err != nil {
			return err
		}
	}
	applied, err := c.serverApply(ctx, object, metav1.PatchOptions{FieldManager: ownManager})
	if apierrors.IsConflict(err) && live != nil {
		// Force takes only from the managers that were judged, as the version shows.
		object.SetResourceVersion(live.GetResourceVersion())
		applied, err = c.serverApply(ctx, object, metav1.PatchOptions{FieldManager: ownManager, Force: new(true)})
	}
	if err != nil || !managedBy(applied, talosManager) {
		return err
	}
	// While Talos shares a field with us, leaving that field out cannot remove it.
	resource, err := c.resource(object)
	if managers := slices.DeleteFunc(applied.GetManagedFields(), named(talosManager)); err == nil && len(managers) > 0 {
		applied.SetManagedFields(managers)
		_, err = resource.Update(ctx, applied, metav1.UpdateOptions{FieldManager: ownManager})
	}
	return err
}

func named(manager string) func(metav1.ManagedFieldsEntry) bool {
	return func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == manager }
}

func managedBy(live *unstructured.Unstructured, manager string) bool {
	return slices.ContainsFunc(live.GetManagedFields(), named(manager))
}

func (c *Client) serverApply(ctx context.Context, object *unstructured.Unstructured, opts metav1.PatchOptions) (*unstructured.Unstructured, error) {
	resource, err := c.resource(object)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	opts.FieldValidation = metav1.FieldValidationStrict
	return resource.Patch(ctx, object.GetName(), types.ApplyPatchType, data, opts)
}

// difference is how one object differs from the cluster's.
type difference struct {
	object *unstructured.Unstructured
	fields []change.Field
	// left says which fields stay another manager's, if any.
	left string
	// replace is set when the object has to be deleted and made anew.
	replace bool
	// talosOnly is set for an object that Talos made and we have never applied.
	talosOnly bool
}

// compare asks the server what applying each object would come to, which allows
// for its defaults and for the fields of other managers.
func (c *Client) compare(ctx context.Context, objects []*unstructured.Unstructured, manager string, respect Respect) ([]difference, error) {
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
		if ours, theirs := object.GetLabels()[addons.LabelAddon], live.GetLabels()[addons.LabelAddon]; ours != "" && theirs != "" && ours != theirs {
			return fmt.Errorf("%s belongs to another file, as its label %s=%s shows: take it out of one of the two, and apply that one first",
				describe(live), addons.LabelAddon, theirs)
		}
		if object, d.left, err = c.yield(ctx, live, object, manager, respect); err != nil || object == nil {
			return err
		}
		d.talosOnly = managedBy(live, talosManager) && !managedBy(live, manager)
		if d.fields = immutableChanges(live, object); len(d.fields) > 0 {
			d.replace = true
			return nil
		}
		next, err := c.serverApply(ctx, object, metav1.PatchOptions{FieldManager: manager, Force: new(true), DryRun: dryRun})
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
