package talos

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// field is one leaf of a machine config. A list of scalars is one leaf.
type field struct {
	path string
	// value is never empty: an empty string is written as "".
	value  string
	secret bool
}

// Machinery's own redaction covers the fields that it knows to be keys. It
// leaves what users put in files, manifests, variables and flags, so secrets
// are told by the look of their name and value, and doubt hides.
var (
	secretName = regexp.MustCompile(`(?i)(key|token|secret|password|passwd|passphrase|credentials?|auth|authorization)$|` +
		`^(env|environment|variables|contents?|extraManifestHeaders|credentialProviderConfig|webhook|pods|args)$`)
	secretValue = regexp.MustCompile(`(?i)(key|token|secret|password|passwd|passphrase|signature|sig)=|://[^/\s]*@|://\S*\?\S*=|PRIVATE KEY`)
	// A taint's key is no secret.
	taintPath = regexp.MustCompile(`registerWithTaints\[\d+\]$`)
)

const longestShown = 200

func (f field) display() string {
	switch {
	case f.value == "":
		return ""
	// The ID finds the cluster at the discovery service.
	case f.secret || f.path == "cluster.id" || secretValue.MatchString(f.value):
		return "(hidden)"
	case strings.HasSuffix(f.path, ".crt"):
		return "(a certificate)"
	case strings.Contains(f.value, "\n") || len(f.value) > longestShown && f.value[0] != '[':
		return fmt.Sprintf("(%d bytes)", len(f.value))
	}
	return f.value
}

// flatten lists the leaves of every document. It works on plain YAML, so that
// it can also read a config with fields newer than machinery.
func flatten(data []byte) ([]field, error) {
	roots, err := splitDocuments(data)
	if err != nil {
		return nil, err
	}
	var fields []field
	for _, root := range roots {
		var document map[string]any
		if err := root.Decode(&document); err != nil {
			return nil, err
		}
		path := ""
		if kind, ok := document["kind"].(string); ok {
			path = kind
			if name, ok := document["name"]; ok {
				path += fmt.Sprintf("[%v]", name)
			}
			delete(document, "kind")
			delete(document, "name")
			// A document counts even when it says nothing more.
			fields = append(fields, field{path: path, value: fmt.Sprint(document["apiVersion"])})
			delete(document, "apiVersion")
		}
		fields = appendLeaves(fields, path, document, false)
	}
	return fields, nil
}

func appendLeaves(fields []field, path string, value any, secret bool) []field {
	switch value := value.(type) {
	case nil:
		return fields
	case map[any]any:
		named := map[string]any{}
		for key, child := range value {
			named[fmt.Sprint(key)] = child
		}
		return appendLeaves(fields, path, named, secret)
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			hide := secret || secretName.MatchString(key) && !taintPath.MatchString(path)
			fields = appendLeaves(fields, childPath(path, key), value[key], hide)
		}
		return fields
	case []any:
		return appendList(fields, path, value, secret)
	default:
		return append(fields, field{path, scalar(value), secret})
	}
}

func appendList(fields []field, path string, items []any, secret bool) []field {
	if len(items) == 0 {
		return fields
	}
	if names, ok := itemNames(path, items); ok {
		for i, item := range items {
			// The path shows the name already.
			if entry, ok := item.(map[string]any); ok && len(entry) > 1 {
				delete(entry, nameKey(entry))
			}
			fields = appendLeaves(fields, path+"["+names[i]+"]", item, secret)
		}
		if !orderless.MatchString(path) {
			fields = append(fields, field{path: path, value: "[" + strings.Join(names, ", ") + "]"})
		}
		return fields
	}
	if !slices.ContainsFunc(items, isCollection) {
		scalars := make([]string, len(items))
		for i, item := range items {
			scalars[i] = scalar(item)
		}
		return append(fields, field{path, "[" + strings.Join(scalars, ", ") + "]", secret})
	}
	for i, item := range items {
		fields = appendLeaves(fields, fmt.Sprintf("%s[%d]", path, i), item, secret)
	}
	return fields
}

var (
	variable = regexp.MustCompile(`^(\w+)=`)
	// orderless matches the named lists whose order means nothing to Talos.
	orderless = regexp.MustCompile(`\.(environment|configFiles|inlineManifests)$`)
)

// itemNames names a list's items, if each has a name of its own. Then adding
// one does not show as a change to all that follow it.
func itemNames(path string, items []any) ([]string, bool) {
	names := make([]string, len(items))
	for i, item := range items {
		switch item := item.(type) {
		case map[string]any:
			if key := nameKey(item); key != "" {
				names[i] = item[key].(string)
			}
		case string:
			if match := variable.FindStringSubmatch(item); match != nil && strings.HasSuffix(path, ".environment") {
				names[i] = match[1]
			}
		}
		if names[i] == "" || slices.Contains(names[:i], names[i]) {
			return nil, false
		}
	}
	return names, true
}

// nameKey returns the key whose value names a list's item, if it has one.
func nameKey(item map[string]any) string {
	for _, key := range []string{"name", "mountPath", "path", "interface"} {
		if _, ok := item[key].(string); ok {
			return key
		}
	}
	return ""
}

func isCollection(value any) bool {
	switch value.(type) {
	case map[string]any, map[any]any, []any:
		return true
	}
	return false
}

func scalar(value any) string {
	text := fmt.Sprint(value)
	if text == "" || strings.Contains(text, ", ") && !strings.Contains(text, "\n") {
		return strconv.Quote(text)
	}
	return text
}

func childPath(path, key string) string {
	switch {
	case strings.ContainsAny(key, "./[] "):
		return path + "[" + key + "]"
	case path == "":
		return key
	}
	return path + "." + key
}
