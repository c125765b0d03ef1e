package spec

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"github.com/kubepve/kubepve/internal/sops"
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
	// SOPS opens the files that are encrypted with it, as [SOPSProgram] does. Without it they are refused.
	SOPS SOPS
}

// SOPS decrypts and encrypts the content of files. A path only names the file, and is not opened.
type SOPS interface {
	Decrypt(path string, data []byte) ([]byte, error)
	// Encrypt is called only for a new secrets bundle.
	Encrypt(path string, plain []byte) ([]byte, error)
}

// SOPSProgram runs the sops on PATH, with this process's environment, until ctx ends.
// It decrypts in memory, and each content once.
func SOPSProgram(ctx context.Context) SOPS { return sops.New(ctx) }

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
// however it was saved. It decrypts one that is encrypted with SOPS, and refuses one that is over 8 MiB.
func (l Lookup) Read(path string) ([]byte, error) {
	path = l.Path(path)
	data, err := l.readFile(path)
	if err != nil {
		return nil, err
	}
	if l.SOPS != nil && sops.Encrypted(data) {
		if data, err = l.SOPS.Decrypt(path, data); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return yamlfile.Text(path, data)
}

// Ciphertext returns a file as it is stored if that is encrypted with SOPS, and otherwise nil.
func (l Lookup) Ciphertext(path string) []byte {
	if path == "" {
		return nil
	}
	data, err := l.readFile(l.Path(path))
	if err != nil || !sops.Encrypted(data) {
		return nil
	}
	return data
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
	if l.SOPS != nil {
		once.SOPS = decryptOnce{l.SOPS, remember(func(file [2]string) ([]byte, error) { return l.SOPS.Decrypt(file[0], []byte(file[1])) })}
	}
	return once
}

// decryptOnce keeps failures too, so that a missing key is not looked for again for each node.
type decryptOnce struct {
	SOPS
	decrypt func(pathAndData [2]string) ([]byte, error)
}

func (d decryptOnce) Decrypt(path string, data []byte) ([]byte, error) {
	return d.decrypt([2]string{path, string(data)})
}

func remember[K comparable, A, B any](read func(K) (A, B)) func(K) (A, B) {
	var answers sync.Map
	return func(name K) (A, B) {
		answer, _ := answers.LoadOrStore(name, sync.OnceValues(func() (A, B) { return read(name) }))
		return answer.(func() (A, B))()
	}
}
