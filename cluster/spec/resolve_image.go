package spec

import (
	"cmp"
	"slices"
	"strings"
)

// ForNodes returns the Talos of the nodes that have none of their own.
func (t Talos) ForNodes() NodeTalos {
	return NodeTalos{Version: t.Version, Extensions: t.Extensions, KernelArgs: t.KernelArgs, Schematic: t.Schematic, Installer: t.Installer}
}

// changeTalos lays what a pool or an override has at field over the node's Talos.
func (n *Node) changeTalos(c *checker, field string, own NodeTalos) {
	if n.Talos = n.Talos.with(c, field, own); own.Version != "" {
		n.VersionField = field + ".version"
	}
}

// with checks the settings at field, and returns t with them laid over it.
func (t NodeTalos) with(c *checker, field string, own NodeTalos) NodeTalos {
	own.check(c, field)
	adds := len(own.Extensions)+len(own.KernelArgs) > 0
	switch {
	case adds && own.Schematic != "":
		c.fail(field+".schematic", "a schematic already fixes the extensions and kernel arguments; give either it or them")
	case adds && t.Schematic != "":
		c.fail(field, "nothing can be added to the schematic that these nodes inherit; give them a schematic of their own")
	case (adds || own.Schematic != "") && t.Installer != "" && own.Installer == "":
		c.fail(field, "the installer that these nodes inherit fixes their extensions and kernel arguments; give them an installer of their own")
	}

	merged := NodeTalos{Version: cmp.Or(own.Version, t.Version), Schematic: cmp.Or(own.Schematic, t.Schematic), Installer: cmp.Or(own.Installer, t.Installer)}
	if merged.Schematic == "" {
		// The order of extensions is part of the schematic's ID, so that
		// reordering the file would otherwise upgrade every node.
		others := slices.DeleteFunc(slices.Concat(t.Extensions, own.Extensions), func(name string) bool { return name == guestAgent })
		slices.Sort(others)
		merged.Extensions, merged.KernelArgs = append([]string{guestAgent}, slices.Compact(others)...), slices.Concat(t.KernelArgs, own.KernelArgs)
	}
	if strings.HasPrefix(merged.Version.Bare(), "1.11.") && len(merged.KernelArgs) > 0 && (own.Version != "" || len(own.KernelArgs) > 0) {
		c.fail(field+".kernelArgs", "the installer of Talos 1.11 drops the image's kernel arguments; "+
			"use 1.12 or later, or set machine.install.extraKernelArgs in a patch")
	}
	return merged
}

// check also gives the version its v.
func (t *NodeTalos) check(c *checker, field string) {
	if t.Version != "" && t.Version.resolve(c, field+".version") && !slices.Contains(supportedTalos, t.Version.minor()) {
		c.fail(field+".version", "Talos %s is not supported; use %s to %s", t.Version.minor(), supportedTalos[0], supportedTalos[len(supportedTalos)-1])
	}
	c.allMatch(field+".extensions", t.Extensions, extensionName)
	c.matches(field+".schematic", t.Schematic, schematicID)
	c.matches(field+".installer", t.Installer, imageName)
	if t.Installer == "ghcr.io/siderolabs/installer" || strings.Contains(t.Installer, "factory.talos.dev/installer/") || strings.Contains(t.Installer, "/metal-installer/") {
		c.fail(field+".installer", "this is the bare-metal installer, with which a node loses its name, address and provider ID; leave it out, or use a nocloud-installer")
	}
}
