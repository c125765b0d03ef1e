// Package fielddiff compares machine configs, chart values and Kubernetes
// objects field by field, for a plan. It alone decides which values are secret.
package fielddiff

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Change is one field that differs. From and To are for people to read: each is
// empty where the field is absent, and [Hidden] where it may be a secret.
type Change struct {
	Path, From, To string
}

// Compare returns the leaves that differ between two decoded documents, in the
// order of their keys. A list of scalars is one leaf. The items of another
// list go by their names, so that adding one does not change all that follow.
func Compare(from, to map[string]any) []Change {
	return compare(position{}, &field{value: from}, &field{value: to})
}

// field is a value, and the step to it from its parent. An absent field is nil.
type field struct {
	step, name string
	value      any
	// nameKey is the key of a list item that step repeats.
	nameKey string
}

func compare(at position, from, to *field) (changes []Change) {
	before, after := from.children(at), to.children(at)
	if a, b := from.leaf(before), to.leaf(after); a != b {
		changes = append(changes, Change{at.path, at.show(a), at.show(b)})
	}
	if a, b := common(before, after), common(after, before); !slices.Equal(a, b) {
		changes = append(changes, Change{at.path, at.show(list(a)), at.show(list(b))})
	}
	old, current := byStep(before), byStep(after)
	all := maps.Clone(old)
	maps.Copy(all, current)
	for _, step := range slices.Sorted(maps.Keys(all)) {
		below := at.below(all[step])
		found := compare(below, old[step], current[step])
		if len(found) > 1 {
			// The path shows the name already.
			found = slices.DeleteFunc(found, func(c Change) bool { return c.Path == below.path+"."+all[step].nameKey })
		}
		changes = append(changes, found...)
	}
	return changes
}

func byStep(fields []*field) map[string]*field {
	steps := map[string]*field{}
	for _, f := range fields {
		steps[f.step] = f
	}
	return steps
}

// common returns the steps that others has too, in the order of fields.
func common(fields, others []*field) (names []string) {
	steps := byStep(others)
	for _, f := range fields {
		if steps[f.step] != nil {
			names = append(names, strings.Trim(f.step, "[]"))
		}
	}
	return names
}

// children returns nil for a leaf.
func (f *field) children(at position) []*field {
	if f == nil {
		return nil
	}
	switch value := f.value.(type) {
	case map[string]any:
		fields := []*field{}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			step := "." + key
			if strings.ContainsAny(key, "./[] ") {
				step = "[" + key + "]"
			}
			fields = append(fields, &field{step: step, name: key, value: value[key]})
		}
		return fields
	case []any:
		return items(at, value)
	}
	return nil
}

var variable = regexp.MustCompile(`^(\w+)=`)

func items(at position, values []any) []*field {
	var fields []*field
	named, nested := map[string]bool{}, false
	for _, value := range values {
		item := &field{value: value}
		switch value := value.(type) {
		case map[string]any:
			nested = true
			for _, key := range []string{"name", "mountPath", "path", "interface"} {
				if name, ok := value[key].(string); ok && item.name == "" {
					item.name, item.nameKey = name, key
				}
			}
		case []any:
			nested = true
		case string:
			if match := variable.FindStringSubmatch(value); match != nil && at.name == "environment" {
				item.name = match[1]
			}
		}
		item.step, named[item.name] = "["+item.name+"]", true
		fields = append(fields, item)
	}
	if len(named) == len(fields) && !named[""] {
		return fields
	}
	if !nested {
		return nil
	}
	for i, item := range fields {
		item.step, item.nameKey = fmt.Sprintf("[%d]", i), ""
	}
	return fields
}

// leaf returns a field's text, which is empty if it is absent or has children.
func (f *field) leaf(children []*field) string {
	if f == nil || children != nil {
		return ""
	}
	values, isList := f.value.([]any)
	if !isList {
		return scalar(f.value)
	}
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = scalar(value)
	}
	return list(texts)
}

func list(texts []string) string { return "[" + strings.Join(texts, ", ") + "]" }

// scalar quotes text that would read as something else, so that 1 and "1" differ.
func scalar(value any) string {
	text, isText := value.(string)
	if !isText {
		data, err := json.Marshal(value)
		if err != nil {
			return fmt.Sprint(value)
		}
		return string(data)
	}
	if !strings.Contains(text, "\n") && (text == "" || text[0] == '[' || strings.Contains(text, ", ") || json.Valid([]byte(text))) {
		return strconv.Quote(text)
	}
	return text
}
