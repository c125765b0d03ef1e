package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/internal/calendar"
)

// CronJobOptions describes a schedule that runs in the cluster and reaches the
// Proxmox hosts over SSH.
type CronJobOptions struct {
	Schedule
	// Name defaults to [DefaultName] and the schedule's, and Namespace to kube-system.
	Name, Namespace string
	// ServiceAccount defaults to Name if that is given, and else to [DefaultName]. See [RBAC].
	ServiceAccount string
	// Image has kubectl-pve on its PATH. It is required.
	Image string
	// Cron defaults to 03:00 each day.
	Cron string
	// TimeZone is that of Cron and of the days that Keep counts. Without it, the
	// first is the controller manager's and the second UTC.
	TimeZone string
	// SSHSecret has the keys ssh-privatekey and known_hosts. It is required.
	SSHSecret string
	// Proxmox gives the job a token of its own. Without one it reads the
	// driver's: see RBACOptions.DriverSecret.
	Proxmox Proxmox
	// Repository is for a schedule of backups. Its Name and ServiceAccount
	// default to [DefaultBackupName].
	Repository Repository
}

// Proxmox says how a job reaches the Proxmox API, where it only reads.
type Proxmox struct {
	// Secret's keys become the job's environment: PROXMOX_VE_API_TOKEN, and
	// PROXMOX_VE_ENDPOINT unless Endpoint is given.
	Secret           string
	Endpoint, Region string
	// CAConfigMap has the authority of the API's certificate as ca.crt.
	CAConfigMap string
	Insecure    bool
}

const (
	program  = "kubectl-pve"
	sshMount = "/etc/kubepve/ssh"
	caMount  = "/etc/kubepve/proxmox"
	// Kubernetes adds eleven characters to name each Job.
	maxCronJobName = 52
	// nonRoot is the user and group that distroless images call "nonroot".
	nonRoot int64 = 65532
)

// CronJob returns a CronJob that meets the restricted Pod Security Standard.
func CronJob(opts CronJobOptions) ([]*unstructured.Unstructured, error) {
	opts.ServiceAccount = cmp.Or(opts.ServiceAccount, opts.Name, opts.defaultName())
	opts.Name = opts.name(opts.Name)
	opts.Namespace = cmp.Or(opts.Namespace, defaultNamespace)
	// The pod's own user exists on no host.
	opts.SSHUser = cmp.Or(opts.SSHUser, "root")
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
				ActiveDeadlineSeconds: new(int64(opts.deadline().Seconds())),
				Template:              corev1.PodTemplateSpec{Spec: opts.pod()},
			}},
		},
	}
	if opts.Quiesce {
		// A run that was killed leaves pods stopped, and a retry starts them.
		job.Spec.JobTemplate.Spec.BackoffLimit = new(int32(1))
	}
	if opts.Backup != nil {
		opts.addRepository(&job.Spec.JobTemplate.Spec.Template.Spec)
	}
	if opts.TimeZone != "" {
		job.Spec.TimeZone = &opts.TimeZone
	}
	return untyped(job)
}

func (opts CronJobOptions) check() error {
	problems := []error{
		opts.Schedule.check("the job's Proxmox Secret"),
		opts.checkRepository(),
		calendar.CheckCron(opts.Cron),
		calendar.CheckZone(opts.TimeZone),
		checkName("the CronJob", opts.Name),
		checkNamespace(opts.Namespace),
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
	for _, name := range []string{opts.SSHSecret, opts.Proxmox.Secret, opts.Proxmox.CAConfigMap, opts.Repository.Secret, opts.Repository.Claim} {
		if name != "" {
			problems = append(problems, checkName("the Secret, ConfigMap or claim", name))
		}
	}
	if len(opts.Name) > maxCronJobName {
		problems = append(problems, fmt.Errorf("the CronJob's name %q has more than %d characters", opts.Name, maxCronJobName))
	}
	return errors.Join(problems...)
}

// ReadCronJob returns which claims a CronJob snapshots and what it keeps, if it
// is one that takes snapshots.
func ReadCronJob(job *batchv1.CronJob) (Schedule, bool) { return readCronJob("snapshot", job) }

// ReadBackupCronJob is like [ReadCronJob] for one that takes backups, and also returns its repository.
func ReadBackupCronJob(job *batchv1.CronJob) (Schedule, bool) { return readCronJob("backup", job) }

func readCronJob(command string, job *batchv1.CronJob) (Schedule, bool) {
	for _, c := range job.Spec.JobTemplate.Spec.Template.Spec.Containers {
		if words := slices.Concat(c.Command, c.Args); len(c.Command) > 0 && path.Base(words[0]) == program {
			return readArgs(command, words[1:])
		}
	}
	return Schedule{}, false
}

func (opts CronJobOptions) args() []string {
	args := opts.Schedule.args()
	args.add("ssh-key", sshMount+"/"+corev1.SSHAuthPrivateKey)
	args.add("ssh-known-hosts", sshMount+"/known_hosts")
	args.add("proxmox-endpoint", opts.Proxmox.Endpoint)
	args.add("region", opts.Proxmox.Region)
	args.addIf("proxmox-insecure", opts.Proxmox.Insecure)
	if opts.Proxmox.CAConfigMap != "" {
		args.add("proxmox-ca", caMount+"/ca.crt")
	}
	for i, arg := range args {
		// Kubernetes expands $(NAME), and makes $ of $$.
		args[i] = strings.ReplaceAll(arg, "$", "$$")
	}
	return args
}

func (opts CronJobOptions) pod() corev1.PodSpec {
	volumes := []corev1.Volume{{Name: "ssh", VolumeSource: corev1.VolumeSource{
		Secret: &corev1.SecretVolumeSource{SecretName: opts.SSHSecret, DefaultMode: new(int32(0o440))},
	}}}
	container := corev1.Container{
		Name:         opts.command(),
		Image:        opts.Image,
		Command:      []string{program},
		Args:         opts.args(),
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
	if opts.Proxmox.Secret != "" {
		container.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{
			LocalObjectReference: corev1.LocalObjectReference{Name: opts.Proxmox.Secret},
		}}}
	}
	if opts.TimeZone != "" {
		container.Env = []corev1.EnvVar{{Name: "TZ", Value: opts.TimeZone}}
	}
	if name := opts.Proxmox.CAConfigMap; name != "" {
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "proxmox-ca", MountPath: caMount, ReadOnly: true})
		volumes = append(volumes, corev1.Volume{Name: "proxmox-ca", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
		}})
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
		Volumes: volumes,
	}
}
