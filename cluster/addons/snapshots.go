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

// Snapshots holds the objects that snapshots and restores need in a cluster.
// Each list is empty unless the file asks for it.
type Snapshots struct {
	// Name is the value of [LabelAddon] on Access and Schedule. It differs between the
	// kinds of file, so that neither removes the other's objects.
	Name string
	// Fence is the restore journal's resource type and the admission policy.
	Fence []*unstructured.Unstructured
	// Access is a ServiceAccount that may restore, with its token and roles.
	Access []*unstructured.Unstructured
	// Schedule is the CronJob, with its ServiceAccount and roles.
	Schedule []*unstructured.Unstructured
}

// Objects returns all of them, in an order in which they can be applied.
func (s Snapshots) Objects() []*unstructured.Unstructured {
	return slices.Concat(s.Fence, s.Access, s.Schedule)
}

func (b *builder) snapshots(name string, file spec.GitOps, driver csi.Driver, delivery spec.Delivery) {
	b.snapshotObjects(file, driver)
	b.set.Snapshots.Name = name
	for _, object := range slices.Concat(b.set.Snapshots.Access, b.set.Snapshots.Schedule) {
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{LabelAddon: name}))
	}
	if delivery == spec.DeliveryExternal {
		b.set.Snapshots, b.set.ExternalSnapshots = Snapshots{}, b.set.Snapshots
	}
}

func (b *builder) snapshotObjects(file spec.GitOps, driver csi.Driver) {
	// Both accounts reach Proxmox with the driver's token, and need none of their own.
	secret := types.NamespacedName{Namespace: driver.Namespace, Name: cmp.Or(driver.ConfigSecret, csi.ChartName)}
	r, s := file.Restore, file.Snapshots
	if (r != nil && *r.Fence) || (r == nil && s != nil && s.Quiesce) {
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
	if s == nil {
		return
	}
	if !s.Quiesce {
		role = manifests.RoleSnapshot
	}
	const name = "kubepve-snapshot"
	access, err := manifests.RBAC(manifests.RBACOptions{Name: name, Namespace: driver.Namespace, Roles: []manifests.Role{role}, DriverSecret: secret})
	b.fail("spec.snapshots", err)
	job, err := manifests.CronJob(manifests.CronJobOptions{
		Name: name, Namespace: driver.Namespace, Image: s.Image, Cron: s.Schedule, TimeZone: s.TimeZone, SSHSecret: s.SSHSecret,
		Schedule: manifests.Schedule{
			Namespaces: s.Namespaces, ExcludeNamespaces: s.ExcludeNamespaces, Selector: s.Selector, Quiesce: s.Quiesce,
			KeepLast: s.KeepLast, KeepDaily: s.KeepDaily, KeepWeekly: s.KeepWeekly,
			KeepWithin: s.KeepWithin.Std(), KeepUndoLast: s.KeepUndoLast, KeepUndoWithin: s.KeepUndoWithin.Std(),
			Pushgateway: s.Pushgateway, Hosts: s.Hosts, SSHUser: s.SSHUser, Sudo: s.Sudo,
		},
	})
	b.fail("spec.snapshots", err)
	b.set.Snapshots.Schedule = slices.Concat(access, job)
}
