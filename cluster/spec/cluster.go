package spec

import "github.com/kubepve/kubepve/internal/yamlfile"

// APIVersion is the version of the files that this package reads.
const APIVersion = yamlfile.APIVersion

// The kinds of file that this package reads.
const (
	KindCluster    = "Cluster"
	KindProxmoxCSI = "ProxmoxCSI"
)

// Cluster describes a Talos Kubernetes cluster on Proxmox VE.
type Cluster struct {
	// The version of this file's format.
	APIVersion string `json:"apiVersion" jsonschema:"required,enum=kubepve.dev/v1alpha1"`
	// The kind of this file.
	Kind string `json:"kind" jsonschema:"required,enum=Cluster"`
	// The cluster's name.
	Metadata Metadata `json:"metadata" jsonschema:"required"`
	// What the cluster should be.
	Spec ClusterSpec `json:"spec" jsonschema:"required"`

	source *yamlfile.Document // nil unless it was parsed
}

// Metadata names a document.
type Metadata struct {
	// One DNS label. A cluster's name is part of its identity and must not change.
	Name string `json:"name" jsonschema:"required"`
	// Ignored. Accepted because kustomize may set it.
	Namespace string `json:"namespace,omitempty"`
	// Labels of the document itself, for other tools.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations of the document itself, such as config.kubernetes.io/function.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// ClusterSpec is what a cluster should be.
type ClusterSpec struct {
	// A name such as dev or prod. It becomes a tag on every VM, and {environment}.
	Environment string `json:"environment,omitempty"`
	// A DNS domain, for use as {domain}.
	Domain string `json:"domain,omitempty"`
	// How to reach Proxmox, and what the cluster may use there.
	Proxmox Proxmox `json:"proxmox,omitzero"`
	// The operating system of the nodes.
	Talos Talos `json:"talos" jsonschema:"required"`
	// The Kubernetes version, endpoint and networks.
	Kubernetes Kubernetes `json:"kubernetes" jsonschema:"required"`
	// Settings for every node, unless its pool or its own entry says otherwise.
	Defaults Machine `json:"defaults,omitzero"`
	// Groups of identical nodes.
	Pools []Pool `json:"pools,omitempty"`
	// Nodes listed one by one. Each is a pool of one.
	Nodes []SingleNode `json:"nodes,omitempty"`
	// How hosts are chosen for new VMs.
	Placement Placement `json:"placement,omitzero"`
	// Cilium, the two cloud controllers and the CSI driver.
	Addons Addons `json:"addons,omitzero"`
	// Further Helm charts, which are installed after the add-ons, in this order.
	Charts []Release `json:"charts,omitempty"`
	// The StorageClasses of the CSI driver.
	StorageClasses []StorageClass `json:"storageClasses,omitempty"`
	// Where encrypted StorageClasses find their passphrase.
	Encryption *Encryption `json:"encryption,omitempty"`
	GitOps     `json:",inline"`
	// Where the cluster's certificate authorities and keys are kept.
	Secrets Secrets `json:"secrets,omitzero"`
	// Values from the environment or from files, by name. Patches, inline manifests, charts and the
	// environment of extension services use one as ${NAME}. It is always text, and no plan shows it.
	Variables map[string]Variable `json:"variables,omitempty"`
	// Where etcd backups go.
	Etcd Etcd `json:"etcd,omitzero"`
	// How changes that need a reboot are rolled out.
	Rollout Rollout `json:"rollout,omitzero"`
	// How long each kind of wait may last.
	Timeouts Timeouts `json:"timeouts,omitzero"`
}

// Connection says how to reach a Proxmox cluster.
type Connection struct {
	// API URLs, tried in order. The port defaults to 8006, and /api2/json may be left out.
	// The commands fall back on PROXMOX_VE_ENDPOINT.
	Endpoints []string `json:"endpoints,omitempty"`
	// The API URL that the CSI driver and the cloud controller use from their pods, if they cannot
	// reach or resolve the first of the endpoints.
	AddonEndpoint string `json:"addonEndpoint,omitempty"`
	// The operator's API token, as user@realm!name=secret.
	// The commands fall back on PROXMOX_VE_API_TOKEN.
	Token SecretSource `json:"token,omitzero"`
	// A PEM file with the authority that signed the API's certificate, such as a copy of
	// /etc/pve/pve-root-ca.pem. Default: the system's authorities.
	CAFile string `json:"caFile,omitempty"`
	// Skip the check of the API's certificate. Anyone on the path can then read the tokens.
	Insecure bool `json:"insecure,omitempty"`
	// The name of this Proxmox cluster in provider IDs, volume handles and the region label.
	// It must not change once there are volumes. Default in a Cluster: the cluster's name.
	Region string `json:"region,omitempty"`
}

// Proxmox says how to reach Proxmox, and what a cluster may use there.
type Proxmox struct {
	Connection `json:",inline"`
	// The storage for the Talos image and each node's small nocloud ISO. Prefer a shared one,
	// because a local ISO blocks migration.
	ISOStorage string `json:"isoStorage,omitempty" jsonschema:"default=local"`
	// The IDs that new VMs may take. The CSI driver's owner ID is always passed over.
	VMIDs VMIDRange `json:"vmids,omitzero"`
}

// VMIDRange is an inclusive range of VM IDs.
type VMIDRange struct {
	// The lowest ID.
	From int `json:"from,omitempty" jsonschema:"default=100"`
	// The highest ID.
	To int `json:"to,omitempty" jsonschema:"default=999999999"`
}

// Secrets says where the cluster's secrets bundle is kept.
type Secrets struct {
	// The bundle, in talosctl's format. It is created if the cluster is new and is never
	// overwritten. Default: NAME.secrets.yaml, or NAME.secrets.yaml.age when it is encrypted with age.
	// It may be encrypted with SOPS, and a new one is if its name ends in .sops.yaml.
	File string `json:"file,omitempty"`
	// Encrypt the bundle with age.
	Age *Age `json:"age,omitempty"`
}

// Age holds the keys of a secrets bundle that is encrypted with age.
type Age struct {
	// The public keys (age1...) that a new bundle is encrypted to, beside the identity's own.
	Recipients []string `json:"recipients,omitempty"`
	// The private key (AGE-SECRET-KEY-1...) that opens the bundle.
	Identity SecretSource `json:"identity" jsonschema:"required"`
}

// Etcd says where etcd backups go.
type Etcd struct {
	// The directory for the backups taken on request, before an upgrade and before a control
	// plane is removed. Default: NAME.etcd-backups.
	BackupDir string `json:"backupDir,omitempty"`
}

// Rollout limits how many nodes a change takes down at once.
type Rollout struct {
	// How many workers may be down at once. Control planes always go one at a time.
	MaxUnavailable int `json:"maxUnavailable,omitempty" jsonschema:"default=1"`
}

// Timeouts bounds each kind of wait.
type Timeouts struct {
	// For a Proxmox task, such as creating a VM.
	Task Duration `json:"task,omitempty" jsonschema:"default=5m"`
	// For Proxmox to download the Talos image.
	Image Duration `json:"image,omitempty" jsonschema:"default=20m"`
	// For a node to get an address and answer, after a start, an install or an upgrade.
	Boot Duration `json:"boot,omitempty" jsonschema:"default=10m"`
	// For etcd to be healthy and nodes to be Ready.
	Ready Duration `json:"ready,omitempty" jsonschema:"default=10m"`
	// For a node's pods to leave and its volumes to detach.
	Drain Duration `json:"drain,omitempty" jsonschema:"default=10m"`
	// For a VM to shut down, after which it is stopped.
	Shutdown Duration `json:"shutdown,omitempty" jsonschema:"default=3m"`
}
