package audit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/manifests"
	"github.com/kubepve/kubepve/topology"
)

const dbHandle = "lab/pve1/lvm/vm-9999-pvc-db"

type someBackups struct {
	list []snapshot.Backup
	err  error
}

func (s *someBackups) Backups(context.Context) ([]snapshot.Backup, error) { return s.list, s.err }

func hoursAgo(hours int) time.Time { return time.Now().Add(-time.Duration(hours) * time.Hour) }

// backedUp has backups of shop/db of those ages in hours. A negative one is damaged.
func backedUp(ages ...int) *someBackups {
	s := &someBackups{}
	for _, age := range ages {
		b := snapshot.Backup{Snapshot: snapshot.Snapshot{Namespace: "shop", Claim: "db", Name: fmt.Sprint("b", age), Storage: "lvm", Handle: dbHandle}}
		b.Created = hoursAgo(max(age, -age))
		if age < 0 {
			b.Damage = "a block does not decrypt"
		}
		s.list = append(s.list, b)
	}
	return s
}

// backupJob is a daily CronJob that last succeeded so many hours ago.
func backupJob(succeeded int, exclude ...string) []*unstructured.Unstructured {
	jobs := must(manifests.CronJob(manifests.CronJobOptions{
		Image: "i", SSHSecret: "s", TimeZone: "Asia/Tokyo", Repository: manifests.Repository{Secret: "r"},
		Schedule: manifests.Schedule{ExcludeNamespaces: exclude, Backup: &manifests.Backup{Repository: "s3://backups"}},
	}))
	jobs[0].Object["status"] = map[string]any{"lastSuccessfulTime": hoursAgo(succeeded).Format(time.RFC3339)}
	return jobs
}

func TestBackupsAreJudgedByTheirScheduleOrRhythm(t *testing.T) {
	t.Parallel()
	otherVolume := backedUp(1)
	otherVolume.list[0].Handle += "-of-another-cluster"
	const late, unread = "warning backup-old:shop/db", "gap backup-damaged"
	for name, c := range map[string]struct {
		backups  *someBackups
		jobs     []*unstructured.Unstructured
		want     []string
		evidence string
	}{
		"weekly and on time":             {backedUp(500, 332, 164), nil, nil, ""},
		"hourly, thinned out, stopped":   {backedUp(900, 200, 13, 12, 11, 10), nil, []string{late}, "used to come every 60m"},
		"one, from yesterday":            {backedUp(30), nil, nil, ""},
		"one, from last week":            {backedUp(170), nil, []string{late}, "b170, is 7d2h old"},
		"only of a namesake":             {otherVolume, nil, []string{late}, "no good one of its volume"},
		"weekly, though the job's daily": {backedUp(500, 332, 164), backupJob(1), []string{late}, "CronJob kube-system/kubepve-backup"},
		"fresh, though the job fails":    {backedUp(20), backupJob(100), nil, ""},
		"left out on purpose":            {backedUp(), backupJob(1, "shop"), []string{"info backup-old:shop/db"}, "leaves it out"},
		"the newest is damaged":          {backedUp(100, -1), backupJob(1), []string{"error backup-damaged:shop/db", late}, "does not decrypt"},
		"an older one is damaged":        {backedUp(-25, 1), nil, []string{"warning backup-damaged:shop/db"}, "does not decrypt"},
		"a repository out of reach":      {&someBackups{err: errors.New("refused")}, backupJob(1), []string{"gap backup-old", unread}, ""},
		"only a job, which succeeds":     {nil, backupJob(20), []string{unread}, ""},
		"only a job, which fails":        {nil, backupJob(100), []string{late, unread}, "last succeeded 4d4h ago"},
		"nothing to go by":               {nil, nil, []string{"gap backup-old", unread}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := smallWorld(t)
			w.addIdle("db", "pve1")
			w.claims[0].CreationTimestamp, w.cronJobs = metav1.NewTime(hoursAgo(1000)), c.jobs
			var opts []audit.Option
			if c.backups != nil {
				opts = append(opts, audit.WithBackups(c.backups))
			}
			report := diagnose(t, w, opts...)
			var got []string
			for _, f := range report.Findings {
				got = append(got, fmt.Sprint(f.Severity, " ", f.ID))
			}
			for _, gap := range report.NotChecked {
				if gap.Check == audit.BackupOld || gap.Check == audit.BackupDamaged {
					got = append(got, fmt.Sprint("gap ", gap.Check))
				}
			}
			if equal(t, got, c.want); c.evidence != "" {
				says(t, report.Findings[0].Evidence, c.evidence)
			}
		})
	}
}

func TestABackupsBaseIsNoSignOfSnapshots(t *testing.T) {
	w := smallWorld(t)
	w.addIdle("db", "pve1")
	base := someSnapshots{list: []snapshot.Snapshot{{Name: "to-backup", Kind: snapshot.BackupBase, Handle: dbHandle, Created: time.Now()}}}
	row := must(w.client(audit.WithSnapshots(base), audit.WithBackups(backedUp(30, -1))).Volumes(t.Context(), audit.VolumesOptions{})).Volumes[0]
	equal(t, []any{row.Snapshot, row.Backup, row.BackupsUnknown}, []any{"", "b30", false})
}

func TestWhatRecoverCanGetBackPointsToIt(t *testing.T) {
	w := smallWorld(t)
	w.addIdle("db", "pve1")
	inherited := w.addIdle("kept", "pve1")
	inherited.Status.Phase, inherited.Annotations = corev1.VolumeReleased, map[string]string{topology.AnnotationEarlierCluster: "0123456789"}
	w.claims, w.pvs = nil, slices.Delete(w.pvs, 0, 1)
	found := diagnose(t, w, audit.WithBackups(backedUp(1))).Findings
	equal(t, ids(found), []string{"volume-released:pvc-kept", "disk-without-volume:pve1/lvm:vm-9999-pvc-db"})
	equal(t, found[0].Mend, "kubectl pve recover -n shop kept --from-volume pvc-kept")
	says(t, found[1].Evidence, "kubectl pve recover -n shop db")
}
