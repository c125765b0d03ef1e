package standin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const lastSlot = 29

func slotName(lun int) string { return "scsi" + strconv.Itoa(lun) }

func wwn(lun int) string { return fmt.Sprintf("0x%x", fmt.Sprintf("PVC-ID%02d", lun)) }

// slotOf finds a disk by a part of its name, as the driver does.
func (v vm) slotOf(k disk) (lun int, attached bool) {
	for lun := range lastSlot + 2 {
		if strings.Contains(v.option(slotName(lun)), k.name) {
			return lun, true
		}
	}
	return 0, false
}

func (d driver) lockVM(node string) (unlock func()) {
	lock, _ := d.vmLocks.LoadOrStore(node, new(sync.Mutex))
	lock.(*sync.Mutex).Lock()
	return lock.(*sync.Mutex).Unlock
}

func (d driver) attach(ctx context.Context, name string, pv *corev1.PersistentVolume) error {
	attachments := d.client.StorageV1().VolumeAttachments()
	attachment, err := attachments.Get(ctx, name, metav1.GetOptions{})
	if err != nil || attachment.Status.Attached || attachment.DeletionTimestamp != nil {
		return err
	}
	hold := fmt.Appendf(nil, `{"metadata": {"finalizers": [%q]}}`, finalizerAttacher)
	if _, err := d.client.CoreV1().PersistentVolumes().Patch(ctx, pv.Name, types.StrategicMergePatchType, hold, metav1.PatchOptions{}); err != nil {
		return err
	}
	if attachment, err = attachments.Patch(ctx, name, types.StrategicMergePatchType, hold, metav1.PatchOptions{}); err != nil {
		return err
	}
	lun, failure := d.publish(ctx, attachment.Spec.NodeName, pv)
	attachment.Status = storagev1.VolumeAttachmentStatus{AttachError: volumeError(failure)}
	if failure == nil {
		attachment.Status.Attached = true
		attachment.Status.AttachmentMetadata = map[string]string{"DevicePath": "/dev/disk/by-id/wwn-" + wwn(lun), "lun": strconv.Itoa(lun)}
	}
	_, err = attachments.UpdateStatus(ctx, attachment, metav1.UpdateOptions{})
	return errors.Join(failure, err)
}

func volumeError(err error) *storagev1.VolumeError {
	if err == nil {
		return nil
	}
	return &storagev1.VolumeError{Time: metav1.Now(), Message: "rpc error: code = Internal desc = " + err.Error()}
}

// publish plugs the disk into the first free slot of the node's VM.
func (d driver) publish(ctx context.Context, nodeName string, pv *corev1.PersistentVolume) (int, error) {
	node, err := d.client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{})
	if err != nil {
		return 0, err
	}
	k, exists, err := d.locate(ctx, pv)
	if err != nil {
		return 0, err
	}
	if !exists {
		return 0, fmt.Errorf("volume %s not found", pv.Spec.CSI.VolumeHandle)
	}
	defer d.lockVM(nodeName)()
	target, err := k.api.vmOf(ctx, node)
	if err != nil {
		return 0, fmt.Errorf("failed to get vm config: %w", err)
	}
	if lun, attached := target.slotOf(k); attached {
		return lun, nil
	}
	for lun := 1; lun <= lastSlot; lun++ {
		if target.option(slotName(lun)) == "" {
			form := url.Values{slotName(lun): {drive(k, lun, pv.Spec.CSI.VolumeAttributes)}}
			if err := k.api.run(ctx, http.MethodPost, target.path()+"/config", form); err != nil {
				return 0, fmt.Errorf("unable to attach disk: %w", err)
			}
			return lun, sleep(ctx, d.Delays.Attach)
		}
	}
	return 0, errors.New("no free lun found")
}

func drive(k disk, lun int, parameters map[string]string) string {
	attributes := volumeAttributes(parameters)
	options := []string{k.volumeID(), "wwn=" + wwn(lun)}
	for _, pair := range [][2]string{
		{"aio", "aio"}, {"backup", "backup"}, {"cache", "cache"}, {"iothread", "iothread"}, {"replicate", "replicate"}, {"ssd", "ssd"},
		{"iops_rd", "diskIOPS"}, {"iops_wr", "diskIOPS"}, {"mbps_rd", "diskMBps"}, {"mbps_wr", "diskMBps"},
	} {
		if value := attributes[pair[1]]; value != "" {
			options = append(options, pair[0]+"="+value)
		}
	}
	if attributes["ssd"] == "1" {
		options = append(options, "discard=on")
	}
	return strings.Join(options, ",")
}

func (d driver) detach(ctx context.Context, attachment *storagev1.VolumeAttachment, pv *corev1.PersistentVolume) error {
	attachments := d.client.StorageV1().VolumeAttachments()
	// An attachment's name is reused, so never act on one that is only cached.
	attachment, err := attachments.Get(ctx, attachment.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && attachment.DeletionTimestamp == nil {
		return nil
	}
	if err != nil {
		return err
	}
	if failure := d.unpublish(ctx, attachment.Spec.NodeName, pv); failure != nil {
		attachment.Status.DetachError = volumeError(failure)
		_, _ = attachments.UpdateStatus(ctx, attachment, metav1.UpdateOptions{}) // the next try reports it again
		return failure
	}
	attachment.Finalizers = slices.DeleteFunc(attachment.Finalizers, func(f string) bool { return f == finalizerAttacher })
	_, err = attachments.Update(ctx, attachment, metav1.UpdateOptions{})
	return err
}

// unpublish counts a missing disk, Node or VM as detached. That is how the
// real driver leaves a disk behind in the VM of a Node that was deleted.
func (d driver) unpublish(ctx context.Context, nodeName string, pv *corev1.PersistentVolume) error {
	k, exists, err := d.locate(ctx, pv)
	if err != nil || !exists {
		return err
	}
	node, err := d.client.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer d.lockVM(nodeName)()
	target, err := k.api.vmOf(ctx, node)
	if errors.Is(err, errNoVM) {
		return nil
	}
	lun, attached := target.slotOf(k)
	if err != nil || !attached {
		return err
	}
	if err := sleep(ctx, d.Delays.Detach); err != nil {
		return err
	}
	if err := k.api.run(ctx, http.MethodPut, target.path()+"/unlink", url.Values{"idlist": {slotName(lun)}}); err != nil {
		return fmt.Errorf("failed to unlink disk: %w", err)
	}
	return nil
}

// expand grows the disk through the VM that it is attached to.
func (d driver) expand(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	k, _, err := d.locate(ctx, pv)
	if err != nil {
		return err
	}
	holder, err := k.api.findVM(ctx, func(clusterResource) bool { return true }, func(v vm) bool {
		_, attached := v.slotOf(k)
		return attached
	})
	if err != nil {
		return fmt.Errorf("cannot resize unpublished: %w", err)
	}
	lun, _ := holder.slotOf(k)
	form := url.Values{"disk": {slotName(lun)}, "size": {fmt.Sprintf("%dM", diskSize(claim)>>20)}}
	if err := k.api.run(ctx, http.MethodPut, holder.path()+"/resize", form); err != nil {
		return err
	}
	pv, claim = pv.DeepCopy(), claim.DeepCopy()
	pv.Spec.Capacity[corev1.ResourceStorage] = *resource.NewQuantity(diskSize(claim), resource.BinarySI)
	claim.Status.AllocatedResources = claim.Spec.Resources.Requests
	claim.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: corev1.PersistentVolumeClaimNodeResizePending}
	if _, err := d.client.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{}); err != nil {
		return err
	}
	_, err = d.client.CoreV1().PersistentVolumes().Update(ctx, pv, metav1.UpdateOptions{})
	return err
}
