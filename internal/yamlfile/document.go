// Package yamlfile reads the YAML and JSON files that people write.
//
// It accepts them however an editor saved them, refuses whatever could be
// misread, and reports every problem at once with its file and line.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/kubepve/kubepve/internal/words"
)

// The API group of this project's files, and the version that it reads.
const (
	Group      = "kubepve.dev"
	APIVersion = Group + "/v1alpha1"
)

// Limits on input. Anything beyond them is refused.
const (
	// MaxBytes is the size of the largest file.
	MaxBytes = 8 << 20
	// MaxMarks is how many commas, colons, opening brackets and list dashes a
	// file may hold. Parsing takes time by the value, not by the byte.
	MaxMarks = 200_000
	// MaxDepth is how deeply lists and mappings may nest.
	MaxDepth = 64
	// MaxAliasBytes is how much aliases may add to a file when they are expanded.
	MaxAliasBytes = 4 << 20
)

// Document is one YAML document of a file, with its aliases and merge keys resolved.
type Document struct {
	APIVersion, Kind string

	file     string
	root     *node
	problems []Problem // found while reading, and reported by Decode
	rejected []string  // the fields that Decode could not fill
}

// Read parses every document of a file and leaves out the empty ones. The
// name is used only in messages.
func Read(name string, data []byte) ([]*Document, error) {
	text, err := yamlText(name, data)
	if err != nil {
		return nil, err
	}
	if countMarks(text) > MaxMarks {
		return nil, problemAt(name, 0, "the file holds too many values: the limit is %d commas, colons, brackets and dashes", MaxMarks)
	}

	var docs []*Document
	builder := &treeBuilder{file: name, anchors: map[*yaml.Node]*node{}}
	for parser := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var parsed yaml.Node
		if err := parser.Decode(&parsed); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return nil, explainSyntax(name, text, err)
		}
		builder.problems = nil
		root, err := builder.build(parsed.Content[0], 1)
		if err != nil {
			return nil, err
		}
		if root.kind == null && len(builder.problems) == 0 {
			continue
		}
		docs = append(docs, &Document{
			APIVersion: root.textOf("apiVersion"), Kind: root.textOf("kind"),
			file: name, root: root, problems: builder.problems,
		})
	}
}

// countMarks bounds a text's number of values without parsing it: each needs one of these marks.
func countMarks(text []byte) int {
	n := 0
	for _, mark := range []string{",", ":", "[", "{", "?", "- ", "-\t", "-\n"} {
		n += bytes.Count(text, []byte(mark))
	}
	return n
}

// ReadKind returns the one document of a file that has one of the given kinds.
func ReadKind(name string, data []byte, kinds ...string) (*Document, error) {
	docs, err := Read(name, data)
	if err != nil {
		return nil, err
	}
	if docs, err = Select(name, docs, kinds...); err != nil {
		return nil, err
	}
	if len(docs) > 1 {
		return nil, Join(docs[1].Problem("kind", "this %s follows the %s on line %d; give each a file of its own",
			docs[1].Kind, docs[0].Kind, docs[0].Line("kind")))
	}
	return docs[0], nil
}

// Select returns the documents that have one of the given kinds, of which there
// must be at least one. Other projects' documents, and this project's other
// kinds, are passed over.
func Select(name string, docs []*Document, kinds ...string) ([]*Document, error) {
	var (
		found            []*Document
		problems, others []Problem
	)
	wanted := words.List(kinds, "or")
	for _, doc := range docs {
		group, _, _ := strings.Cut(doc.APIVersion, "/")
		known := slices.Contains(kinds, doc.Kind)
		switch {
		case doc.root.kind != mapping:
			problems = append(problems, doc.Problem("", "want a mapping with apiVersion and kind, got %s", doc.root.describe()))
		case doc.APIVersion == "" && doc.Kind == "":
			problems = append(problems, doc.Problem("", "the document must begin with apiVersion: %s and kind: %s", APIVersion, wanted))
		case doc.APIVersion == "":
			problems = append(problems, doc.Problem("apiVersion", "is required; want %s", APIVersion))
		case doc.Kind == "":
			problems = append(problems, doc.Problem("kind", "is required; want %s", wanted))
		case group == Group && doc.APIVersion != APIVersion:
			problems = append(problems, doc.Problem("apiVersion",
				"this version of kubepve reads only %s; if %s is newer, upgrade kubepve", APIVersion, doc.APIVersion))
		case group == Group && known:
			found = append(found, doc)
		case group == Group && words.Suggest(doc.Kind, kinds) != "":
			problems = append(problems, doc.Problem("kind", "unknown kind %q; did you mean %s?", doc.Kind, words.Suggest(doc.Kind, kinds)))
		case known:
			others = append(others, doc.Problem("apiVersion", "want %s, got %q", APIVersion, doc.APIVersion))
		default:
			others = append(others, doc.Problem("kind", "want %s, got %q", wanted, doc.Kind))
		}
	}
	if len(found) == 0 {
		problems = append(problems, others...)
	}
	if len(docs) == 0 {
		problems = append(problems, Problem{File: name, Message: "the file is empty; want a document of kind " + wanted})
	}
	if len(problems) > 0 {
		return nil, Join(problems...)
	}
	return found, nil
}

// Problem describes something wrong with a field, such as "hosts[0].memory".
// On a nil Document the problem has no position.
func (d *Document) Problem(field, format string, args ...any) Problem {
	p := Problem{Field: field, Message: fmt.Sprintf(format, args...)}
	if d != nil {
		p.File, p.Line = d.file, d.Line(field)
	}
	return p
}

// Line returns the line of a field or, if the file leaves the field out, of
// the nearest field that would hold it.
func (d *Document) Line(field string) int {
	line, _ := d.find(field)
	return line
}

// Has reports whether the file spells out a field. A nil Document has none.
func (d *Document) Has(field string) bool {
	if d == nil {
		return false
	}
	_, ok := d.find(field)
	return ok
}

// Rejected reports whether Decode found a problem in the field, within it or
// around it. Its value is then not what the author meant, and a caller's own
// checks of it would only add noise.
func (d *Document) Rejected(field string) bool {
	return d != nil && slices.ContainsFunc(d.rejected, func(bad string) bool {
		return within(field, bad) || within(bad, field)
	})
}

func within(field, outer string) bool {
	rest, ok := strings.CutPrefix(field, outer)
	return ok && (rest == "" || outer == "" || rest[0] == '.' || rest[0] == '[')
}

func (d *Document) find(field string) (line int, found bool) {
	at, line := d.root, d.root.line
	for field != "" {
		if rest, ok := strings.CutPrefix(field, "["); ok {
			digits, rest, _ := strings.Cut(rest, "]")
			i, err := strconv.Atoi(digits)
			if err != nil || i < 0 || i >= len(at.items) {
				return line, false
			}
			at, line, field = at.items[i], at.items[i].line, strings.TrimPrefix(rest, ".")
			continue
		}
		// Keys may hold dots, as label names do, so the longest one that fits wins.
		var best *entry
		for i, e := range at.entries {
			if e.key != "" && within(field, e.key) && (best == nil || len(e.key) > len(best.key)) {
				best = &at.entries[i]
			}
		}
		if best == nil {
			return line, false
		}
		at, line, field = best.value, best.line, strings.TrimPrefix(field[len(best.key):], ".")
	}
	return line, true
}
