package delivery

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/change"
)

// diff returns the leaves that differ, with what may be a secret hidden.
func diff(prefix string, from, to map[string]any) []change.Field {
	before, after := map[string]string{}, map[string]string{}
	for key, value := range from {
		flatten(before, key, value)
	}
	for key, value := range to {
		flatten(after, key, value)
	}
	var fields []change.Field
	for _, path := range slices.Sorted(maps.Keys(merged(before, after))) {
		if before[path] == after[path] {
			continue
		}
		field := change.Field{Path: prefix + path, From: shorten(before[path]), To: shorten(after[path])}
		if sensitive(path) {
			field = hide(field)
		}
		fields = append(fields, field)
	}
	return fields
}

// diffObjects leaves out what the server keeps for itself.
func diffObjects(live, next *unstructured.Unstructured) []change.Field {
	settings := func(object *unstructured.Unstructured) map[string]any {
		fields := maps.Clone(object.Object)
		delete(fields, "status")
		annotations := object.GetAnnotations()
		// The server counts a DaemonSet's templates here.
		delete(annotations, "deprecated.daemonset.template.generation")
		delete(annotations, "deployment.kubernetes.io/revision")
		delete(annotations, "kubectl.kubernetes.io/last-applied-configuration")
		fields["metadata"] = map[string]any{"labels": loosen(object.GetLabels()), "annotations": loosen(annotations)}
		return fields
	}
	fields := diff(describe(live)+": ", settings(live), settings(next))
	if live.GetKind() == "Secret" {
		for i := range fields {
			fields[i] = hide(fields[i])
		}
	}
	return fields
}

func loosen(m map[string]string) map[string]any {
	loose := map[string]any{}
	for key, value := range m {
		loose[key] = value
	}
	return loose
}

// flatten writes each leaf of value as JSON, so that 1 and "1" differ. A list
// of scalars is one leaf.
func flatten(leaves map[string]string, path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, below := range value {
			flatten(leaves, path+"."+key, below)
		}
		return
	case []any:
		if slices.ContainsFunc(value, func(element any) bool { _, isMap := element.(map[string]any); return isMap }) {
			for i, element := range value {
				flatten(leaves, fmt.Sprintf("%s[%d]", path, i), element)
			}
			return
		}
	}
	text, _ := json.Marshal(value) // it came from JSON
	leaves[path] = string(text)
}

var plainWord = regexp.MustCompile(`^"[A-Za-z/][^"\\ ]*"$`)

func shorten(leaf string) string {
	if plainWord.MatchString(leaf) && leaf != `"true"` && leaf != `"false"` && leaf != `"null"` {
		leaf = leaf[1 : len(leaf)-1]
	}
	if runes := []rune(leaf); len(runes) > 120 {
		return string(runes[:120]) + "…"
	}
	return leaf
}

var (
	secretName = regexp.MustCompile(`(?i)secret|passw|passphrase|token|credential|private|key$|keys\b|psk|env(s|vars)?\[\d+\]\.value$|(args|command)$`)
	// These only name a secret, or select by a label's key.
	mereReference = regexp.MustCompile(`(?i)(name|namespace|existing\w*|(tolerations|expressions|items)\[\d+\]\.key)$`)
)

func sensitive(path string) bool {
	return secretName.MatchString(path) && !mereReference.MatchString(path)
}

func hide(field change.Field) change.Field {
	if field.From != "" {
		field.From = change.Hidden
	}
	if field.To != "" {
		field.To = change.Hidden
	}
	return field
}
