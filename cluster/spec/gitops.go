package spec

// GitOps holds the settings that both kinds of file share for restores,
// scheduled snapshots and backups, and the KRM function.
type GitOps struct {
	// What restores need in the cluster. Leave it out to generate nothing for them.
	Restore *Restore `json:"restore,omitempty"`
	// CronJobs that take and prune snapshots.
	Snapshots *Snapshots `json:"snapshots,omitempty"`
	// CronJobs that take and prune backups.
	Backups *Backups `json:"backups,omitempty"`
	// What the KRM function does with this file.
	Function Function `json:"function,omitzero"`
}

// Restore says what is installed for restores.
type Restore struct {
	// Install the journal's resource type and the admission policy that fences a claim.
	Fence *bool `json:"fence,omitempty" jsonschema:"default=true"`
	// A ServiceAccount to create, with its token and the least role that restore needs.
	ServiceAccount string `json:"serviceAccount,omitempty"`
	// The ServiceAccount's namespace.
	Namespace string `json:"namespace,omitempty" jsonschema:"default=kube-system"`
}

// Function says what the KRM function does.
type Function struct {
	// What the function does. With auto it generates when it is given no resources, and otherwise
	// transforms and then validates them.
	Role string `json:"role,omitempty" jsonschema:"default=auto,enum=auto,enum=generator,enum=transformer,enum=validator"`
	// The form in which add-ons are generated: rendered manifests, a Flux HelmRelease, an Argo CD
	// Application, a ConfigMap of chart values, or none beside the StorageClasses and the like.
	Output string `json:"output,omitempty" jsonschema:"default=manifests,enum=manifests,enum=flux,enum=argocd,enum=values,enum=none"`
	// The namespace of the Flux or Argo CD objects. Default: flux-system or argocd.
	Namespace string `json:"namespace,omitempty"`
	// The Argo CD project.
	Project string `json:"project,omitempty" jsonschema:"default=default"`
	// Write secret values into the output. By default Secrets are only referred to.
	WriteSecrets bool `json:"writeSecrets,omitempty"`
	// As a transformer: rules that give claims a class and autoresizer settings.
	Claims []ClaimRule `json:"claims,omitempty"`
}

// ClaimRule changes the PersistentVolumeClaims and claim templates that it
// matches. With no names, namespaces or labels it matches all.
type ClaimRule struct {
	// Match claims with one of these names. A * stands for any text.
	Names []string `json:"names,omitempty"`
	// Match claims in one of these namespaces. A * stands for any text.
	Namespaces []string `json:"namespaces,omitempty"`
	// Match claims that have all of these labels.
	MatchLabels map[string]string `json:"matchLabels,omitempty"`
	// The class to give them.
	StorageClass string `json:"storageClass,omitempty"`
	// The pvc-autoresizer settings to give them.
	AutoResize *AutoResize `json:"autoResize,omitempty"`
}

// AutoResize holds pvc-autoresizer's settings for a claim.
type AutoResize struct {
	// Grow when less than this is free, such as 10% or 5Gi.
	Threshold string `json:"threshold,omitempty"`
	// Grow by this much, such as 20% or 10Gi.
	Increase string `json:"increase,omitempty"`
	// Never grow beyond this size.
	Limit Size `json:"limit" jsonschema:"required"`
}
