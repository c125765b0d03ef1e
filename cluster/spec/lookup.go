package spec

import (
	"cmp"
	"path/filepath"
	"strings"
	"sync"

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
// however it was saved. It refuses one that is over 8 MiB, or encrypted with SOPS.
func (l Lookup) Read(path string) ([]byte, error) {
	path = l.Path(path)
	data, err := l.readFile(path)
	if err != nil {
		return nil, err
	}
	return yamlfile.Text(path, data)
}

func (l Lookup) readFile(path string) ([]byte, error) {
	if l.ReadFile != nil {
		return l.ReadFile(path)
	}
	return yamlfile.ReadFile(path)
}

// Once returns a Lookup that reads each file and variable once, and from then
// on gives the same answer. It is safe for concurrent use.
func (l Lookup) Once() Lookup {
	once := Lookup{Dir: l.Dir, ReadFile: remember(l.readFile)}
	if l.Env != nil {
		once.Env = remember(l.Env)
	}
	return once
}

func remember[A, B any](read func(string) (A, B)) func(string) (A, B) {
	var answers sync.Map
	return func(name string) (A, B) {
		answer, _ := answers.LoadOrStore(name, sync.OnceValues(func() (A, B) { return read(name) }))
		return answer.(func() (A, B))()
	}
}
