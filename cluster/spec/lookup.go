package spec

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

// Lookup resolves what a spec refers to. Its zero value has no environment,
// and reads files relative to the working directory.
type Lookup struct {
	// Dir is what relative paths start from, usually the directory of the file.
	Dir string
	// Env looks up a variable, as os.LookupEnv does.
	Env func(name string) (string, bool)
	// ReadFile replaces os.ReadFile.
	ReadFile func(path string) ([]byte, error)
}

func (l Lookup) getenv(name string) string {
	if l.Env == nil {
		return ""
	}
	value, _ := l.Env(name)
	return value
}

// Path resolves a path of a spec: ~/ against the home directory that Env
// names, and any other relative path against Dir.
func (l Lookup) Path(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home := cmp.Or(l.getenv("HOME"), l.getenv("USERPROFILE")); home != "" {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(l.Dir, path)
}

// Read returns a text file that a spec names, as UTF-8 with Unix line ends
// however it was saved.
func (l Lookup) Read(path string) ([]byte, error) {
	read := l.ReadFile
	if read == nil {
		read = os.ReadFile
	}
	path = l.Path(path)
	data, err := read(path)
	if err != nil {
		return nil, err
	}
	return yamlfile.Text(path, data)
}
