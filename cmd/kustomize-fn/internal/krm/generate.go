package krm

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
)

// generate returns the file's objects, in an order in which they can be applied.
func (f function) generate(ctx context.Context, file *config) []*unstructured.Unstructured {
	for _, warning := range file.warnings {
		file.warn(warning.Field, "%s", warning.Message)
	}
	set, err := file.addons()
	if err != nil {
		file.failWith("", err)
		return nil
	}
	for _, warning := range set.Warnings {
		file.warn("", "%s", withoutPosition(warning))
	}

	var objects []*unstructured.Unstructured
	ours := leftToGitOps(file, set)
	for _, a := range ours {
		// The classes stand beside the chart in every form, so that patches,
		// the transformer and the validator can see them.
		objects = slices.Concat(objects, a.Objects, f.tokenSecret(file, a), f.deliver(ctx, file, a.WithoutClasses()), a.Classes)
	}
	if driver, on := set.Find(addons.CSI); on && len(ours) == 0 {
		objects = slices.Concat(driver.Objects, driver.Classes)
	}
	if file.function.WriteSecrets && !slices.ContainsFunc(objects, holdsSecret) && !file.report.failed() {
		file.warn("spec.function.writeSecrets", "there is no secret to write; a ProxmoxCSI file names its token in spec.driverToken.value")
	}
	// A file that leaves no add-on to GitOps is taken for one that is never applied.
	if !slices.ContainsFunc(set.Addons, isExternal) {
		objects = append(objects, set.Snapshots.Objects()...)
	}
	return append(objects, set.ExternalSnapshots.Objects()...)
}

func isExternal(a addons.Addon) bool { return a.Delivery == spec.DeliveryExternal }

// leftToGitOps returns the add-ons to generate. A Cluster is always applied, so
// its other add-ons already have an owner. A ProxmoxCSI file may never be.
func leftToGitOps(file *config, set addons.Set) []addons.Addon {
	external := slices.DeleteFunc(slices.Clone(set.Addons), func(a addons.Addon) bool { return !isExternal(a) })
	switch {
	case len(external) > 0 || len(set.Addons) == 0:
		return external
	case file.kind == spec.KindProxmoxCSI:
		file.warn("spec.delivery", "kubectl pve apply would install the driver as well; set this to external")
		return set.Addons
	default:
		file.warn("spec.addons", "kubectl pve apply installs every add-on, so no chart is generated, and it would install what is generated as well; "+
			"give the add-ons that GitOps is to own delivery: external")
		return nil
	}
}

// deliver returns an add-on's chart in the form that the file asks for.
func (f function) deliver(ctx context.Context, file *config, a addons.Addon) []*unstructured.Unstructured {
	var (
		objects []*unstructured.Unstructured
		err     error
	)
	switch file.function.Output {
	case "manifests":
		return f.render(ctx, file, a)
	case "flux":
		objects, err = fluxRelease(a, file.function)
	case "argocd":
		objects, err = argoApplication(a, file.function)
	case "values":
		objects, err = valuesConfigMap(a)
	default:
		return nil
	}
	if err != nil {
		file.failWith(file.field(a)+".chart", err)
		return nil
	}
	if len(a.Extra) == 0 {
		return objects
	}
	// These forms need no chart, so one that is out of reach stops nothing.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if loaded, err := f.charts.Load(ctx, a.Chart); err != nil {
		file.warn(file.field(a)+".values", "not checked against the chart: %v", err)
	} else {
		warnOfIgnoredValues(file, a, loaded)
	}
	return objects
}

func (f function) render(ctx context.Context, file *config, a addons.Addon) []*unstructured.Unstructured {
	loaded, err := f.charts.Load(ctx, a.Chart)
	if err != nil {
		file.fail(file.field(a)+".chart", "%v; to build offline, set chart.path, or an output other than manifests", err)
		return nil
	}
	warnOfIgnoredValues(file, a, loaded)
	objects, err := loaded.Render(ctx, a, chart.RenderOptions{KubeVersion: file.kubeVersion})
	if err != nil {
		file.failWith(file.field(a), err)
	}
	for _, object := range objects {
		if holdsSecret(object) && !file.function.WriteSecrets {
			file.fail(file.field(a)+".values", "the chart would write %s; have it refer to a Secret, or set spec.function.writeSecrets",
				describe("Secret", object.GetNamespace(), object.GetName()))
		}
	}
	return objects
}

func warnOfIgnoredValues(file *config, a addons.Addon, loaded *chart.Chart) {
	for _, warning := range loaded.Warnings(a) {
		file.warn(file.field(a)+".values", "%s", warning)
	}
}
