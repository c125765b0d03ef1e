package nodeconfig

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/cluster/internal/mask"
	"github.com/kubepve/kubepve/cluster/spec"
)

// input is a patch or a manifest, decrypted and with its variables filled in.
type input struct {
	yaml []byte
	// secrets are the texts in it that no message may show.
	secrets []string
}

// readInput takes the Read method of a patch or a manifest, and its file if it has one.
func readInput(file *spec.Resolved, lookup spec.Lookup, read func(spec.Lookup) ([]byte, error), path string) (input, error) {
	text, err := read(lookup)
	if err != nil {
		return input{}, err
	}
	e := &expander{variables: file.Variables, lookup: lookup}
	if ciphertext := lookup.Ciphertext(path); ciphertext != nil {
		open := values(parse(ciphertext))
		e.decrypted, e.secrets = true, slices.DeleteFunc(values(parse(text)), func(value string) bool { return slices.Contains(open, value) })
	}
	text = e.documents(text)
	if err = e.err(); err != nil && path != "" {
		err = fmt.Errorf("%s: %w", lookup.Path(path), err)
	}
	return input{text, e.secrets}, err
}

// names are the keys whose values say what something is. SOPS encrypts them with the rest, but plans need them.
var names = []string{"apiVersion", "kind", "name", "namespace", "type", "op", "path", "mountPath", "interface"}

// values returns those of documents' values that could be secret.
func values(nodes []*yaml.Node) (found []string) {
	for _, node := range nodes {
		switch {
		case node.Kind == yaml.MappingNode:
			for pair := range slices.Chunk(node.Content, 2) {
				if !slices.Contains(names, pair[0].Value) || pair[1].Kind != yaml.ScalarNode {
					found = append(found, values(pair[1:])...)
				}
			}
		case node.Kind == yaml.SequenceNode:
			found = append(found, values(node.Content)...)
		case len(node.Value) >= 4 && node.Tag != "!!null" && !slices.Contains([]string{"true", "false"}, strings.ToLower(node.Value)):
			found = append(found, node.Value)
		}
	}
	return found
}

// ReadInputs reads all that any node's config depends on, for a lookup that keeps what it
// reads, and returns the secrets among it. What cannot be read fails the [Config] that needs it.
func ReadInputs(file *spec.Resolved, lookup spec.Lookup) mask.Mask {
	var secrets []string
	for _, variable := range file.Variables {
		value, _ := variable.Resolve(lookup)
		secrets = append(secrets, value)
	}
	for _, manifest := range file.Kubernetes.InlineManifests {
		in, _ := readInput(file, lookup, manifest.Read, manifest.File)
		secrets = append(secrets, in.secrets...)
	}
	seen := map[string]bool{}
	for _, node := range file.Nodes {
		_, _ = extensionServices(file, node, lookup)
		for _, patch := range node.Patches {
			if !seen[patch.Field] {
				in, _ := readInput(file, lookup, patch.Read, patch.File)
				secrets, seen[patch.Field] = append(secrets, in.secrets...), true
			}
		}
	}
	return mask.New(secrets)
}

// Unavailable is a patch or a manifest that takes a secret which is not at hand.
type Unavailable struct {
	Field string
	Err   error
}

// WithoutUnavailable returns copies of a file and a node that lack such patches and manifests.
func WithoutUnavailable(file *spec.Resolved, node spec.Node, lookup spec.Lookup) (_ *spec.Resolved, _ spec.Node, left []Unavailable) {
	lacks := func(field string, read func(spec.Lookup) ([]byte, error), path string) bool {
		_, err := readInput(file, lookup, read, path)
		if spec.IsUnavailable(err) {
			left = append(left, Unavailable{field, err})
		}
		return spec.IsUnavailable(err)
	}
	node.Patches = slices.DeleteFunc(slices.Clone(node.Patches), func(p spec.Patch) bool { return lacks(p.Field, p.Read, p.File) })
	rest := *file
	rest.Kubernetes.InlineManifests = slices.Clone(file.Kubernetes.InlineManifests)
	for i, m := range file.Kubernetes.InlineManifests {
		// Emptied, so that the others keep their numbers.
		if lacks(manifestField(i), m.Read, m.File) {
			rest.Kubernetes.InlineManifests[i] = spec.Manifest{Name: m.Name, Contents: "# not at hand"}
		}
	}
	return &rest, node, left
}

func manifestField(i int) string { return fmt.Sprintf("spec.kubernetes.inlineManifests[%d]", i) }
