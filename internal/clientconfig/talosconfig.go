package clientconfig

import (
	"context"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/internal/lists"
)

// MergeTalosconfig puts the one context of fresh into the file at path. A context
// that is there gets the new certificate and endpoints, and keeps its other
// settings. A current context stays current.
func MergeTalosconfig(ctx context.Context, path string, fresh []byte) (Result, error) {
	from, err := parse("the new talosconfig", fresh)
	if err != nil {
		return Result{}, err
	}
	unlock, err := lock(ctx, path)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	f, err := read(path)
	if err != nil {
		return Result{}, err
	}
	if err := f.checkKind([]string{"context", "contexts"}, "kind"); err != nil {
		return Result{}, err
	}
	name := text(from.root(), "context")
	if text(f.root(), "context") == "" {
		set(f.root(), "context", get(from.root(), "context"))
	}
	contexts, err := f.collection("contexts", yaml.MappingNode)
	if err != nil {
		return Result{}, err
	}
	entry, old := get(from.root(), "contexts", name), get(contexts, name)
	result := Result{Path: path, Context: name, Renewed: old != nil, Current: text(f.root(), "context") == name, Expires: embedded(text(entry, "crt")).NotAfter}
	if old == nil {
		set(contexts, name, entry)
		return result, f.save(4, false)
	}
	if !sameAuthority(embedded(text(old, "ca")), embedded(text(entry, "ca"))) {
		return Result{}, fmt.Errorf("%s has the context %s, and %w", path, name, ErrNameTaken)
	}
	if err := f.checkOwn("the context "+name, old); err != nil {
		return Result{}, err
	}
	result.Replaced = lists.Filter(texts(old, "endpoints"), func(e string) bool { return !slices.Contains(texts(entry, "endpoints"), e) })
	keys := []string{"endpoints", "ca", "crt", "key"}
	// The default nodes are the user's choice, unless one of them is gone.
	if slices.ContainsFunc(texts(old, "nodes"), func(node string) bool { return slices.Contains(result.Replaced, node) }) {
		keys = append(keys, "nodes")
	}
	for _, key := range keys {
		if value := get(entry, key); value != nil {
			set(old, key, value)
		}
	}
	return result, f.save(4, false)
}

// texts returns the list of strings under a key.
func texts(mapping *yaml.Node, key string) (values []string) {
	if node := get(mapping, key); node != nil {
		_ = node.Decode(&values) // anything else counts as absent
	}
	return values
}
