package chart

import (
	"fmt"
	"slices"
	"strings"
	"text/template/parse"

	helmchart "helm.sh/helm/v4/pkg/chart/v2"
)

// keyTree holds the values that a chart's templates read. Its values.yaml is no
// guide: that lists keys which nothing reads, and omits some that are read.
type keyTree struct {
	children map[string]*keyTree
	// whole is set when all below this key may reach the output.
	whole bool
}

// anyKey stands for the elements that a template ranges over.
const anyKey = "[]"

func (t *keyTree) child(key string) *keyTree {
	if t.children == nil {
		t.children = map[string]*keyTree{}
	}
	if t.children[key] == nil {
		t.children[key] = &keyTree{}
	}
	return t.children[key]
}

// keysOf follows .Values through the chart's templates. Where it loses track of
// a value it takes all of that value as read, so it errs towards silence.
func keysOf(chart *helmchart.Chart) (*keyTree, error) {
	w := &walker{values: &keyTree{}, templates: map[string]*parse.Tree{}, seen: map[call]bool{}}
	for _, file := range chart.Templates {
		tree := parse.New(file.Name)
		tree.Mode = parse.SkipFuncCheck
		defined := map[string]*parse.Tree{}
		if _, err := tree.Parse(string(file.Data), "", "", defined); err != nil {
			return nil, fmt.Errorf("template %s: %w", file.Name, err)
		}
		for name, tree := range defined {
			w.templates[name] = tree
		}
	}
	for _, file := range chart.Files {
		// A chart may run its other files through tpl.
		if strings.Contains(string(file.Data), ".Values") {
			tree := parse.New(file.Name)
			tree.Mode = parse.SkipFuncCheck
			_, _ = tree.Parse(string(file.Data), "", "", w.templates) // if not, it is no template
		}
	}
	for name := range w.templates {
		w.include(name, nil, 0)
	}
	for _, dependency := range chart.Metadata.Dependencies {
		w.values.child(dependency.Name).whole = true
		if dependency.Alias != "" {
			w.values.child(dependency.Alias).whole = true
		}
		for condition := range strings.FieldsFuncSeq(dependency.Condition, func(r rune) bool { return r == ',' || r == ' ' }) {
			w.descend(w.values, strings.Split(condition, "."))
		}
	}
	for _, dependency := range chart.Dependencies() {
		w.values.child(dependency.Name()).whole = true
		w.values.child("global").whole = true
		w.values.child("tags").whole = true
	}
	return w.values, nil
}

// walker evaluates templates over keys instead of values. A nil *keyTree is
// anything that is not a part of the values, the top-level context included.
type walker struct {
	values    *keyTree
	templates map[string]*parse.Tree
	seen      map[call]bool
}

type call struct {
	template string
	dot      *keyTree
}

type scope struct {
	dot       *keyTree
	variables map[string]*keyTree
	depth     int
}

func (w *walker) include(name string, dot *keyTree, depth int) {
	const maxDepth = 16 // a template may recurse into its own argument for ever
	tree, known := w.templates[name]
	if !known || depth > maxDepth {
		escape(dot)
	} else if !w.seen[call{name, dot}] {
		w.seen[call{name, dot}] = true
		w.walk(tree.Root, scope{dot: dot, variables: map[string]*keyTree{"$": dot}, depth: depth + 1})
	}
}

// escape notes that a value goes where it cannot be followed.
func escape(t *keyTree) {
	if t != nil {
		t.whole = true
	}
}

func (w *walker) walk(list *parse.ListNode, s scope) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		switch n := node.(type) {
		case *parse.ActionNode:
			if value := w.pipe(n.Pipe, s, false); len(n.Pipe.Decl) == 0 {
				escape(value)
			}
		case *parse.TemplateNode:
			w.include(n.Name, w.pipe(n.Pipe, s, false), s.depth)
		case *parse.IfNode:
			w.pipe(n.Pipe, s, len(n.Pipe.Decl) == 0)
			w.walk(n.List, s)
			w.walk(n.ElseList, s)
		case *parse.WithNode:
			inner := s
			inner.dot = w.pipe(n.Pipe, s, false)
			w.walk(n.List, inner)
			w.walk(n.ElseList, s)
		case *parse.RangeNode:
			inner := s
			if inner.dot = w.commands(n.Pipe.Cmds, s, false); inner.dot != nil {
				inner.dot = inner.dot.child(anyKey)
			}
			if variables := n.Pipe.Decl; len(variables) > 0 {
				s.variables[variables[0].Ident[0]] = nil
				s.variables[variables[len(variables)-1].Ident[0]] = inner.dot
			}
			w.walk(n.List, inner)
			w.walk(n.ElseList, s)
		}
	}
}

// pipe returns the key that a pipeline yields. In a test, functions only look
// at their arguments, which therefore do not escape.
func (w *walker) pipe(p *parse.PipeNode, s scope, test bool) *keyTree {
	if p == nil {
		return nil
	}
	value := w.commands(p.Cmds, s, test)
	for _, variable := range p.Decl {
		if p.IsAssign { // which of the two it holds depends on a branch
			escape(s.variables[variable.Ident[0]])
			escape(value)
		}
		s.variables[variable.Ident[0]] = value
	}
	return value
}

func (w *walker) commands(commands []*parse.CommandNode, s scope, test bool) *keyTree {
	var value *keyTree
	for i, command := range commands {
		function, isCall := command.Args[0].(*parse.IdentifierNode)
		if !isCall {
			value = w.operand(command.Args[0], s, test)
			continue
		}
		var keys []*keyTree
		var literals []string
		for _, arg := range command.Args[1:] {
			if literal, ok := arg.(*parse.StringNode); ok {
				literals = append(literals, literal.Text)
			} else {
				keys = append(keys, w.operand(arg, s, test))
			}
		}
		if i > 0 {
			keys = append(keys, value)
		}
		value = w.function(function.Ident, literals, keys, s, test)
	}
	return value
}

func (w *walker) function(name string, literals []string, keys []*keyTree, s scope, test bool) *keyTree {
	if len(keys) == 1 && len(literals) > 0 {
		switch name {
		case "include":
			w.include(literals[0], keys[0], s.depth)
			return nil
		case "index", "get":
			return w.descend(keys[0], literals)
		case "hasKey":
			w.descend(keys[0], literals)
			return nil
		}
	}
	if name == "dig" && len(keys) > 0 {
		// Its arguments are a path, a default and the map.
		path := literals
		if len(keys) == 1 && len(path) > 0 {
			path = path[:len(path)-1]
		}
		escape(w.descend(keys[len(keys)-1], path))
		keys = keys[:len(keys)-1]
	}
	if !test || !slices.Contains([]string{"and", "or", "not", "empty", "kindIs", "eq", "ne"}, name) {
		for _, key := range keys {
			escape(key)
		}
	}
	return nil
}

func (w *walker) operand(node parse.Node, s scope, test bool) *keyTree {
	switch n := node.(type) {
	case *parse.DotNode:
		return s.dot
	case *parse.FieldNode:
		return w.descend(s.dot, n.Ident)
	case *parse.VariableNode:
		return w.descend(s.variables[n.Ident[0]], n.Ident[1:])
	case *parse.ChainNode:
		return w.descend(w.operand(n.Node, s, false), n.Field)
	case *parse.PipeNode:
		return w.pipe(n, s, test)
	}
	return nil
}

func (w *walker) descend(t *keyTree, fields []string) *keyTree {
	for _, field := range fields {
		switch {
		case t == nil && field == "Values":
			t = w.values
		case t == w.values && field == "AsMap":
		case t != nil:
			t = t.child(field)
		}
	}
	return t
}
