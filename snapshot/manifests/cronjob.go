package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// CronJobOptions describes a schedule that runs in the cluster and reaches the
// Proxmox hosts over SSH.
type CronJobOptions struct {
	Schedule
	// Name defaults to kubepve-snapshot, and Namespace to kube-system.
	Name, Namespace string
	// ServiceAccount defaults to Name. See [RBAC].
	ServiceAccount string
	// Image has kubectl-pve on its PATH. It is required.
	Image string
	// Cron defaults to 03:00 each day.
	Cron string
	// TimeZone defaults to that of the controller manager.
	TimeZone string
	// SSHSecret has the keys ssh-privatekey and known_hosts. It is required.
	SSHSecret string
	// ProxmoxSecret has the keys PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN.
	// Without it the job reads the driver's own: see RBACOptions.DriverSecret.
	ProxmoxSecret string
}

const (
	sshMount = "/etc/kubepve/ssh"
	// nonRoot is the user and group that distroless images call "nonroot".
	nonRoot int64 = 65532
)

// CronJob returns a CronJob that meets the restricted Pod Security Standard.
func CronJob(opts CronJobOptions) ([]*unstructured.Unstructured, error) {
	opts.Name = cmp.Or(opts.Name, "kubepve-snapshot")
	opts.Namespace = cmp.Or(opts.Namespace, defaultNamespace)
	opts.ServiceAccount = cmp.Or(opts.ServiceAccount, opts.Name)
	opts.Cron = cmp.Or(opts.Cron, "0 3 * * *")
	if err := opts.check(); err != nil {
		return nil, err
	}
	job := &batchv1.CronJob{
		TypeMeta:   metav1.TypeMeta{APIVersion: "batch/v1", Kind: "CronJob"},
		ObjectMeta: objectMeta(opts.Namespace, opts.Name),
		Spec: batchv1.CronJobSpec{
			Schedule:          opts.Cron,
			ConcurrencyPolicy: batchv1.ForbidConcurrent,
			JobTemplate: batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{
				// A retry would snapshot again every claim that did not fail.
				BackoffLimit: new(int32(0)),
				// A run that hangs would otherwise hold back all later ones.
				ActiveDeadlineSeconds: new(int64(6 * 60 * 60)),
				Template:              corev1.PodTemplateSpec{Spec: opts.pod()},
			}},
		},
	}
	if opts.Quiesce {
		// A run that was killed leaves pods stopped, and a retry starts them.
		job.Spec.JobTemplate.Spec.BackoffLimit = new(int32(1))
	}
	if opts.TimeZone != "" {
		job.Spec.TimeZone = &opts.TimeZone
	}
	return untyped(job)
}

func (opts CronJobOptions) check() error {
	problems := []error{
		opts.Schedule.check(),
		checkName("the CronJob", opts.Name),
		checkName("the namespace", opts.Namespace),
		checkName("the account", opts.ServiceAccount),
	}
	if opts.Image == "" {
		problems = append(problems, errors.New("the CronJob needs an image that holds kubectl-pve"))
	}
	if opts.SSHSecret == "" {
		problems = append(problems, errors.New("the CronJob needs the name of a Secret with the keys ssh-privatekey and known_hosts"))
	}
	if opts.MetricsFile != "" {
		problems = append(problems, errors.New("a metrics file would vanish with the CronJob's pod; use a Pushgateway"))
	}
	if !strings.HasPrefix(opts.Cron, "@") && len(strings.Fields(opts.Cron)) != 5 {
		problems = append(problems, fmt.Errorf("the schedule %q needs five fields, as in \"0 3 * * *\"", opts.Cron))
	}
	return errors.Join(problems...)
}

func (opts CronJobOptions) pod() corev1.PodSpec {
	container := corev1.Container{
		Name:    "snapshot",
		Image:   opts.Image,
		Command: []string{"kubectl-pve"},
		Args: append(opts.args(),
			"--ssh-key="+sshMount+"/"+corev1.SSHAuthPrivateKey,
			"--ssh-known-hosts="+sshMount+"/known_hosts"),
		VolumeMounts: []corev1.VolumeMount{{Name: "ssh", MountPath: sshMount, ReadOnly: true}},
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse("10m"),
			corev1.ResourceMemory: resource.MustParse("64Mi"),
		}},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	if opts.ProxmoxSecret != "" {
		container.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{
			LocalObjectReference: corev1.LocalObjectReference{Name: opts.ProxmoxSecret},
		}}}
	}
	return corev1.PodSpec{
		ServiceAccountName: opts.ServiceAccount,
		RestartPolicy:      corev1.RestartPolicyNever,
		// Time to start again what an interrupted run had stopped.
		TerminationGracePeriodSeconds: new(int64(90)),
		Containers:                    []corev1.Container{container},
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot:   new(true),
			RunAsUser:      new(nonRoot),
			FSGroup:        new(nonRoot),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Volumes: []corev1.Volume{{Name: "ssh", VolumeSource: corev1.VolumeSource{
			Secret: &corev1.SecretVolumeSource{SecretName: opts.SSHSecret, DefaultMode: new(int32(0o440))},
		}}},
	}
}
