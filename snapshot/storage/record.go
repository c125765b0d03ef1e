package storage

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// A record is what a snapshot remembers, as one word that fits an LVM tag, a
// ZFS property and RBD image metadata alike:
//
//	kubepve.v1:claim=data&name=daily&namespace=db&time=…&volume=vm-9999-pvc-x
//
// It is a URL query, with "!" for the "%" that LVM does not allow.
const (
	recordPrefix  = "kubepve.v"
	recordVersion = 1
	extraPrefix   = "x."
	// maxRecord keeps a hundred snapshots from filling a volume group's
	// metadata area, which all its volumes need.
	maxRecord = 2048
)

var (
	toTag   = strings.NewReplacer("%3A", ":", "%2F", "/", "%", "!", "~", "!7E")
	fromTag = strings.NewReplacer("!", "%")
)

func (s *Snapshot) recordFields() map[string]*string {
	return map[string]*string{
		"volume": &s.Volume, "name": &s.Name, "cluster": &s.Cluster, "namespace": &s.Namespace,
		"claim": &s.Claim, "set": &s.Set, "consistency": &s.Consistency, "schedule": &s.Schedule,
	}
}

const autoNameLayout = "20060102-150405"

// AutoName returns the name for a snapshot that nobody has named. Schedules
// that fire in the same second get different ones.
func AutoName(schedule string, at time.Time) string {
	return strings.TrimPrefix(schedule+"-"+at.UTC().Format(autoNameLayout), "-")
}

// LooksAutoNamed judges by the name alone, for records that do not say. It must
// be the time in UTC just before the snapshot was taken: a date that a person
// typed, or a script's local time, is further off.
func LooksAutoNamed(name string, created time.Time) bool {
	at, err := time.Parse(autoNameLayout, name)
	return err == nil && name == AutoName("", at) && !created.Before(at) && created.Sub(at) < 30*time.Minute
}

func encodeRecord(s Snapshot) (string, error) {
	values := url.Values{"time": {s.Created.UTC().Format(time.RFC3339Nano)}}
	for key, value := range s.recordFields() {
		if *value != "" {
			values.Set(key, *value)
		}
	}
	if s.AutoNamed {
		values.Set("auto", "1")
	} else if LooksAutoNamed(s.Name, s.Created) {
		values.Set("auto", "0")
	}
	if s.SetSize > 0 {
		values.Set("of", strconv.Itoa(s.SetSize))
	}
	for key, value := range s.Extra {
		values.Set(extraPrefix+key, value)
	}
	record := recordPrefix + strconv.Itoa(recordVersion) + ":" + toTag.Replace(values.Encode())
	if len(record) > maxRecord {
		return "", fmt.Errorf("its origin takes %d bytes to record, and the limit is %d", len(record), maxRecord)
	}
	return record, nil
}

var errDamagedRecord = errors.New("its record is damaged")

// decodeRecord returns a snapshot without its Size and Object.
func decodeRecord(record string) (Snapshot, error) {
	header, query, _ := strings.Cut(record, ":")
	number, ours := strings.CutPrefix(header, recordPrefix)
	version, err := strconv.Atoi(number)
	if !ours || err != nil || version < 1 {
		return Snapshot{}, errDamagedRecord
	}
	if version > recordVersion {
		return Snapshot{}, fmt.Errorf("%w: its record has version %d", ErrNewerFormat, version)
	}
	values, err := url.ParseQuery(fromTag.Replace(query))
	if err != nil {
		return Snapshot{}, fmt.Errorf("%w: %w", errDamagedRecord, err)
	}

	s := Snapshot{Kind: Regular}
	for key, value := range s.recordFields() {
		*value = values.Get(key)
	}
	for key := range values {
		if name, ok := strings.CutPrefix(key, extraPrefix); ok {
			if s.Extra == nil {
				s.Extra = map[string]string{}
			}
			s.Extra[name] = values.Get(key)
		}
	}
	if strings.HasPrefix(s.Name, undoPrefix) {
		s.Kind = Undo
	}
	if s.Created, err = time.Parse(time.RFC3339Nano, values.Get("time")); err != nil || s.Volume == "" || s.Name == "" {
		return Snapshot{}, errDamagedRecord
	}
	s.AutoNamed = values.Get("auto") == "1" || !values.Has("auto") && LooksAutoNamed(s.Name, s.Created)
	s.SetSize, _ = strconv.Atoi(values.Get("of")) // Absent or damaged, it is not known.
	return s, nil
}

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
