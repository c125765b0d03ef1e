package nodeconfig

import (
	"cmp"
	"regexp"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/talos"
)

// Schematic returns what the image factory builds into every node.
func Schematic(file *spec.Resolved) talos.Schematic {
	return talos.Schematic{Extensions: file.Talos.Extensions, KernelArgs: file.Talos.KernelArgs}
}

// Image returns the Talos that every node should run.
func Image(file *spec.Resolved) talos.Image {
	return talos.Image{Schematic: cmp.Or(file.Talos.Schematic, Schematic(file).ID()), Version: file.Talos.Version.String()}
}

// metalInstaller matches the factory's and Talos's own installers for bare metal.
var metalInstaller = regexp.MustCompile(`/(metal-)?installer(-secureboot)?/[0-9a-f]{64}$|/siderolabs/installer$`)

// Installer returns the container image that installs, or upgrades to, [Image].
func Installer(file *spec.Resolved) (string, error) {
	if own := file.Talos.Installer; metalInstaller.MatchString(own) {
		return "", file.Problem("spec.talos.installer",
			"%s is built for bare metal, so nodes would lose their addresses and provider IDs; use a nocloud-installer, or leave this field out", own)
	} else if own != "" {
		return own + ":" + file.Talos.Version.String(), nil
	}
	factory, err := talos.NewFactory(file.Talos.FactoryURL)
	if err != nil {
		return "", file.Problem("spec.talos.factoryURL", "%v", err)
	}
	return factory.InstallerImage(Image(file)), nil
}
