package krm

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

func toNodes(objects []*unstructured.Unstructured, file *config) []*yaml.RNode {
	var nodes []*yaml.RNode
	for _, object := range objects {
		if node, err := yaml.FromMap(object.Object); err != nil {
			file.fail("", "writing %s: %v", describe(object.GetKind(), object.GetNamespace(), object.GetName()), err)
		} else {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// merge adds generated objects to items. One that an earlier run left there is
// replaced where it stands, and stays in its file.
func merge(items, generated []*yaml.RNode, file *config) []*yaml.RNode {
	places := make(map[yaml.ResourceIdentifier]int, len(items))
	for i, item := range items {
		places[identify(item)] = i
	}
	for _, node := range generated {
		i, there := places[identify(node)]
		if !there {
			items = append(items, node)
		} else if err := copyPlace(items[i], node); err != nil {
			file.report.about(items[i]).fail("metadata.annotations", "%v", err)
		} else {
			items[i] = node
		}
	}
	return items
}

// callersDomains are those of the annotations by which a caller keeps track of an object.
var callersDomains = []string{"internal.config.kubernetes.io", "config.kubernetes.io", "config.k8s.io", "kustomize.config.k8s.io"}

func copyPlace(from, to *yaml.RNode) error {
	annotations, err := from.Pipe(yaml.Lookup(yaml.MetadataField, yaml.AnnotationsField))
	if err != nil || annotations.IsNilOrEmpty() {
		return err
	}
	return annotations.VisitFields(func(field *yaml.MapNode) error {
		key := yaml.GetValue(field.Key)
		if domain, _, _ := strings.Cut(key, "/"); !slices.Contains(callersDomains, domain) {
			return nil
		}
		return to.PipeE(yaml.LookupCreate(yaml.MappingNode, yaml.MetadataField, yaml.AnnotationsField), yaml.SetField(key, field.Value))
	})
}
