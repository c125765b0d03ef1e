// Package workload finds, stops and wakes what uses a claim. It goes by the
// volumes of pods and by their owners, never by labels.
package workload

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/kubewatch"
)

// The kinds of owner that get special treatment.
const (
	deployment  = "Deployment"
	statefulSet = "StatefulSet"
	replicaSet  = "ReplicaSet"
	apps        = "apps/v1"
)

// Namespace works on the pods and controllers of one namespace.
type Namespace struct {
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
	Name    string
}

// Pods returns every pod.
func (n Namespace) Pods(ctx context.Context) ([]*corev1.Pod, error) {
	list, err := n.Kube.CoreV1().Pods(n.Name).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing the pods in %s: %w", n.Name, err)
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range list.Items {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

// Await calls done with every pod, after each change, until it is satisfied.
func (n Namespace) Await(ctx context.Context, done func([]*corev1.Pod) (bool, error)) error {
	return kubewatch.Until(ctx, n.Kube.CoreV1().Pods(n.Name), metav1.ListOptions{}, done)
}

// Delete stops this very pod, gracefully, and never a successor of its name.
// It does not evict: a disruption budget cannot be met by moving the pod.
func (n Namespace) Delete(ctx context.Context, pod *corev1.Pod) error {
	err := n.Kube.CoreV1().Pods(n.Name).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("stopping pod %s/%s: %w", n.Name, pod.Name, err)
	}
	return nil
}

// Using returns the pods that mount the claim and have not ended.
func Using(pods []*corev1.Pod, claim string) []*corev1.Pod {
	var using []*corev1.Pod
	for _, pod := range pods {
		if !ended(pod) && slices.Contains(ClaimsOf(pod.Spec), claim) {
			using = append(using, pod)
		}
	}
	return using
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// ClaimsOf returns the names of the claims that a pod mounts.
func ClaimsOf(spec corev1.PodSpec) []string {
	var claims []string
	for _, volume := range spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return claims
}

// Ready reports whether the pod serves and is not on its way out.
func Ready(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Managed reports whether deleting the pod is only a restart. A bare pod is
// gone for good, and a Job counts the loss as a failure.
func Managed(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && (owner.Kind != "Job" || owner.APIVersion != "batch/v1")
}

// OwnerOf returns what controls the pod, looking past a Deployment's
// ReplicaSet. A bare pod has the zero Owner.
func (n Namespace) OwnerOf(ctx context.Context, pod *corev1.Pod) (journal.Owner, error) {
	ref := metav1.GetControllerOf(pod)
	if ref == nil {
		return journal.Owner{}, nil
	}
	owner := journal.Owner{APIVersion: ref.APIVersion, Kind: ref.Kind, Name: ref.Name}
	if !is(owner, replicaSet) {
		return owner, nil
	}
	set, err := n.Kube.AppsV1().ReplicaSets(n.Name).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return owner, nil
	}
	if err != nil {
		return owner, fmt.Errorf("finding the owner of pod %s/%s: %w", n.Name, pod.Name, err)
	}
	if above := metav1.GetControllerOf(set); above != nil {
		owner = journal.Owner{APIVersion: above.APIVersion, Kind: above.Kind, Name: above.Name, ReplicaSet: ref.Name}
	}
	return owner, nil
}

// Describe returns an owner as kubectl names it, or "" for none.
func Describe(owner journal.Owner) string {
	if owner.Kind == "" {
		return ""
	}
	return strings.ToLower(owner.Kind) + "/" + owner.Name
}

func is(owner journal.Owner, kind string) bool { return owner.APIVersion == apps && owner.Kind == kind }
