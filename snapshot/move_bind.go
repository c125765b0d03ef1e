package snapshot

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/util/retry"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/topology"
)

// heldBy marks a PersistentVolume that has the reclaim policy Retain for the move of this ID. Only
// such a volume is ever deleted, so a run that was taken over finds nothing to replace.
const heldBy = "kubepve.dev/moving"

// readVolume returns nil if there is none.
func (c *Client) readVolume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	pv, err := c.kube.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return pv, err
}

func hasDisk(pv, like *corev1.PersistentVolume) bool {
	return pv.Spec.CSI != nil && pv.Spec.CSI.VolumeHandle == like.Spec.CSI.VolumeHandle
}

// errUnchanged is for a change that finds nothing to do.
var errUnchanged = errors.New("unchanged")

func (c *Client) changeVolume(ctx context.Context, name string, change func(*corev1.PersistentVolume) error) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		pv, err := c.readVolume(ctx, name)
		if pv == nil || err != nil {
			return err
		}
		if err = change(pv); err == nil {
			_, err = c.kube.CoreV1().PersistentVolumes().Update(ctx, pv, metav1.UpdateOptions{})
		} else if errors.Is(err, errUnchanged) {
			return nil
		}
		return err
	})
}

func markHeld(pv *corev1.PersistentVolume, id string) {
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, heldBy, id)
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
}

// hold keeps the driver from deleting a volume's disk, whatever becomes of its claim. Every
// run does so first, and with that voids the write of one that it has taken over.
func (c *Client) hold(ctx context.Context, m *move, j *journal.Journal) error {
	return c.changeVolume(ctx, m.before.Name, func(pv *corev1.PersistentVolume) error {
		markHeld(pv, m.id)
		return c.journals.Check(ctx, j)
	})
}

// letGo gives a volume its own reclaim policy back, unless it has lost its claim meanwhile.
func (c *Client) letGo(ctx context.Context, m *move) error {
	claim, err := c.boundClaim(ctx, m)
	if err != nil {
		return err
	}
	return c.changeVolume(ctx, m.before.Name, func(pv *corev1.PersistentVolume) error {
		if pv.Annotations[heldBy] != m.id {
			return errUnchanged
		}
		if delete(pv.Annotations, heldBy); claim != nil && claim.DeletionTimestamp == nil {
			pv.Spec.PersistentVolumeReclaimPolicy = m.before.Spec.PersistentVolumeReclaimPolicy
		}
		return nil
	})
}

// boundClaim returns nil if the claim has been deleted.
func (c *Client) boundClaim(ctx context.Context, m *move) (*corev1.PersistentVolumeClaim, error) {
	ref := m.before.Spec.ClaimRef
	claim, err := c.kube.CoreV1().PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && claim.UID != ref.UID {
		return nil, nil
	}
	return claim, err
}

// rebind replaces a claim's PersistentVolume with one of the same name, since a volume's disk
// cannot be changed. The claim is Lost for that moment, and is Bound again when this returns.
func (c *Client) rebind(ctx context.Context, m *move, want *corev1.PersistentVolume, timeout time.Duration) error {
	volumes := c.kube.CoreV1().PersistentVolumes()
	return wait.For(ctx, timeout, "the claim to be bound again", func(ctx context.Context) error {
		pv, err := c.readVolume(ctx, want.Name)
		if err == nil && pv != nil && (pv.DeletionTimestamp != nil || !hasDisk(pv, want)) {
			if pv.Annotations[heldBy] != m.id || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
				return wait.Final(fmt.Errorf("somebody else has changed its PersistentVolume %s", pv.Name))
			}
			err, pv = c.deleteVolume(ctx, pv), nil
		}
		if err == nil && pv == nil {
			fresh := want.DeepCopy()
			markHeld(fresh, m.id)
			pv, err = volumes.Create(ctx, fresh, metav1.CreateOptions{})
		}
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			return wait.Final(err)
		} else if err != nil {
			return err
		}
		return c.checkBound(ctx, m, pv)
	})
}

func (c *Client) checkBound(ctx context.Context, m *move, pv *corev1.PersistentVolume) error {
	claim, err := c.boundClaim(ctx, m)
	if err != nil || claim == nil || claim.Status.Phase == corev1.ClaimBound && pv.Status.Phase == corev1.VolumeBound {
		return err
	}
	if claim.Status.Phase == corev1.ClaimLost {
		// Kubernetes looks at a lost claim only now and then, or when that changes. This changes nothing that stays.
		touch := fmt.Sprintf(`{"status":{"conditions":[{"type":"Moving","status":"True","lastProbeTime":%q}]}}`, time.Now().UTC().Format(time.RFC3339))
		for _, patch := range []string{touch, `{"status":{"conditions":[{"type":"Moving","$patch":"delete"}]}}`} {
			_, err := c.kube.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
			if err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("it is %s", claim.Status.Phase)
}

// deleteVolume removes this very PersistentVolume, which keeps its disk, although it is bound.
func (c *Client) deleteVolume(ctx context.Context, pv *corev1.PersistentVolume) error {
	volumes := c.kube.CoreV1().PersistentVolumes()
	err := volumes.Delete(ctx, pv.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pv.UID, ResourceVersion: &pv.ResourceVersion}})
	if err == nil {
		_, err = volumes.Patch(ctx, pv.Name, types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"uid":%q,"finalizers":null}}`, pv.UID), metav1.PatchOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// keepDisk gives a disk a Released PersistentVolume, so that it can be seen, recovered and freed.
func (c *Client) keepDisk(ctx context.Context, like *corev1.PersistentVolume, name string) error {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{
		provisionedBy: csi.DriverName, topology.AnnotationReclaimPolicy: string(like.Spec.PersistentVolumeReclaimPolicy),
	}}, Spec: *like.Spec.DeepCopy()}
	// No claim has this UID, so none binds to it.
	pv.Spec.ClaimRef.UID, pv.Spec.ClaimRef.ResourceVersion = uuid.NewUUID(), ""
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	if _, err := c.kube.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// dropVolume takes back what keepDisk did.
func (c *Client) dropVolume(ctx context.Context, name string) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		pv, err := c.readVolume(ctx, name)
		if pv == nil || err != nil {
			return err
		}
		if pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
			return fmt.Errorf("PersistentVolume %s no longer has the reclaim policy Retain", name)
		}
		return c.deleteVolume(ctx, pv)
	})
}
