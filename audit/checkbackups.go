package audit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/snapshot"
)

const (
	// usualBackupAge is for a claim with no schedule or rhythm to go by.
	usualBackupAge = 48 * time.Hour
	// leastBackupAge leaves time for a run that outlasts its schedule's interval.
	leastBackupAge = 6 * time.Hour
)

var errNoRepository = errors.New("backups are read in their repository, and none was given")

func checkBackups(e *examination) {
	for _, v := range e.followable() {
		if v.claim == nil || slices.Contains(e.options.WithoutBackups, v.claim.Namespace) {
			continue
		}
		schedules := lists.Filter(e.setup.backupSchedules.value, func(s backupSchedule) bool { return s.covers(v.claim) })
		late, why := e.isOverdue(v, schedules)
		switch {
		case !late:
		case e.backups.err == nil:
			e.found(e.lateBackup(v, schedules, why))
		case len(schedules) == 0:
			e.blind(e.backups.err, e.setup.backupSchedules.err)
		default:
			if !errors.Is(e.backups.err, errNoRepository) {
				e.blind(e.backups.err)
			}
			e.checkBackupJobs(v, schedules)
		}
	}
}

// isOverdue reports whether a claim should have had a backup since its newest, and by which measure.
func (e *examination) isOverdue(v *volume, schedules []backupSchedule) (late bool, why string) {
	since := v.claim.CreationTimestamp.Time
	if newest := v.newestBackup(); newest != nil {
		since = later(since, newest.Created)
		// The others may fill another repository.
		schedules = lists.Filter(schedules, func(s backupSchedule) bool {
			return slices.ContainsFunc(v.backups, func(b snapshot.Backup) bool { return b.Schedule == s.Keep.Schedule })
		})
	}
	if limit := e.options.BackupAge; limit > 0 {
		return e.now.Sub(since) > limit, "it may be " + duration.HumanDuration(limit) + " old"
	}
	if len(schedules) > 0 {
		i := slices.IndexFunc(schedules, func(s backupSchedule) bool { return s.hasMissedRuns(since, e.now) })
		return i >= 0, schedules[max(i, 0)].String()
	}
	gap, regular := rhythm(v.backups)
	if !regular {
		return e.now.Sub(since) > max(2*gap, usualBackupAge), "it has no schedule in the cluster"
	}
	return e.now.Sub(since) > max(2*gap, leastBackupAge), "they used to come every " + duration.HumanDuration(gap)
}

// rhythm returns the usual time between the newest backups that no person named,
// since pruning thins out older ones. It is regular if more than one gap shows it.
func rhythm(backups []snapshot.Backup) (gap time.Duration, regular bool) {
	backups = lists.Filter(backups, func(b snapshot.Backup) bool { return !b.Named })
	var gaps []time.Duration
	for i := len(backups) - 1; i > 0 && len(gaps) < 5; i-- {
		gaps = append(gaps, backups[i].Created.Sub(backups[i-1].Created))
	}
	if len(gaps) == 0 {
		return 0, false
	}
	slices.Sort(gaps)
	return gaps[(len(gaps)-1)/2], len(gaps) > 1
}

func (e *examination) lateBackup(v *volume, schedules []backupSchedule, why string) Finding {
	f := Finding{
		Severity: Warning, Subject: v.name(), Summary: "the claim has no backup",
		Evidence: []string{"the repository has no good one of its volume", why}, Mend: e.backupCommand(v),
	}
	if newest := v.newestBackup(); newest != nil {
		f.Summary = "the claim's backups have stopped"
		f.Evidence[0] = fmt.Sprintf("the newest that is not damaged, %s, is %s old", newest.Name, duration.HumanDuration(e.now.Sub(newest.Created)))
	} else if len(schedules) == 0 && len(e.setup.backupSchedules.value) > 0 {
		f.Severity, f.Evidence[1] = Info, "every CronJob that takes backups leaves it out"
	}
	return f
}

// checkBackupJobs goes by the CronJobs alone. A run fails if any of its claims does.
func (e *examination) checkBackupJobs(v *volume, schedules []backupSchedule) {
	f := Finding{Severity: Warning, Subject: v.name(), Summary: "the claim's backups may have stopped"}
	for _, s := range schedules {
		since, last := later(s.succeeded, v.claim.CreationTimestamp.Time), "has never succeeded"
		late := s.hasMissedRuns(since, e.now)
		if limit := e.options.BackupAge; limit > 0 {
			late = e.now.Sub(since) > limit
		}
		if !s.succeeded.IsZero() {
			last = "last succeeded " + duration.HumanDuration(e.now.Sub(s.succeeded)) + " ago"
		}
		if late {
			f.Evidence, f.Mend = append(f.Evidence, s.String()+", and "+last), e.commands.Kubectl("describe", "cronjob", "-n", s.namespace, s.name)
		} else if s.succeeded.Before(v.claim.CreationTimestamp.Time) {
			e.blind(fmt.Errorf("CronJob %s/%s has yet to back up some of its claims", s.namespace, s.name))
		}
	}
	if len(f.Evidence) > 0 {
		f.Evidence = append(f.Evidence, "a run fails if any claim does, so only the repository can tell about this one")
		e.found(f)
	}
}

func checkBackupDamage(e *examination) {
	mayHaveBackups := func(v *volume) bool {
		return v.claim != nil && !slices.Contains(e.options.WithoutBackups, v.claim.Namespace) && e.now.Sub(v.claim.CreationTimestamp.Time) > usualBackupAge
	}
	if !errors.Is(e.backups.err, errNoRepository) || len(e.setup.backupSchedules.value) > 0 || slices.ContainsFunc(e.volumes, mayHaveBackups) {
		e.blind(e.backups.err)
	}
	damaged := map[string][]snapshot.Backup{}
	for _, b := range e.backups.value {
		if claim := b.Namespace + "/" + b.Claim; b.Damage != "" {
			damaged[claim] = append(damaged[claim], b)
		}
	}
	for _, claim := range slices.Sorted(maps.Keys(damaged)) {
		f := Finding{Severity: Warning, Subject: claim, Summary: "a backup of the claim is damaged"}
		for _, b := range damaged[claim] {
			f.Evidence = append(f.Evidence, b.Name+": "+b.Damage)
			f.Mend = e.commands.Plugin("backup delete", "-n", b.Namespace, b.Claim, "--name", b.Name, "--from-cluster", snapshot.ShortID(b.Cluster))
		}
		for _, v := range e.volumes {
			if v.name() == claim && v.claim != nil && len(v.backups) > 0 && v.backups[len(v.backups)-1].Damage != "" {
				f.Severity, f.Summary, f.Mend = Error, "the claim's newest backup is damaged", e.backupCommand(v)
			}
		}
		e.found(f)
	}
}

func (e *examination) backupCommand(v *volume) string {
	return e.commands.Plugin("backup create", v.copyArgs()...)
}

// newestBackup passes over those that are damaged.
func (v *volume) newestBackup() *snapshot.Backup {
	for i, b := range slices.Backward(v.backups) {
		if b.Damage == "" {
			return &v.backups[i]
		}
	}
	return nil
}

// joinBackups goes by the disk, since a claim of the same name may be another cluster's, or have been made again.
func (s *survey) joinBackups() {
	byHandle := map[string][]snapshot.Backup{}
	for _, b := range s.backups.value {
		byHandle[b.Handle] = append(byHandle[b.Handle], b)
	}
	for _, v := range s.volumes {
		v.backups = byHandle[v.handle.String()]
		slices.SortStableFunc(v.backups, func(a, b snapshot.Backup) int { return a.Created.Compare(b.Created) })
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
