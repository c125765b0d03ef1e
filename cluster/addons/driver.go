package addons

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
)

// driver turns the settings that both kinds of file share into the driver's.
func (b *builder) driver(field string, settings spec.CSI, classes []spec.StorageClass, encryption *spec.Encryption) csi.Driver {
	d := csi.Driver{
		Namespace: settings.Namespace.Name, NamespaceLabels: settings.Namespace.Labels, CA: b.ca,
		Replicas: settings.Controller.Replicas, AttachmentLimit: settings.AttachmentLimit,
		Controller: csi.Pods{Resources: b.resources(field+".controller.resources", settings.Controller.Resources)},
		Node:       csi.Pods{Resources: b.resources(field+".node.resources", settings.Node.Resources)},
	}
	var passphrase csi.SecretRef
	if encryption != nil {
		passphrase = csi.SecretRef{Namespace: cmp.Or(encryption.Secret.Namespace, d.Namespace), Name: encryption.Secret.Name}
		if e := encryption.ExternalSecret; e != nil {
			d.ExternalSecret = &csi.ExternalSecret{
				Secret: passphrase, APIVersion: e.APIVersion, Store: e.Store, StoreKind: e.StoreKind,
				Key: e.Key, Property: e.Property, RefreshInterval: e.RefreshInterval.Std(),
			}
		}
	}
	for _, c := range classes {
		d.Classes = append(d.Classes, storageClass(c, passphrase))
	}
	return d
}

func storageClass(c spec.StorageClass, passphrase csi.SecretRef) csi.StorageClass {
	class := csi.StorageClass{
		Name: c.Name, Storage: c.Storage, Default: c.Default, Zones: c.Zones,
		ReclaimPolicy: corev1.PersistentVolumeReclaimPolicy(c.ReclaimPolicy), BindingMode: storagev1.VolumeBindingMode(c.BindingMode),
		FSType: c.FSType, BlockSize: c.BlockSize, InodeSize: c.InodeSize, MountOptions: c.MountOptions,
		Format: c.Format, Cache: c.Cache, AIO: c.AIO, SSD: c.SSD, Backup: c.Backup, IOThread: c.IOThread,
		DiskIOPS: c.DiskIOPS, DiskMBps: c.DiskMBps, AutoResize: c.AutoResize, Labels: c.Labels, Annotations: c.Annotations,
	}
	if c.Encrypted {
		class.Passphrase = &passphrase
	}
	if r := c.Replicate; r != nil {
		class.Replicate = &csi.Replication{Zones: r.Zones, Schedule: r.Schedule}
	}
	return class
}

// addDriver adds the driver. It completes credential, which is nil if the
// config Secret is somebody else's.
func (b *builder) addDriver(field string, settings spec.CSI, d csi.Driver, credential *Credential) {
	a := Addon{Name: CSI, Namespace: d.Namespace, Credential: credential}
	if !settings.On() {
		b.add(field, settings.Addon, a)
		return
	}
	if d.Namespace == metav1.NamespaceSystem && len(d.NamespaceLabels) > 0 {
		b.warn(field+".namespace.labels", "%s is left as it is, so these are not set", d.Namespace)
	}
	var valuesErr, objectsErr error
	a.Values, valuesErr = d.Values()
	a.Objects, objectsErr = d.Objects()
	if err := errors.Join(valuesErr, objectsErr); err != nil {
		b.fail(field, err)
		return
	}
	for _, c := range d.Classes {
		class, err := c.Object()
		b.fail(field, err)
		a.Classes = append(a.Classes, b.object(field, class))
	}
	a.needs = b.driverNeeds(field, settings, d.Classes)
	// Of a chart that is left to others, only the version is known.
	if settings.Delivery == spec.DeliveryExternal && settings.Values["controller"] == nil {
		b.problems = append(b.problems, a.unmet(settings.Chart.Version, func(r release) string { return r.chart })...)
	}
	if credential != nil {
		credential.Name, credential.Namespace, credential.Secret = DriverCredential, d.Namespace, csi.ChartName
		credential.Config = csi.Config{OwnerVMID: settings.OwnerVMID, Clusters: []csi.Connection{b.connection}}
		credential.replication = slices.ContainsFunc(d.Classes, func(c csi.StorageClass) bool { return c.Replicate != nil })
		if settings.Delivery == spec.DeliveryExternal {
			d.NamespaceLabels = nil // its owner sets them, and could not change them if we had
		}
		if namespace, _ := d.NamespaceObject(); namespace != nil { // Objects has checked it
			credential.NamespaceLabels = namespace.Labels
		}
	}
	b.add(field, settings.Addon, a)
}

func (b *builder) resources(field string, r spec.Resources) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: b.quantities(field+".requests", r.Requests), Limits: b.quantities(field+".limits", r.Limits)}
}

func (b *builder) quantities(field string, given map[string]string) corev1.ResourceList {
	if len(given) == 0 {
		return nil
	}
	list := corev1.ResourceList{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		quantity, err := resource.ParseQuantity(given[name])
		if err != nil {
			b.problem(field+"."+name, "%q is not a quantity such as 100m or 64Mi", given[name])
			continue
		}
		list[corev1.ResourceName(name)] = quantity
	}
	return list
}
