package adopted

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/talos"
)

// onEdit is what an edit of the file does to a section that a node has kept.
type onEdit int

const (
	// stays is for what describes the old VM, where the file describes a new one.
	stays onEdit = iota
	// refused is for what cannot be merged with the node's own.
	refused
	// yields is for what only says the same in other words.
	yields
)

// section is a part of a machine config that an adopted node may keep as it has it.
type section struct {
	// name is stored in markers.
	name         string
	paths, kinds []string
	onEdit       onEdit
	// only, if set, says when a difference may be kept.
	only func(file, node Tree) bool
}

const (
	ukiCmdline = "machine.install.grubUseUKICmdline"
	dataDisks  = "data disks"
)

// oldDefaults are switches that Talos turned on in each config until 1.11, and that it no longer writes.
var oldDefaults = []string{"machine.features.rbac", "machine.features.apidCheckExtKeyUsage", "cluster.apiServer.disablePodSecurityPolicy"}

var sections = []section{
	{name: "type", paths: []string{"machine.type"}, onEdit: stays}, // init, the old word for the first control plane
	{name: "hostname", paths: []string{"machine.network.hostname", "machine.features.stableHostname"}, kinds: []string{"HostnameConfig"}, onEdit: stays},
	{name: "install disk", paths: []string{"machine.install.disk", "machine.install.diskSelector"}, onEdit: stays},
	{name: "provider ID", paths: []string{"machine.kubelet.extraArgs.provider-id"}, onEdit: stays},
	{name: dataDisks, paths: []string{"machine.disks"}, onEdit: refused},
	{name: "links", paths: []string{"machine.network.interfaces"}, kinds: linkKinds, onEdit: refused},
	{name: "installer", paths: []string{"machine.install.image"}, onEdit: yields},
	// With the next image, so that the kernel arguments that it may have count.
	{name: "kernel command line", paths: []string{ukiCmdline, "machine.install.image"}, onEdit: yields, only: func(file, node Tree) bool {
		return file.At(ukiCmdline) != nil && node.At(ukiCmdline) == nil && node.At("machine.install.extraKernelArgs") == nil
	}},
	{name: "old defaults", paths: oldDefaults, onEdit: yields, only: func(_, node Tree) bool {
		return !slices.ContainsFunc(oldDefaults, func(path string) bool { return Text(node.At(path)) == "false" })
	}},
	{name: "cluster name", paths: []string{"cluster.clusterName"}, onEdit: yields, only: func(_, node Tree) bool {
		return node.At("cluster.clusterName") == nil // as on a worker from before Talos 1.8
	}},
	{name: "certSANs", paths: []string{"machine.certSANs", "cluster.apiServer.certSANs"}, onEdit: yields, only: func(_, node Tree) bool {
		return Text(node.Main, "machine", "type") != "worker"
	}},
	{name: "API port", paths: []string{"cluster.controlPlane.localAPIServerPort"}, onEdit: yields, only: func(file, node Tree) bool {
		return file.LocalPort() == node.LocalPort()
	}},
	{name: "name servers", paths: []string{"machine.network.nameservers"}, kinds: []string{"ResolverConfig"}, onEdit: yields, only: func(file, node Tree) bool {
		own := node.Nameservers() // without any, it has those of its cloud-init drive
		return len(file.Nameservers()) > 0 && len(node.Kinds("ResolverConfig")) == 0 && (len(own) == 0 || slices.Equal(own, file.Nameservers()))
	}},
	{name: "order of variables", kinds: []string{"ExtensionServiceConfig"}, onEdit: yields, only: func(file, node Tree) bool {
		return maps.Equal(services(file), services(node))
	}},
}

func services(t Tree) map[string]string {
	all := map[string]string{}
	for _, d := range t.Kinds("ExtensionServiceConfig") {
		all[Text(d, "name")] = fmt.Sprintf("%q %s", slices.Sorted(slices.Values(Texts(d, "environment"))), Canonical(Get(d, "configFiles")))
	}
	return all
}

func (s section) text(t Tree) string {
	var paths, documents []string
	for _, path := range s.paths {
		paths = append(paths, Canonical(t.At(path)))
	}
	for _, document := range t.Kinds(s.kinds...) {
		documents = append(documents, Canonical(document))
	}
	slices.Sort(documents)
	return fmt.Sprint(paths, documents)
}

// digest leaves out the VIP, which has another form in each Talos. The marker's Network covers it.
func (s section) digest(file Tree) string {
	bare := Tree{Main: plain(file.Main), Documents: slices.DeleteFunc(slices.Clone(file.Documents), func(d *yaml.Node) bool { return Text(d, "kind") == vipKind })}
	if list := bare.At("machine.network.interfaces"); list != nil {
		list.Content = slices.DeleteFunc(list.Content, func(link *yaml.Node) bool { return slices.Equal(Keys(link), []string{"interface", "vip"}) })
	}
	return fmt.Sprintf("%.3x", sha256.Sum256([]byte(s.text(bare))))
}

// Kept names the sections that a node keeps, each with a digest of what the file said at its adoption.
type Kept map[string]string

// Differences returns the sections in which a node's config is not the file's, and may stay so.
// Unless it boots from virtio0, its disks have other names than the file's, now and later.
func Differences(file, node Tree, bootDisk string) Kept {
	kept := Kept{}
	for _, s := range sections {
		if s.text(file) != s.text(node) && (s.only == nil || s.only(file, node)) || s.name == dataDisks && bootDisk != "virtio0" {
			kept[s.name] = s.digest(file)
		}
	}
	return kept
}

// Own names the sections that the node keeps for as long as it has its VM.
func (k Kept) Own() (names []string) {
	for _, s := range sections {
		if _, kept := k[s.name]; kept && s.onEdit != yields {
			names = append(names, s.name)
		}
	}
	return names
}

// Current returns k without the sections that have yielded to an edit of the file.
func (k Kept) Current(file Tree) Kept {
	current := maps.Clone(k)
	for _, s := range sections {
		if s.onEdit == yields && k[s.name] != s.digest(file) {
			delete(current, s.name)
		}
	}
	return current
}

// Edited names the sections that the file has changed, and that the node cannot take from it.
func (k Kept) Edited(file Tree) (names []string) {
	for _, s := range sections {
		if was, kept := k[s.name]; kept && s.onEdit == refused && was != s.digest(file) {
			names = append(names, s.name)
		}
	}
	return names
}

// Apply returns the file's config with the kept sections as the node has them.
func (k Kept) Apply(file, running talos.Config) (talos.Config, error) {
	merged, err := Parse(file)
	if err != nil {
		return file, err
	}
	own, err := Parse(running)
	if err != nil {
		return file, err
	}
	current := k.Current(merged)
	for _, s := range sections {
		if _, kept := current[s.name]; !kept {
			continue
		}
		for _, path := range s.paths {
			Set(merged.Main, own.At(path), strings.Split(path, ".")...)
		}
		replaced := merged.Kinds(s.kinds...)
		merged.Documents = append(slices.DeleteFunc(merged.Documents, func(d *yaml.Node) bool { return slices.Contains(replaced, d) }), own.Kinds(s.kinds...)...)
	}
	text, err := Encode(append([]*yaml.Node{merged.Main}, merged.Documents...)...)
	if err != nil {
		return file, err
	}
	return talos.ParseConfig(text)
}
