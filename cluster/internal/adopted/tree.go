// Package adopted knows the nodes that something else has made: how their VMs are laid
// out, and which parts of their machine configs stay their own. It contacts nothing.
package adopted

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/talos"
)

// Tree is a machine config as plain YAML, which has room for what is newer than machinery.
type Tree struct {
	// Main is the document with machine and cluster, and Documents are the others.
	Main      *yaml.Node
	Documents []*yaml.Node
}

// Parse reads a config, without its comments and aliases.
func Parse(config talos.Config) (Tree, error) {
	var t Tree
	decoder := yaml.NewDecoder(bytes.NewReader(config.Bytes()))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && t.Main != nil:
			return t, nil
		case err != nil: // its text may quote a secret
			return t, fmt.Errorf("%w: it is not YAML with a main document", talos.ErrInvalidConfig)
		}
		if root := plain(document.Content[0]); Text(root, "kind") != "" {
			t.Documents = append(t.Documents, root)
		} else if root.Kind == yaml.MappingNode {
			t.Main = root
		}
	}
}

func plain(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return plain(node.Alias)
	}
	bare := &yaml.Node{Kind: node.Kind, Style: node.Style, Tag: node.Tag, Value: node.Value}
	for _, child := range node.Content {
		bare.Content = append(bare.Content, plain(child))
	}
	return bare
}

// Encode returns documents as one YAML text.
func Encode(documents ...*yaml.Node) ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	for _, document := range documents {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return text.Bytes(), err
}

// Kinds returns the documents that are of one of the kinds.
func (t Tree) Kinds(kinds ...string) []*yaml.Node {
	return slices.DeleteFunc(slices.Clone(t.Documents), func(d *yaml.Node) bool { return !slices.Contains(kinds, Text(d, "kind")) })
}

// At returns the value at a path with dots in the main document, or nil.
func (t Tree) At(path string) *yaml.Node { return Get(t.Main, strings.Split(path, ".")...) }

// Get returns the value below a node, or nil if Talos would take it to be absent.
func Get(node *yaml.Node, path ...string) *yaml.Node {
	switch {
	case node == nil || node.Tag == "!!null" || node.Kind == yaml.SequenceNode && len(node.Content) == 0:
		return nil
	case len(path) == 0:
		return node
	}
	if i := keyIndex(node, path[0]); i >= 0 {
		return Get(node.Content[i+1], path[1:]...)
	}
	return nil
}

// Text returns the scalar below a node, or "".
func Text(node *yaml.Node, path ...string) string {
	if found := Get(node, path...); found != nil {
		return found.Value
	}
	return ""
}

// Items returns those of the list below a node.
func Items(node *yaml.Node, path ...string) []*yaml.Node {
	if list := Get(node, path...); list != nil && list.Kind == yaml.SequenceNode {
		return list.Content
	}
	return nil
}

// Texts returns the scalars of the list below a node.
func Texts(node *yaml.Node, path ...string) (texts []string) {
	for _, item := range Items(node, path...) {
		texts = append(texts, item.Value)
	}
	return texts
}

// Keys returns those of a mapping, in its order.
func Keys(node *yaml.Node) (keys []string) {
	for i := 0; node != nil && node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		keys = append(keys, node.Content[i].Value)
	}
	return keys
}

func keyIndex(node *yaml.Node, key string) int { return 2 * slices.Index(Keys(node), key) }

// Set puts a value below a mapping. A nil value removes what is there.
func Set(node, value *yaml.Node, path ...string) {
	i := keyIndex(node, path[0])
	if i < 0 {
		if value == nil {
			return
		}
		i = len(node.Content)
		node.Style, node.Content = 0, append(node.Content, Scalar(path[0]), &yaml.Node{Kind: yaml.MappingNode})
	}
	switch {
	case len(path) > 1:
		Set(node.Content[i+1], value, path[1:]...)
	case value == nil:
		node.Content = slices.Delete(node.Content, i, i+2)
	default:
		node.Content[i+1] = value
	}
}

// Scalar returns text as YAML.
func Scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// Canonical returns a text that is the same for values that Talos reads alike, and "" for one that says nothing.
func Canonical(node *yaml.Node) string {
	if node = Get(node); node == nil {
		return ""
	}
	var parts []string
	switch node.Kind {
	case yaml.MappingNode:
		for _, key := range slices.Sorted(slices.Values(Keys(node))) {
			if value := Canonical(Get(node, key)); value != "" {
				parts = append(parts, fmt.Sprintf("%q:%s", key, value))
			}
		}
	case yaml.SequenceNode:
		for _, item := range node.Content {
			parts = append(parts, Canonical(item))
		}
	default:
		return fmt.Sprintf("%q", node.Value)
	}
	if len(parts) == 0 {
		return ""
	}
	return "(" + strings.Join(parts, ",") + ")"
}
