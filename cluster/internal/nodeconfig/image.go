package nodeconfig

import (
	"cmp"
	"regexp"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/talos"
)

// Schematic returns what the image factory builds into a node.
func Schematic(t spec.NodeTalos) talos.Schematic {
	return talos.Schematic{Extensions: t.Extensions, KernelArgs: t.KernelArgs}
}

// Image returns the Talos that a node should run.
func Image(t spec.NodeTalos) talos.Image {
	return talos.Image{Schematic: cmp.Or(t.Schematic, Schematic(t).ID()), Version: t.Version.String()}
}

// metalInstaller matches the factory's and Talos's own installers for bare metal.
var metalInstaller = regexp.MustCompile(`/(metal-)?installer(-secureboot)?/[0-9a-f]{64}$|/siderolabs/installer$`)

// Installer returns the container image that installs, or upgrades to, [Image].
func Installer(file *spec.Resolved, t spec.NodeTalos) (string, error) {
	if own := t.Installer; metalInstaller.MatchString(own) {
		return "", file.Problem("spec.talos.installer",
			"%s is built for bare metal, so nodes would lose their addresses and provider IDs; use a nocloud-installer, or leave this field out", own)
	} else if own != "" {
		return own + ":" + t.Version.String(), nil
	}
	factory, err := talos.NewFactory(file.Talos.FactoryURL)
	if err != nil {
		return "", file.Problem("spec.talos.factoryURL", "%v", err)
	}
	return factory.InstallerImage(Image(t)), nil
}
