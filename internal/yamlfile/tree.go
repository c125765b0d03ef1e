package yamlfile

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"
)

const tooDeep = "lists and mappings nest deeper than the limit of %d"

type kind int

const (
	null kind = iota
	scalar
	sequence
	mapping
	invalid // already reported, so whatever is decoded from it stays silent
)

// node is a YAML value with aliases and merge keys resolved. An anchored node
// is shared by its aliases.
type node struct {
	kind    kind
	line    int
	text    string
	tag     string // what YAML makes of a scalar, such as !!float
	plain   bool   // a scalar with neither quotes nor a tag
	items   []*node
	entries []entry

	weight int // roughly its bytes when fully expanded
	height int
}

type entry struct {
	key   string
	line  int
	value *node
}

func (n *node) textOf(key string) string {
	for _, e := range n.entries {
		if e.key == key {
			return e.value.text
		}
	}
	return ""
}

// describe names a node's type without its content, which may be a misplaced secret.
func (n *node) describe() string {
	switch {
	case n.kind == null:
		return "nothing"
	case n.kind == sequence:
		return "a list"
	case n.kind == mapping:
		return "a mapping"
	case n.tag == "!!int" || n.tag == "!!float":
		return "a number"
	case n.tag == "!!bool":
		return n.text
	default:
		return "text"
	}
}

// nodeWeight is what a node counts towards MaxAliasBytes beside its text.
const nodeWeight = 16

var standardTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!map", "!!seq", "!!merge"}

// treeBuilder resolves the documents of one file within one set of limits.
type treeBuilder struct {
	file     string
	anchors  map[*yaml.Node]*node // only those that are complete
	expanded int
	problems []Problem // of the document at hand; they do not prevent decoding it
}

func (b *treeBuilder) report(line int, format string, args ...any) {
	if len(b.problems) < maxProblems {
		b.problems = append(b.problems, Problem{File: b.file, Line: line, Message: fmt.Sprintf(format, args...)})
	}
}

func (b *treeBuilder) build(y *yaml.Node, depth int) (*node, error) {
	if y.Kind == yaml.AliasNode {
		return b.alias(y, depth)
	}
	if depth > MaxDepth {
		return nil, problemAt(b.file, y.Line, tooDeep, MaxDepth)
	}
	children := make([]*node, len(y.Content))
	n := &node{line: y.Line, text: y.Value, tag: y.ShortTag(), plain: y.Style == 0, weight: nodeWeight + len(y.Value)}
	for i, content := range y.Content {
		child, err := b.build(content, depth+1)
		if err != nil {
			return nil, err
		}
		children[i] = child
		n.weight += child.weight
		n.height = max(n.height, child.height+1)
	}
	switch {
	case !slices.Contains(standardTags, n.tag):
		b.report(y.Line, "YAML takes text that begins with ! for a tag; put it in quotes")
		n.kind = invalid
	case y.Kind == yaml.SequenceNode:
		n.kind, n.items = sequence, children
	case y.Kind == yaml.MappingNode:
		n.kind, n.entries = mapping, b.entries(children)
	case n.tag == "!!null":
		n.text = ""
	default:
		n.kind = scalar
	}
	if y.Anchor != "" {
		b.anchors[y] = n
	}
	return n, nil
}

func (b *treeBuilder) alias(y *yaml.Node, depth int) (*node, error) {
	target := b.anchors[y.Alias]
	if target == nil {
		return nil, problemAt(b.file, y.Line, "the alias *%s is inside its own anchor", y.Value)
	}
	if depth+target.height > MaxDepth {
		return nil, problemAt(b.file, y.Line, tooDeep, MaxDepth)
	}
	if b.expanded += target.weight; b.expanded > MaxAliasBytes {
		return nil, problemAt(b.file, y.Line, "aliases expand the file by more than the limit of %s", FormatSize(MaxAliasBytes))
	}
	return target, nil
}

// entries pairs a mapping's keys and values. Its own keys win over merged
// ones, and an earlier merged mapping wins over a later one.
func (b *treeBuilder) entries(children []*node) []entry {
	var entries, merged []entry
	seen := make(map[string]int, len(children)/2)
	for i := 0; i+1 < len(children); i += 2 {
		key, value := children[i], children[i+1]
		first, repeated := seen[key.text]
		switch {
		case key.kind == invalid:
		case key.kind != scalar:
			b.report(key.line, "a key must be text, not %s; put text that begins with { or [ in quotes", key.describe())
		case repeated:
			b.report(key.line, "duplicate key %s, first given on line %d; keep one", quoteKey(key.text), first)
		case key.tag == "!!merge":
			seen[key.text] = key.line
			merged = b.merge(key.line, value)
		default:
			seen[key.text] = key.line
			entries = append(entries, entry{key: key.text, line: key.line, value: value})
		}
	}
	for _, e := range merged {
		if _, ok := seen[e.key]; !ok {
			seen[e.key] = e.line
			entries = append(entries, e)
		}
	}
	return entries
}

func (b *treeBuilder) merge(line int, value *node) []entry {
	sources := []*node{value}
	if value.kind == sequence {
		sources = value.items
	}
	var merged []entry
	for _, source := range sources {
		if source.kind != mapping {
			b.report(line, "<< merges mappings, not %s", source.describe())
		}
		merged = append(merged, source.entries...)
	}
	return merged
}
