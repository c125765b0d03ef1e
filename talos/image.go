package talos

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// GuestAgent is the extension through which a hypervisor learns a node's
// addresses. It runs in maintenance mode too, if the boot ISO has it.
const GuestAgent = "siderolabs/qemu-guest-agent"

// Schematic is what the image factory builds into Talos. The order of each list
// is part of its identity.
type Schematic struct {
	// Extensions are official system extensions, such as [GuestAgent].
	Extensions []string
	KernelArgs []string
}

// ID returns the name that an image factory gives the schematic. The factory
// serves it only after [Factory.Register].
func (s Schematic) ID() string {
	sum := sha256.Sum256(s.marshal())
	return hex.EncodeToString(sum[:])
}

// marshal must give the bytes that the factory does, since it hashes its own.
func (s Schematic) marshal() []byte {
	var file struct {
		Customization struct {
			KernelArgs       []string `yaml:"extraKernelArgs,omitempty"`
			SystemExtensions struct {
				Official []string `yaml:"officialExtensions,omitempty"`
			} `yaml:"systemExtensions,omitempty"`
		} `yaml:"customization"`
	}
	file.Customization.KernelArgs = s.KernelArgs
	file.Customization.SystemExtensions.Official = s.Extensions
	data, _ := yaml.Marshal(file) // Lists of strings always encode.
	return data
}

// Image is one build of Talos.
type Image struct {
	// Schematic is a schematic's ID. It is empty on a node whose image is not
	// from a factory.
	Schematic string `json:"schematic,omitempty"`
	// Version is like v1.13.9.
	Version string `json:"version"`
}

// FileName returns a name for the image's ISO that no other image has.
func (i Image) FileName() string {
	return fmt.Sprintf("talos-%s-%.12s-nocloud-amd64.iso", tag(i.Version), i.Schematic)
}
