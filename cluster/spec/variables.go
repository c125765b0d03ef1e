package spec

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/internal/sops"
)

// Variable says where a value is that patches, manifests and charts' values use as ${NAME}.
type Variable struct {
	SecretSource `json:",inline"`
	// Take only this top-level key of the file, which is then YAML or JSON. Default: the whole
	// file, without the white space around it.
	Key string `json:"key,omitempty"`
}

// IsUnavailable reports whether an error means only that a secret is not on this
// machine: a variable is not set, or sops or its key is missing.
func IsUnavailable(err error) bool {
	_, unset := errors.AsType[unsetError](err)
	return unset || errors.Is(err, sops.ErrLocked)
}

type unsetError struct{ error }

func (e unsetError) Unwrap() error { return e.error }

// Resolve returns the value. That of an environment variable or a key keeps its white space.
func (v Variable) Resolve(l Lookup) (string, error) {
	switch {
	case v.File != "":
		return v.read(l)
	case v.Env == "":
		return v.SecretSource.Resolve(l)
	}
	switch value := l.getenv(v.Env); {
	case value == "":
		return "", unsetError{fmt.Errorf("the environment variable %s is not set; export it and try again", v.Env)}
	case !utf8.ValidString(value):
		return "", fmt.Errorf("the environment variable %s is not UTF-8 text", v.Env)
	default:
		return value, nil
	}
}

var errorLine = regexp.MustCompile(`line \d+`)

func (v Variable) read(l Lookup) (string, error) {
	data, err := l.Read(v.File)
	if errors.Is(err, fs.ErrNotExist) {
		return "", unsetError{err}
	} else if err != nil {
		return "", err
	}
	path, value := l.Path(v.File), strings.TrimSpace(string(data))
	if value == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	if v.Key == "" {
		return value, nil
	}
	// Decoding into text keeps 010 and 1.30 as they are written. The parser's error may quote a value.
	var values map[string]yaml.Node
	if err := yaml.Unmarshal(data, &values); err != nil {
		return "", fmt.Errorf("%s must be a YAML or JSON mapping that has each key once, as in %s: VALUE; see %s",
			path, v.Key, cmp.Or(errorLine.FindString(err.Error()), "its start"))
	}
	node, found := values[v.Key]
	if !found {
		return "", fmt.Errorf("%s has no key %s", path, v.Key)
	}
	if value = ""; node.Decode(&value) != nil || value == "" {
		return "", fmt.Errorf("the key %s of %s must hold text that is not empty", v.Key, path)
	}
	return value, nil
}

func checkVariables(c *checker, variables map[string]Variable) {
	c.keysMatch("spec.variables", sortedKeys(variables), envName)
	for _, name := range sortedKeys(variables) {
		field, v := child("spec.variables", name), variables[name]
		if v.IsZero() {
			c.fail(field, "names no value; set env or file")
		}
		c.secretRef(field, v.SecretSource)
		if v.Key != "" && v.File == "" {
			c.fail(field+".key", "is used only with file")
		}
	}
}
