package audit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
)

const (
	// snapshotMetadata is about what one snapshot, with its record, takes of its
	// volume group's metadata area. defaultMetadataArea is what LVM makes usable.
	snapshotMetadata    = 815
	defaultMetadataArea = 521472
)

// volumeGroup is an LVM volume group on one host. Its thin pools share one
// metadata area, which lists every volume and snapshot.
type volumeGroup struct{ host, name string }

// volumeGroups returns the volumes that have a claim and are on LVM-thin.
func (s *survey) volumeGroups() map[volumeGroup][]*volume {
	groups := map[volumeGroup][]*volume{}
	for _, v := range s.volumes {
		if storage, _ := s.storage(v.handle.Storage); v.outside == nil && v.claim != nil && storage.Type == "lvmthin" {
			group := volumeGroup{v.handle.Zone, storage.VolumeGroup}
			groups[group] = append(groups[group], v)
		}
	}
	return groups
}

func checkVolumeGroups(e *examination) {
	e.blind(e.hiddenStorages()...)
	groups := e.volumeGroups()
	if len(groups) == 0 {
		return
	}
	e.blind(e.setup.schedules.err, e.snapshots.err)
	// taken counts by handle and schedule the snapshots that a schedule may prune.
	taken := map[string]map[string]int{}
	for _, one := range e.snapshots.value {
		if one.Kind == storage.Regular && !one.Named {
			if taken[one.Handle] == nil {
				taken[one.Handle] = map[string]int{}
			}
			taken[one.Handle][one.Schedule]++
		}
	}
	for _, group := range slices.SortedFunc(maps.Keys(groups), func(a, b volumeGroup) int { return cmp.Compare(a.host+a.name, b.host+b.name) }) {
		e.checkVolumeGroup(group, groups[group], taken)
	}
}

func (e *examination) checkVolumeGroup(group volumeGroup, volumes []*volume, taken map[string]map[string]int) {
	toCome, evidence := e.forecast(volumes, taken)
	size, free := int64(defaultMetadataArea), int64(defaultMetadataArea)
	measured := fmt.Sprintf("the area was not read, and by default it holds about %d snapshots", size/snapshotMetadata)
	pools := e.setup.hostPools
	if i := slices.IndexFunc(pools.value, func(p snapshot.Pool) bool {
		return p.Host == group.host && p.Storage == volumes[0].handle.Storage && p.GroupMetadataSize > 0
	}); i >= 0 {
		size, free = pools.value[i].GroupMetadataSize, pools.value[i].GroupMetadataFree
		measured = fmt.Sprintf("the area has %s of %s free, which holds about %d more snapshots", words.Size(free), words.Size(size), free/snapshotMetadata)
	} else {
		e.blind(cmp.Or(pools.err, fmt.Errorf("%s does not report volume group %s", group.host, group.name)))
	}
	f := Finding{Severity: Warning, Subject: group.host + "/" + group.name}
	switch left := float64(free) / float64(size); {
	case left < poolErrorFree:
		f.Severity, f.Summary = Error, fmt.Sprintf("the volume group has %.0f%% of its metadata area left, so snapshots are refused", 100*left)
	case float64(free-int64(toCome)*snapshotMetadata) < poolErrorFree*float64(size):
		f.Summary = "the schedules will fill the volume group's metadata area with snapshots"
	case left < poolWarningFree:
		f.Summary = fmt.Sprintf("the volume group has %.0f%% of its metadata area left", 100*left)
	default:
		return
	}
	// What each claim could have, with the area no fuller than a warning allows.
	room := (free - int64(poolWarningFree*float64(size))) / snapshotMetadata
	for _, v := range volumes {
		for _, n := range taken[v.handle.String()] {
			room += int64(n)
		}
	}
	each := max(room, 0) / int64(len(volumes))
	f.Evidence = slices.Concat([]string{measured}, evidence, []string{
		"when it is full, no disk or snapshot can be made in the volume group; extending the thin pool or its metadata does not help",
		fmt.Sprintf("have the schedules keep at most %d snapshots for each of its %s; the command shows what would go", each, words.Count(len(volumes), "claim")),
		"a larger area takes a new physical volume, made with pvcreate --metadatasize, and pvchange --metadataignore y on the old ones",
	})
	f.Mend = e.commands.Plugin("snapshot prune", "-A", "--keep-last", fmt.Sprint(max(each, 1)), "--dry-run")
	e.found(f)
}

// forecast returns how many more snapshots the volumes will have once every
// schedule has as many as it keeps, and a line for each schedule.
func (e *examination) forecast(volumes []*volume, taken map[string]map[string]int) (toCome int, evidence []string) {
	schedules := e.setup.schedules.value
	for _, s := range schedules {
		claims := 0
		for _, v := range volumes {
			if s.covers(v.claim) {
				claims++
				toCome += max(0, s.kept-taken[v.handle.String()][s.Keep.Schedule])
			}
		}
		switch {
		case claims > 0 && s.neverPrunes:
			evidence = append(evidence, fmt.Sprintf("CronJob %s keeps every snapshot of %s", s.cronJob, words.Count(claims, "claim")))
		case claims > 0:
			evidence = append(evidence, fmt.Sprintf("CronJob %s keeps %d for each of %s, and so needs %d", s.cronJob, s.kept, words.Count(claims, "claim"), s.kept*claims))
		}
	}
	for _, v := range volumes {
		others := 0
		for name, n := range taken[v.handle.String()] {
			if !slices.ContainsFunc(schedules, func(s schedule) bool { return s.Keep.Schedule == name && s.covers(v.claim) }) {
				others += n
			}
		}
		if toCome += max(0, e.options.SnapshotsKept-others); others > 1 && e.options.SnapshotsKept == 0 {
			e.blind(errors.New("some snapshots come from no CronJob, and how many of those are kept was not given"))
		}
	}
	if kept := e.options.SnapshotsKept; kept > 0 {
		evidence = append(evidence, fmt.Sprintf("other schedules keep %d for each of %s, and so need %d", kept, words.Count(len(volumes), "claim"), kept*len(volumes)))
	}
	return toCome, evidence
}
