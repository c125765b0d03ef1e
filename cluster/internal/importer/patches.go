package importer

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/cluster/internal/adopted"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/fielddiff"
	"github.com/kubepve/kubepve/internal/lists"
)

// setting is one thing that a node's config has beyond what the file's fields give.
type setting struct {
	// document is nil for the main one. An empty path stands for all of a document.
	document *yaml.Node
	path     []string
	// value is nil for what must be taken away.
	value *yaml.Node
	// replaces is set where a merge would add to the old value.
	replaces bool
}

func documentID(document *yaml.Node) string {
	return adopted.Text(document, "kind") + "/" + adopted.Text(document, "name")
}

func (s setting) id() string {
	return fmt.Sprintf("%s %q %t %s", documentID(s.document), s.path, s.replaces, adopted.Canonical(s.value))
}

// differences returns the settings that turn one config into another.
func differences(from, to adopted.Tree) []setting {
	settings := walk(nil, nil, from.Main, to.Main)
	for _, document := range to.Documents {
		if old := lists.Find(from.Documents, func(d *yaml.Node) bool { return documentID(d) == documentID(document) }); old == nil {
			settings = append(settings, setting{document: document, value: document})
		} else { // a JSON Patch reaches only the main document
			settings = append(settings, lists.Filter(walk(document, nil, old, document), func(s setting) bool { return !s.replaces })...)
		}
	}
	return settings
}

func walk(document *yaml.Node, at []string, from, to *yaml.Node) (settings []setting) {
	isMap := func(node *yaml.Node) bool { return node == nil || node.Kind == yaml.MappingNode }
	switch place := strings.Join(at, "."); {
	case adopted.Canonical(from) == adopted.Canonical(to):
	case to == nil && strings.HasPrefix(place, "machine.registries"): // the mirror for a factory without TLS follows the patches
	case isMap(from) && isMap(to) && place != "cluster.apiServer.auditPolicy": // which a merge replaces whole
		for _, key := range lists.AppendNew(adopted.Keys(to), adopted.Keys(from)...) {
			settings = append(settings, walk(document, append(slices.Clip(at), key), adopted.Get(from, key), adopted.Get(to, key))...)
		}
	default:
		settings = append(settings, setting{document, at, to, from != nil && (to == nil || to.Kind != yaml.ScalarNode)})
	}
	return settings
}

// dataDisks returns machine.disks for a new VM, whose disks are VirtIO. The node keeps its own.
func dataDisks(n *node) []setting {
	disks := adopted.Items(n.Config.At("machine.disks"))
	if len(disks) == 0 {
		return nil
	}
	list, names := &yaml.Node{Kind: yaml.SequenceNode}, adopted.NewNames(n.VM)
	for _, disk := range disks {
		moved := &yaml.Node{Kind: yaml.MappingNode, Content: slices.Clone(disk.Content)}
		device := adopted.Text(disk, "device")
		adopted.Set(moved, adopted.Scalar(cmp.Or(names[device], device)), "device")
		list.Content = append(list.Content, moved)
	}
	return []setting{{path: []string{"machine", "disks"}, value: list}}
}

// mayBeSecret goes by what a plan would not show.
func mayBeSecret(at []string, node *yaml.Node) bool {
	var value any
	if node == nil || node.Decode(&value) != nil {
		return node != nil
	}
	for _, key := range slices.Backward(at) {
		value = map[string]any{key: value}
	}
	return slices.ContainsFunc(fielddiff.Compare(nil, map[string]any{"patch": value}), func(c fielddiff.Change) bool {
		return c.To == fielddiff.Hidden || strings.HasSuffix(c.To, " bytes)")
	})
}

// planesOnly matches the settings that a worker's config must not have, or has no place for.
var planesOnly = regexp.MustCompile(`^cluster\.(apiServer|controllerManager|scheduler|etcd|proxy|coreDNS|adminKubeconfig|allowSchedulingOn|inlineManifests|extraManifest)|` +
	`^machine\.(controlPlane|nodeLabels|nodeTaints|features\.kubernetesTalosAPIAccess)`)

// addPatches writes each setting once, at the widest level where all nodes have it.
func (d *draft) addPatches() error {
	left, err := d.remainders()
	if err != nil {
		return err
	}
	take := func(name string, nodes []*node, patches *[]spec.Patch) {
		if len(nodes) == 0 || err != nil {
			return
		}
		// Also without workers, since the first one would get these.
		shared := lists.Filter(left[nodes[0]], func(s setting) bool {
			return name != "all" || len(d.controlPlanes()) < len(d.nodes) || !planesOnly.MatchString(strings.Join(s.path, "."))
		})
		among := func(settings []setting, wanted bool) func(setting) bool {
			return func(s setting) bool {
				return slices.ContainsFunc(settings, func(other setting) bool { return other.id() == s.id() }) == wanted
			}
		}
		for _, n := range nodes {
			shared = lists.Filter(shared, among(left[n], true))
		}
		for _, n := range nodes {
			left[n] = lists.Filter(left[n], among(shared, false))
		}
		*patches, err = d.writePatches(name, shared)
	}
	t := &d.file.Spec.Talos
	take("all", d.nodes, &t.Patches)
	take("controlplane", d.controlPlanes(), &t.ControlPlanePatches)
	if workers := lists.Filter(d.pools, func(p *pool) bool { return p.Role != spec.ControlPlane }); len(workers) > 1 {
		take("worker", lists.Filter(d.nodes, func(n *node) bool { return n.role == spec.Worker }), &t.WorkerPatches)
	}
	for _, p := range d.pools {
		take("pool-"+p.Name, p.nodes, &p.Patches)
		for i, n := range p.nodes {
			if take("node-"+n.name, []*node{n}, &p.Overrides[i].Patches); len(p.Overrides[i].Patches) > 0 {
				d.note(n.name, "some settings are not those of the rest of the pool, so a new node does not get them; see its override")
			}
		}
	}
	return err
}

// oldHardware matches the names of disks and links that a new VM does not have.
var oldHardware = regexp.MustCompile(`/dev/sd[a-z]\d*|scsi-0QEMU[\w-]*|transport *== *["']\w+["']|\b(ens\d\d|enp\d+s\d+|enx[0-9a-f]{12})\b`)

func (d *draft) writePatches(name string, settings []setting) (patches []spec.Patch, _ error) {
	for _, dir := range []string{"patches", secretsDir} {
		chosen := lists.Filter(settings, func(s setting) bool { return mayBeSecret(s.path, s.value) == (dir == secretsDir) })
		if len(chosen) == 0 {
			continue
		}
		text, err := adopted.Encode(patchDocuments(chosen)...)
		if err == nil {
			text, err = nodeconfig.Escape(text)
		}
		if err != nil {
			return nil, err
		}
		file := path.Join(dir, name+".yaml")
		d.files[file], patches = text, append(patches, spec.Patch{File: file})
		if found := oldHardware.Find(text); found != nil {
			d.note(file, "it names %s, but a new VM has VirtIO disks from /dev/vda on, and links from eth0 on", found)
		}
		if slices.ContainsFunc(chosen, func(s setting) bool {
			return len(s.path) == 3 && s.path[2] == "image" && s.path[1] != "coreDNS" && s.path[1] != "etcd"
		}) {
			d.note(file, "it sets an image of Kubernetes, which must go before an upgrade; use a registry mirror instead")
		}
	}
	return patches, nil
}

// patchDocuments returns a merge patch for each document, and then a JSON Patch for what no merge can say.
func patchDocuments(settings []setting) (documents []*yaml.Node) {
	merges, operations := map[string]*yaml.Node{}, &yaml.Node{Kind: yaml.SequenceNode}
	for _, s := range settings {
		switch {
		case len(s.path) == 0:
			documents = append(documents, s.value)
		case s.replaces:
			operations.Content = append(operations.Content, s.operation())
		default:
			merge := merges[documentID(s.document)]
			if merge == nil {
				merge = &yaml.Node{Kind: yaml.MappingNode}
				for _, key := range []string{"apiVersion", "kind", "name"} {
					adopted.Set(merge, adopted.Get(s.document, key), key)
				}
				merges[documentID(s.document)], documents = merge, append(documents, merge)
			}
			adopted.Set(merge, s.value, s.path...)
		}
	}
	if len(operations.Content) > 0 {
		documents = append(documents, operations)
	}
	return documents
}

func (s setting) operation() *yaml.Node {
	verb, pointer := "replace", ""
	if s.value == nil {
		verb = "remove"
	}
	for _, key := range s.path {
		pointer += "/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(key)
	}
	operation := &yaml.Node{Kind: yaml.MappingNode}
	adopted.Set(operation, adopted.Scalar(verb), "op")
	adopted.Set(operation, adopted.Scalar(pointer), "path")
	adopted.Set(operation, s.value, "value")
	return operation
}
