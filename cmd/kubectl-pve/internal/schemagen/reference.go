package schemagen

import (
	"bytes"
	_ "embed" // for the page's prose
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/invopop/jsonschema"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

//go:embed reference.md.tmpl
var prose string

// reference returns the page that lists every field of every kind.
func reference(schemas []*jsonschema.Schema) ([]byte, error) {
	tables := map[string]string{}
	described := map[string]string{}
	for i, schema := range schemas {
		w := tableWriter{kind: kinds[i], definitions: schema.Definitions, described: described}
		tables[schema.Title] = w.write(schema)
	}
	t, err := template.New("reference").Delims("<<<", ">>>").Option("missingkey=error").Parse(prose)
	if err != nil {
		return nil, err
	}
	var page bytes.Buffer
	err = t.Execute(&page, map[string]any{
		"Tables": tables, "MaxDepth": yamlfile.MaxDepth, "MaxMarks": yamlfile.MaxMarks,
		"MaxBytes": yamlfile.FormatSize(yamlfile.MaxBytes), "MaxAliasBytes": yamlfile.FormatSize(yamlfile.MaxAliasBytes),
	})
	return page.Bytes(), err
}

// tableWriter writes a table for each mapping of one kind. A mapping that
// occurs in several places is described at the first, and linked from the others.
type tableWriter struct {
	kind        kind
	definitions jsonschema.Definitions
	described   map[string]string // the heading of each type, by its directory and name
	out         strings.Builder
}

// section is a mapping that is yet to be described.
type section struct {
	path   string
	schema *jsonschema.Schema
}

func (w *tableWriter) write(root *jsonschema.Schema) string {
	w.table(section{schema: root})
	return strings.TrimSpace(w.out.String())
}

func (w *tableWriter) heading(path string) string { return w.kind.name + ": " + path }

func (w *tableWriter) table(s section) {
	if s.path != "" {
		fmt.Fprintf(&w.out, "### %s\n\n%s\n\n", w.heading(s.path), markdown(s.schema.Description))
	}
	w.out.WriteString("| Field | Type | Default | Description |\n|---|---|---|---|\n")
	var below []section
	for name, property := range s.schema.Properties.FromOldest() {
		fallback := ""
		if slices.Contains(s.schema.Required, name) {
			fallback = "required"
		} else if property.Default != nil {
			fallback = fmt.Sprintf("`%v`", property.Default)
		}
		typeName := w.typeName(property, yamlfile.Child(s.path, name), &below)
		fmt.Fprintf(&w.out, "| `%s` | %s | %s | %s |\n", name, typeName, fallback, markdown(property.Description))
	}
	w.out.WriteString("\n")
	for _, next := range below {
		w.table(next)
	}
}

var plainTypes = map[string]string{"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false", "object": "mapping"}

// typeName names a property's type, and adds it to below if it is a mapping that has no table yet.
func (w *tableWriter) typeName(s *jsonschema.Schema, path string, below *[]section) string {
	name, isMapping := strings.CutPrefix(s.Ref, "#/$defs/")
	switch {
	case name == "SecretSource":
		return "[secret](#secrets)"
	case isMapping:
		key := w.kind.dir + "." + name
		if w.described[key] == "" {
			w.described[key] = w.heading(path)
			*below = append(*below, section{path, w.definitions[name]})
		}
		return fmt.Sprintf("[mapping](#%s)", anchor(w.described[key]))
	case s.Title != "":
		return s.Title
	case len(s.Enum) > 0:
		var choices []string
		for _, choice := range s.Enum {
			choices = append(choices, fmt.Sprintf("`%v`", choice))
		}
		return strings.Join(choices, ", ")
	case s.Items != nil:
		return "list of " + w.typeName(s.Items, path+"[]", below)
	case s.AdditionalProperties != nil:
		return "name to " + w.typeName(s.AdditionalProperties, path+".*", below)
	default:
		return plainTypes[s.Type]
	}
}

var (
	notInAnchor = regexp.MustCompile(`[^a-z0-9 -]`)
	escapes     = strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`)
)

// anchor returns the link target that GitHub gives a heading.
func anchor(heading string) string {
	return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

func markdown(text string) string { return escapes.Replace(text) }
