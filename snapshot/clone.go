package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/kubewatch"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// clone is a restore to a new claim.
type clone struct {
	source located
	// claim has no UID until it has been created.
	claim *corev1.PersistentVolumeClaim
	// pv is the volume to be, and existing the one that has its name already.
	pv, existing *corev1.PersistentVolume
	to           *store
	disk         string
	// adopt says that the disk is the source itself.
	adopt     bool
	growsFrom int64
}

// restoreToNewClaims creates all claims first, so that nothing else makes empty
// ones of their names while the bytes are copied. It goes on past one that fails.
func (c *Client) restoreToNewClaims(ctx context.Context, plan *RestorePlan) (RestoreResult, error) {
	result, core := RestoreResult{Volumes: []RestoreVolume{}}, c.kube.CoreV1()
	for _, name := range plan.Namespaces {
		_, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return result, fmt.Errorf("creating namespace %s: %w", name, err)
		}
	}
	claims, problems := make([]*corev1.PersistentVolumeClaim, len(plan.clones)), make([]error, len(plan.clones))
	for i, one := range plan.clones {
		if claims[i] = one.claim; one.claim.UID == "" {
			claims[i], problems[i] = core.PersistentVolumeClaims(one.claim.Namespace).Create(ctx, one.claim, metav1.CreateOptions{})
		}
	}
	for i, one := range plan.clones {
		subject := key(one.claim.Namespace, one.claim.Name)
		if problems[i] != nil {
			problems[i] = fmt.Errorf("creating claim %s: %w", subject, problems[i])
		} else if err := c.fill(ctx, one, claims[i], plan.timeout); err != nil {
			c.onEvent.Report(subject, progress.Failed, "stopped")
			problems[i] = fmt.Errorf("claim %s: %w", subject, err)
		} else {
			c.onEvent.Report(subject, progress.Done, "restored")
			result.Volumes = append(result.Volumes, plan.Volumes[i])
		}
	}
	if err := errors.Join(problems...); err != nil {
		return result, errors.Join(append(slices.Clone(plan.refused), fmt.Errorf("%w\nRun the same command to go on, or delete that claim; the original is not touched", err))...)
	}
	return result, errors.Join(plan.refused...)
}

func (c *Client) fill(ctx context.Context, one *clone, claim *corev1.PersistentVolumeClaim, timeout time.Duration) (err error) {
	if claim.Annotations[unbound] == "" {
		return nil
	}
	pv := one.pv.DeepCopy()
	pv.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	if one.adopt {
		err = c.adopt(ctx, one, pv)
	} else if one.existing == nil {
		err = c.createVolume(ctx, one, pv)
	}
	if err != nil {
		return err
	}

	c.onEvent.In(StepBind).Report(key(claim.Namespace, claim.Name), progress.Working, "waiting for the claim to be bound")
	claims := c.kube.CoreV1().PersistentVolumeClaims(claim.Namespace)
	waiting, cancel := context.WithTimeoutCause(ctx, timeout, errors.New("timed out"))
	defer cancel()
	err = kubewatch.Until(waiting, claims, metav1.ListOptions{FieldSelector: "metadata.name=" + claim.Name}, func(found []*corev1.PersistentVolumeClaim) (bool, error) {
		if len(found) == 0 || found[0].UID != claim.UID {
			return false, errors.New("it has been deleted")
		}
		return found[0].Status.Phase == corev1.ClaimBound, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for it to be bound to %s: %w", pv.Name, err)
	}
	if one.adopt {
		if err := c.finishAdoption(ctx, pv); err != nil {
			return err
		}
	}
	c.growFilesystem(ctx, claim, pv, one.growsFrom)
	_, err = claims.Patch(ctx, claim.Name, types.MergePatchType, []byte(`{"metadata":{"annotations":{"`+unbound+`":null,"`+unboundOn+`":null}}}`), metav1.PatchOptions{})
	return err
}

func (c *Client) createVolume(ctx context.Context, one *clone, pv *corev1.PersistentVolume) error {
	subject, source := key(one.claim.Namespace, one.claim.Name), one.source
	c.onEvent.In(StepCopy).Report(subject, progress.Working, "copying %s", source)
	if source.Kind == FromDisk {
		remove, err := c.snapshotDisk(ctx, &source, pv.Name)
		if err != nil {
			return err
		}
		defer remove()
	}
	// The disk's name is the claim's own, and appears only when it is whole.
	var err error
	if one.to == source.store {
		_, err = one.to.ops.Clone(ctx, source.stored, one.disk, source.Size)
	} else if image, openErr := c.open(ctx, source, subject, one.to); openErr != nil {
		err = openErr
	} else {
		err = one.to.ops.WriteVolume(ctx, one.disk, image)
	}
	if err != nil && !errors.Is(err, storage.ErrExists) {
		return err
	}
	if _, err := c.kube.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating its PersistentVolume: %w", err)
	}
	return nil
}
