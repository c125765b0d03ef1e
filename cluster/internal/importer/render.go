package importer

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/spec"
)

const header = `# Read this file, then run: kubectl pve adopt -f FILE
# The token comes from PROXMOX_VE_API_TOKEN.
`

// comments go above the fields at their paths.
var comments = map[string]string{
	"spec.proxmox.endpoints": "Add the other hosts, so that one may be down.",
	"spec.proxmox.region":    "Part of every volume's handle: do not change it later.",
	"spec.pools":             "New VMs are made as these say. Adopted ones keep their buses, drives and platform.",
	"spec.addons":            "What the cluster has of these stays with whoever installed it.",
	"spec.restore":           "Remove this to have apply install the fence, which keeps pods off a claim while it is restored.",
}

// section matches where a blank line goes: before each field of the spec but the first, or its comment.
var section = regexp.MustCompile(`(?m)^(  #.*\n)?  (talos|kubernetes|defaults|pools|placement|addons|restore):`)

func render(file *spec.Cluster) ([]byte, error) {
	// By way of JSON, whose names and order the file has.
	data, err := json.Marshal(file)
	if err != nil {
		return nil, err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return nil, err
	}
	lay(document.Content[0], "")
	text, err := adopted.Encode(document.Content[0])
	return append([]byte(header), section.ReplaceAll(text, []byte("\n$0"))...), err
}

// lay drops what says nothing, and puts short things on one line.
func lay(node *yaml.Node, path string) {
	node.Style = 0
	for _, key := range adopted.Keys(node) {
		below := strings.TrimPrefix(path+"."+key, ".")
		if value := adopted.Get(node, key); adopted.Canonical(value) == "" {
			adopted.Set(node, nil, key)
		} else {
			lay(value, below)
			name := node.Content[slices.Index(node.Content, value)-1]
			name.Style, name.HeadComment = 0, comments[below]
		}
	}
	if node.Kind != yaml.SequenceNode {
		return
	}
	for _, item := range node.Content {
		lay(item, path+"[]")
		if path == "spec.pools[].overrides" && len(adopted.Canonical(item)) < 100 {
			item.Style = yaml.FlowStyle
		}
	}
	if node.Content[0].Kind == yaml.ScalarNode && len(adopted.Canonical(node)) < 80 {
		node.Style = yaml.FlowStyle
	}
}
