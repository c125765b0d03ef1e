package delivery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
)

// labelPodNetwork marks the release of a chart that is the pod network.
const labelPodNetwork = "kubepve.dev/pod-network"

// planCharts plans a file's own charts in order, each as if those before it were
// there. Those that go follow, last first, and then those that the file no longer has.
func (c *Client) planCharts(ctx context.Context, charts []addons.Release) ([]*work, error) {
	if charts == nil {
		return nil, nil
	}
	var on, off []*work
	var apis []string
	var errs []error
	network := slices.IndexFunc(charts, func(r addons.Release) bool { return r.CNI && !r.Off })
	for i, r := range charts {
		w := &work{addon: r.Addon, step: change.Step{Kind: change.Chart, Name: r.Name}, labels: r.NamespaceLabels, apis: slices.Clip(apis), early: i <= network && !r.Off}
		var err error
		if r.Off {
			off, err = slices.Insert(off, 0, w), c.planUninstall(ctx, w)
		} else {
			on, err = append(on, w), c.planChart(ctx, w, r)
		}
		if w.hideSecrets(); err != nil {
			errs = append(errs, w.failure(err))
		}
		apis = append(apis, definedAPIs(w.rendered)...)
	}
	left, err := c.planHandOver(ctx, charts)
	return slices.Concat(on, off, left), errors.Join(append(errs, err)...)
}

func (c *Client) planChart(ctx context.Context, w *work, r addons.Release) (err error) {
	if r.Delivery == spec.DeliveryExternal {
		return nil
	}
	if c.config != nil {
		if w.history, err = c.history(ctx, w.addon); err != nil {
			return err
		}
	}
	once := r.Delivery == spec.DeliveryOnce
	if once && w.history.good != nil {
		return nil
	}
	if w.addon, err = r.Load(c.opts.Lookup); err != nil {
		return err
	}
	loaded, err := c.charts.Load(ctx, r.Chart)
	if err != nil {
		return err
	}
	if once && !w.history.installed() {
		if running, err := c.runsWithoutHelm(ctx, w, loaded); running || err != nil {
			return err
		}
	}
	w.warnings = loaded.Warnings(w.addon)
	if err := c.planRelease(ctx, w); err != nil {
		return err
	}
	return c.planNamespace(ctx, w)
}

// runsWithoutHelm reports whether a chart's workloads are there, as when Argo CD
// has taken them over and the Helm release was deleted.
func (c *Client) runsWithoutHelm(ctx context.Context, w *work, loaded *chart.Chart) (bool, error) {
	if err := c.render(ctx, w, loaded); err != nil {
		return false, err
	}
	for _, object := range w.rendered {
		if !isWorkload(object) {
			continue
		}
		if live, err := c.get(ctx, object); live != nil || err != nil {
			return live != nil, err
		}
	}
	return false, nil
}

// definedAPIs returns what the resource types among objects add to a chart's Capabilities.
func definedAPIs(objects []*unstructured.Unstructured) (apis []string) {
	for _, crd := range objects {
		if crd.GetKind() != "CustomResourceDefinition" {
			continue
		}
		group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
		versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
		for _, version := range versions {
			if version, ok := version.(map[string]any); ok && version["served"] == true {
				api := fmt.Sprintf("%s/%v", group, version["name"])
				apis = append(apis, api, api+"/"+kind)
			}
		}
	}
	return apis
}

// planNamespace only ever adds to a namespace, which other charts, an add-on or a manifest may share.
func (c *Client) planNamespace(ctx context.Context, w *work) error {
	live := &corev1.Namespace{}
	if c.config != nil {
		found, err := c.kube.CoreV1().Namespaces().Get(ctx, w.addon.Namespace, metav1.GetOptions{})
		if err == nil {
			live = found
		} else if !apierrors.IsNotFound(err) {
			return fmt.Errorf("reading its namespace: %w", err)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(w.labels)) {
		if have, set := live.Labels[key]; !set || have != w.labels[key] {
			w.step.Fields = append(w.step.Fields, change.Field{Path: "Namespace " + w.addon.Namespace + ": metadata.labels." + key, From: have, To: w.labels[key]})
		}
	}
	if w.step.Action == "" && len(w.step.Fields) > 0 {
		w.step.Action, w.step.Summary = change.Update, "label its namespace"
	}
	return nil
}

func (c *Client) applyNamespace(ctx context.Context, w *work) error {
	namespaces := c.kube.CoreV1().Namespaces()
	_, err := namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.addon.Namespace, Labels: w.labels}}, metav1.CreateOptions{FieldManager: chartsManager})
	if apierrors.IsAlreadyExists(err) {
		err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
			live, err := namespaces.Get(ctx, w.addon.Namespace, metav1.GetOptions{})
			if err == nil {
				live.Labels = labels.Merge(live.Labels, w.labels)
				_, err = namespaces.Update(ctx, live, metav1.UpdateOptions{FieldManager: chartsManager})
			}
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("preparing its namespace: %w", err)
	}
	return nil
}

// holdsData reports whether deleting an object deletes what no chart can make again.
func holdsData(object *unstructured.Unstructured) bool {
	return slices.Contains([]string{"PersistentVolumeClaim", "Namespace", "CustomResourceDefinition"}, object.GetKind())
}

// ownedClaim returns the first of claims that Kubernetes would delete along with one of
// objects, such as a StatefulSet that does not retain them or an operator's database.
func ownedClaim(claims []corev1.PersistentVolumeClaim, objects []*unstructured.Unstructured) (claim string, owner *unstructured.Unstructured) {
	for _, c := range claims {
		for _, o := range objects {
			owns := func(ref metav1.OwnerReference) bool { return ref.Kind == o.GetKind() && ref.Name == o.GetName() }
			if (o.GetNamespace() == "" || o.GetNamespace() == c.Namespace) && slices.ContainsFunc(c.OwnerReferences, owns) {
				return c.Namespace + "/" + c.Name, o
			}
		}
	}
	return "", nil
}

// addIndirectOwners adds to a claim's owners those that own them in turn. It does
// not look beyond a pod, whose ephemeral volume is meant to go with it.
func addIndirectOwners(ctx context.Context, claim *corev1.PersistentVolumeClaim, get func(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error)) error {
	for i := 0; i < len(claim.OwnerReferences); i++ {
		ref := claim.OwnerReferences[i]
		if ref.Kind == "Pod" {
			continue
		}
		owner := &unstructured.Unstructured{}
		owner.SetAPIVersion(ref.APIVersion)
		owner.SetKind(ref.Kind)
		owner.SetNamespace(claim.Namespace)
		owner.SetName(ref.Name)
		owner, err := get(ctx, owner)
		if err != nil {
			return err
		} else if owner == nil {
			continue
		}
		for _, next := range owner.GetOwnerReferences() {
			if !slices.ContainsFunc(claim.OwnerReferences, func(have metav1.OwnerReference) bool { return have.UID == next.UID }) {
				claim.OwnerReferences = append(claim.OwnerReferences, next)
			}
		}
	}
	return nil
}

// checkOwnedClaims refuses to delete objects of a chart that would take a claim with them.
func (c *Client) checkOwnedClaims(ctx context.Context, deleted []*unstructured.Unstructured) error {
	if len(deleted) == 0 {
		return nil
	}
	claims, err := c.kube.CoreV1().PersistentVolumeClaims(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing PersistentVolumeClaims: %w", err)
	}
	for i := range claims.Items {
		if err := addIndirectOwners(ctx, &claims.Items[i], c.get); err != nil {
			return err
		}
	}
	if claim, owner := ownedClaim(claims.Items, deleted); owner != nil {
		return fmt.Errorf("%s would be deleted, and with it PVC %s, which it owns: delete it yourself if you mean that, "+
			"or take the chart out of the file to leave it running", describe(owner), claim)
	}
	return nil
}

// planUninstall plans a chart that is turned off. Only a release that is still ours goes.
func (c *Client) planUninstall(ctx context.Context, w *work) (err error) {
	if c.config == nil || w.addon.Delivery != spec.DeliveryHelm {
		return nil
	}
	if w.history, err = c.history(ctx, w.addon); err != nil || !w.history.installed() {
		return err
	}
	if _, ours := storedSecrets(w.history.last); !ours || !w.history.madeBy(w.addon.Owner) {
		w.warn("%s is turned off, but stays, since somebody else last changed its Helm release", w.addon.Name)
		return nil
	}
	stored, err := chart.Parse(w.history.last.Manifest, w.addon.Namespace)
	if err != nil {
		return err
	}
	stored = slices.DeleteFunc(stored, isKept)
	if i := slices.IndexFunc(stored, holdsData); i >= 0 {
		return fmt.Errorf("it is turned off, but that would delete %s with all that it holds: uninstall it with helm if you mean that, "+
			"or take it out of the file to leave it running", describe(stored[i]))
	}
	if err := c.checkOwnedClaims(ctx, stored); err != nil {
		return err
	}
	w.release, w.step.Action, w.step.Summary = true, change.Delete, "it is turned off; its namespace stays"
	return c.noteRemoved(ctx, w, stored)
}

// planHandOver plans to take our mark off the releases that the file no longer has.
func (c *Client) planHandOver(ctx context.Context, charts []addons.Release) (all []*work, _ error) {
	if c.config == nil {
		return nil, nil
	}
	revisions, err := c.markedRevisions(ctx, metav1.NamespaceAll, "status!=uninstalled")
	if err != nil {
		return nil, err
	}
	for _, revision := range revisions {
		a := addons.Addon{Name: revision.Labels["name"], Namespace: revision.Namespace}
		name := a.Namespace + "/" + a.Name
		i := slices.IndexFunc(charts, func(r addons.Release) bool { return r.Name == a.Name && r.Namespace == a.Namespace })
		// Talos would start Flannel beside it.
		if revision.Labels[labelPodNetwork] != "" && (i < 0 || charts[i].Off || !charts[i].CNI) {
			return nil, fmt.Errorf("the chart %s is the cluster's pod network: keep it in the file with podNetwork, and with the delivery external to hand it over; "+
				"if it no longer is, run: %s", name, c.opts.Commands.Kubectl("label", "secret", "-n", a.Namespace, "-l", "owner=helm,name="+a.Name, labelPodNetwork+"-"))
		}
		if i < 0 && !slices.ContainsFunc(all, func(w *work) bool { return w.step.Name == name }) {
			all = append(all, &work{addon: a, handOver: true, step: change.Step{
				Action: change.Update, Kind: change.Chart, Name: name, Summary: "hand it over: the file no longer has it, and it keeps running",
			}})
		}
	}
	return all, nil
}

// markedRevisions lists the Secrets in which Helm keeps the releases of a file's own charts.
func (c *Client) markedRevisions(ctx context.Context, namespace, selector string) ([]corev1.Secret, error) {
	list, err := c.kube.CoreV1().Secrets(namespace).List(ctx, metav1.ListOptions{
		LabelSelector: strings.Join([]string{"owner=helm", addons.LabelOwner + "=" + addons.OwnerCharts, selector}, ","),
	})
	if err != nil {
		return nil, fmt.Errorf("listing the Helm releases: %w", err)
	}
	return list.Items, nil
}

func (c *Client) handOver(ctx context.Context, w *work) error {
	revisions, err := c.markedRevisions(ctx, w.addon.Namespace, "name="+w.addon.Name)
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:null}}}`, addons.LabelOwner)
	for _, revision := range revisions {
		if _, err := c.kube.CoreV1().Secrets(revision.Namespace).Patch(ctx, revision.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	return err
}
