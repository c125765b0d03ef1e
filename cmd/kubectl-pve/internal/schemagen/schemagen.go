// Package schemagen makes the JSON Schemas in schemas/ and docs/file-reference.md
// from the types of the files and their comments. Its test checks that they are
// current, and "make generate" has it rewrite them.
package schemagen

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/placecmd/placefile"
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
	{placefile.Kind, placefile.File{}, "cmd/kubectl-pve/internal/placecmd/placefile", true},
}

func (k kind) schemaPath() string { return "schemas/" + strings.ToLower(k.name) + ".json" }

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
