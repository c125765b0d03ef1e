package addons

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/spec"
)

var (
	// reference matches ${NAME} and its escape $${NAME}.
	reference = regexp.MustCompile(`(\$?)\$\{([A-Za-z_]\w*)\}`)
	// credentialKey matches the keys whose value must not be a variable that was left undeclared.
	credentialKey = regexp.MustCompile(`(?i)(passw(or)?d|passphrase|secret|token|credentials?|psk|key|auth|authorization|username)$`)
)

// expander puts a file's variables into a chart's values, which it changes in place.
type expander struct {
	variables map[string]spec.Variable
	resolve   func(spec.Variable) (string, error)

	secrets  []Secret
	problems []error
}

// expand fills in the variables of values, and says which values got one.
func (r Release) expand(values map[string]any, resolve func(spec.Variable) (string, error)) ([]Secret, error) {
	e := &expander{variables: r.variables, resolve: resolve}
	e.value(values, nil, "", false)
	for i, problem := range e.problems {
		e.problems[i] = r.file.Problem(r.field+".values", "%v", problem)
	}
	return e.secrets, errors.Join(e.problems...)
}

// value takes the path of a value, which ends at the first list, and its own key.
func (e *expander) value(value any, path []string, key string, inList bool) any {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			below, name := path, key
			if !inList {
				below = append(slices.Clip(path), key)
			} else if variable, ok := value["name"].(string); ok && key == "value" {
				name = variable // of a container
			}
			value[key] = e.value(value[key], below, name, inList)
		}
	case []any:
		for i := range value {
			value[i] = e.value(value[i], path, key, true)
		}
	case string:
		return e.text(value, path, key)
	}
	return value
}

// text leaves alone what names no variable of the file: many programs expand their own.
func (e *expander) text(text string, path []string, key string) string {
	return reference.ReplaceAllStringFunc(text, func(written string) string {
		match := reference.FindStringSubmatch(written)
		escaped, name, credential := match[1] != "", match[2], written == text && credentialKey.MatchString(key)
		variable, declared := e.variables[name]
		switch {
		case escaped && (declared || credential):
			return written[1:]
		case declared:
			value, err := e.resolve(variable)
			if err != nil {
				e.problems = append(e.problems, fmt.Errorf("the variable %s: %w", name, err))
			}
			e.secrets = append(e.secrets, Secret{Path: path, Texts: []string{value}})
			return value
		case credential:
			e.problems = append(e.problems, fmt.Errorf("the credential in %s has ${%s}, which is not declared: add it under spec.variables, or write $${%[2]s} if that text is meant",
				strings.Join(path, "."), name))
		}
		return written
	})
}
