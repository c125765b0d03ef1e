package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubepve/kubepve/snapshot/backup/location"
)

// DefaultBackupName takes the place of [DefaultName] for a schedule of backups.
const DefaultBackupName = "kubepve-backup"

// Backup makes a [Schedule] take backups in place of snapshots. It holds no secret.
type Backup struct {
	// Repository is an address that [location.Parse] reads. The repository must exist.
	Repository string
	// LimitRate is in bytes a second. Zero is no limit.
	LimitRate int64
	// Deadline ends a run that takes longer, which would hold back all later ones. The default is a day.
	Deadline time.Duration
}

// Repository says how a CronJob of backups opens its repository.
type Repository struct {
	// Secret has the keys that [Backup.SecretKeys] lists. It is required.
	Secret string
	// Claim is mounted at a repository that is a directory, and is required for one.
	Claim string
}

// SecretKeys returns the environment variables that open the repository.
func (b Backup) SecretKeys() []string {
	keys := []string{"KUBEPVE_REPOSITORY_PASSWORD"}
	if at, _ := location.Parse(b.Repository); at.Kind == location.S3 {
		keys = append(keys, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
	}
	return keys
}

// deadline is how long a run may take.
func (s Schedule) deadline() time.Duration {
	if s.Backup == nil {
		return 6 * time.Hour
	}
	return cmp.Or(s.Backup.Deadline, 24*time.Hour).Round(time.Second)
}

func (s Schedule) checkBackup() error {
	if s.Backup == nil {
		return nil
	}
	at, err := location.Parse(s.Backup.Repository)
	problems := []error{err}
	if at.Kind == location.Directory && !path.IsAbs(at.Path) {
		problems = append(problems, errors.New("a schedule's repository needs an absolute path, sftp:// or s3://"))
	}
	if rate := s.Backup.LimitRate; rate != 0 && rate < 1<<10 {
		problems = append(problems, errors.New("the rate must be at least 1Ki a second, or 0 for no limit"))
	}
	if s.deadline() < time.Minute {
		problems = append(problems, errors.New("a backup needs a deadline of at least a minute"))
	}
	if s.Keep.UndoLast != 0 || s.Keep.UndoWithin != 0 {
		problems = append(problems, errors.New("a repository has no undo copies; give their rules to a schedule of snapshots"))
	}
	return errors.Join(problems...)
}

// imageDirs hold the job's own files, which a claim mounted there would hide.
var imageDirs = []string{"", "bin", "dev", "etc", "lib", "lib64", "proc", "run", "sbin", "sys", "tmp", "usr", "var"}

// CheckClaim says what is wrong with a CronJob that has a claim, or with "" none,
// for its repository. An address that cannot be read is no concern of it.
func (b Backup) CheckClaim(claim string) error {
	at, _ := location.Parse(b.Repository)
	top, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(at.Path), "/"), "/")
	switch {
	case at.Kind == location.Directory && claim == "":
		return errors.New("backups in a directory would vanish with the CronJob's pod; name a claim to mount there, or use sftp:// or s3://")
	case at.Kind == location.Directory && (!path.IsAbs(at.Path) || slices.Contains(imageDirs, top) || strings.ContainsAny(at.Path, ":$")):
		return fmt.Errorf("the repository's claim cannot be mounted at %q; choose a directory such as /repository", at.Path)
	case claim != "" && (at.Kind == location.SFTP || at.Kind == location.S3):
		return errors.New("only a repository that is a directory is on a claim")
	}
	return nil
}

func (opts CronJobOptions) checkRepository() error {
	switch {
	case opts.Backup == nil && opts.Repository != Repository{}:
		return errors.New("only a schedule of backups has a repository")
	case opts.Backup == nil:
		return nil
	case opts.Repository.Secret == "":
		return errors.Join(opts.Backup.CheckClaim(opts.Repository.Claim),
			fmt.Errorf("the CronJob needs the name of a Secret with %s", strings.Join(opts.Backup.SecretKeys(), ", ")))
	}
	return opts.Backup.CheckClaim(opts.Repository.Claim)
}

// addRepository gives a job's pod what a backup needs beyond a snapshot.
func (opts CronJobOptions) addRepository(pod *corev1.PodSpec) {
	container := &pod.Containers[0]
	container.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("384Mi")}
	for _, key := range opts.Backup.SecretKeys() {
		container.Env = append(container.Env, corev1.EnvVar{Name: key, ValueFrom: &corev1.EnvVarSource{
			SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: opts.Repository.Secret}, Key: key},
		}})
	}
	mount := func(name, at string, source corev1.VolumeSource) {
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: at})
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
	mount("tmp", "/tmp", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	if claim := opts.Repository.Claim; claim != "" {
		mount("repository", path.Clean(opts.Backup.Repository), corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}})
		// Else the kubelet would walk the whole repository before each run.
		pod.SecurityContext.FSGroupChangePolicy = new(corev1.FSGroupChangeOnRootMismatch)
	}
}
