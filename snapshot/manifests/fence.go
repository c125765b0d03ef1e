package manifests

import (
	_ "embed"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

//go:embed fence.yaml
var fenceYAML string

// The names in fence.yaml that roles refer to.
const (
	journalType = "restores.kubepve.dev"
	fencePolicy = "restore-fence.kubepve.dev"
)

// Fence returns, in the order to apply them, the resource type of the restore
// journal, the admission policy that keeps new pods off a claim while it is
// restored, and that policy's binding. The policy needs Kubernetes 1.30.
func Fence() []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	for document := range strings.SplitSeq(fenceYAML, "\n---") {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(document), &object.Object); err != nil {
			panic("manifests: the embedded fence.yaml is broken: " + err.Error())
		}
		objects = append(objects, object)
	}
	return objects
}
