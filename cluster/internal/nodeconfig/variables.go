package nodeconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/lists"
)

// expander puts the file's variables into one patch or manifest. It changes
// parsed values, so that none can end its field or be read as anything but text.
type expander struct {
	variables map[string]spec.Variable
	lookup    spec.Lookup
	// decrypted is set for a SOPS file, whose passwords are as they stand, and must not be quoted.
	decrypted bool
	// escaping turns the work around: see [Escape].
	escaping bool

	// secrets are the texts that got a variable.
	secrets []string
	// undeclared lists the credentials that hold a variable which the file does not have.
	undeclared []string
	// unresolved is about the first variable that has no value.
	unresolved error
}

// Escape returns the patch that, in a file without variables, gives the values that patch has now.
func Escape(patch []byte) ([]byte, error) {
	e := expander{escaping: true}
	patch = e.documents(patch)
	return patch, e.unresolved
}

// err puts a fault of the file before one of the machine that reads it.
func (e *expander) err() error {
	if len(e.undeclared) > 0 {
		return errors.New(strings.Join(e.undeclared, "; "))
	}
	return e.unresolved
}

// documents returns text as it is, unless a value in it changes.
func (e *expander) documents(text []byte) []byte {
	if !bytes.Contains(text, []byte("$")) {
		return text
	}
	roots, changed := parse(text), false
	for _, root := range roots {
		changed = e.node(root, place{secret: valueOf(root, "kind") == "Secret"}) || changed
	}
	if !changed {
		return text
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, root := range roots {
		root.Style = 0 // Kubernetes takes what begins with a brace for JSON
		e.unresolved = cmp.Or(e.unresolved, encoder.Encode(root))
	}
	e.unresolved = cmp.Or(e.unresolved, encoder.Close())
	return out.Bytes()
}

// parse returns the documents that are not empty, or none for a text that its reader will refuse.
func parse(text []byte) (roots []*yaml.Node) {
	// JSON has escapes that YAML lacks, and Go writes none of them.
	if json.Valid(text) {
		var value any
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&value) // it is valid
		text, _ = json.Marshal(value)
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots
		} else if err != nil {
			return nil
		}
		roots = append(roots, lists.Filter(document.Content, func(root *yaml.Node) bool { return root.Tag != "!!null" })...)
	}
}

func valueOf(mapping *yaml.Node, key string) string {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1].Value
		}
	}
	return ""
}

func (e *expander) node(node *yaml.Node, at place) (changed bool) {
	switch node.Kind {
	case yaml.ScalarNode:
		var value string
		if at.isManifest() {
			value = string(e.documents([]byte(node.Value)))
		} else {
			value = e.text(node.Value, at)
		}
		if changed = value != node.Value; changed {
			node.Value, node.Tag, node.Style = value, "!!str", yaml.DoubleQuotedStyle
		}
	case yaml.SequenceNode:
		for _, item := range node.Content {
			changed = e.node(item, at) || changed
		}
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			changed = e.node(pair[1], at.below(node, pair[0].Value)) || changed
			changed = e.node(pair[0], place{}) || changed
		}
	default: // an alias follows its anchor
	}
	return changed
}

var (
	// reference matches ${NAME}, its escape $${NAME}, and a shell's ${NAME:-default}.
	reference = regexp.MustCompile(`(\$?)\$\{([A-Za-z_]\w*)([^\w}][^}\n]*)?\}`)
	// bareReference is a whole value in the form that envsubst takes too.
	bareReference = regexp.MustCompile(`^(?:\w+=)?\$([A-Z][A-Z0-9_]*)$`)
)

// text expands one value. Outside a credential, what names no variable of the file stays as it is.
func (e *expander) text(text string, at place) string {
	if bare := bareReference.FindStringSubmatch(text); bare != nil && !e.decrypted && at.isCredential(text, strings.Index(text, "$"), len(text)) {
		if _, declared := e.variables[bare[1]]; declared || strings.Contains(bare[1], "_") {
			e.refuse(at, "$%s, which is no variable: write ${%[2]s}, and declare it under spec.variables", bare[1])
		}
	}
	var out strings.Builder
	done, filled := 0, false
	for _, m := range reference.FindAllStringSubmatchIndex(text, -1) {
		written, name, escaped, plain := text[m[0]:m[1]], text[m[4]:m[5]], m[3] > m[2], m[6] < 0
		variable, declared := e.variables[name]
		credential := at.isCredential(text, m[0], m[1]) && (!e.decrypted || strings.TrimPrefix(written, "$$") == strings.TrimPrefix(text, "$$"))
		switch {
		case e.escaping && credential:
			written = "$" + written
		case escaped && (declared && plain || credential):
			written = written[1:]
		case declared && plain:
			var err error
			if written, err = variable.Resolve(e.lookup); err != nil && (e.unresolved == nil || !spec.IsUnavailable(err)) {
				e.unresolved = fmt.Errorf("the variable %s: %w", name, err)
			}
			filled = true
		case credential && plain:
			e.refuse(at, "${%s}, which is not declared: add it under spec.variables, or write $${%[2]s} if that text is meant", name)
		case credential:
			e.refuse(at, "${%s} with a default or another form of the shell's: write it plainly, and declare it under spec.variables", name)
		}
		out.WriteString(text[done:m[0]] + written)
		done = m[1]
	}
	if text = out.String() + text[done:]; filled && !strings.Contains(text, "\n") {
		e.secrets = append(e.secrets, text)
	}
	return text
}

func (e *expander) refuse(at place, format, name string) {
	e.undeclared = lists.AppendNew(e.undeclared, fmt.Sprintf("the credential in %s has "+format, strings.Join(at.keys, "."), name))
}
