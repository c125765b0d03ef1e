package talos

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

// asWritten starts the string that carries a bare scalar through JSON, which
// would make 1.3 of 1.30 and 8 of 010. Only the field that it lands in knows
// whether it is a number or text.
const asWritten = "kubepve-as-written:"

// applyJSONPatch applies a list of operations to the main document. Machinery
// refuses one on a config of several documents, which since Talos 1.12 is every config.
func applyJSONPatch(cfg config.Provider, operations *yaml.Node) (config.Provider, error) {
	eachScalar(operations, keyAsText)
	for _, operation := range operations.Content {
		var fields struct{ Op string }
		if operation.Decode(&fields) == nil && fields.Op != "test" {
			eachScalar(operation, wrapScalar)
		}
	}
	var values []map[string]any
	if err := operations.Decode(&values); err != nil {
		return nil, err
	}
	text, err := json.Marshal(values)
	if err != nil {
		return nil, err
	}
	patch, err := configpatcher.LoadPatch(text)
	if err != nil {
		return nil, err
	}
	output, err := configpatcher.Apply(configpatcher.WithConfig(container.NewV1Alpha1(cfg.RawV1Alpha1())), []configpatcher.Patch{patch})
	if err != nil {
		return nil, err
	}
	if text, err = output.Bytes(); err == nil {
		text, err = unwrapScalars(text)
	}
	if err != nil {
		return nil, err
	}
	patched, err := configloader.NewFromBytes(text)
	if err != nil {
		return nil, err
	}
	// Documents lists the main one first.
	return container.New(append(patched.Documents(), cfg.Documents()[1:]...)...)
}

func eachScalar(node *yaml.Node, visit func(scalar *yaml.Node, isKey bool)) {
	for i, child := range node.Content {
		if child.Kind == yaml.ScalarNode {
			visit(child, node.Kind == yaml.MappingNode && i%2 == 0)
		}
		eachScalar(child, visit)
	}
}

// keyAsText makes a mapping decode with text keys, even if one looks like a number.
func keyAsText(scalar *yaml.Node, isKey bool) {
	if isKey && scalar.Tag != "!!merge" {
		scalar.Tag = "!!str"
	}
}

func wrapScalar(scalar *yaml.Node, isKey bool) {
	var value any
	if !isKey && scalar.Style == 0 && scalar.Decode(&value) == nil && value != nil && fmt.Sprint(value) != scalar.Value {
		scalar.Tag, scalar.Value = "!!str", asWritten+scalar.Value
	}
}

func unwrapScalars(text []byte) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	eachScalar(&document, func(scalar *yaml.Node, _ bool) {
		if written, ok := strings.CutPrefix(scalar.Value, asWritten); ok {
			*scalar = yaml.Node{Kind: yaml.ScalarNode, Value: written}
		}
	})
	return yaml.Marshal(&document)
}

// patchDocuments returns the documents of a patch that are not empty.
func patchDocuments(text []byte) ([]*yaml.Node, error) {
	// JSON has escapes that YAML lacks, and Go writes none of them.
	if json.Valid(text) {
		var value any
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		if err := decoder.Decode(&value); err != nil {
			return nil, err
		}
		text, _ = json.Marshal(value) // it has just been decoded
	}
	roots, err := documents.Split(text)
	if err != nil {
		return nil, err
	}
	if roots = slices.DeleteFunc(roots, func(root *yaml.Node) bool { return root.Tag == "!!null" }); len(roots) == 0 {
		// Machinery takes this for no change, and all that the patch held would go.
		return nil, errors.New("it is empty: fill it or take it off the list")
	}
	return roots, nil
}
