package delivery

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// The field managers that are us, or that act for us.
const (
	ownManager = "kubepve"
	// chartsManager is apart from it, so that neither removes the labels that the other gave a namespace.
	chartsManager = ownManager + "-charts"
	helmManager   = "helm"
	talosManager  = "talos"
	// noManager is what the server credits with fields that have no manager.
	noManager = "before-first-apply"
)

// Respect says which other managers keep the fields that they have set.
type Respect int

const (
	// Tools are whatever applies on the server's side, and controllers such as
	// Argo CD and an autoscaler. An edit by hand is undone.
	Tools Respect = iota
	// Everyone keeps their fields, after an edit by hand too.
	Everyone
)

func (r Respect) keeps(entry metav1.ManagedFieldsEntry) bool {
	name := entry.Manager
	switch {
	case entry.Subresource == "status", name == talosManager, name == "talosctl", name == noManager, strings.HasPrefix(name, ownManager):
		return false
	case r == Everyone:
		return true
	}
	controller := strings.HasSuffix(name, "-controller") || name == "kube-controller-manager"
	return name != helmManager && (controller || entry.Operation == metav1.ManagedFieldsOperationApply)
}

// yield returns object without the fields that a respected manager has set to
// other values, and says which those are. It returns no object if the change
// takes deleting live, and with it that manager's fields.
func (c *Client) yield(ctx context.Context, live, object *unstructured.Unstructured, manager string, respect Respect) (_ *unstructured.Unstructured, left string, _ error) {
	object = withoutStringData(object)
	others := slices.DeleteFunc(live.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return !respect.keeps(e) })
	if len(others) == 0 {
		return object, "", nil
	}
	_, err := c.serverApply(ctx, object, metav1.PatchOptions{FieldManager: manager, DryRun: dryRun})
	if len(immutableChanges(live, object)) > 0 || immutableJob(object, err) {
		return nil, c.leftTo(live, []string{others[0].Manager}, "the whole object"), nil
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsConflict(err) || status.ErrStatus.Details == nil {
		return object, "", nil // any other error comes again when the object is applied
	}
	var managers, paths []string
	for _, entry := range others {
		var owned fieldpath.Set
		if err := owned.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())); err != nil {
			return nil, "", fmt.Errorf("reading the managers of %s: %w", describe(live), err)
		}
		owned.Iterate(func(path fieldpath.Path) {
			if slices.ContainsFunc(status.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool { return cause.Field == path.String() }) {
				removeField(object.Object, path)
				managers, paths = append(managers, entry.Manager), append(paths, strings.TrimPrefix(path.String(), "."))
			}
		})
	}
	if len(paths) == 0 {
		return object, "", nil
	}
	slices.Sort(paths)
	return object, c.leftTo(live, slices.Compact(managers), strings.Join(slices.Compact(paths), ", ")), nil
}

func (c *Client) leftTo(live *unstructured.Unstructured, managers []string, what string) string {
	return fmt.Sprintf("%s differs from the file, but %s is left to %s; to have the file count again: %s", describe(live), what,
		strings.Join(managers, " and "), c.kubectl("patch", live, "--type=merge", "-p", `{"metadata":{"managedFields":[{}]}}`))
}

// removeField returns node without what path leads to. It changes node's maps in place.
func removeField(node any, path fieldpath.Path) any {
	step, last := path[0], len(path) == 1
	switch node := node.(type) {
	case map[string]any:
		if step.FieldName == nil {
			break
		}
		if child, found := node[*step.FieldName]; found && !last {
			node[*step.FieldName] = removeField(child, path[1:])
		} else {
			delete(node, *step.FieldName)
		}
	case []any:
		if last {
			return slices.DeleteFunc(node, func(item any) bool { return selects(step, item) })
		}
		for i, item := range node {
			if selects(step, item) {
				node[i] = removeField(item, path[1:])
			}
		}
	}
	return node
}

// selects reports whether step names an item of a list. A key that the item
// lacks has its default, such as a port's protocol.
func selects(step fieldpath.PathElement, item any) bool {
	if step.Value != nil {
		return value.Equals(*step.Value, value.NewValueInterface(item))
	}
	fields, _ := item.(map[string]any)
	return step.Key != nil && !slices.ContainsFunc(*step.Key, func(key value.Field) bool {
		return fields[key.Name] != nil && !value.Equals(key.Value, value.NewValueInterface(fields[key.Name]))
	})
}

// withoutStringData returns a copy of object. A Secret's stringData goes into
// its data, which it would otherwise overwrite with no regard for managers.
func withoutStringData(object *unstructured.Unstructured) *unstructured.Unstructured {
	object = object.DeepCopy()
	texts, found, _ := unstructured.NestedStringMap(object.Object, "stringData")
	if !found || object.GetKind() != "Secret" || object.GetAPIVersion() != "v1" {
		return object
	}
	data, _ := object.Object["data"].(map[string]any)
	if data == nil {
		data = map[string]any{}
	}
	for key, text := range texts {
		data[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	object.Object["data"] = data
	delete(object.Object, "stringData")
	return object
}
