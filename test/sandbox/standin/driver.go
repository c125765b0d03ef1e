package standin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	driverName              = "csi.proxmox.sinextra.dev"
	annotationProvisionedBy = "pv.kubernetes.io/provisioned-by"
	finalizerProvisioner    = "external-provisioner.volume.kubernetes.io/finalizer"
	finalizerAttacher       = "external-attacher/csi-proxmox-sinextra-dev"
)

// driver is the controller plugin together with its three sidecars.
type driver struct {
	*StandIns
	cloud *cloudConfig
}

// PauseDriver stops the driver from starting work for the claims of a
// namespace, or of all if it is empty, until resume is called.
func (s *StandIns) PauseDriver(namespace string) (resume func()) {
	add := func(n int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.paused[namespace] += n
		s.Wake()
	}
	add(1)
	return sync.OnceFunc(func() { add(-1) })
}

func (s *StandIns) pausedFor(namespace string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.paused[""]+s.paused[namespace] > 0
}

func (s *StandIns) syncDriver(v *view) {
	controller := v.leader(csiController)
	if controller == nil {
		return
	}
	d := driver{s, controller.cloud}
	if controller.publishesCapacity {
		d.syncCapacity(v, controller.namespace)
	}
	attached := map[string]bool{}
	for _, attachment := range s.caches.attachments.list() {
		if name := attachment.Spec.Source.PersistentVolumeName; name != nil && attachment.Spec.Attacher == driverName {
			attached[*name] = true
			if pv := s.caches.volumes.get("", *name); pv != nil && isOurs(pv) && !s.pausedFor(namespaceOf(pv)) {
				d.syncAttachment(attachment, pv)
			}
		}
	}
	for _, claim := range s.caches.claims.list() {
		if !s.pausedFor(claim.Namespace) {
			d.syncClaim(v, claim)
		}
	}
	for _, pv := range s.caches.volumes.list() {
		if isOurs(pv) && !attached[pv.Name] && !s.pausedFor(namespaceOf(pv)) {
			d.syncUnattached(pv)
		}
	}
}

func (d driver) syncAttachment(attachment *storagev1.VolumeAttachment, pv *corev1.PersistentVolume) {
	key := "attachment of " + pv.Name + " to " + attachment.Spec.NodeName
	switch deleted := attachment.DeletionTimestamp != nil; {
	case deleted && slices.Contains(attachment.Finalizers, finalizerAttacher):
		d.do(key, func(ctx context.Context) error { return d.detach(ctx, attachment, pv) })
	case !deleted && !attachment.Status.Attached:
		d.do(key, func(ctx context.Context) error { return d.attach(ctx, attachment.Name, pv) })
	}
}

func (d driver) syncClaim(v *view, claim *corev1.PersistentVolumeClaim) {
	key := "claim " + claim.Namespace + "/" + claim.Name
	report := func(reason string, work func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			err := work(ctx)
			if err != nil && !apierrors.IsConflict(err) {
				d.warn(ctx, "PersistentVolumeClaim", claim, reason, err.Error())
			}
			return err
		}
	}
	if claim.Spec.VolumeName == "" {
		if class := d.classToProvision(claim); class != nil {
			d.once(key+" "+string(claim.UID), report("ProvisioningFailed", func(ctx context.Context) error {
				return d.provision(ctx, claim, class)
			}))
		}
		return
	}
	pv := d.caches.volumes.get("", claim.Spec.VolumeName)
	if pv == nil || !isOurs(pv) || claim.Status.Phase != corev1.ClaimBound {
		return
	}
	switch size := pv.Spec.Capacity.Storage(); {
	case claim.Spec.Resources.Requests.Storage().Cmp(*size) > 0:
		d.do(key, report("VolumeResizeFailed", func(ctx context.Context) error { return d.expand(ctx, claim, pv) }))
	case claim.Status.Capacity.Storage().Cmp(*size) < 0:
		d.growFilesystem(v, claim, pv)
	}
}

// syncUnattached deletes a released volume, and lets go of a deleted one.
func (d driver) syncUnattached(pv *corev1.PersistentVolume) {
	reclaim := pv.Annotations[annotationProvisionedBy] == driverName &&
		pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
	released := reclaim && pv.Status.Phase == corev1.VolumeReleased
	next := pv.DeepCopy()
	next.Finalizers = slices.DeleteFunc(next.Finalizers, func(f string) bool {
		return f == finalizerProvisioner && (released || !reclaim) || f == finalizerAttacher && pv.DeletionTimestamp != nil
	})
	if len(next.Finalizers) == len(pv.Finalizers) && (!released || pv.DeletionTimestamp != nil) {
		return
	}
	d.do("volume "+pv.Name, func(ctx context.Context) error {
		if released {
			if err := d.deleteDisk(ctx, pv); err != nil {
				return err
			}
		}
		volumes := d.client.CoreV1().PersistentVolumes()
		if _, err := volumes.Update(ctx, next, metav1.UpdateOptions{}); err != nil || !released {
			return err
		}
		return volumes.Delete(ctx, pv.Name, metav1.DeleteOptions{})
	})
}

func isOurs(pv *corev1.PersistentVolume) bool {
	return pv.Spec.CSI != nil && pv.Spec.CSI.Driver == driverName
}

func namespaceOf(pv *corev1.PersistentVolume) string {
	if pv.Spec.ClaimRef == nil {
		return ""
	}
	return pv.Spec.ClaimRef.Namespace
}

// disk is a volume handle, with the API of its region.
type disk struct {
	api *proxmoxAPI
	// host is empty in the handle of a shared disk.
	host, storage, name string
}

func (k disk) volumeID() string { return k.storage + ":" + k.name }

func (k disk) contentPath() string { return "/nodes/" + k.host + "/storage/" + k.storage + "/content" }

// locate reads a volume's handle and reports whether its disk exists.
func (d driver) locate(ctx context.Context, pv *corev1.PersistentVolume) (k disk, exists bool, err error) {
	parts := strings.SplitN(pv.Spec.CSI.VolumeHandle, "/", 4)
	if len(parts) != 4 {
		return k, false, fmt.Errorf("volume handle %q is not region/zone/storage/disk", pv.Spec.CSI.VolumeHandle)
	}
	k = disk{host: parts[1], storage: parts[2], name: parts[3]}
	if k.api, err = d.cloud.region(parts[0]); err != nil {
		return k, false, err
	}
	if k.host == "" {
		row, err := k.api.storage(ctx, k.storage)
		if err != nil {
			return k, false, err
		}
		k.host = row.Node
	}
	exists, err = k.exists(ctx)
	return k, exists, err
}

func (k disk) exists(ctx context.Context) (bool, error) {
	if err := k.api.get(ctx, "/nodes/"+k.host+"/storage/"+k.storage+"/status", nil); err != nil {
		return false, err
	}
	type content struct{ VolID string }
	var contents []content
	err := k.api.get(ctx, k.contentPath(), &contents)
	return slices.Contains(contents, content{k.volumeID()}), err
}

func (p *proxmoxAPI) storage(ctx context.Context, name string) (clusterResource, error) {
	rows, err := p.resources(ctx, "storage")
	if err != nil {
		return clusterResource{}, err
	}
	for _, row := range rows {
		if row.Storage == name && row.Status == "available" {
			return row, nil
		}
	}
	return clusterResource{}, fmt.Errorf("failed to get proxmox storage config: storage %s not found", name)
}
