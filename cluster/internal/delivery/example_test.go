package delivery_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/chart"
)

// A cluster that is not up yet can be planned for, which checks the charts and
// their values. With a *rest.Config in place of nil, Apply installs them.
func ExampleClient_Plan() {
	client, err := delivery.New(nil, &chart.Loader{}, delivery.Options{KubeVersion: "1.34.3"})
	if err != nil {
		log.Fatal(err)
	}
	plan, err := client.Plan(context.Background(), addons.Set{Addons: []addons.Addon{{
		Name: "app", Namespace: "apps", Delivery: spec.DeliveryHelm,
		Chart: addons.Chart{Path: "testdata/app"}, Extra: map[string]any{"services": true},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: %s\n", plan.Steps[0], plan.Steps[0].Summary)
	fmt.Println(plan.Warnings[0])
	// Output:
	// create addon app: install chart 1.0.0 as a Helm release in apps
	// app 1.0.0 ignores the value services; the nearest that it reads is service
}
