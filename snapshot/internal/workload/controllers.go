package workload

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/kubepve/kubepve/snapshot/internal/journal"
)

// CheckScalable says why an owner's pods cannot be stopped by scaling it.
func (n Namespace) CheckScalable(ctx context.Context, owner journal.Owner) error {
	if is(owner, deployment) {
		return nil
	}
	if !is(owner, statefulSet) {
		return fmt.Errorf("%s is neither a Deployment nor a StatefulSet, so only the fence can keep its pods away", Describe(owner))
	}
	set, err := n.Kube.AppsV1().StatefulSets(n.Name).Get(ctx, owner.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reading %s: %w", Describe(owner), err)
	}
	if policy := set.Spec.PersistentVolumeClaimRetentionPolicy; policy != nil && policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType {
		return fmt.Errorf("scaling %s down would delete its claims; set its persistentVolumeClaimRetentionPolicy.whenScaled to Retain", Describe(owner))
	}
	return nil
}

type scaler interface {
	GetScale(context.Context, string, metav1.GetOptions) (*autoscalingv1.Scale, error)
	UpdateScale(context.Context, string, *autoscalingv1.Scale, metav1.UpdateOptions) (*autoscalingv1.Scale, error)
}

// Scale gives an owner the replicas that decide returns. The write fails, and
// is decided anew, if the owner changed after it was read; so whatever decide
// checks, nobody has scaled since. An owner that is gone needs no scaling.
func (n Namespace) Scale(ctx context.Context, owner journal.Owner, decide func(now int32) (int32, error)) error {
	var api scaler = n.Kube.AppsV1().Deployments(n.Name)
	if is(owner, statefulSet) {
		api = n.Kube.AppsV1().StatefulSets(n.Name)
	}
	patient := retry.DefaultRetry
	patient.Steps = 20 // The controller writes its status all the while.
	err := retry.RetryOnConflict(patient, func() error {
		scale, err := api.GetScale(ctx, owner.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err != nil {
			return err
		}
		want, err := decide(scale.Spec.Replicas)
		if err != nil || want == scale.Spec.Replicas {
			return err
		}
		scale.Spec.Replicas = want
		_, err = api.UpdateScale(ctx, owner.Name, scale, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("scaling %s in %s: %w", Describe(owner), n.Name, err)
	}
	return nil
}

// MostPods returns how many pods the owners now ask for, if that can be told.
func (n Namespace) MostPods(ctx context.Context, owners []journal.Owner) (most int, known bool) {
	for _, owner := range owners {
		var replicas *int32
		var err error
		switch {
		case is(owner, deployment):
			var found *appsv1.Deployment
			found, err = n.Kube.AppsV1().Deployments(n.Name).Get(ctx, owner.Name, metav1.GetOptions{})
			replicas = found.Spec.Replicas
		case is(owner, statefulSet):
			var found *appsv1.StatefulSet
			found, err = n.Kube.AppsV1().StatefulSets(n.Name).Get(ctx, owner.Name, metav1.GetOptions{})
			replicas = found.Spec.Replicas
		}
		switch {
		case apierrors.IsNotFound(err):
		case err != nil || replicas == nil:
			return 0, false
		default:
			most += int(*replicas)
		}
	}
	return most, true
}

// Wake makes a controller that backed off at the fence try again now. If that
// fails, its own retry still comes.
func (n Namespace) Wake(ctx context.Context, owner journal.Owner) {
	if owner.ReplicaSet != "" {
		owner = journal.Owner{APIVersion: apps, Kind: replicaSet, Name: owner.ReplicaSet}
	}
	_ = n.Touch(ctx, owner)
}

// Touch gives an owner a new resource version and leaves it as it was, by adding
// an annotation and taking it away.
func (n Namespace) Touch(ctx context.Context, owner journal.Owner) error {
	var through []string
	if owner.APIVersion == apps {
		// The right to patch the object itself would be the right to run any pod.
		through = []string{"status"}
	}
	resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind))
	api := n.Dynamic.Resource(resource).Namespace(n.Name)
	for _, value := range []string{`"` + time.Now().UTC().Format(time.RFC3339Nano) + `"`, "null"} {
		patch := `{"metadata":{"annotations":{"kubepve.dev/touched":` + value + `}}}`
		_, err := api.Patch(ctx, owner.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, through...)
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("annotating %s in %s: %w", Describe(owner), n.Name, err)
		}
	}
	return nil
}
