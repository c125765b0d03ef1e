package krm

import (
	"slices"
	"strings"
)

// kustomize renames objects before a function runs, and the references to them
// only afterwards. Meanwhile these annotations say what an object was called.
const (
	annotationFormerNames = "internal.config.kubernetes.io/previousNames"
	annotationPrefixes    = "internal.config.kubernetes.io/prefixes"
	annotationSuffixes    = "internal.config.kubernetes.io/suffixes"
)

// names returns each name by which a reference may know the object.
func (m metadata) names() []string {
	names := append(strings.Split(m.Annotations[annotationFormerNames], ","), m.Name)
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// affixes tells apart the copies of one base that a build holds.
func (m metadata) affixes() string {
	return m.Annotations[annotationPrefixes] + "/" + m.Annotations[annotationSuffixes]
}

// index finds the object that a reference will name once kustomize has finished.
type index[T any] map[reference]T

// reference has no affixes when it may come from anywhere.
type reference struct{ kind, namespace, name, affixes string }

func (x index[T]) add(kind string, object metadata, value T) {
	for _, name := range object.names() {
		x[reference{kind, object.namespace(), name, object.affixes()}] = value
		anywhere := reference{kind, object.namespace(), name, ""}
		if _, taken := x[anywhere]; !taken || name == object.Name {
			x[anywhere] = value
		}
	}
}

// find prefers an object that was renamed together with the one that refers to it.
func (x index[T]) find(kind, name string, from metadata) (T, bool) {
	value, ok := x[reference{kind, from.namespace(), name, from.affixes()}]
	if !ok {
		value, ok = x[reference{kind, from.namespace(), name, ""}]
	}
	return value, ok
}
