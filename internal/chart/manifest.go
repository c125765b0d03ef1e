package chart

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// Parse reads a stream of YAML documents. An object without a namespace gets
// the given one, unless that is empty or its kind is known to have none.
func Parse(manifest, namespace string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	reader := kubeyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(manifest)))
	for n := 1; ; n++ {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		var found []*unstructured.Unstructured
		if err == nil {
			found, err = parseDocument(document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
		objects = append(objects, found...)
	}
	for _, object := range objects {
		if clusterScoped(object, objects) {
			object.SetNamespace("")
		} else if object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
	}
	return objects, nil
}

func parseDocument(document []byte) ([]*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	if err := kubeyaml.Unmarshal(document, &object.Object); err != nil || len(object.Object) == 0 {
		return nil, err
	}
	objects := []*unstructured.Unstructured{object}
	if object.IsList() {
		objects = nil
		err := object.EachListItem(func(item runtime.Object) error {
			objects = append(objects, item.(*unstructured.Unstructured))
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	for _, o := range objects {
		if o.GetAPIVersion() == "" || o.GetKind() == "" || o.GetName() == "" {
			return nil, errors.New("an object needs an apiVersion, a kind and a name")
		}
	}
	return objects, nil
}

var clusterScopedKinds = []string{
	"APIService", "CSIDriver", "ClusterIssuer", "ClusterRole", "ClusterRoleBinding", "ClusterSecretStore",
	"CustomResourceDefinition", "GatewayClass", "IngressClass", "MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding",
	"MutatingWebhookConfiguration", "Namespace", "PersistentVolume", "PriorityClass", "RuntimeClass", "StorageClass",
	"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration",
	"VolumeAttributesClass", "VolumeSnapshotClass",
}

func clusterScoped(object *unstructured.Unstructured, beside []*unstructured.Unstructured) bool {
	return slices.Contains(clusterScopedKinds, object.GetKind()) || slices.ContainsFunc(beside, func(crd *unstructured.Unstructured) bool {
		if crd.GetKind() != "CustomResourceDefinition" {
			return false
		}
		kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
		scope, _, _ := unstructured.NestedString(crd.Object, "spec", "scope")
		return kind == object.GetKind() && scope == "Cluster"
	})
}

// Format writes objects as a stream of YAML documents, with sorted keys.
func Format(objects []*unstructured.Unstructured) (string, error) {
	documents := make([]string, len(objects))
	for i, object := range objects {
		document, err := yaml.Marshal(object.Object)
		if err != nil {
			return "", fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
		documents[i] = string(document)
	}
	return strings.Join(documents, "---\n"), nil
}
