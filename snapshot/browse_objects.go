package snapshot

import (
	"math"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LabelBrowse marks what [Client.Browse] makes. A claim with it is chosen only by its name.
const LabelBrowse = "kubepve.dev/browse"

const (
	browsePath = "/snapshot"
	nobody     = 65534
)

// meta takes nothing from the original, so that no selector of the user's matches.
func (plan *BrowsePlan) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: plan.From.Namespace, Name: plan.Name, Labels: map[string]string{LabelBrowse: "true"},
		Annotations: map[string]string{LabelBrowse + "-of": plan.From.Claim + "@" + plan.From.Name},
	}
}

// job has no pod until the copy is made. Unlike that of a suspended Job, its deadline runs meanwhile.
func (plan *BrowsePlan) job() *batchv1.Job {
	user := &corev1.PodSecurityContext{RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)), RunAsGroup: new(int64(nobody)), FSGroup: new(int64(nobody))}
	capabilities := &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}
	if plan.AsRoot {
		user, capabilities.Add = &corev1.PodSecurityContext{RunAsUser: new(int64(0))}, []corev1.Capability{"DAC_OVERRIDE"}
	}
	user.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	return &batchv1.Job{ObjectMeta: plan.meta(), Spec: batchv1.JobSpec{
		Parallelism: new(int32(0)), Completions: new(int32(1)), BackoffLimit: new(int32(0)),
		ActiveDeadlineSeconds: new(int64(math.Ceil(plan.For.Seconds()))), TTLSecondsAfterFinished: new(int32(0)),
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: plan.meta().Labels}, Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false), SecurityContext: user,
			// Only the mount is read-only: the kubelet leaves the group of a read-only volume alone.
			Volumes: []corev1.Volume{{Name: "snapshot", VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: plan.Name},
			}}},
			Containers: []corev1.Container{{
				Name: "browse", Image: plan.Image, Command: []string{"sleep", strconv.Itoa(math.MaxInt32)}, WorkingDir: browsePath,
				VolumeMounts:    []corev1.VolumeMount{{Name: "snapshot", MountPath: browsePath, ReadOnly: true}},
				SecurityContext: &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: capabilities},
				// A quota may refuse a pod without these.
				Resources: corev1.ResourceRequirements{
					Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi")},
					Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("512Mi")},
				},
			}},
		}},
	}}
}

// claim goes when its Job does.
func (plan *BrowsePlan) claim(owner *batchv1.Job) *corev1.PersistentVolumeClaim {
	spec := plan.pv.Spec
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: plan.meta(), Spec: corev1.PersistentVolumeClaimSpec{
		VolumeName: plan.pv.Name, StorageClassName: &spec.StorageClassName, AccessModes: spec.AccessModes,
		Resources: corev1.VolumeResourceRequirements{Requests: spec.Capacity},
	}}
	claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: owner.Name, UID: owner.UID}}
	return claim
}

// volume is released, and so deleted with its disk, when its claim goes.
func (plan *BrowsePlan) volume(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	pv := plan.pv.DeepCopy()
	pv.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	return pv
}
