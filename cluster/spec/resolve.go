package spec

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

// Resolved is a valid [Cluster] with every default filled in and every node
// listed. It shares no memory with the Cluster.
type Resolved struct {
	Name, Environment, Domain string

	// Proxmox has its endpoints as https://host:port/api2/json.
	Proxmox Proxmox
	// Talos has no patches, because each Node has all of its own.
	Talos      Talos
	Kubernetes Kubernetes
	Placement  Placement

	Addons         Addons
	Charts         []Release `json:",omitempty"`
	StorageClasses []StorageClass
	Encryption     *Encryption
	GitOps

	Secrets   Secrets
	Variables map[string]Variable `json:",omitempty"`
	Etcd      Etcd
	Rollout   Rollout
	Timeouts  Timeouts

	// Pools lists the pools, and then each single node as a pool of one.
	Pools []ResolvedPool
	// Nodes is in the order of Pools, and then of the index.
	Nodes []Node

	findings
	// written is a copy of the Cluster.
	written Cluster
}

// ResolvedPool is a pool, or a single node, as placement needs it.
type ResolvedPool struct {
	Name      string
	Role      Role
	Count     int
	Placement PoolPlacement
	// Field is where the spec gives the pool, such as "spec.pools[1]".
	Field string
}

// ResolvedCSI is a valid [ProxmoxCSI] with every default filled in. It shares
// no memory with the ProxmoxCSI.
type ResolvedCSI struct {
	Name string
	ProxmoxCSISpec

	findings
}

// findings ties a resolved spec to the file that it came from.
type findings struct {
	source   *yamlfile.Document
	warnings []Problem
}

// Warnings lists what is valid but probably not what the author wants.
func (f findings) Warnings() []Problem { return slices.Clone(f.warnings) }

// Problem describes something that was found wrong with a field later, such as
// a storage that Proxmox lacks. It carries the line of the field or, if the file
// leaves the field out, of the nearest field that would hold it.
func (f findings) Problem(field, format string, args ...any) Problem {
	return Problem(f.source.Problem(field, format, args...))
}

// Resolve validates the cluster, fills in its defaults and lists its nodes. It
// changes nothing in c, and reads neither files nor the environment. An error
// is an [*Error] that lists every problem.
func (c *Cluster) Resolve() (*Resolved, error) {
	check := &checker{source: c.source}
	r := c.resolve(check)
	if err := newError(check.problems); err != nil {
		return nil, err
	}
	r.written = *c
	r.written.Spec = clone(c.Spec)
	return r, nil
}

func (c *Cluster) resolve(check *checker) *Resolved {
	check.header(c.APIVersion, c.Kind, KindCluster, c.Metadata)
	s := clone(c.Spec)
	check.everyField("spec", reflect.ValueOf(s))

	r := &Resolved{
		Name: c.Metadata.Name, Environment: s.Environment, Domain: s.Domain,
		Proxmox: s.Proxmox, Talos: s.Talos, Kubernetes: s.Kubernetes, Placement: s.Placement,
		Addons: s.Addons, Charts: s.Charts, StorageClasses: s.StorageClasses, Encryption: s.Encryption, GitOps: s.GitOps,
		Secrets: s.Secrets, Variables: s.Variables, Etcd: s.Etcd, Rollout: s.Rollout, Timeouts: s.Timeouts,
	}
	r.Placement.inheritReserves()
	fillDefaults(&r.Proxmox, &r.Talos, &r.Kubernetes, &r.Placement, &r.Addons,
		&r.StorageClasses, r.Encryption, &r.GitOps, &r.Rollout, &r.Timeouts)
	r.Proxmox.Region = cmp.Or(r.Proxmox.Region, r.Name)
	r.Etcd.BackupDir = cmp.Or(r.Etcd.BackupDir, r.Name+".etcd-backups")

	check.matches("spec.environment", r.Environment, dnsLabel)
	check.matches("spec.domain", r.Domain, dnsName)
	r.Secrets.resolve(check, r.Name)
	checkVariables(check, r.Variables)
	r.Proxmox.resolve(check)
	r.Talos.resolve(check)
	r.Kubernetes.resolve(check, r.Domain)
	r.Addons.resolve(check)
	r.resolveCharts(check)
	resolveStorage(check, r.Addons.CSI, r.StorageClasses, r.Encryption)
	resolveGitOps(check, &r.GitOps)
	r.resolveNodes(check, s)
	r.resolvePlacement(check)

	r.Talos.Patches, r.Talos.ControlPlanePatches, r.Talos.WorkerPatches = nil, nil, nil
	r.findings = findings{source: c.source, warnings: publish(check.warnings)}
	return r
}

// Resolve validates the spec and fills in its defaults, as [Cluster.Resolve] does.
func (c *ProxmoxCSI) Resolve() (*ResolvedCSI, error) {
	check := &checker{source: c.source}
	r := c.resolve(check)
	if err := newError(check.problems); err != nil {
		return nil, err
	}
	return r, nil
}

func (c *ProxmoxCSI) resolve(check *checker) *ResolvedCSI {
	check.header(c.APIVersion, c.Kind, KindProxmoxCSI, c.Metadata)
	r := &ResolvedCSI{Name: c.Metadata.Name, ProxmoxCSISpec: clone(c.Spec)}
	check.everyField("spec", reflect.ValueOf(r.ProxmoxCSISpec))
	fillDefaults(&r.ProxmoxCSISpec)

	if r.Proxmox.Region == "" {
		check.fail("spec.proxmox.region", "is required; if the driver already has volumes, it must be the first part of their handles")
	}
	if r.Delivery == DeliveryInline || r.Delivery == DeliveryURL {
		check.fail("spec.delivery", "%s needs a Cluster's Talos config; use helm or external", r.Delivery)
	}
	r.Proxmox.resolve(check)
	r.DriverToken.check(check)
	checkCSI(check, "spec", r.CSI)
	r.checkNodeLabels(check)
	resolveStorage(check, r.CSI, r.StorageClasses, r.Encryption)
	resolveGitOps(check, &r.GitOps)

	r.findings = findings{source: c.source, warnings: publish(check.warnings)}
	return r
}

func (c *checker) header(apiVersion, kind, wantKind string, metadata Metadata) {
	if apiVersion != "" && apiVersion != APIVersion {
		c.fail("apiVersion", "want %s; got %q", APIVersion, apiVersion)
	}
	if kind != "" && kind != wantKind {
		c.fail("kind", "want %s; got %q", wantKind, kind)
	}
	if metadata.Name == "" {
		c.fail("metadata.name", "is required")
	}
	c.matches("metadata.name", metadata.Name, dnsLabel)
}

// ControlPlanes returns the nodes that run etcd and the API server.
func (r *Resolved) ControlPlanes() []Node {
	return slices.DeleteFunc(slices.Clone(r.Nodes), func(n Node) bool { return n.Role != ControlPlane })
}

// EndpointNodes returns the control planes that the endpoint's DNS records
// point at when there is no VIP: the public ones, or all if none is public.
func (r *Resolved) EndpointNodes() []Node {
	if public := slices.DeleteFunc(r.ControlPlanes(), func(n Node) bool { return !n.Public }); len(public) > 0 {
		return public
	}
	return r.ControlPlanes()
}
