package credentials

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
)

// restart replaces the pods of each Deployment and DaemonSet that mounts the
// Secret, and waits until no old one runs. It does not wait for the new ones to
// be ready, which in a new cluster takes add-ons that are not there yet.
func (m *Manager) restart(ctx context.Context, s *state, subject, revision string) error {
	apps := m.Kube.AppsV1()
	patch := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, annotationRevision, revision)
	opts := metav1.PatchOptions{FieldManager: fieldManager}
	deployments, err := apps.Deployments(s.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("looking for the readers of its Secret: %w", err)
	}
	for _, d := range deployments.Items {
		if mounts(d.Spec.Template.Spec, s.Secret) {
			m.OnEvent.Report(subject, progress.Working, "restarting %s", d.Name)
			if _, err := apps.Deployments(s.Namespace).Patch(ctx, d.Name, types.MergePatchType, patch, opts); err != nil {
				return fmt.Errorf("restarting Deployment %s/%s: %w", s.Namespace, d.Name, err)
			}
		}
	}
	daemonSets, err := apps.DaemonSets(s.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("looking for the readers of its Secret: %w", err)
	}
	for _, d := range daemonSets.Items {
		if mounts(d.Spec.Template.Spec, s.Secret) {
			m.OnEvent.Report(subject, progress.Working, "restarting %s", d.Name)
			if _, err := apps.DaemonSets(s.Namespace).Patch(ctx, d.Name, types.MergePatchType, patch, opts); err != nil {
				return fmt.Errorf("restarting DaemonSet %s/%s: %w", s.Namespace, d.Name, err)
			}
		}
	}
	return m.awaitOldPods(ctx, s, revision)
}

func (m *Manager) awaitOldPods(ctx context.Context, s *state, revision string) error {
	err := wait.For(ctx, cmp.Or(m.RestartTimeout, 5*time.Minute), "the readers of its Secret to restart", func(ctx context.Context) error {
		pods, err := m.Kube.CoreV1().Pods(s.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"})
		if err != nil {
			return err
		}
		i := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool {
			owner := metav1.GetControllerOf(&pod)
			return owner != nil && (owner.Kind == "ReplicaSet" || owner.Kind == "DaemonSet") && pod.DeletionTimestamp == nil &&
				mounts(pod.Spec, s.Secret) && pod.Annotations[annotationRevision] != revision
		})
		if i < 0 {
			return nil
		}
		// If another run has moved on, this one's next write fails and it looks again.
		secret, err := m.Kube.CoreV1().Secrets(s.Namespace).Get(ctx, s.Secret, metav1.GetOptions{})
		if err != nil || secret.ResourceVersion != s.secret.ResourceVersion {
			return err
		}
		return fmt.Errorf("pod %s/%s still runs with the old config", s.Namespace, pods.Items[i].Name)
	})
	if err != nil {
		return fmt.Errorf("%w; no token was revoked", err)
	}
	return nil
}

func mounts(pod corev1.PodSpec, secret string) bool {
	return slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool {
		if v.Projected != nil {
			return slices.ContainsFunc(v.Projected.Sources, func(p corev1.VolumeProjection) bool { return p.Secret != nil && p.Secret.Name == secret })
		}
		return v.Secret != nil && v.Secret.SecretName == secret
	})
}
