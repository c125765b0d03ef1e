package chart_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/internal/chart"
)

func Example() {
	ctx := context.Background()
	values := map[string]any{"controller": map[string]any{"replicas": 2}}
	addon := addons.Addon{Name: "demo", Namespace: "apps", Chart: addons.Chart{Path: "testdata/demo"}, Values: values, Extra: values}

	var loader chart.Loader
	demo, err := loader.Load(ctx, addon.Chart)
	if err != nil {
		log.Fatal(err)
	}
	objects, err := demo.Render(ctx, addon, chart.RenderOptions{KubeVersion: "1.34.3"})
	if err != nil {
		log.Fatal(err)
	}
	for _, object := range objects {
		fmt.Printf("%s %s in %q\n", object.GetKind(), object.GetName(), object.GetNamespace())
	}
	fmt.Println(demo.Warnings(addon))
	// Output:
	// CustomResourceDefinition widgets.example.com in ""
	// ConfigMap demo in "apps"
	// Widget demo in ""
	// Job post-install in "apps"
	// [demo 1.2.0+build ignores the value controller.replicas; the nearest that it reads is replicaCount]
}
