package schemagen

import (
	"encoding/json"
	"fmt"
	"path"
	"reflect"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/yamlfile"
)

const module = "github.com/kubepve/kubepve"

func (k kind) schema() (*jsonschema.Schema, error) {
	reflector := jsonschema.Reflector{RequiredFromJSONSchemaTags: true, ExpandedStruct: true, Anonymous: true, Mapper: spelledAsText}
	if err := reflector.AddGoComments(module, k.dir, jsonschema.WithFullComment()); err != nil {
		return nil, err
	}
	for key, comment := range reflector.CommentMap {
		comment = strings.Join(strings.Fields(comment), " ")
		// A key is the package, the type and, for a field, its name.
		if names := strings.Split(path.Base(key), "."); len(names) == 2 || k.namedFields {
			comment = withoutName(comment, names[len(names)-1])
		}
		reflector.CommentMap[key] = comment
	}
	schema := reflector.Reflect(k.root)
	schema.Title = k.name
	schema.PatternProperties = map[string]*jsonschema.Schema{"^x-": {Description: "Ignored: a place for YAML anchors."}}
	return schema, addDefaults(schema, reflect.TypeOf(k.root), schema.Definitions)
}

// withoutName drops the Go name that a comment begins with, which someone who edits a file never sees.
func withoutName(comment, goName string) string {
	rest, named := strings.CutPrefix(comment, goName+" ")
	if !named {
		return comment
	}
	rest = strings.TrimPrefix(strings.TrimPrefix(rest, "is "), "are ")
	return strings.ToUpper(rest[:1]) + rest[1:]
}

// spelledAsText gives the schemas of types that are not written as their Go
// kind suggests. The title is the type's name in the reference.
func spelledAsText(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[spec.Size](), reflect.TypeFor[yamlfile.Size]():
		return &jsonschema.Schema{Title: "size", AnyOf: []*jsonschema.Schema{{Type: "string", Pattern: yamlfile.SizePattern}, {Const: json.Number("0")}}}
	case reflect.TypeFor[spec.Duration]():
		return &jsonschema.Schema{Title: "duration", Type: "string", Pattern: `^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$`}
	case reflect.TypeFor[spec.MaxAge]():
		return &jsonschema.Schema{Title: "duration", Type: "string", Pattern: `^([0-9]+(\.[0-9]+)?(ms|s|m|h|d|w))+$`, Not: &jsonschema.Schema{Pattern: `^[0-9.]+m$`}}
	case reflect.TypeFor[spec.Version]():
		return &jsonschema.Schema{Title: "version", Type: "string", Pattern: `^v?[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$`}
	case reflect.TypeFor[spec.Patch]():
		return &jsonschema.Schema{Title: "patch", AnyOf: ofTypes("object", "array", "string")}
	case reflect.TypeFor[map[string]string]():
		return &jsonschema.Schema{Type: "object", AdditionalProperties: &jsonschema.Schema{Title: "text", AnyOf: ofTypes("string", "number", "boolean")}}
	default:
		return nil
	}
}

func ofTypes(names ...string) []*jsonschema.Schema {
	var schemas []*jsonschema.Schema
	for _, name := range names {
		schemas = append(schemas, &jsonschema.Schema{Type: name})
	}
	return schemas
}

// addDefaults sets the defaults that the reflector leaves out, which are those
// of mapped types, and refuses a field that has no description.
func addDefaults(schema *jsonschema.Schema, t reflect.Type, definitions jsonschema.Definitions) error {
	for _, field := range yamlfile.Fields(t) {
		property := schema.Properties.Value(field.Name)
		if property == nil || property.Description == "" {
			return fmt.Errorf("the field %s of %s needs a comment", field.Name, t)
		}
		if field.Default != "" && property.Default == nil {
			property.Default = field.Default
		}
		inner := field.Type
		for inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Slice || inner.Kind() == reflect.Map {
			inner = inner.Elem()
		}
		if definition := definitions[inner.Name()]; definition != nil && inner.Kind() == reflect.Struct {
			if err := addDefaults(definition, inner, definitions); err != nil {
				return err
			}
		}
	}
	return nil
}
