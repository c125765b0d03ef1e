package spec

import "github.com/kubepve/kubepve/internal/yamlfile"

// ProxmoxCSI describes Proxmox storage for a Kubernetes cluster that already
// exists, whether or not it runs Talos.
type ProxmoxCSI struct {
	// The version of this file's format.
	APIVersion string `json:"apiVersion" jsonschema:"required,enum=kubepve.dev/v1alpha1"`
	// The kind of this file.
	Kind string `json:"kind" jsonschema:"required,enum=ProxmoxCSI"`
	// The document's name.
	Metadata Metadata `json:"metadata" jsonschema:"required"`
	// What the cluster's storage should be.
	Spec ProxmoxCSISpec `json:"spec" jsonschema:"required"`

	source *yamlfile.Document // nil unless it was parsed
}

// ProxmoxCSISpec is what an existing cluster's storage should be.
type ProxmoxCSISpec struct {
	// How to reach Proxmox. The region is required.
	Proxmox Connection `json:"proxmox" jsonschema:"required"`
	// Where the driver's own Proxmox token comes from.
	DriverToken DriverToken `json:"driverToken,omitzero"`
	CSI         `json:",inline"`
	// More labels for every Node. Values may hold {node}, {host} and {region}.
	NodeLabels map[string]string `json:"nodeLabels,omitempty"`
	// The driver's StorageClasses.
	StorageClasses []StorageClass `json:"storageClasses,omitempty"`
	// Where encrypted StorageClasses find their passphrase.
	Encryption *Encryption `json:"encryption,omitempty"`
	GitOps     `json:",inline"`
}

// DriverToken says where the CSI driver's Proxmox token comes from. At most
// one field is set. With none, somebody else writes the driver's config Secret.
type DriverToken struct {
	// Have apply create a least-privilege role, user and token, and the Secret that holds it.
	Create bool `json:"create,omitempty"`
	// Write this token, given as user@realm!name=secret, into the driver's config Secret.
	Value SecretSource `json:"value,omitzero"`
	// The name of a Secret in the driver's namespace that already holds its config.yaml.
	ExistingSecret string `json:"existingSecret,omitempty"`
}
