package spec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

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

// SecretRef says where a secret is, so that a file never has to hold one.
type SecretRef struct {
	// The environment variable that holds the secret.
	Env string `json:"env,omitempty"`
	// The file that holds the secret.
	File string `json:"file,omitempty"`

	// A function, because neither fmt nor a marshaller can see into one.
	literal func() string
}

// Literal returns a reference to a secret that a program already has. The
// secret is neither printed nor marshalled with the spec.
func Literal(secret string) SecretRef {
	return SecretRef{literal: func() string { return secret }}
}

// IsZero reports whether the reference is empty.
func (s SecretRef) IsZero() bool { return s.Env == "" && s.File == "" && s.literal == nil }

// Resolve returns the secret, without the white space around it.
func (s SecretRef) Resolve(l Lookup) (string, error) {
	switch {
	case s.literal != nil:
		return s.literal(), nil
	case s.Env != "":
		if secret := strings.TrimSpace(l.getenv(s.Env)); secret != "" {
			return secret, nil
		}
		return "", fmt.Errorf("the environment variable %s is not set; export it and try again", s.Env)
	case s.File != "":
		data, err := l.Read(s.File)
		if err != nil {
			return "", fmt.Errorf("read a secret: %w", err)
		}
		if secret := strings.TrimSpace(string(data)); secret != "" {
			return secret, nil
		}
		return "", fmt.Errorf("the secret file %s is empty", l.Path(s.File))
	default:
		return "", errors.New("no secret is named; set env or file")
	}
}

// Patch is a Talos machine config patch. A file gives it as a mapping, as a
// block of text, which may hold several documents, or as the path of a file.
type Patch struct {
	// YAML is the patch itself.
	YAML string
	// File holds the patch, instead of YAML.
	File string
	// Field is where the spec gives the patch. Resolve sets it.
	Field string
}

// Read returns the patch's YAML.
func (p Patch) Read(l Lookup) ([]byte, error) { return inlineOrFile(l, "patch", p.YAML, p.File) }

// Read returns the manifest's YAML.
func (m Manifest) Read(l Lookup) ([]byte, error) {
	return inlineOrFile(l, "manifest "+m.Name, m.Contents, m.File)
}

func inlineOrFile(l Lookup, what, text, file string) ([]byte, error) {
	if file == "" {
		return []byte(text), nil
	}
	data, err := l.Read(file)
	if err != nil {
		return nil, fmt.Errorf("read the %s: %w", what, err)
	}
	return data, nil
}

// MarshalJSON implements [json.Marshaler].
func (p Patch) MarshalJSON() ([]byte, error) {
	if p.File != "" {
		return json.Marshal(p.File)
	}
	return json.Marshal(strings.TrimSuffix(p.YAML, "\n") + "\n")
}

// UnmarshalJSON implements [json.Unmarshaler].
func (p *Patch) UnmarshalJSON(data []byte) error {
	// Unlike encoding/json, the YAML parser keeps whole numbers whole.
	var value any
	if err := yaml.Unmarshal(data, &value); err != nil {
		return err
	}
	switch value := value.(type) {
	case string:
		if strings.Contains(value, "\n") || strings.Contains(value, ": ") || strings.HasPrefix(value, "{") {
			*p = Patch{YAML: value}
		} else {
			// talosctl marks a path with @.
			*p = Patch{File: strings.TrimPrefix(value, "@")}
		}
		return nil
	case map[string]any, []any:
		text, err := yaml.Marshal(value)
		*p = Patch{YAML: string(text)}
		return err
	default:
		return errors.New("want a patch: a mapping, a block of YAML or the path of a file")
	}
}
