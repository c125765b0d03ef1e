package yamlfile

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/internal/words"
)

// Decode fills v, a pointer, from the document, and returns an *Error with
// every problem. What has no problem is filled even then.
//
// Struct fields are named by their json tags, and "required" and "enum" in
// their jsonschema tags are enforced. Types may implement
// encoding.TextUnmarshaler or json.Unmarshaler. Top-level keys that begin with
// "x-" are ignored, so that a file has a place for its anchors.
func (d *Document) Decode(v any) error { return (&decoder{doc: d}).run(v) }

// DecodeRewritten is Decode for a document that kustomize has parsed and written
// again, so that the author's spelling of numbers and dates is lost. It also
// refuses a number in place of text, and warns of other values that may have changed.
func (d *Document) DecodeRewritten(v any) (warnings []Problem, err error) {
	dec := decoder{doc: d, rewritten: true}
	err = dec.run(v)
	return dec.warnings, err
}

type decoder struct {
	doc                *Document
	rewritten          bool
	problems, warnings []Problem
}

func (d *decoder) run(v any) error {
	d.doc.rejected, d.problems = nil, slices.Clone(d.doc.problems)
	d.decode(place{line: d.doc.root.line}, d.doc.root, reflect.ValueOf(v).Elem())
	return Join(d.problems...)
}

// place is where a value stands in the file.
type place struct {
	path string
	line int
	// outer is the struct that holds the value, for noticing a key that is indented too far.
	outer reflect.Type
}

func (d *decoder) report(at place, format string, args ...any) {
	d.doc.rejected = append(d.doc.rejected, at.path)
	d.problems = append(d.problems, Problem{File: d.doc.file, Line: at.line, Field: at.path, Message: fmt.Sprintf(format, args...)})
}

func (d *decoder) full() bool { return len(d.problems) >= maxProblems }

func (d *decoder) decode(at place, n *node, v reflect.Value) {
	if d.full() {
		return
	}
	if n.kind == invalid {
		d.doc.rejected = append(d.doc.rejected, at.path)
		return
	}
	switch target := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		d.decodeText(at, n, target, v.Kind() == reflect.String)
		return
	case json.Unmarshaler:
		d.decodeJSON(at, n, target)
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		if n.kind == null && v.Type().Elem().Kind() == reflect.Struct {
			d.report(at, "has no value; write {} for its defaults, or remove it")
			return
		}
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(at, n, v.Elem())
	case reflect.Interface:
		if value := d.untyped(at, n); value != nil {
			v.Set(reflect.ValueOf(value))
		}
	case reflect.Struct:
		d.decodeStruct(at, n, v)
	case reflect.Map:
		d.decodeMap(at, n, v)
	case reflect.Slice:
		d.decodeSlice(at, n, v)
	default:
		if err := setScalar(n, v); err != nil {
			d.report(at, "%v", err)
		} else if v.Kind() == reflect.String {
			d.checkRewritten(at, n, true)
		}
	}
}

// checkRewritten reports a scalar whose spelling kustomize may have changed.
func (d *decoder) checkRewritten(at place, n *node, wantText bool) {
	if !d.rewritten {
		return
	}
	warn := func(format string) {
		d.warnings = append(d.warnings, Problem{File: d.doc.file, Line: at.line, Field: at.path, Message: fmt.Sprintf(format, n.text)})
	}
	switch _, isNumber := n.number(); {
	case isNumber && wantText:
		d.report(at, "want text, got a bare number, whose spelling kustomize does not keep (1.30 becomes 1.3, and 010 becomes 8); put it in quotes")
	case n.tag == "!!float":
		warn("this arrives as the number %s, since kustomize drops final zeros; if it is text, such as a version, put it in quotes")
	case midnight.MatchString(n.text):
		warn("this arrives as %s, which is what kustomize makes of a bare date; if it is one, put it in quotes")
	}
}

func (d *decoder) decodeText(at place, n *node, target encoding.TextUnmarshaler, isString bool) {
	if err := wantScalar(n, "a single value"); err != nil {
		d.report(at, "%v", err)
		return
	}
	err := target.UnmarshalText([]byte(n.text))
	number, misread := n.misreadAs()
	switch {
	case misread && isString && err != nil:
		d.report(at, "YAML reads a bare %s as the number %s, and %v", n.text, number, err)
	case misread && isString:
		d.report(at, "%v", misreadError(n, number))
	case err != nil:
		d.report(at, "%v", err)
	}
}

func (d *decoder) decodeJSON(at place, n *node, target json.Unmarshaler) {
	before := len(d.problems)
	data, err := json.Marshal(d.untyped(at, n))
	if len(d.problems) > before {
		return
	}
	if err == nil {
		err = target.UnmarshalJSON(data)
	}
	if err != nil {
		d.report(at, "%v", err)
	}
}

// noValue is for a list or mapping whose entries were commented out or are not
// indented. Read as empty, a selector would match everything.
const noValue = "has no value; write %s, or remove it"

func (d *decoder) decodeSlice(at place, n *node, v reflect.Value) {
	if n.kind == null {
		d.report(at, noValue, "[]")
		return
	}
	if n.kind != sequence {
		d.report(at, "want a list, got %s; put it in [ ], or begin each item with -", n.describe())
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.items), len(n.items)))
	for i, item := range n.items {
		itemAt := place{path: Item(at.path, i), line: item.line, outer: at.outer}
		if item.kind == null && !d.full() {
			d.report(itemAt, "the list item is empty; remove it")
			continue
		}
		d.decode(itemAt, item, v.Index(i))
	}
}

func (d *decoder) decodeMap(at place, n *node, v reflect.Value) {
	if n.kind == null {
		d.report(at, noValue, "{}")
		return
	}
	if n.kind != mapping {
		d.report(at, "want a mapping of names to values, got %s", n.describe())
		return
	}
	v.Set(reflect.MakeMapWithSize(v.Type(), len(n.entries)))
	for _, e := range n.entries {
		value := reflect.New(v.Type().Elem()).Elem()
		d.decode(place{path: Child(at.path, e.key), line: e.line}, e.value, value)
		v.SetMapIndex(reflect.ValueOf(e.key).Convert(v.Type().Key()), value)
	}
}

func (d *decoder) decodeStruct(at place, n *node, v reflect.Value) {
	if n.kind == null {
		d.report(at, noValue, "{}")
		return
	}
	if n.kind != mapping {
		d.report(at, "want a mapping with fields such as %s, got %s", firstFields(v.Type()), n.describe())
		return
	}
	fields := Fields(v.Type())
	given := make(map[string]bool, len(n.entries))
	for _, e := range n.entries {
		if d.full() {
			return
		}
		fieldAt := place{path: Child(at.path, e.key), line: e.line, outer: v.Type()}
		i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == e.key })
		if i < 0 {
			if at.path != "" || !strings.HasPrefix(e.key, "x-") {
				given[d.unknownField(at, e, v.Type())] = true
			}
			continue
		}
		given[e.key] = true
		before := len(d.problems)
		d.decode(fieldAt, e.value, v.FieldByIndex(fields[i].Index))
		if len(d.problems) == before && e.value.kind == scalar {
			if err := fields[i].CheckEnum(e.value.text); err != nil {
				d.report(fieldAt, "%v", err)
			}
		}
	}
	for _, f := range fields {
		if f.Required && !given[f.Name] {
			d.report(place{path: Child(at.path, f.Name), line: at.line}, "is required")
		}
	}
}

func firstFields(t reflect.Type) string {
	names := fieldNames(t)
	return words.List(names[:min(len(names), 3)], "or")
}

// unknownField reports a key that the struct t lacks, and returns the field
// that was probably meant, so that it is not also reported as missing.
func (d *decoder) unknownField(at place, e entry, t reflect.Type) (meant string) {
	keyAt := place{path: Child(at.path, e.key), line: e.line}
	names := fieldNames(t)
	beforeColon, _, hasColon := strings.Cut(e.key, ":")
	inner := slices.IndexFunc(Fields(t), func(f Field) bool { return slices.Contains(fieldNames(f.Type), e.key) })
	switch near := words.Suggest(e.key, names); {
	case hasColon && slices.Contains(names, beforeColon):
		meant = beforeColon
		d.report(place{path: Child(at.path, meant), line: e.line}, "put a space after the colon")
	case mayBeSecret(e.key):
		d.report(place{path: at.path, line: e.line}, "unknown field; the fields here are %s", words.List(names, "and"))
	case at.outer != nil && slices.Contains(fieldNames(at.outer), e.key) && near == "":
		d.report(keyAt, "unknown field here; it belongs one level up, so check its indentation")
	case near != "":
		meant = near
		d.report(keyAt, "unknown field; did you mean %s?", near)
	case inner >= 0:
		meant = Fields(t)[inner].Name
		d.report(keyAt, "unknown field here; did you mean %s.%s?", meant, e.key)
	default:
		d.report(keyAt, "unknown field; the fields here are %s", words.List(names, "and"))
	}
	if meant != "" {
		d.doc.rejected = append(d.doc.rejected, Child(at.path, meant))
	}
	return meant
}

// mayBeSecret reports whether a key looks less like a name than like a token
// that was pasted into the wrong place, which messages must not repeat.
func mayBeSecret(key string) bool { return len(key) > 32 || strings.Contains(key, "=") }

func quoteKey(key string) string {
	if strings.Contains(key, "=") {
		return "(not shown)"
	}
	return fmt.Sprintf("%.80q", key)
}
