// Package services plans and applies what runs in Kubernetes, for both kinds of
// file: the add-ons, their Proxmox tokens, the restore fence, and the objects for
// snapshots and inline manifests.
//
// [ForCluster] and [ForProxmoxCSI] read a file's inputs, [Observe] reads the
// cluster, and [Plan], which does no I/O, turns the two into tasks.
package services

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/credentials"
	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cluster/internal/nodeconfig"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/chart"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
)

// File is what a file of either kind asks for. Its inputs are read once.
type File struct {
	Addons addons.Set

	owner  owner
	locate func(field, format string, args ...any) spec.Problem
	lookup spec.Lookup

	driver spec.CSI
	// driverField is where the file has the driver's settings.
	driverField string
	// configSecret holds the driver's config, in the driver's namespace.
	configSecret string
	region       string
	classes      []spec.StorageClass
	encryption   *spec.Encryption
	snapshots    *spec.Snapshots
	backups      *spec.Backups

	fence             bool
	manifests, admins []*unstructured.Unstructured
	// objectKind is the kind of the steps for objects that are no add-on's.
	objectKind change.Kind

	delivery delivery.Options
	// timeout bounds a step that is no add-on's, and ready the wait for pods within it.
	timeout, ready time.Duration
}

// ForCluster returns what a Cluster file asks for. Talos creates the objects of
// its manifests and never updates one, so they are applied here as well.
func ForCluster(file *spec.Resolved, set addons.Set, manifests []talos.Manifest, lookup spec.Lookup) (*File, error) {
	f := &File{
		Addons: set, owner: owner{spec.KindCluster, file.Name}, locate: file.Problem, lookup: lookup,
		driver: file.Addons.CSI, driverField: "spec.addons.csi", configSecret: csi.ChartName,
		region: file.Proxmox.Region, classes: file.StorageClasses, encryption: file.Encryption, snapshots: file.Snapshots, backups: file.Backups,
		fence: file.Restore == nil || *file.Restore.Fence, objectKind: change.Addon,
		delivery: delivery.Options{KubeVersion: file.Kubernetes.Version.String()},
		timeout:  file.Timeouts.Task.Std(), ready: file.Timeouts.Ready.Std(),
	}
	for _, manifest := range manifests {
		objects, err := chart.Parse(manifest.Contents, "default")
		if err != nil {
			return nil, file.Problem("spec.kubernetes.inlineManifests", "%s: %v", manifest.Name, err)
		}
		if manifest.Name == nodeconfig.AdminBinding {
			f.admins = objects
		} else {
			f.manifests = append(f.manifests, objects...)
		}
	}
	return f, nil
}

// ForProxmoxCSI returns what a ProxmoxCSI file asks for.
func ForProxmoxCSI(file *spec.ResolvedCSI, set addons.Set, lookup spec.Lookup) *File {
	return &File{
		Addons: set, owner: owner{spec.KindProxmoxCSI, file.Name}, locate: file.Problem, lookup: lookup,
		driver: file.CSI, driverField: "spec", configSecret: cmp.Or(file.DriverToken.ExistingSecret, csi.ChartName),
		region: file.Proxmox.Region, classes: file.StorageClasses, encryption: file.Encryption, snapshots: file.Snapshots, backups: file.Backups,
		fence: len(set.Snapshots.Fence) > 0, objectKind: change.Kubernetes,
		delivery: delivery.Options{RequireKinds: true},
		// The file's timeout is the driver's, and may be too short for anything else.
		timeout: 5 * time.Minute, ready: file.Timeout.Std(),
	}
}

// writesConfig reports whether the driver's config is this file's to write.
func (f *File) writesConfig() bool {
	driver, _ := f.Addons.Find(addons.CSI)
	return driver.Credential != nil
}

// objectGroup is objects that one step applies.
type objectGroup struct {
	name, summary string
	objects       []*unstructured.Unstructured
	respect       delivery.Respect
}

func (f *File) objectGroups() []objectGroup {
	return []objectGroup{
		{"manifests", "the objects of the inline manifests", f.manifests, delivery.Everyone},
		{"oidc-admins", "the binding of the OIDC administrators", f.admins, delivery.Tools},
		{"restore-access", "the ServiceAccount for restores", f.Addons.Snapshots.Access, delivery.Tools},
		{"snapshot-schedule", "the CronJobs that take and prune snapshots", f.Addons.Snapshots.Schedule, delivery.Tools},
		{"backup-schedule", "the CronJobs that take and prune backups", f.Addons.Snapshots.Backups, delivery.Tools},
	}
}

// neededSecret is a Secret that is the user's to write.
type neededSecret struct {
	namespace, name string
	keys            []string
	// without says what fails until it is there.
	without string
}

func (f *File) neededSecrets() []neededSecret {
	var needed []neededSecret
	if e := f.encryption; f.driver.On() && e != nil && e.ExternalSecret == nil && !strings.Contains(e.Secret.Namespace+e.Secret.Name, "${") {
		needed = append(needed, neededSecret{
			cmp.Or(e.Secret.Namespace, f.driver.Namespace.Name), e.Secret.Name, []string{csi.PassphraseKey}, "encrypted volumes cannot be mounted",
		})
	}
	if s := f.snapshots; s != nil {
		needed = append(needed, neededSecret{f.driver.Namespace.Name, s.SSHSecret, []string{"ssh-privatekey", "known_hosts"}, "scheduled snapshots fail"})
	}
	if b := f.backups; b != nil {
		needed = append(needed,
			neededSecret{f.driver.Namespace.Name, b.SSHSecret, []string{"ssh-privatekey", "known_hosts"}, "scheduled backups fail"},
			neededSecret{f.driver.Namespace.Name, b.RepositorySecret, b.Backup().SecretKeys(), "scheduled backups fail"})
	}
	return needed
}

// Clients is how a cluster is reached.
type Clients struct {
	Proxmox *proxmox.Client
	// Kube is nil while the Kubernetes API is not up.
	Kube *rest.Config
	// NoPodsYet is set while the pod network is yet to be installed, so that no add-on is waited for.
	NoPodsYet bool
	// ClusterID marks the cluster's tokens. It is empty for a cluster that has none yet.
	ClusterID string
	// Charts must be the same for a plan and its tasks, which then install what was shown.
	Charts   *chart.Loader
	Commands cmdline.Builder
	OnEvent  progress.Func
}

// session is Clients, connected for one file.
type session struct {
	Clients
	file *File
	// kube is nil if Kube is.
	kube     kubernetes.Interface
	delivery *delivery.Client
	tokens   *credentials.Manager
}

func (c Clients) open(f *File, proxmoxMajor int) (_ *session, err error) {
	c.OnEvent = c.OnEvent.Serialized()
	s := &session{Clients: c, file: f}
	if c.Kube != nil {
		if s.kube, err = kubernetes.NewForConfig(c.Kube); err != nil {
			return nil, fmt.Errorf("connecting to Kubernetes: %w", err)
		}
	}
	s.tokens = &credentials.Manager{
		Proxmox: c.Proxmox, ProxmoxMajor: proxmoxMajor, Kube: s.kube, ClusterName: f.owner.name, ClusterID: c.ClusterID,
		Lookup: f.lookup, RestartTimeout: f.ready, Commands: c.Commands, OnEvent: c.OnEvent,
	}
	opts := f.delivery
	opts.Commands, opts.OnEvent, opts.NoPodsYet, opts.Lookup = c.Commands, c.OnEvent, c.NoPodsYet, f.lookup
	s.delivery, err = delivery.New(c.Kube, c.Charts, opts)
	return s, err
}

// Status reports on each add-on that is on, whoever delivers it.
func Status(ctx context.Context, c Clients, set addons.Set) ([]addons.Status, error) {
	client, err := delivery.New(c.Kube, c.Charts, delivery.Options{})
	if err != nil {
		return nil, err
	}
	return client.Status(ctx, set)
}
