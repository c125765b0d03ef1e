package fence_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/snapshot/fence"
)

func ExampleMissing() {
	// This stands in for a cluster that has never had the fence.
	cluster := httptest.NewServer(http.NotFoundHandler())
	missing, err := fence.Missing(context.Background(), &rest.Config{Host: cluster.URL})
	cluster.Close()
	if err != nil {
		log.Fatal(err)
	}
	for _, part := range missing {
		fmt.Println(part)
	}
	// Output:
	// CustomResourceDefinition/restores.kubepve.dev
	// ValidatingAdmissionPolicy/restore-fence.kubepve.dev
	// ValidatingAdmissionPolicyBinding/restore-fence.kubepve.dev
}
