package snapshot_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/host"
)

// Guard a migration with a snapshot, and go back to it if the migration fails.
// For a whole program, see examples/migration.
func Example() {
	var (
		ctx     = context.Background()
		kube    *rest.Config // from a kubeconfig
		migrate func() error
	)
	client, err := snapshot.Connect(ctx, kube, []host.Option{host.WithUser("root")})
	if err != nil {
		panic(err)
	}
	defer client.Close()

	claim := snapshot.Claim("shop", "data-db-0")
	create, err := client.PlanCreate(ctx, snapshot.CreateOptions{Selection: claim, Name: "before-migration"})
	if err != nil {
		panic(err)
	}
	if _, err := client.Create(ctx, create); err != nil {
		panic(err)
	}
	if migrate() == nil {
		return
	}

	restore, err := client.PlanRestore(ctx, snapshot.RestoreOptions{Selection: claim, Snapshot: create.Name})
	if err != nil {
		panic(err)
	}
	if _, err := client.Restore(ctx, restore); err != nil {
		panic(err)
	}
}

func ExampleUnfinished() {
	// This stands in for a cluster in which a restore was killed.
	cluster := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "kubepve.dev/v1alpha1", "kind": "RestoreList", "items": [{
			"metadata": {"namespace": "shop", "name": "data-db-0", "labels": {"kubepve.dev/fence": "true"}},
			"spec": {"format": 1, "operation": "Restore", "snapshot": "nightly", "phase": "Working",
				"holder": "ops@laptop", "claims": ["shop/data-db-0"]}}]}`)
	}))
	operations, err := snapshot.Unfinished(context.Background(), &rest.Config{Host: cluster.URL})
	cluster.Close()
	if err != nil {
		log.Fatal(err)
	}
	for _, op := range operations {
		fmt.Printf("%s left %s at %s, fenced: %t\n%s\n%s\n", op.Holder, op.Claim, op.Phase, op.Fenced, op.FinishCommand, op.AbortCommand)
	}
	// Output:
	// ops@laptop left data-db-0 at Working, fenced: true
	// kubectl pve restore data-db-0 -n shop --snapshot nightly
	// kubectl pve restore data-db-0 -n shop --abort
}
