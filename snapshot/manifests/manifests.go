// Package manifests builds what snapshots, backups and restores need in a cluster or
// on a Proxmox host: the restore fence, least-privilege roles and schedules.
//
// Use it to put them under GitOps. It calls nothing, and the same input always
// gives the same objects. To install the fence directly, use package fence.
package manifests

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
)

const defaultNamespace = "kube-system"

func objectMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace,
		Name:      name,
		Labels:    map[string]string{"app.kubernetes.io/part-of": "kubepve"},
	}
}

// untyped converts pointers to API structs, and leaves out the empty fields
// that Go's zero values would add to a manifest.
func untyped(objects ...any) ([]*unstructured.Unstructured, error) {
	var converted []*unstructured.Unstructured
	for _, object := range objects {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return nil, fmt.Errorf("converting %T: %w", object, err)
		}
		delete(fields, "status")
		dropEmpty(fields)
		converted = append(converted, &unstructured.Unstructured{Object: fields})
	}
	return converted, nil
}

func dropEmpty(fields map[string]any) {
	for key, value := range fields {
		nested, isMap := value.(map[string]any)
		dropEmpty(nested)
		if value == nil || isMap && len(nested) == 0 {
			delete(fields, key)
		}
	}
}

func checkName(what, name string) error {
	if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 {
		return fmt.Errorf("%s %q is not a valid name: %s", what, name, strings.Join(problems, "; "))
	}
	return nil
}

func checkNamespace(name string) error {
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return fmt.Errorf("the namespace %q is not a valid name: %s", name, strings.Join(problems, "; "))
	}
	return nil
}
