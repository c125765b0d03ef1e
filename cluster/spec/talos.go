package spec

// Talos describes the operating system of the nodes.
type Talos struct {
	// The Talos version, such as v1.13.9. Changing it starts a rolling upgrade.
	Version Version `json:"version" jsonschema:"required"`
	// The Image Factory that builds the boot image and the installer.
	FactoryURL string `json:"factoryURL,omitempty" jsonschema:"default=https://factory.talos.dev"`
	// Official system extensions, such as siderolabs/tailscale. The guest agent is always included.
	Extensions []string `json:"extensions,omitempty"`
	// Extra kernel arguments, built into the image. They need Talos 1.12 or later; with 1.11, set
	// machine.install.extraKernelArgs in a patch.
	KernelArgs []string `json:"kernelArgs,omitempty"`
	// The ID of a schematic that the factory already knows, instead of extensions and kernelArgs.
	// It must include siderolabs/qemu-guest-agent.
	Schematic string `json:"schematic,omitempty"`
	// A nocloud ISO that Proxmox already has, such as local:iso/talos.iso, to boot new VMs from.
	// Default: Proxmox downloads one from the factory.
	ISO string `json:"iso,omitempty"`
	// The installer image, without a tag: the version is added.
	// Default: the factory's nocloud installer for the schematic.
	Installer string `json:"installer,omitempty"`
	// The device that Talos is installed on.
	InstallDisk string `json:"installDisk,omitempty" jsonschema:"default=/dev/vda"`
	// The configuration of services that extensions bring.
	ExtensionServices []ExtensionService `json:"extensionServices,omitempty"`
	// Machine config patches for every node. They are applied first.
	Patches []Patch `json:"patches,omitempty"`
	// Machine config patches for control planes, applied before those of a pool.
	ControlPlanePatches []Patch `json:"controlPlanePatches,omitempty"`
	// Machine config patches for workers, applied before those of a pool.
	WorkerPatches []Patch `json:"workerPatches,omitempty"`
}

// NodeTalos is the Talos of a pool or of one node. A change to it upgrades only those nodes.
type NodeTalos struct {
	// Another Talos version, to try a new one first or to stay on an old one.
	Version Version `json:"version,omitempty"`
	// More official system extensions, such as a GPU's driver.
	Extensions []string `json:"extensions,omitempty"`
	// More kernel arguments, after those that the nodes have already. They need Talos 1.12 or later.
	KernelArgs []string `json:"kernelArgs,omitempty"`
	// The ID of a schematic that the factory already knows, instead of all extensions and kernel arguments.
	Schematic string `json:"schematic,omitempty"`
	// Another installer image, without a tag.
	Installer string `json:"installer,omitempty"`
}

// ExtensionService configures a service that a system extension brings.
type ExtensionService struct {
	// The service's name, such as tailscale.
	Name string `json:"name" jsonschema:"required"`
	// Environment variables. Values may hold placeholders, such as {node}.
	Environment map[string]string `json:"environment,omitempty"`
	// Environment variables whose values are secret.
	SecretEnvironment map[string]SecretSource `json:"secretEnvironment,omitempty"`
	// Files for the service, by the path at which it sees them.
	Files map[string]SecretSource `json:"files,omitempty"`
}

// Kubernetes describes the Kubernetes side of a cluster.
type Kubernetes struct {
	// The Kubernetes version, such as 1.34.3. Changing it starts a rolling upgrade.
	Version Version `json:"version" jsonschema:"required"`
	// Where clients and nodes reach the API.
	Endpoint Endpoint `json:"endpoint" jsonschema:"required"`
	// More names and addresses for the API server's certificate.
	CertSANs []string `json:"certSANs,omitempty"`
	// The pod subnets: one, or one of each IP family. Default: 10.244.0.0/16.
	PodSubnets []string `json:"podSubnets,omitempty"`
	// The service subnets, of the same families as the pod subnets. Default: 10.96.0.0/12.
	ServiceSubnets []string `json:"serviceSubnets,omitempty"`
	// The subnets that kubelets take their addresses from. A leading ! excludes one.
	NodeSubnets []string `json:"nodeSubnets,omitempty"`
	// The cluster's internal DNS domain.
	DNSDomain string `json:"dnsDomain,omitempty" jsonschema:"default=cluster.local"`
	// Let ordinary pods run on control planes.
	ScheduleOnControlPlanes bool `json:"scheduleOnControlPlanes,omitempty"`
	// Let people sign in through an OpenID Connect provider.
	OIDC *OIDC `json:"oidc,omitempty"`
	// Manifests that are embedded in the control planes' machine config.
	InlineManifests []Manifest `json:"inlineManifests,omitempty"`
	// URLs of manifests that Talos fetches and creates at bootstrap.
	ExtraManifests []string `json:"extraManifests,omitempty"`
}

// Endpoint is where the Kubernetes API is reached: a virtual IP, a load
// balancer (host alone), or DNS records (host with dns).
type Endpoint struct {
	// An unused address on the control planes' first network, which they pass between them.
	VIP string `json:"vip,omitempty"`
	// The API's name or address. Alone, it is a load balancer that you run. Default: the VIP.
	Host string `json:"host,omitempty"`
	// The API's port. The API servers listen on it too, unless they are behind a load balancer.
	Port int `json:"port,omitempty" jsonschema:"default=6443"`
	// The port that the API servers listen on, where that does not follow from the above.
	APIServerPort int `json:"apiServerPort,omitempty"`
	// Keep A and AAAA records for host. They point at the VIP if there is one, else at the
	// public control planes, or at all of them when none is public.
	DNS *DNS `json:"dns,omitempty"`
}

// DNS says where the endpoint's records are kept. It names exactly one provider.
type DNS struct {
	// The zone that holds the endpoint's host. Default: the cluster's domain.
	Zone string `json:"zone,omitempty"`
	// How long resolvers may cache the records.
	TTL Duration `json:"ttl,omitempty" jsonschema:"default=30s"`
	// Keep the records at DigitalOcean.
	DigitalOcean *DigitalOcean `json:"digitalOcean,omitempty"`
	// Keep the records on a name server that takes dynamic updates.
	RFC2136 *RFC2136 `json:"rfc2136,omitempty"`
	// Keep the records through a libdns provider that a Go program supplies.
	Custom bool `json:"custom,omitempty"`
}

// DigitalOcean is an account at DigitalOcean's DNS.
type DigitalOcean struct {
	// An API token that may read, create and delete domain records.
	Token SecretSource `json:"token" jsonschema:"required"`
	// The API's URL. Default: DigitalOcean's own.
	URL string `json:"url,omitempty"`
}

// RFC2136 is a name server that takes dynamic updates signed with TSIG.
type RFC2136 struct {
	// The zone's primary server, as host or host:port.
	Server string `json:"server" jsonschema:"required"`
	// The TSIG key's name.
	KeyName string `json:"keyName" jsonschema:"required"`
	// The TSIG key, in base64.
	Key SecretSource `json:"key" jsonschema:"required"`
	// The TSIG algorithm.
	Algorithm string `json:"algorithm,omitempty" jsonschema:"default=hmac-sha256,enum=hmac-sha1,enum=hmac-sha224,enum=hmac-sha256,enum=hmac-sha384,enum=hmac-sha512"`
}

// OIDC lets people sign in to the API through an OpenID Connect provider.
type OIDC struct {
	// The provider's HTTPS URL.
	IssuerURL string `json:"issuerURL" jsonschema:"required"`
	// The client that tokens must be issued for.
	ClientID string `json:"clientID" jsonschema:"required"`
	// The claim that holds the user's name.
	UsernameClaim string `json:"usernameClaim,omitempty"`
	// Put before each user name.
	UsernamePrefix string `json:"usernamePrefix,omitempty"`
	// The claim that holds the user's groups.
	GroupsClaim string `json:"groupsClaim,omitempty"`
	// Put before each group name.
	GroupsPrefix string `json:"groupsPrefix,omitempty"`
	// Groups, as the provider names them and without the prefix, that are bound to cluster-admin.
	AdminGroups []string `json:"adminGroups,omitempty"`
}

// Manifest is Kubernetes YAML, given in place or in a file.
type Manifest struct {
	// A name that is unique among the inline manifests.
	Name string `json:"name" jsonschema:"required"`
	// The YAML itself.
	Contents string `json:"contents,omitempty"`
	// A file that holds the YAML.
	File string `json:"file,omitempty"`
}
