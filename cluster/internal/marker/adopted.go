package marker

// Adopted is how a VM that something else made differs from one that the file would make.
// Markers share it, so it is copied before it is changed.
type Adopted struct {
	// Disks has the slots of the disks that it came with, the boot disk first.
	Disks []string `json:"disks"`
	// Address is where it answered, for a node that has no guest agent to ask.
	Address string `json:"address"`
	// Installer is the factory's name for its kind of image, such as metal-installer.
	Installer string `json:"installer"`
	// Schematic is the one that it came with, which counts as the file's schematic As: they
	// differ only in the order of their extensions, or in the guest agent.
	Schematic string `json:"schematic,omitempty"`
	As        string `json:"as,omitempty"`
	// Keeps names the sections of its machine config that stay its own, each with a digest of the file's.
	Keeps map[string]string `json:"keeps,omitempty"`
	// Network is a digest of the addressing that the file gave it.
	Network string `json:"network"`
	// Config is a digest of the file's machine config, without those sections, when it was last confirmed.
	Config string `json:"config,omitempty"`
	// Manifests is a digest of how CoreDNS, kube-proxy and Flannel then differed from Talos's manifests.
	Manifests string `json:"manifests,omitempty"`
}
