package clientconfig

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
)

// kinds are the entries of a kubeconfig. Each is in the list of its plural.
var kinds = []string{"cluster", "user", "context"}

// MergeKubeconfig puts the one cluster, user and context of fresh into one of
// paths, which kubectl reads together: the first that has any of the three, or
// else the first that exists. An entry that is there gets the new certificate
// and server, and keeps its other settings. A current context stays current.
func MergeKubeconfig(ctx context.Context, paths []string, fresh []byte) (Result, error) {
	from, err := parse("the new kubeconfig", fresh)
	if err != nil {
		return Result{}, err
	}
	k := kubeconfig{from}
	var holder, existing, current string
	for _, path := range paths {
		f, err := read(path)
		if err != nil {
			return Result{}, err
		}
		// A namesake in any of them would hide ours, or be hidden by it.
		if err := k.check(f); err != nil {
			return Result{}, err
		}
		if slices.ContainsFunc(kinds, func(kind string) bool { return k.namesake(f, kind) != nil }) {
			holder = cmp.Or(holder, path)
		}
		if f.text != nil {
			existing = cmp.Or(existing, path)
		}
		current = cmp.Or(current, text(f.root(), "current-context"))
	}
	return k.mergeInto(ctx, cmp.Or(holder, existing, paths[0]), current)
}

// kubeconfig is the one to be merged.
type kubeconfig struct{ *file }

func (k kubeconfig) entry(kind string) *yaml.Node { return get(k.root(), kind+"s").Content[0] }

// namesake returns the entry of f that has the name of k's, or nil.
func (k kubeconfig) namesake(f *file, kind string) *yaml.Node {
	if list := get(f.root(), kind+"s"); list != nil {
		for _, entry := range list.Content {
			if text(entry, "name") == text(k.entry(kind), "name") {
				return entry
			}
		}
	}
	return nil
}

// check refuses a file whose entries of the same names are something else.
func (k kubeconfig) check(f *file) error {
	if err := f.checkKind([]string{"apiVersion", "kind", "clusters", "users", "contexts", "current-context", "preferences"}, "context"); err != nil {
		return err
	}
	if kind := text(f.root(), "kind"); kind != "" && kind != "Config" {
		return f.malformed()
	}
	authority := k.certificate(k.entry("cluster"), "cluster", "certificate-authority")
	for _, kind := range kinds {
		old := k.namesake(f, kind)
		if old == nil {
			continue
		}
		var ours bool
		switch kind {
		case "cluster":
			ours = sameAuthority(authority, f.certificate(old, kind, "certificate-authority"))
		case "user":
			cert := f.certificate(old, kind, "client-certificate")
			ours = cert != nil && cert.CheckSignatureFrom(authority) == nil
		default:
			same := func(key string) bool { return text(old, kind, key) == text(k.entry(kind), kind, key) }
			ours = same("cluster") && same("user")
		}
		what := "the " + kind + " " + text(old, "name")
		if !ours {
			return fmt.Errorf("%s has %s, and %w", f.path, what, ErrNameTaken)
		}
		if err := f.checkOwn(what, old); err != nil {
			return err
		}
	}
	return nil
}

// certificate returns the one that an entry holds, or names the file of.
func (f *file) certificate(entry *yaml.Node, kind, key string) *x509.Certificate {
	path := text(entry, kind, key)
	if path == "" {
		return embedded(text(entry, kind, key+"-data"))
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(f.path), path)
	}
	data, _ := os.ReadFile(path) // one that cannot be read proves nothing
	return certificate(data)
}

func (k kubeconfig) mergeInto(ctx context.Context, path, current string) (Result, error) {
	unlock, err := lock(ctx, path)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	f, err := read(path)
	if err == nil {
		err = k.check(f)
	}
	if err != nil {
		return Result{}, err
	}
	result := Result{
		Path: path, Context: text(k.entry("context"), "name"), Renewed: k.namesake(f, "user") != nil,
		Expires: k.certificate(k.entry("user"), "user", "client-certificate").NotAfter,
	}
	embed := func(old *yaml.Node, kind, key string) {
		remove(get(old, kind), key) // kubectl refuses an entry with both
		set(get(old, kind), key+"-data", get(k.entry(kind), kind, key+"-data"))
	}
	for _, key := range []string{"apiVersion", "kind"} {
		set(f.root(), key, get(k.root(), key))
	}
	for _, kind := range kinds {
		switch old := k.namesake(f, kind); {
		case old == nil:
			list, err := f.collection(kind+"s", yaml.SequenceNode)
			if err != nil {
				return Result{}, err
			}
			list.Content = append(list.Content, k.entry(kind))
		case kind == "user":
			embed(old, kind, "client-certificate")
			embed(old, kind, "client-key")
		case kind == "cluster":
			embed(old, kind, "certificate-authority")
			// With a name to check the certificate by, the server is the user's own tunnel.
			if was, server := text(old, kind, "server"), get(k.entry(kind), kind, "server"); was != server.Value && text(old, kind, "tls-server-name") == "" {
				result.Replaced = []string{was}
				set(get(old, kind), "server", server)
			}
		}
	}
	if current = cmp.Or(current, text(f.root(), "current-context")); current == "" {
		set(f.root(), "current-context", get(k.root(), "current-context"))
	}
	result.Current = current == "" || current == result.Context
	return result, f.save(2, true)
}
