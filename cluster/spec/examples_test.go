package spec_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/cluster/spec"
)

// exampleFiles returns the content of each file in examples, by its name.
func exampleFiles(t testing.TB) map[string][]byte {
	t.Helper()
	files := map[string][]byte{}
	for _, name := range []string{"minimal", "existing-cluster", "cloud-integration", "multi-site", "automatic-placement", "static-addresses"} {
		data, err := os.ReadFile(filepath.Join("..", "..", "examples", name+".yaml"))
		if err != nil {
			t.Fatal(err)
		}
		files[name] = data
	}
	return files
}

// resolveFile returns the resolved form of either kind as JSON, and its warnings.
func resolveFile(t *testing.T, data []byte) (*spec.File, string, []spec.Problem) {
	t.Helper()
	file, err := spec.Parse("file.yaml", data)
	if err != nil {
		t.Fatal(err)
	}
	var resolved interface{ Warnings() []spec.Problem }
	if file.Cluster != nil {
		resolved, err = file.Cluster.Resolve()
	} else {
		resolved, err = file.ProxmoxCSI.Resolve()
	}
	if err != nil {
		t.Fatalf("Parse accepted what Resolve refuses: %v", err)
	}
	return file, toJSON(t, resolved), resolved.Warnings()
}

func toJSON(t testing.TB, v any) string {
	t.Helper()
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	return string(data) + "\n"
}

func TestTheExamplesAreValidWithoutWarnings(t *testing.T) {
	for name, data := range exampleFiles(t) {
		t.Run(name, func(t *testing.T) {
			if _, _, warnings := resolveFile(t, data); len(warnings) > 0 {
				t.Error(warnings)
			}
		})
	}
}

func TestAMarshalledSpecReadsBackTheSame(t *testing.T) {
	for name, data := range exampleFiles(t) {
		t.Run(name, func(t *testing.T) {
			file, want, _ := resolveFile(t, data)
			var written any = file.Cluster
			if file.Cluster == nil {
				written = file.ProxmoxCSI
			}
			_, got, _ := resolveFile(t, []byte(toJSON(t, written)))
			if diff := cmp.Diff(want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
