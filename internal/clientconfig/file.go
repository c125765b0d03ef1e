package clientconfig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/internal/atomicfile"
	"github.com/kubepve/kubepve/internal/wait"
)

// file is a config as its owner wrote it.
type file struct {
	path string
	// text is empty for a file that is not there.
	text     []byte
	document yaml.Node
}

func read(path string) (*file, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return parse(path, text)
}

func parse(path string, text []byte) (*file, error) {
	f := &file{path: path, text: text}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	err := decoder.Decode(&f.document)
	if errors.Is(err, io.EOF) {
		// Comments are all that it can hold.
		f.document = yaml.Node{Kind: yaml.DocumentNode, HeadComment: string(bytes.TrimSpace(text)), Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
		return f, nil
	}
	// The parser's own message may quote a key.
	if err != nil || f.document.Decode(new(map[string]any)) != nil || f.root().Kind != yaml.MappingNode || !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return nil, f.malformed()
	}
	return f, nil
}

func (f *file) malformed() error {
	return fmt.Errorf("%s is not one valid config, so nothing was changed: repair it, or choose another file", f.path)
}

// checkKind refuses a file that has none of the keys of its kind of config, or one of another kind.
func (f *file) checkKind(own []string, foreign string) error {
	has := func(key string) bool { return get(f.root(), key) != nil }
	switch {
	case has("sops"):
		return fmt.Errorf("%s is encrypted with SOPS, which could not read it after an edit, so nothing was changed: choose another file", f.path)
	case has(foreign), len(f.root().Content) > 0 && !slices.ContainsFunc(own, has):
		return f.malformed()
	}
	return nil
}

func (f *file) root() *yaml.Node { return f.document.Content[0] }

// collection returns the list or mapping under a key, which it adds if need be.
func (f *file) collection(key string, kind yaml.Kind) (*yaml.Node, error) {
	node := get(f.root(), key)
	if node == nil || node.Tag == "!!null" || node.Kind == kind && len(node.Content) == 0 {
		node = &yaml.Node{Kind: kind}
		set(f.root(), key, node)
	}
	if node.Kind != kind {
		return nil, f.malformed()
	}
	return node, nil
}

// checkOwn refuses an entry that shares values with others, which an edit would change too.
func (f *file) checkOwn(what string, entry *yaml.Node) error {
	var shares func(*yaml.Node) bool
	shares = func(n *yaml.Node) bool {
		return n.Anchor != "" || n.Alias != nil || slices.ContainsFunc(n.Content, shares)
	}
	if shares(entry) {
		return fmt.Errorf("%s: %s has a YAML anchor or alias, so nothing was changed: write its values out", f.path, what)
	}
	return nil
}

// save writes JSON if the file was JSON, and otherwise YAML as its own program indents it.
func (f *file) save(indent int, compactLists bool) error {
	var out bytes.Buffer
	var err error
	if json.Valid(f.text) {
		var value map[string]any
		encoder := json.NewEncoder(&out)
		encoder.SetIndent("", "    ")
		if err = f.document.Decode(&value); err == nil {
			err = encoder.Encode(value)
		}
	} else {
		encoder := yaml.NewEncoder(&out)
		if encoder.SetIndent(indent); compactLists {
			encoder.CompactSeqIndent()
		}
		err = errors.Join(encoder.Encode(&f.document), encoder.Close())
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", f.path, err)
	}
	path, err := followLinks(f.path)
	if err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Mode()&0o200 == 0) {
		return fmt.Errorf("%s is not a file that its owner may write, so nothing was changed", f.path)
	}
	return atomicfile.ReplacePrivate(path, atomicfile.Bytes(out.Bytes()))
}

// followLinks returns the file that path leads to, so that a link stays one.
func followLinks(path string) (string, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return path, nil
	}
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", fmt.Errorf("following the link %s: %w", path, err)
	}
	return target, nil
}

const lockTimeout = 10 * time.Second

// lock takes the lock that kubectl takes to write a file.
func lock(ctx context.Context, path string) (unlock func(), _ error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	name := path + ".lock"
	err := wait.For(ctx, lockTimeout, "another program to finish with "+path, func(context.Context) error {
		held, err := os.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("if none is running, delete %s", name)
		}
		if err != nil {
			return wait.Final(err)
		}
		_ = held.Close() // Nothing was written.
		return nil
	})
	return func() { _ = os.Remove(name) }, err
}

// get returns what is below keys, or nil.
func get(node *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		i := index(node, key)
		if i < 0 {
			return nil
		}
		node = node.Content[i+1]
	}
	return node
}

// text returns the string below keys, or "".
func text(node *yaml.Node, keys ...string) (value string) {
	if node = get(node, keys...); node != nil {
		_ = node.Decode(&value) // anything else counts as absent
	}
	return value
}

func index(mapping *yaml.Node, key string) int {
	for i := 0; mapping != nil && mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// set keeps the place and the comment of a key that is there.
func set(mapping *yaml.Node, key string, value *yaml.Node) {
	if i := index(mapping, key); i >= 0 {
		value.LineComment, mapping.Content[i+1] = mapping.Content[i+1].LineComment, value
		return
	}
	mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key}, value)
}

func remove(mapping *yaml.Node, key string) {
	if i := index(mapping, key); i >= 0 {
		mapping.Content = slices.Delete(mapping.Content, i, i+2)
	}
}
