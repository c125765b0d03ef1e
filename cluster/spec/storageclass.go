package spec

// StorageClass is a Kubernetes StorageClass on one Proxmox storage. Its claims can always grow.
type StorageClass struct {
	// The class's name.
	Name string `json:"name" jsonschema:"required"`
	// The Proxmox storage that holds its volumes.
	Storage string `json:"storage" jsonschema:"required"`
	// Use this class for claims that name none.
	Default bool `json:"default,omitempty"`
	// What happens to a disk when its claim is deleted.
	ReclaimPolicy string `json:"reclaimPolicy,omitempty" jsonschema:"default=Delete,enum=Delete,enum=Retain"`
	// When a disk is created: once a pod needs it, or at once.
	BindingMode string `json:"bindingMode,omitempty" jsonschema:"default=WaitForFirstConsumer,enum=WaitForFirstConsumer,enum=Immediate"`
	// Let pvc-autoresizer grow the class's claims.
	AutoResize bool `json:"autoResize,omitempty"`
	// Encrypt volumes with LUKS, with the passphrase that encryption names.
	Encrypted bool `json:"encrypted,omitempty"`
	// The filesystem.
	FSType string `json:"fsType,omitempty" jsonschema:"default=ext4,enum=ext4,enum=xfs"`
	// The filesystem's block size in bytes.
	BlockSize int `json:"blockSize,omitempty"`
	// The filesystem's inode size in bytes.
	InodeSize int `json:"inodeSize,omitempty"`
	// Options for mounting the filesystem.
	MountOptions []string `json:"mountOptions,omitempty"`
	// The image format, on storages that keep files.
	Format string `json:"format,omitempty" jsonschema:"enum=raw,enum=qcow2"`
	// The host's cache mode for the disks.
	Cache string `json:"cache,omitempty" jsonschema:"enum=none,enum=directsync,enum=writethrough,enum=writeback"`
	// The host's asynchronous I/O interface for the disks.
	AIO string `json:"aio,omitempty" jsonschema:"enum=native,enum=threads,enum=io_uring"`
	// Present the disks as SSDs, and pass discards on.
	SSD bool `json:"ssd,omitempty"`
	// Include the disks in Proxmox backups of the VM that they are attached to.
	Backup bool `json:"backup,omitempty"`
	// Give each disk an I/O thread. Default: the driver's, which is true.
	IOThread *bool `json:"iothread,omitempty"`
	// Limit each disk's read and write operations a second.
	DiskIOPS int `json:"diskIOPS,omitempty"`
	// Limit each disk's read and write megabytes a second.
	DiskMBps int `json:"diskMBps,omitempty"`
	// Replicate ZFS volumes to other hosts.
	Replicate *Replication `json:"replicate,omitempty"`
	// Create volumes only on these hosts.
	Zones []string `json:"zones,omitempty"`
	// Labels of the StorageClass.
	Labels map[string]string `json:"labels,omitempty"`
	// Annotations of the StorageClass.
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Replication configures the replication of ZFS volumes.
type Replication struct {
	// How often, as a Proxmox calendar event such as */15.
	Schedule string `json:"schedule,omitempty"`
	// The hosts that hold a copy.
	Zones []string `json:"zones" jsonschema:"required"`
}

// Encryption says where encrypted classes find their LUKS passphrase.
type Encryption struct {
	// The Secret that holds the passphrase under the key encryption-passphrase.
	Secret SecretRef `json:"secret,omitzero"`
	// Have the External Secrets Operator fill that Secret.
	ExternalSecret *ExternalSecret `json:"externalSecret,omitempty"`
}

// SecretRef names the Secret that holds a LUKS passphrase.
type SecretRef struct {
	// The Secret's name.
	Name string `json:"name,omitempty" jsonschema:"default=proxmox-csi-encryption"`
	// The Secret's namespace. Default: the driver's.
	Namespace string `json:"namespace,omitempty"`
}

// ExternalSecret says where the External Secrets Operator finds a passphrase.
type ExternalSecret struct {
	// The name of the secret store.
	Store string `json:"store" jsonschema:"required"`
	// The kind of the secret store.
	StoreKind string `json:"storeKind,omitempty" jsonschema:"default=ClusterSecretStore,enum=ClusterSecretStore,enum=SecretStore"`
	// The secret's key in the store.
	Key string `json:"key" jsonschema:"required"`
	// The property of that secret which holds the passphrase.
	Property string `json:"property,omitempty"`
	// How often the Secret is refreshed.
	RefreshInterval Duration `json:"refreshInterval,omitempty" jsonschema:"default=1h"`
	// The API version that the installed operator serves.
	APIVersion string `json:"apiVersion,omitempty" jsonschema:"default=external-secrets.io/v1,enum=external-secrets.io/v1,enum=external-secrets.io/v1beta1"`
}
