package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Kind is what makes a workload's pods.
type Kind int

// The kinds of workload.
const (
	Deployment Kind = iota
	StatefulSet
	Pod
	Job
	// Unused is a bound claim that no pod mounts and no VM has attached.
	Unused
)

// Workload is pods with a claim each.
type Workload struct {
	Namespace, Name string
	Kind            Kind
	// Replicas applies to a StatefulSet, whose claims are data-NAME-0 and up.
	// The other kinds have one claim, called NAME.
	Replicas int
	// Class defaults to the cluster's default, and Size to 512 MiB.
	Class string
	Size  int64
	// Node, if set, is the only one that the pods may run on.
	Node string
	// Labels go on the workload, its pods and its claims, beside app=NAME.
	Labels map[string]string
}

// Run creates a workload, and returns its claims when its pods are Ready.
func (c *Cluster) Run(ctx context.Context, w Workload) (claims []string, err error) {
	if claims, err = c.create(ctx, w); err != nil {
		return nil, fmt.Errorf("creating workload %s/%s: %w", w.Namespace, w.Name, err)
	}
	for _, claim := range claims {
		if err := c.WaitReady(ctx, w.Namespace, claim); err != nil {
			return nil, err
		}
	}
	if w.Kind == Unused {
		if err := c.Client.CoreV1().Pods(w.Namespace).Delete(ctx, w.Name, metav1.DeleteOptions{}); err != nil {
			return nil, err
		}
		return claims, c.WaitDetached(ctx, w.Namespace, w.Name)
	}
	return claims, nil
}

func (w Workload) objects() (metav1.ObjectMeta, corev1.PersistentVolumeClaim, corev1.PodTemplateSpec) {
	meta := metav1.ObjectMeta{Name: w.Name, Labels: map[string]string{"app": w.Name}}
	maps.Copy(meta.Labels, w.Labels)
	claim := corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(cmp.Or(w.Size, 512<<20), resource.BinarySI)},
		},
	}}
	if w.Class != "" {
		claim.Spec.StorageClassName = &w.Class
	}
	pod := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "app", Image: "app:1", VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}}},
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: w.Name},
		}}},
	}}
	if w.Node != "" {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: w.Node}
	}
	return meta, claim, pod
}

func (c *Cluster) create(ctx context.Context, w Workload) (claims []string, err error) {
	meta, claim, pod := w.objects()
	selector, plain := &metav1.LabelSelector{MatchLabels: meta.Labels}, metav1.CreateOptions{}
	if w.Kind == StatefulSet {
		claim.Name, pod.Spec.Volumes = "data", nil
		for i := range max(w.Replicas, 1) {
			claims = append(claims, fmt.Sprintf("data-%s-%d", w.Name, i))
		}
		_, err = c.Client.AppsV1().StatefulSets(w.Namespace).Create(ctx, &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(len(claims))), Selector: selector, Template: pod, VolumeClaimTemplates: []corev1.PersistentVolumeClaim{claim},
		}}, plain)
		return claims, err
	}
	if _, err := c.Client.CoreV1().PersistentVolumeClaims(w.Namespace).Create(ctx, &claim, plain); err != nil {
		return nil, err
	}
	switch w.Kind {
	case Deployment:
		_, err = c.Client.AppsV1().Deployments(w.Namespace).Create(ctx, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
			Selector: selector, Template: pod, Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
		}}, plain)
	case Job:
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		_, err = c.Client.BatchV1().Jobs(w.Namespace).Create(ctx, &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{Template: pod}}, plain)
	default:
		_, err = c.Client.CoreV1().Pods(w.Namespace).Create(ctx, &corev1.Pod{ObjectMeta: meta, Spec: pod.Spec}, plain)
	}
	return []string{w.Name}, err
}

// WaitReady waits until a Ready pod mounts the claim.
func (c *Cluster) WaitReady(ctx context.Context, namespace, claim string) error {
	mounts := func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim
	}
	ready := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	return poll(ctx, "a Ready pod with claim "+namespace+"/"+claim, func() (bool, error) {
		pods, err := c.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
		return err == nil && slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Spec.Volumes, mounts) && slices.ContainsFunc(pod.Status.Conditions, ready)
		}), err
	})
}

// WaitDetached waits until the claim's volume has no VolumeAttachment.
func (c *Cluster) WaitDetached(ctx context.Context, namespace, claim string) error {
	volume, err := c.Volume(ctx, namespace, claim)
	if err != nil {
		return err
	}
	return poll(ctx, "claim "+namespace+"/"+claim+" to be detached", func() (bool, error) {
		attachments, err := c.Client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
		return err == nil && !slices.ContainsFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool {
			return a.Spec.Source.PersistentVolumeName != nil && *a.Spec.Source.PersistentVolumeName == volume.PV
		}), err
	})
}

// poll waits, patiently, until done. An object that is not there yet is no error.
func poll(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 150*time.Millisecond) {
		switch ok, err := done(); {
		case ok:
			return nil
		case err != nil && !apierrors.IsNotFound(err):
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		case <-time.After(pause):
		}
	}
}
