package manifests_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot/manifests"
	"github.com/kubepve/kubepve/snapshot/retention"
)

func TestABackupCronJobTakesItsKeysFromASecret(t *testing.T) {
	given := manifests.Schedule{Keep: retention.Policy{Daily: 7, Schedule: "nightly"}, Backup: &manifests.Backup{Repository: "s3://backups/$(HOME)", LimitRate: 20 << 20}}
	job, args := cronJob(t, manifests.CronJobOptions{Schedule: given, Repository: manifests.Repository{Secret: "keys"}})
	if want := []string{"backup", "create", "--yes", "--repository=s3://backups/$$(HOME)", "--limit-rate=20Mi"}; !slices.Equal(args[:5], want) {
		t.Errorf("the arguments are %q", args)
	}
	pod := job.Spec.JobTemplate.Spec.Template.Spec
	var from []string
	for _, env := range pod.Containers[0].Env {
		from = append(from, env.ValueFrom.SecretKeyRef.Name+"/"+env.Name)
	}
	if want := []string{"keys/KUBEPVE_REPOSITORY_PASSWORD", "keys/AWS_ACCESS_KEY_ID", "keys/AWS_SECRET_ACCESS_KEY"}; !slices.Equal(from, want) {
		t.Errorf("the environment comes from %q", from)
	}
	if job.Name != "kubepve-backup-nightly" || pod.ServiceAccountName != "kubepve-backup" || *job.Spec.JobTemplate.Spec.ActiveDeadlineSeconds != 86400 {
		t.Errorf("the job is %+v", job)
	}
	given.Backup.LimitRate = 0
	if got, ours := manifests.ReadBackupCronJob(&job); !ours || !reflect.DeepEqual(got, given) {
		t.Errorf("it reads back as %+v", got)
	}
	if _, ours := manifests.ReadCronJob(&job); ours {
		t.Error("it counts as a schedule of snapshots")
	}
}

func TestARepositoryIsNeverOnThePodsOwnDisk(t *testing.T) {
	opts := manifests.CronJobOptions{Image: "i", SSHSecret: "s", Repository: manifests.Repository{Secret: "keys"}}
	opts.Backup = &manifests.Backup{Repository: "/srv/backups/"}
	if _, err := manifests.CronJob(opts); err == nil || !strings.Contains(err.Error(), "would vanish") {
		t.Errorf("without a claim: %v", err)
	}
	opts.Repository.Claim = "nfs"
	job, _ := cronJob(t, opts)
	pod := job.Spec.JobTemplate.Spec.Template.Spec
	mount, volume := pod.Containers[0].VolumeMounts[2], pod.Volumes[2]
	if mount.MountPath != "/srv/backups" || mount.ReadOnly || mount.Name != volume.Name || volume.PersistentVolumeClaim.ClaimName != "nfs" {
		t.Errorf("%+v is mounted as %+v", volume, mount)
	}
}

func TestABackupUnitReadsItsPasswordFromAFile(t *testing.T) {
	opts := manifests.SystemdOptions{Schedule: manifests.Schedule{Backup: &manifests.Backup{Repository: "/mnt/my nas/100%", Deadline: 72 * time.Hour}}}
	units, err := manifests.Systemd(opts)
	if err != nil {
		t.Fatal(err)
	}
	want := "TimeoutStartSec=3d\n" + `ExecStart=/usr/local/bin/kubectl-pve backup create --yes "--repository=/mnt/my nas/100%%" --all-namespaces ` +
		`--password-file=/etc/kubepve/repository-password --local --kubeconfig=/etc/kubepve/kubeconfig` + "\n"
	if units[0].Name != "kubepve-backup.service" || !strings.HasSuffix(units[0].Content, want) {
		t.Errorf("%s is\n%s", units[0].Name, units[0].Content)
	}
	for repository, want := range map[string]string{"backups": "absolute", "sftp://me:s3cret@nas.example.com/b": "takes no password"} {
		opts.Backup.Repository = repository
		if _, err := manifests.Systemd(opts); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", repository, err)
		}
	}
}
