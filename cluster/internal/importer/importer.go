// Package importer writes the cluster file of a Talos cluster that something else has made.
package importer

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/internal/atomicfile"
	"github.com/kubepve/kubepve/internal/gitignore"
)

// Options holds what is copied into the file.
type Options struct {
	CAFile                      string
	Insecure                    bool
	FactoryURL, ChartRepository string
}

const (
	fileName = "cluster.yaml"
	// secretsDir holds the patches and values that may be secret.
	secretsDir = "secrets"
)

// Result is a cluster file with all that it refers to.
type Result struct {
	// Name is the cluster's, and Summary says in a line what the file describes.
	Name, Summary string
	// Notes lists what the file could not express, and what was guessed.
	Notes []string

	// files gives the content by path. It is a function, so that printing a Result shows no secret.
	files func() map[string][]byte
}

// Save writes cluster.yaml and the rest into dir, and returns their paths. Only their owner can read
// the secrets, and git ignores them. If a file is there with other content, nothing is written.
func (r *Result) Save(dir string) (paths []string, _ error) {
	files := r.files()
	// The cluster file comes last, so that it is there only when all is.
	names := append(slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool { return name == fileName }), fileName)
	var missing []string
	for _, name := range names {
		target := filepath.Join(dir, filepath.FromSlash(name))
		switch old, err := os.ReadFile(target); {
		case errors.Is(err, fs.ErrNotExist):
			missing = append(missing, name)
		case err != nil:
			return nil, err
		case !bytes.Equal(old, files[name]):
			return nil, fmt.Errorf("%s has other content, and is not overwritten (%w): choose another directory", target, fs.ErrExist)
		}
		paths = append(paths, target)
	}
	for _, name := range missing {
		if err := write(filepath.Join(dir, filepath.FromSlash(name)), files[name], path.Dir(name) == secretsDir || strings.HasSuffix(name, ".secrets.yaml")); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func write(target string, data []byte, secret bool) error {
	if !secret {
		return atomicfile.Replace(target, atomicfile.Bytes(data))
	}
	if err := gitignore.Files(filepath.Dir(target), filepath.Base(target)); err != nil {
		return err
	}
	return atomicfile.Create(target, atomicfile.Bytes(data))
}
