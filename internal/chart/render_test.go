package chart_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func demo(t *testing.T, values string) (*chart.Chart, addons.Addon) {
	t.Helper()
	a := addons.Addon{Name: "demo", Namespace: "apps", Delivery: spec.DeliveryInline, Chart: addons.Chart{Path: "testdata/demo"}}
	if err := yaml.Unmarshal([]byte(values), &a.Values); err != nil {
		t.Fatal(err)
	}
	a.Extra = a.Values
	return must((&chart.Loader{}).Load(t.Context(), a.Chart)), a
}

func TestAValueThatNoTemplateReadsGetsTheNearestKey(t *testing.T) {
	for values, want := range map[string]string{
		"{replicaCount: 2, image: {tag: v2}, controller: {plugin: {resources: {any: {thing: 1}}}}}": "",
		"{classes: [{name: a, fstype: b}], labels: {any: thing}, log: {level: debug}}":              "",
		"{metrics: {enabled: true, port: 1}, random: false}":                                        "",

		"{controller: {resources: {limits: {cpu: 1}}}}": "controller.resources; the nearest that it reads is controller.plugin.resources",
		"{classes: [{fsType: a}, {fsType: b}]}":         "classes[].fsType; the nearest that it reads is classes[].fstype",
		"{metrics: {prot: 1}}":                          "metrics.prot; the nearest that it reads is metrics.port",
		"{log: {levels: a}}":                            "log.levels; the nearest that it reads is log.level",
		"{unread: false}":                               "unread",
	} {
		loaded, a := demo(t, values)
		got := loaded.Warnings(a)
		if want == "" && len(got) > 0 || want != "" && (len(got) != 1 || !strings.Contains(got[0], "ignores the value "+want)) {
			t.Errorf("%s: got %q", values, got)
		}
	}
}

func TestAPinnedChartThatIgnoresGeneratedValuesIsPointedOut(t *testing.T) {
	loaded, a := demo(t, "{newer: 1, replicaCount: 2}")
	a.Extra = nil
	if got := fmt.Sprint(loaded.Warnings(a)); !strings.Contains(got, "ignores the generated values newer;") {
		t.Errorf("got %s", got)
	}
}

func TestWhatCannotBeRenderedAsAskedIsRefused(t *testing.T) {
	for _, c := range []struct{ values, kubeVersion, want string }{
		{"{random: true}", "1.34.3", "a different ConfigMap demo each time"},
		{"{image: v2, replicaCount: {a: 1}}", "1.34.3", "image must be a mapping\nthe value replicaCount cannot be a mapping"},
		{"{}", "1.29.0", "needs Kubernetes >=1.30.0-0"},
	} {
		loaded, a := demo(t, c.values)
		if _, err := loaded.Render(t.Context(), a, chart.RenderOptions{KubeVersion: c.kubeVersion}); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v", c.values, err)
		}
	}
}

func TestAnInlineManifestIsTheSameEachTimeAndFitForBootstrap(t *testing.T) {
	_, inline := demo(t, "{labels: {a: 1, b: 2, c: 3}}")
	inline.Objects = must(chart.Parse(`
{apiVersion: v1, kind: Namespace, metadata: {name: apps}}
---
{apiVersion: external-secrets.io/v1, kind: ExternalSecret, metadata: {name: luks}}`, "apps"))
	set := addons.Set{Addons: []addons.Addon{inline, {Name: "other", Delivery: spec.DeliveryHelm}}}
	manifests := must((&chart.Loader{}).Inline(t.Context(), set, "1.34.3"))
	if diff := cmp.Diff(manifests, must((&chart.Loader{}).Inline(t.Context(), set, "1.34.3"))); diff != "" || len(manifests) != 1 {
		t.Fatalf("%d manifests\n%s", len(manifests), diff)
	}
	var got []string
	for _, object := range must(chart.Parse(manifests[0].Contents, "")) {
		got = append(got, object.GetKind()+":"+object.GetLabels()[addons.LabelAddon])
	}
	if want := "[Namespace: CustomResourceDefinition:demo ConfigMap:demo Widget:demo Job:demo]"; fmt.Sprint(got) != want {
		t.Errorf("got %s", got)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"---\n# nothing\n---\napiVersion: v1\nkind: Pod\nmetadata: {name: a}\n", "kind: Pod", "- a", "items: [1]",
		"{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Namespace, metadata: {name: a, namespace: b}}]}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, manifest string) {
		objects, err := chart.Parse(manifest, "default")
		if err != nil {
			return
		}
		for _, object := range objects {
			if object.GetName() == "" || (object.GetKind() == "Namespace" && object.GetNamespace() != "") || (object.GetKind() == "Pod" && object.GetNamespace() == "") {
				t.Errorf("%q gave %v", manifest, object)
			}
		}
	})
}
