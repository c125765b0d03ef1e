// Schemagen writes the JSON Schemas in schemas/ and docs/file-reference.md from
// the types of the files and their comments. Run it from the module's root:
//
//	go run ./internal/schemagen
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/cli/placecmd/placefile"
)

// kind is one kind of file.
type kind struct {
	name string
	root any    // the type that it is decoded into
	dir  string // where that type's source is
	// namedFields is set if the comments of fields begin with their Go names, as those of types do.
	namedFields bool
}

var kinds = []kind{
	{spec.KindCluster, spec.Cluster{}, "cluster/spec", false},
	{spec.KindProxmoxCSI, spec.ProxmoxCSI{}, "cluster/spec", false},
	{placefile.Kind, placefile.File{}, "internal/cli/placecmd/placefile", true},
}

func (k kind) schemaPath() string { return "schemas/" + strings.ToLower(k.name) + ".json" }

func main() {
	if err := write(); err != nil {
		fmt.Fprintln(os.Stderr, "schemagen:", err)
		os.Exit(1)
	}
}

func write() error {
	files, err := generate()
	if err != nil {
		return err
	}
	for path, content := range files {
		if err := os.WriteFile(filepath.FromSlash(path), content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// generate returns the content of each generated file, by its path.
func generate() (map[string][]byte, error) {
	files := map[string][]byte{}
	var schemas []*jsonschema.Schema
	for _, k := range kinds {
		schema, err := k.schema()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", k.name, err)
		}
		text, err := json.MarshalIndent(schema, "", "  ")
		if err != nil {
			return nil, fmt.Errorf("%s: %w", k.name, err)
		}
		files[k.schemaPath()], schemas = append(text, '\n'), append(schemas, schema)
	}
	page, err := reference(schemas)
	files["docs/file-reference.md"] = page
	return files, err
}
