package storage

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// Report is the state of a storage.
type Report struct {
	Space Space
	// Volumes holds those of the volumes asked about that exist.
	Volumes map[string]Volume
	// Snapshots holds those of every volume, oldest first.
	Snapshots []Snapshot
	// Interrupted gives, by volume, the ID of a restore that is in the middle
	// of its swap or stopped there. Such a volume may be missing from Volumes.
	Interrupted map[string]string
	// Unreadable has an error for each thing that was left out: a snapshot
	// whose record is damaged or too new, or a name that no volume can have.
	Unreadable []error
}

// Volume is the state of one volume.
type Volume struct {
	Name string
	// Identity tells the volume from a later one of the same name.
	Identity string
	Size     int64
	// Holder says who has the volume open, and is empty if it is closed. Of a
	// file, it tells only about this host.
	Holder string
}

// Space says how much room a storage has.
type Space struct {
	Total, Free int64
	// MetadataFree is the free share, from 0 to 1, of a thin pool's metadata. It
	// is 1 on other storages.
	MetadataFree float64
	// These are of the area in which an LVM volume group lists its volumes and
	// snapshots, in bytes. They are 0 on other storages.
	GroupMetadataSize, GroupMetadataFree int64
	// Instant says that a snapshot of an open volume is of one moment.
	Instant bool
}

// Check returns an error that wraps [ErrNoSpace] if less than floor, a share
// from 0 to 1, of the data or metadata is free, or if nothing is.
func (s Space) Check(floor float64) error {
	for _, room := range []struct {
		free      float64
		what, fix string
	}{
		{float64(s.Free) / float64(max(s.Total, 1)), words.Size(s.Total), "prune snapshots or extend the storage"},
		{s.MetadataFree, "the pool's metadata", "prune snapshots or extend the thin pool's metadata"},
		{s.GroupFree(), "the volume group's metadata area", "keep fewer snapshots, since extending the pool does not help"},
	} {
		if room.free <= 0 || room.free < floor {
			return fmt.Errorf("%w: %.1f%% of %s is free, and the floor is %.4g%%; %s", ErrNoSpace, 100*room.free, room.what, 100*floor, room.fix)
		}
	}
	return nil
}

// GroupFree returns the free share of the volume group's metadata area, or 1.
func (s Space) GroupFree() float64 {
	if s.GroupMetadataSize == 0 {
		return 1
	}
	return float64(s.GroupMetadataFree) / float64(s.GroupMetadataSize)
}

// Inspect reports the storage's space, all its snapshots, and the state of the
// named volumes, with one command on the host. It does not wait for a restore.
func (s *Storage) Inspect(ctx context.Context, volumes ...string) (Report, error) {
	const op = "inspecting"
	report := Report{Volumes: map[string]Volume{}}
	var wanted []string
	for _, volume := range volumes {
		if err := s.checkVolume(volume); err != nil {
			report.Unreadable = append(report.Unreadable, s.wrap(op, "", err))
		} else {
			wanted = append(wanted, volume)
		}
	}

	reply := s.call(ctx, "survey", script.Vars{"volumes": strings.Join(wanted, " ")})
	if err := reply.scan(); err != nil {
		return Report{}, s.wrap(op, "", err)
	}
	survey, err := script.ParseSurvey(reply.output)
	if err != nil {
		return Report{}, s.wrap(op, "", err)
	}

	report.Interrupted = survey.Interrupted
	report.Space = Space{
		Total: survey.Space.Size, Free: survey.Space.Free,
		MetadataFree: 1 - survey.Space.MetadataUsedPercent/100, Instant: survey.Space.Instant,
		GroupMetadataSize: survey.Space.GroupSize, GroupMetadataFree: survey.Space.GroupFree,
	}
	for _, v := range survey.Volumes {
		report.Volumes[v.Name] = Volume(v)
	}
	for _, c := range survey.Copies {
		s.addCopy(&report, c)
	}
	for _, l := range survey.Legacy {
		if snapshot, ok := legacySnapshot(l); ok {
			report.Snapshots = append(report.Snapshots, snapshot)
		}
	}
	slices.SortFunc(report.Snapshots, func(a, b Snapshot) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Volume, b.Volume), cmp.Compare(a.Name, b.Name))
	})
	return report, nil
}

func (s *Storage) addCopy(report *Report, c script.Copy) {
	snapshot, err := decodeRecord(c.Record)
	if err != nil {
		report.Unreadable = append(report.Unreadable, s.wrap("reading snapshot "+c.Location+" on", "", err))
		return
	}
	// Records survive renaming and copying. What stands under another name
	// than its record says has become somebody else's.
	if object, err := s.object(snapshot.Volume, snapshot.Name); err == nil && object == c.Object {
		snapshot.Size, snapshot.Object = c.Size, c.Location
		report.Snapshots = append(report.Snapshots, snapshot)
	}
}

var legacyObject = regexp.MustCompile(`^(` + script.DiskName + `)_((snap|pre_restore)_([0-9]{8}_[0-9]{4}))$`)

func legacySnapshot(l script.Legacy) (Snapshot, bool) {
	match := legacyObject.FindStringSubmatch(l.Object)
	if match == nil {
		return Snapshot{}, false
	}
	created := time.Unix(l.Created, 0)
	// A pre_restore copy is the old volume renamed, and LVM knows only when
	// that was allocated. The name has the time, though in the host's zone, so
	// it may be off by the hour of summer time.
	if named, err := time.Parse("20060102_1504 -0700", match[4]+" "+l.Zone); err == nil &&
		(match[3] == "pre_restore" || named.Sub(created).Abs() > 2*time.Hour) {
		created = named
	}
	return Snapshot{Volume: match[1], Name: match[2], Kind: Legacy, Created: created.UTC(), Size: l.Size, Object: l.Object}, true
}
