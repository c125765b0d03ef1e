package fence_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/storage"
)

func TestANewerFenceIsNotDowngraded(t *testing.T) {
	cluster := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("the cluster was sent %s %s", r.Method, r.URL)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
			"metadata": {"name": "restores.kubepve.dev", "annotations": {"kubepve.dev/format": "2"}}, "spec": {}}`)
	}))
	defer cluster.Close()
	config := &rest.Config{Host: cluster.URL}

	if _, err := fence.Missing(t.Context(), config); !errors.Is(err, storage.ErrNewerFormat) {
		t.Errorf("Missing: %v", err)
	}
	if err := fence.Install(t.Context(), config); !errors.Is(err, storage.ErrNewerFormat) {
		t.Errorf("Install: %v", err)
	}
}
