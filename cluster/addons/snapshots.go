package addons

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/snapshot/manifests"
)

// Snapshots holds the objects that snapshots, backups and restores need in a cluster.
// Each list is empty unless the file asks for it.
type Snapshots struct {
	// Name is the value of [LabelAddon] on all but the fence. It differs between the
	// kinds of file, so that neither removes the other's objects.
	Name string
	// Fence is the restore journal's resource type and the admission policy.
	Fence []*unstructured.Unstructured
	// Access is a ServiceAccount that may restore, with its token and roles.
	Access []*unstructured.Unstructured
	// Schedule is the CronJobs, with their ServiceAccount and roles.
	Schedule []*unstructured.Unstructured
	// Backups is the same for the CronJobs that take backups.
	Backups []*unstructured.Unstructured
}

// Objects returns all of them, in an order in which they can be applied.
func (s Snapshots) Objects() []*unstructured.Unstructured {
	return slices.Concat(s.Fence, s.Access, s.Schedule, s.Backups)
}

func (b *builder) snapshots(name string, file spec.GitOps, driver csi.Driver, delivery spec.Delivery) {
	b.snapshotObjects(file, driver)
	b.set.Snapshots.Name = name
	for _, object := range slices.Concat(b.set.Snapshots.Access, b.set.Snapshots.Schedule, b.set.Snapshots.Backups) {
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{LabelAddon: name}))
	}
	if delivery == spec.DeliveryExternal {
		b.set.Snapshots, b.set.ExternalSnapshots = Snapshots{}, b.set.Snapshots
	}
}

func (b *builder) snapshotObjects(file spec.GitOps, driver csi.Driver) {
	// An account without a Proxmox token of its own reads the driver's.
	secret := types.NamespacedName{Namespace: driver.Namespace, Name: cmp.Or(driver.ConfigSecret, csi.ChartName)}
	r, backups := file.Restore, file.Backups
	if (r != nil && *r.Fence) || (r == nil && (quiesces(file.Snapshots) || backups != nil && quiesces(&backups.Snapshots))) {
		b.set.Snapshots.Fence = manifests.Fence()
	}
	role := manifests.RoleRestore
	if r != nil && !*r.Fence {
		role = manifests.RoleRestoreScale
	}
	if r != nil && r.ServiceAccount != "" {
		var err error
		b.set.Snapshots.Access, err = manifests.RBAC(manifests.RBACOptions{
			Name: r.ServiceAccount, Namespace: r.Namespace, Roles: []manifests.Role{role}, Token: true, DriverSecret: secret,
		})
		b.fail("spec.restore", err)
	}
	account := manifests.RBACOptions{Name: manifests.DefaultName, Namespace: driver.Namespace, Roles: []manifests.Role{role}, DriverSecret: secret}
	if file.Snapshots != nil {
		b.set.Snapshots.Schedule = b.cronJobs("spec.snapshots", file.Snapshots, account, manifests.CronJobOptions{})
	}
	if backups != nil {
		account.Name = manifests.DefaultBackupName
		b.set.Snapshots.Backups = b.cronJobs("spec.backups", &backups.Snapshots, account, manifests.CronJobOptions{
			Schedule:   manifests.Schedule{Backup: backups.Backup()},
			Repository: manifests.Repository{Secret: backups.RepositorySecret, Claim: backups.RepositoryClaim},
		})
	}
}

func quiesces(s *spec.Snapshots) bool {
	return slices.ContainsFunc(s.All(), func(one spec.Schedule) bool { return one.Quiesce })
}

// cronJobs returns a CronJob like job for each schedule, and their account,
// which keeps its role only if one of them stops pods.
func (b *builder) cronJobs(field string, s *spec.Snapshots, account manifests.RBACOptions, job manifests.CronJobOptions) []*unstructured.Unstructured {
	if !quiesces(s) {
		account.Roles = []manifests.Role{manifests.RoleSnapshot}
	}
	job.Namespace, job.Image, job.TimeZone, job.SSHSecret = account.Namespace, s.Image, s.TimeZone, s.SSHSecret
	if s.ProxmoxSecret != "" {
		account.DriverSecret = types.NamespacedName{}
		job.Proxmox = manifests.Proxmox{Secret: s.ProxmoxSecret, Endpoint: b.connection.URL, Region: b.connection.Region, Insecure: b.connection.Insecure}
		if trust, err := csi.NewTrust(account.Namespace, csi.ChartName, b.ca); err == nil {
			job.Proxmox.CAConfigMap = trust.ConfigMap.Name
		}
	}
	objects, err := manifests.RBAC(account)
	b.fail(field, err)
	for _, one := range s.All() {
		job.Cron = one.Cron
		job.Schedule = manifests.Schedule{
			Namespaces: one.Namespaces, ExcludeNamespaces: one.ExcludeNamespaces, Selector: one.Selector, Keep: one.Keep(),
			Quiesce: one.Quiesce, Pushgateway: s.Pushgateway, Hosts: s.Hosts, SSHUser: s.SSHUser, Sudo: s.Sudo, Backup: job.Backup,
		}
		cronJob, err := manifests.CronJob(job)
		b.fail(field, err)
		objects = append(objects, cronJob...)
	}
	return objects
}
