package yamlfile

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/kubepve/kubepve/internal/words"
)

// Field is a field of a struct as a file names it, with the rules in its
// jsonschema tag, so that the decoder and the published schema cannot disagree.
type Field struct {
	Name     string
	Index    []int // for reflect.Value.FieldByIndex
	Type     reflect.Type
	Required bool
	Default  string
	Enum     []string
}

var fieldCache sync.Map // reflect.Type to []Field

// Fields returns the fields of a struct type by their json tags, with those of
// embedded structs in place. The caller must not change the result.
func Fields(t reflect.Type) []Field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.([]Field)
	}
	var fields []Field
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case name == "-":
		case name == "" && f.Anonymous && f.Type.Kind() == reflect.Struct:
			for _, inner := range Fields(f.Type) {
				inner.Index = slices.Concat(f.Index, inner.Index)
				fields = append(fields, inner)
			}
		case name != "" && f.IsExported():
			fields = append(fields, newField(name, f))
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

func newField(name string, f reflect.StructField) Field {
	field := Field{Name: name, Index: f.Index, Type: f.Type}
	for rule := range strings.SplitSeq(f.Tag.Get("jsonschema"), ",") {
		switch key, value, _ := strings.Cut(rule, "="); key {
		case "required":
			field.Required = true
		case "default":
			field.Default = value
		case "enum":
			field.Enum = append(field.Enum, value)
		}
	}
	return field
}

// CheckEnum returns an error if the field has a fixed set of values and this is none of them.
func (f Field) CheckEnum(value string) error {
	if len(f.Enum) == 0 || slices.Contains(f.Enum, value) {
		return nil
	}
	if near := words.Suggest(value, f.Enum); near != "" {
		return fmt.Errorf("unknown value %q; did you mean %s?", value, near)
	}
	return fmt.Errorf("unknown value %q; want %s", value, words.List(f.Enum, "or"))
}

func fieldNames(t reflect.Type) []string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	var names []string
	for _, f := range Fields(t) {
		names = append(names, f.Name)
	}
	return names
}

// Child returns the path of a field or map key below path.
func Child(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

// Item returns the path of the list item i below path.
func Item(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }
