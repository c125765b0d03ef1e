package spec

// The jsonschema tags of the types are the one statement of their defaults,
// choices and required fields. This file applies them, and the published
// schema and reference are generated from them.

import (
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"reflect"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

// clone returns a deep copy. Unexported fields, which never change, are shared.
func clone[T any](value T) T {
	unshare(reflect.ValueOf(&value).Elem())
	return value
}

func unshare(v reflect.Value) {
	copyOf := func(original reflect.Value) reflect.Value {
		c := reflect.New(original.Type()).Elem()
		c.Set(original)
		unshare(c)
		return c
	}
	if v.IsZero() {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(copyOf(v.Elem()).Addr())
	case reflect.Interface:
		v.Set(copyOf(v.Elem()))
	case reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			unshare(v.Index(i))
		}
	case reflect.Map:
		m := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, value := range v.Seq2() {
			m.SetMapIndex(key, copyOf(value))
		}
		v.Set(m)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				unshare(value)
			}
		}
	}
}

// fillDefaults gives each empty field within the pointers' values the default in its tag.
func fillDefaults(pointers ...any) {
	for _, p := range pointers {
		fill(reflect.ValueOf(p))
	}
}

func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		fill(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			fill(v.Index(i))
		}
	case reflect.Struct:
		for _, f := range yamlfile.Fields(v.Type()) {
			value := v.FieldByIndex(f.Index)
			if f.Default != "" && value.IsZero() {
				setDefault(value, f.Default)
			}
			fill(value)
		}
	}
}

func setDefault(v reflect.Value, text string) {
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	var err error
	if target, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		err = target.UnmarshalText([]byte(text))
	} else if v.Kind() == reflect.String {
		v.SetString(text)
	} else {
		err = json.Unmarshal([]byte(text), v.Addr().Interface())
	}
	if err != nil {
		panic(fmt.Sprintf("spec: the default %q is no %s: %v", text, v.Type(), err))
	}
}

// everyField checks what holds for all fields within v: the rules of their
// tags, that no number is negative, and that references name one source.
func (c *checker) everyField(path string, v reflect.Value) {
	switch {
	case v.Kind() == reflect.Pointer && !v.IsNil():
		c.everyField(path, v.Elem())
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			c.everyField(item(path, i), v.Index(i))
		}
	case v.Kind() == reflect.Map:
		for key, value := range v.Seq2() {
			c.everyField(child(path, key.String()), value)
		}
	case v.Kind() == reflect.Struct:
		c.structFields(path, v)
	case v.CanInt() && v.Int() < 0, v.CanFloat() && v.Float() < 0:
		c.fail(path, "must not be negative")
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		c.fail(path, "must be a finite number")
	}
}

func (c *checker) structFields(path string, v reflect.Value) {
	switch value := v.Interface().(type) {
	case SecretSource:
		c.secretRef(path, value)
	case Patch:
		c.patch(path, value)
	}
	for _, f := range yamlfile.Fields(v.Type()) {
		field, value := child(path, f.Name), v.FieldByIndex(f.Index)
		switch {
		case f.Required && isMissing(value):
			c.fail(field, "is required")
		case value.IsZero() && f.Default != "" && f.Default != "0" && value.Kind() != reflect.Pointer:
			c.notWrittenEmpty(field, f.Default)
		case value.Kind() == reflect.String && !value.IsZero():
			if err := f.CheckEnum(value.String()); err != nil {
				c.fail(field, "%v", err)
			}
		}
		c.everyField(field, value)
	}
}

// isMissing is false for numbers, of which zero is a value, and for structs,
// whose own required fields say more.
func isMissing(v reflect.Value) bool {
	switch value := v.Interface().(type) {
	case SecretSource:
		return value.IsZero()
	case Size:
		return value == 0
	}
	return (v.Kind() == reflect.String || v.Kind() == reflect.Slice) && v.Len() == 0
}

// notWrittenEmpty is for an empty field that is about to get a default, which
// is not what the author of "cpu: 0" asked for.
func (c *checker) notWrittenEmpty(field, fallback string) {
	if c.asWritten && c.source.Has(field) {
		c.fail(field, "must not be zero or empty; leave it out for the default, %s", fallback)
	}
}
