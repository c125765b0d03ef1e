package snapshot

import (
	"context"
	"encoding/json"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// growsFrom returns the size of a snapshot's filesystem, or 0 if that fills a
// volume of the given size.
func growsFrom(pv *corev1.PersistentVolume, from storage.Snapshot, size int64) int64 {
	filesystem, err := strconv.ParseInt(from.Extra[keyFilesystemSize], 10, 64)
	if err != nil {
		filesystem = from.Size
	}
	if isBlock := pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == corev1.PersistentVolumeBlock; isBlock || filesystem >= size {
		return 0
	}
	return filesystem
}

// growFilesystem gives a claim the status that the resizer leaves after it has
// grown a disk. The kubelet has the driver grow the filesystem at the next mount
// if the claim's capacity is less than its volume's and, where Kubernetes records
// that, the resize is said to be pending on the node.
//
// The data is whole either way, so a failure is only a warning.
func (c *Client) growFilesystem(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, from int64) {
	if from == 0 {
		return
	}
	patch, _ := json.Marshal(struct { // It has only plain values.
		Status corev1.PersistentVolumeClaimStatus `json:"status"`
	}{corev1.PersistentVolumeClaimStatus{
		Capacity:                  storageOf(from),
		AllocatedResources:        pv.Spec.Capacity,
		AllocatedResourceStatuses: map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: corev1.PersistentVolumeClaimNodeResizePending},
		Conditions: []corev1.PersistentVolumeClaimCondition{
			{Type: corev1.PersistentVolumeClaimFileSystemResizePending, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
		},
	}})
	_, err := c.kube.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil && ctx.Err() == nil {
		c.onEvent.Report(key(claim.Namespace, claim.Name), progress.Warning, "its filesystem is smaller than its volume, and the kubelet could not be told: %v\nRun this, and restart its pod: %s",
			err, c.commands.Kubectl("patch", "pvc", claim.Name, "-n", claim.Namespace, "--subresource=status", "-p", string(patch)))
	}
}

func storageOf(bytes int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(bytes, resource.BinarySI)}
}
