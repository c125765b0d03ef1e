package delivery

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/csi"
)

const replacedClass = "StorageClass %s is replaced, because Kubernetes cannot change it: " +
	"its volumes keep their data and their old settings, and only new ones get the new"

func isClass(object *unstructured.Unstructured) bool {
	return object.GetKind() == "StorageClass" && object.GetAPIVersion() == "storage.k8s.io/v1"
}

// immutableChanges returns the changes to a StorageClass that Kubernetes refuses.
func immutableChanges(live, wanted *unstructured.Unstructured) []change.Field {
	if !isClass(wanted) {
		return nil
	}
	fixed := func(class *unstructured.Unstructured) map[string]any {
		fields := map[string]any{"provisioner": nil, "parameters": map[string]any{}, "reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"}
		for name := range fields {
			if value := class.Object[name]; value != nil {
				fields[name] = value
			}
		}
		return fields
	}
	return diff(describe(wanted)+": ", fixed(live), fixed(wanted))
}

func immutableJob(object *unstructured.Unstructured, err error) bool {
	return object.GetKind() == "Job" && apierrors.IsInvalid(err) && strings.Contains(err.Error(), "immutable")
}

// clearImmutable deletes the cluster's copy of a StorageClass or Job that cannot
// be changed into wanted. A volume holds its own copy of its class's settings,
// so it loses nothing.
func (c *Client) clearImmutable(ctx context.Context, live, wanted *unstructured.Unstructured) error {
	if wanted.GetKind() == "Job" {
		if _, err := c.serverApply(ctx, wanted, metav1.PatchOptions{FieldManager: ownManager, Force: new(true), DryRun: dryRun}); immutableJob(wanted, err) {
			return c.deleteObjects(ctx, []*unstructured.Unstructured{live})
		}
	}
	if len(immutableChanges(live, wanted)) == 0 {
		return nil
	}
	if provisioner := live.Object["provisioner"]; provisioner != wanted.Object["provisioner"] {
		return fmt.Errorf("%s is a class of %s: give ours another name", describe(live), provisioner)
	}
	resource, err := c.resource(wanted)
	if err != nil {
		return err
	}
	// Make sure of the new class before giving up the old.
	trial := wanted.DeepCopy()
	trial.SetName("")
	trial.SetGenerateName("kubepve-trial-")
	if _, err := resource.Create(ctx, trial, metav1.CreateOptions{DryRun: dryRun}); err != nil {
		return fmt.Errorf("trying out %s: %w", describe(wanted), err)
	}
	return c.deleteObjects(ctx, []*unstructured.Unstructured{live})
}

// volumes counts the driver's volumes of one class, or of all for "".
func (c *Client) volumes(ctx context.Context, class string) (int, error) {
	list, err := c.kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	n := 0
	for _, pv := range list.Items {
		if pv.Spec.CSI != nil && pv.Spec.CSI.Driver == csi.DriverName && (class == "" || pv.Spec.StorageClassName == class) {
			n++
		}
	}
	return n, nil
}
