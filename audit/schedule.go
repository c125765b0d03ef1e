package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubepve/kubepve/snapshot/manifests"
	"github.com/kubepve/kubepve/snapshot/retention"
)

// schedule is a CronJob that takes snapshots.
type schedule struct {
	manifests.Schedule
	cronJob  string
	selector labels.Selector
	// kept is how many snapshots a claim has in the long run. If neverPrunes,
	// that is only a large number.
	kept        int
	neverPrunes bool
}

// backupSchedule is a CronJob that takes backups, or would if it were not suspended.
type backupSchedule struct {
	schedule
	namespace, name, cron string
	runs                  cron.Schedule
	suspended             bool
	created, succeeded    time.Time
}

func (s backupSchedule) String() string {
	if s.suspended {
		return fmt.Sprintf("CronJob %s is suspended", s.cronJob)
	}
	return fmt.Sprintf("CronJob %s backs it up to %s at %q", s.cronJob, s.Backup.Repository, s.cron)
}

// hasMissedRuns reports whether two runs have been due since a time. The later may be under way.
func (s backupSchedule) hasMissedRuns(since, now time.Time) bool {
	since = later(since, s.created)
	return now.Sub(since) > leastBackupAge && s.runs.Next(s.runs.Next(since.UTC())).Before(now)
}

func (s *survey) readCronJobs(ctx context.Context) ([]batchv1.CronJob, error) {
	jobs, err := s.client.kube.BatchV1().CronJobs("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing CronJobs: %w", err)
	}
	return jobs.Items, nil
}

func parseSchedule(job batchv1.CronJob, read manifests.Schedule) (schedule, cron.Schedule, error) {
	one, when := schedule{Schedule: read, cronJob: job.Namespace + "/" + job.Name}, job.Spec.Schedule
	if job.Spec.TimeZone != nil {
		when = "CRON_TZ=" + *job.Spec.TimeZone + " " + when
	}
	runs, cronErr := cron.ParseStandard(when)
	var err error
	if one.selector, err = labels.Parse(one.Selector); err != nil || cronErr != nil {
		return one, nil, fmt.Errorf("CronJob %s: %w", one.cronJob, errors.Join(err, cronErr))
	}
	return one, runs, nil
}

func isSuspended(job batchv1.CronJob) bool { return job.Spec.Suspend != nil && *job.Spec.Suspend }

func snapshotSchedules(jobs reading[[]batchv1.CronJob], now time.Time) (schedules []schedule, _ error) {
	for _, job := range jobs.value {
		read, ours := manifests.ReadCronJob(&job)
		if !ours || isSuspended(job) {
			continue
		}
		one, runs, err := parseSchedule(job, read)
		if err != nil {
			return schedules, err
		}
		one.kept, one.neverPrunes = keptInTheLongRun(runs, one.Keep, now)
		schedules = append(schedules, one)
	}
	return schedules, jobs.err
}

func backupSchedules(jobs reading[[]batchv1.CronJob]) (schedules []backupSchedule, err error) {
	for _, job := range jobs.value {
		read, ours := manifests.ReadBackupCronJob(&job)
		if !ours {
			continue
		}
		one := backupSchedule{namespace: job.Namespace, name: job.Name, cron: job.Spec.Schedule, suspended: isSuspended(job), created: job.CreationTimestamp.Time}
		if one.schedule, one.runs, err = parseSchedule(job, read); err != nil {
			return schedules, err
		}
		if at := job.Status.LastSuccessfulTime; at != nil {
			one.succeeded = at.Time
		}
		schedules = append(schedules, one)
	}
	return schedules, jobs.err
}

// keptInTheLongRun prunes ten years of runs. Older runs are thinned out, which
// changes nothing for a rule that keeps fewer than a thousand.
func keptInTheLongRun(runs cron.Schedule, keep retention.Policy, now time.Time) (kept int, all bool) {
	var copies []retention.Copy
	for at := runs.Next(now.UTC().AddDate(-10, 0, 0)); !at.IsZero() && at.Before(now); at = runs.Next(at.Add(max(0, now.Sub(at)-keep.Within) / 2000)) {
		copies = append(copies, retention.Copy{Created: at, Schedule: keep.Schedule})
	}
	for _, reasons := range keep.Apply(copies, now) {
		if len(reasons) > 0 {
			kept++
		}
	}
	return kept, kept == len(copies)
}

func (s schedule) covers(claim *corev1.PersistentVolumeClaim) bool {
	return (len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, claim.Namespace)) &&
		!slices.Contains(s.ExcludeNamespaces, claim.Namespace) && s.selector.Matches(labels.Set(claim.Labels))
}
