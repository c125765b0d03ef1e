package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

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
		return yamlfile.Text(what, []byte(text))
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
