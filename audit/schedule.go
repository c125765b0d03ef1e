package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/robfig/cron/v3"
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

func (s *survey) readSchedules(ctx context.Context) ([]schedule, error) {
	jobs, err := s.client.kube.BatchV1().CronJobs("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing CronJobs: %w", err)
	}
	var schedules []schedule
	for i, job := range jobs.Items {
		one, ours := schedule{cronJob: job.Namespace + "/" + job.Name}, false
		if one.Schedule, ours = manifests.ReadCronJob(&jobs.Items[i]); !ours || job.Spec.Suspend != nil && *job.Spec.Suspend {
			continue
		}
		runs, cronErr := cron.ParseStandard(job.Spec.Schedule)
		if one.selector, err = labels.Parse(one.Selector); err != nil || cronErr != nil {
			return schedules, fmt.Errorf("CronJob %s: %w", one.cronJob, errors.Join(err, cronErr))
		}
		one.kept, one.neverPrunes = keptInTheLongRun(runs, one.Keep, s.now)
		schedules = append(schedules, one)
	}
	return schedules, nil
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
