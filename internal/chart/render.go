package chart

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	release "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
)

// RenderOptions describes the cluster that a chart is rendered for.
type RenderOptions struct {
	// KubeVersion is by default the one that this program was built against.
	KubeVersion string
	// APIVersions are served beside Kubernetes' own, as "group/version".
	APIVersions []string
	// AllowRandom accepts a chart that renders differently each time.
	AllowRandom bool
}

// Render returns the objects that the chart makes for a, each with its
// namespace, in the order to apply them. Hooks that run on install are among
// them; a.Objects are not. The same input always gives the same objects: a
// chart that makes up keys or passwords is refused.
func (c *Chart) Render(ctx context.Context, a addons.Addon, opts RenderOptions) ([]*unstructured.Unstructured, error) {
	if err := a.CheckVersion(c.pristine.Metadata.AppVersion); err != nil {
		return nil, err
	}
	objects, err := c.render(ctx, a, opts)
	if err != nil {
		return nil, fmt.Errorf("rendering %s %s: %w", a.Name, c.Version(), err)
	}
	if opts.AllowRandom {
		return objects, nil
	}
	again, err := c.render(ctx, a, opts)
	if err != nil {
		return nil, fmt.Errorf("rendering %s %s: %w", a.Name, c.Version(), err)
	}
	for i, object := range objects {
		if i >= len(again) || !equality.Semantic.DeepEqual(object, again[i]) {
			return nil, fmt.Errorf("with these values %s makes a different %s %s each time: give it fixed values, or deliver it as a Helm release",
				a.Name, object.GetKind(), object.GetName())
		}
	}
	return objects, nil
}

func (c *Chart) render(ctx context.Context, a addons.Addon, opts RenderOptions) ([]*unstructured.Unstructured, error) {
	chart, err := c.open()
	if err != nil {
		return nil, err
	}
	capabilities := common.DefaultCapabilities.Copy()
	capabilities.APIVersions = slices.Concat(capabilities.APIVersions, opts.APIVersions)
	if opts.KubeVersion != "" {
		version, err := common.ParseKubeVersion(opts.KubeVersion)
		if err != nil {
			return nil, fmt.Errorf("the Kubernetes version: %w", err)
		}
		capabilities.KubeVersion = *version
	}
	if want := chart.Metadata.KubeVersion; want != "" && !chartutil.IsCompatibleRange(want, capabilities.KubeVersion.String()) {
		return nil, fmt.Errorf("the chart needs Kubernetes %s, not %s", want, capabilities.KubeVersion.String())
	}
	if err := checkShapes("", chart.Values, a.Values); err != nil {
		return nil, err
	}
	if err := chartutil.ProcessDependencies(chart, a.Values); err != nil {
		return nil, err
	}
	values, err := commonutil.ToRenderValues(chart, a.Values,
		common.ReleaseOptions{Name: a.Name, Namespace: a.Namespace, Revision: 1, IsInstall: true}, capabilities)
	if err != nil {
		return nil, err
	}
	files, err := engine.Engine{}.RenderWithContext(ctx, chart, values)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
	hooks, manifests, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return nil, err
	}
	documents := append(crdsOf(chart), hooksOn(release.HookPreInstall, hooks)...)
	for _, manifest := range manifests {
		documents = append(documents, manifest.Content)
	}
	documents = append(documents, hooksOn(release.HookPostInstall, hooks)...)
	return Parse(strings.Join(documents, "\n---\n"), a.Namespace)
}

// CRDs returns the resource types in the chart's crds/ directories.
func (c *Chart) CRDs() ([]*unstructured.Unstructured, error) {
	return Parse(strings.Join(crdsOf(c.pristine), "\n---\n"), "")
}

func crdsOf(chart *helmchart.Chart) (documents []string) {
	for _, crd := range chart.CRDObjects() {
		documents = append(documents, string(crd.File.Data))
	}
	return documents
}

func hooksOn(event release.HookEvent, hooks []*release.Hook) []string {
	var documents []string
	for _, hook := range hooks {
		if slices.Contains(hook.Events, event) {
			documents = append(documents, hook.Manifest)
		}
	}
	return documents
}

// checkShapes refuses a scalar where the chart has a map, and the reverse. Helm
// would only write to the standard logger and carry on.
func checkShapes(prefix string, defaults, values map[string]any) error {
	var problems []error
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if values[key] == nil || defaults[key] == nil {
			continue
		}
		under, wantsMap := defaults[key].(map[string]any)
		over, isMap := values[key].(map[string]any)
		switch {
		case wantsMap && isMap:
			problems = append(problems, checkShapes(prefix+key+".", under, over))
		case wantsMap && len(under) > 0: // an empty one is often a mere placeholder
			problems = append(problems, fmt.Errorf("the value %s%s must be a mapping", prefix, key))
		case isMap:
			problems = append(problems, fmt.Errorf("the value %s%s cannot be a mapping", prefix, key))
		}
	}
	return errors.Join(problems...)
}

// Objects returns all of an add-on that is not a Helm release: a.Objects, and
// then what the chart makes, marked with [addons.LabelAddon]. For an add-on that
// arrives by URL, its StorageClasses take the place of the chart.
func (l *Loader) Objects(ctx context.Context, a addons.Addon, kubeVersion string) ([]*unstructured.Unstructured, error) {
	made := a.Classes
	if a.Delivery != spec.DeliveryURL {
		chart, err := l.Load(ctx, a.Chart)
		if err != nil {
			return nil, err
		}
		if made, err = chart.Render(ctx, a, RenderOptions{KubeVersion: kubeVersion}); err != nil {
			return nil, err
		}
	}
	objects := slices.Clone(a.Objects)
	for _, object := range made {
		object = object.DeepCopy()
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{addons.LabelAddon: a.Name, addons.LabelOwner: a.Owner}))
		objects = append(objects, object)
	}
	return objects, nil
}

// Manifest is an add-on as an inline manifest of the machine config.
type Manifest struct {
	Name, Contents string
}

// Inline returns the manifests of the add-ons that the machine config carries.
// It leaves out ExternalSecrets, whose operator cannot be there at bootstrap:
// Talos would stop at them and apply no manifest that follows.
func (l *Loader) Inline(ctx context.Context, set addons.Set, kubeVersion string) ([]Manifest, error) {
	var manifests []Manifest
	for _, a := range set.Addons {
		if a.Delivery != spec.DeliveryInline {
			continue
		}
		objects, err := l.Objects(ctx, a, kubeVersion)
		if err != nil {
			return nil, err
		}
		text, err := Format(slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "ExternalSecret" }))
		if err != nil {
			return nil, fmt.Errorf("writing the manifest of %s: %w", a.Name, err)
		}
		manifests = append(manifests, Manifest{Name: a.Name, Contents: text})
	}
	return manifests, nil
}
