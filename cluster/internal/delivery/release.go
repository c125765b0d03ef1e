package delivery

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"helm.sh/helm/v4/pkg/action"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/chart"
)

// How Helm marks an object as a release's.
const (
	labelManagedBy             = "app.kubernetes.io/managed-by"
	annotationRelease          = "meta.helm.sh/release-name"
	annotationReleaseNamespace = "meta.helm.sh/release-namespace"
)

// planRelease plans an add-on that is a Helm release.
func (c *Client) planRelease(ctx context.Context, w *work) error {
	loaded, err := c.charts.Load(ctx, w.addon.Chart)
	if err != nil {
		return err
	}
	if !w.history.installed() {
		return c.planInstall(ctx, w, loaded)
	}
	last := w.history.last
	wanted, err := loaded.Helm()
	if err != nil {
		return err
	}
	stored, err := chart.Parse(last.Manifest, w.addon.Namespace)
	if err != nil {
		return fmt.Errorf("the manifest of revision %d: %w", last.Version, err)
	}
	edits := append(diffCharts(last.Chart, wanted), diffValues(last, w.addon)...)
	w.step.Fields = edits
	if last.Info.Status == common.StatusDeployed {
		if err := c.planDrift(ctx, w, stored); err != nil {
			return err
		}
	}
	w.release = len(w.step.Fields) > 0 || last.Info.Status != common.StatusDeployed
	if w.release {
		if err := c.planUpgrade(ctx, w, loaded, stored); err != nil {
			return err
		}
	}
	if err := c.planOwn(ctx, w, w.addon.Objects); err != nil {
		return err
	}
	if w.release || len(w.step.Fields) > 0 {
		w.step.Action, w.step.Summary = change.Update, summarise(w, len(edits) > 0)
		return nil
	}
	return c.warnIfUnready(ctx, w, stored)
}

func summarise(w *work, edited bool) string {
	last := w.history.last
	var summary string
	switch {
	case !w.release:
		return "apply what its Helm release relies on"
	case w.history.unfinished():
		summary = fmt.Sprintf("take over its Helm release, whose revision %d was left %s", last.Version, last.Info.Status)
	case last.Info.Status != common.StatusDeployed:
		summary = fmt.Sprintf("try its Helm release again, whose revision %d failed", last.Version)
	case edited:
		summary = "upgrade its Helm release"
	default:
		summary = "undo changes made by hand to its Helm release"
	}
	if w.addon.CNI {
		summary += "; the pod network is never rolled back"
	}
	return summary
}

func (c *Client) planInstall(ctx context.Context, w *work, loaded *chart.Chart) error {
	w.release = true
	w.step.Action, w.step.Summary = change.Create, fmt.Sprintf("install chart %s as a Helm release in %s", loaded.Version(), w.addon.Namespace)
	if err := c.render(ctx, w, loaded); err != nil {
		return err
	}
	if c.config != nil {
		if err := errors.Join(c.checkOwners(ctx, w.addon, w.rendered), c.planOwn(ctx, w, w.addon.Objects)); err != nil {
			return err
		}
	}
	for _, object := range w.rendered {
		if isClass(object) {
			w.step.Fields = append(w.step.Fields, change.Field{Path: describe(object), To: present})
		}
	}
	return nil
}

// planUpgrade adds the objects that come, go or are replaced.
func (c *Client) planUpgrade(ctx context.Context, w *work, loaded *chart.Chart, stored []*unstructured.Unstructured) error {
	if err := c.render(ctx, w, loaded); err != nil {
		return err
	}
	// Helm installs what is in a chart's crds/, and never upgrades it.
	crds, err := loaded.CRDs()
	if err != nil {
		return err
	}
	added := without(w.rendered, slices.Concat(stored, crds))
	if err := c.checkOwners(ctx, w.addon, added); err != nil {
		return err
	}
	for _, object := range added {
		w.step.Fields = append(w.step.Fields, change.Field{Path: describe(object), To: present})
	}
	for _, object := range w.rendered {
		if !isClass(object) {
			continue
		}
		live, err := c.get(ctx, object)
		if err != nil {
			return err
		}
		if live == nil || len(immutableChanges(live, object)) == 0 {
			continue
		}
		if own, left, err := c.yield(ctx, live, object, helmManager, Tools); own == nil {
			return cmp.Or(err, errors.New(left))
		}
		w.warn(replacedClass, object.GetName())
	}
	removed := slices.DeleteFunc(without(stored, w.rendered), func(o *unstructured.Unstructured) bool {
		// The credential's Secret is marked to outlive a release that once made it.
		return w.addon.Credential != nil && o.GetKind() == "Secret" && o.GetName() == w.addon.Credential.Secret
	})
	return c.planDropped(ctx, w, removed)
}

// planDropped plans the objects that Helm deletes because the chart no longer
// makes them. A release installed by hand may have made its own namespace and
// config, which must not go.
func (c *Client) planDropped(ctx context.Context, w *work, dropped []*unstructured.Unstructured) error {
	var deleted []*unstructured.Unstructured
	for _, object := range dropped {
		live, err := c.get(ctx, object)
		if err != nil {
			return err
		}
		switch kind, name := object.GetKind(), object.GetName(); {
		case live == nil || isKept(live):
		case kind == "Secret" && w.addon.Credential != nil && name == w.addon.Credential.Secret:
			// It is marked to be kept when the token is written, which comes first.
		case kind == "Namespace" && name == w.addon.Namespace, kind == "Secret" && name == w.addon.Values["existingConfigSecret"]:
			return fmt.Errorf("the upgrade would delete %s, which the release made and still needs; keep it with: %s",
				describe(object), c.kubectl("annotate", object, kube.ResourcePolicyAnno+"="+kube.KeepPolicy))
		case w.step.Kind == change.Chart && holdsData(object):
			return fmt.Errorf("the upgrade would delete %s with all that it holds; delete it yourself if you mean that, or keep it with: %s",
				describe(object), c.kubectl("annotate", object, kube.ResourcePolicyAnno+"="+kube.KeepPolicy))
		default:
			deleted = append(deleted, object)
		}
	}
	if w.step.Kind == change.Chart {
		if err := c.checkOwnedClaims(ctx, deleted); err != nil {
			return err
		}
	}
	return c.noteRemoved(ctx, w, deleted)
}

func isKept(object *unstructured.Unstructured) bool {
	return object.GetAnnotations()[kube.ResourcePolicyAnno] == kube.KeepPolicy
}

// planDrift compares the cluster with what Helm last applied.
func (c *Client) planDrift(ctx context.Context, w *work, stored []*unstructured.Unstructured) error {
	var applied []*unstructured.Unstructured
	for _, object := range stored {
		object = object.DeepCopy()
		object.SetLabels(merged(object.GetLabels(), map[string]string{labelManagedBy: "Helm"}))
		object.SetAnnotations(merged(object.GetAnnotations(),
			map[string]string{annotationRelease: w.addon.Name, annotationReleaseNamespace: w.addon.Namespace}))
		applied = append(applied, object)
	}
	differences, err := c.compare(ctx, applied, helmManager, Tools)
	for _, d := range differences {
		w.warnOf(d)
		for _, field := range d.fields {
			field.Drift = true
			w.step.Fields = append(w.step.Fields, field)
		}
	}
	return err
}

// render renders the chart as Helm will, so as to fail before anything changes.
func (c *Client) render(ctx context.Context, w *work, loaded *chart.Chart) error {
	opts := chart.RenderOptions{AllowRandom: true}
	var err error
	if opts.KubeVersion, err = c.kubeVersion(false); err != nil {
		return err
	}
	if c.config != nil {
		if opts.APIVersions, err = action.GetVersionSet(c.discovery); err != nil {
			return err
		}
	}
	opts.APIVersions = append(opts.APIVersions, w.apis...)
	objects, err := loaded.Render(ctx, w.addon, opts)
	// Helm keeps hooks out of a release.
	w.rendered = slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool {
		return o.GetAnnotations()[release.HookAnnotation] != ""
	})
	return err
}

// checkOwners finds the objects that Helm would refuse to take from another owner.
func (c *Client) checkOwners(ctx context.Context, a addons.Addon, objects []*unstructured.Unstructured) error {
	problems := make([]error, len(objects))
	err := each(objects, func(i int, object *unstructured.Unstructured) error {
		if _, err := c.resource(object); meta.IsNoMatchError(err) && c.opts.RequireKinds && !defines(objects, object) {
			problems[i] = c.notServed(object)
		}
		live, err := c.get(ctx, object)
		if err != nil || live == nil || object.GetKind() == "CustomResourceDefinition" {
			return err
		}
		name, namespace := live.GetAnnotations()[annotationRelease], live.GetAnnotations()[annotationReleaseNamespace]
		switch {
		case name == a.Name && namespace == a.Namespace && live.GetLabels()[labelManagedBy] == "Helm":
		case name != "" && (name != a.Name || namespace != a.Namespace):
			problems[i] = fmt.Errorf("%s belongs to the Helm release %s/%s: remove that release, or set the delivery to external",
				describe(object), namespace, name)
		default:
			problems[i] = fmt.Errorf("%s exists and is not Helm's; hand it over with: %s && %s", describe(object),
				c.kubectl("label", object, "--overwrite", labelManagedBy+"=Helm"),
				c.kubectl("annotate", object, annotationRelease+"="+a.Name, annotationReleaseNamespace+"="+a.Namespace))
		}
		return nil
	})
	return errors.Join(append(problems, err)...)
}

func diffCharts(have, want *helmchart.Chart) []change.Field {
	from, to := have.Metadata.Version, want.Metadata.Version
	if from == to { // a local chart is often edited without a new version
		from, to = from+" ("+fingerprint(have)+")", to+" ("+fingerprint(want)+")"
	}
	if from == to {
		return nil
	}
	return []change.Field{{Path: "chart", From: from, To: to}}
}

func fingerprint(c *helmchart.Chart) string {
	files := map[string][]byte{}
	for _, file := range slices.Concat(c.Templates, c.Files) {
		files[file.Name] = file.Data
	}
	// Helm stores the values with those of subcharts merged in.
	if len(c.Metadata.Dependencies) == 0 {
		files["values"], _ = json.Marshal(c.Values)
	}
	data, _ := json.Marshal(files)
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:4])
}

func merged(base, over map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}
