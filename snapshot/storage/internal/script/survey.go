package script

import (
	"fmt"
	"strings"
)

// Survey is what a type's survey function prints, a line for each fact:
//
//	space SIZE FREE METADATA_USED_PERCENT INSTANT
//	group METADATA_SIZE METADATA_FREE
//	volume NAME IDENTITY SIZE [HOLDER...]
//	copy OBJECT SIZE RECORD LOCATION...
//	legacy OBJECT SIZE UNIX_TIME UTC_OFFSET
//	interrupted VOLUME RESTORE
type Survey struct {
	Space       Space
	Volumes     []Volume
	Copies      []Copy
	Legacy      []Legacy
	Interrupted map[string]string
}

// Space is the fill of a storage.
type Space struct {
	Size, Free          int64
	MetadataUsedPercent float64
	Instant             bool
	// These are of the metadata area of an LVM volume group.
	GroupSize, GroupFree int64
}

// Volume is a volume that the survey was asked about.
type Volume struct {
	Name, Identity string
	Size           int64
	Holder         string
}

// Copy is anything on the storage that carries a record.
type Copy struct {
	Object   string
	Size     int64
	Record   string
	Location string
}

// Legacy is a logical volume that another tool may have made.
type Legacy struct {
	Object        string
	Size, Created int64
	// Zone is the host's present offset from UTC, such as +0100.
	Zone string
}

// ParseSurvey reads a survey function's output.
func ParseSurvey(output []byte) (Survey, error) {
	s := Survey{Interrupted: map[string]string{}}
	for line := range strings.Lines(string(output)) {
		if err := s.add(strings.Fields(line)); err != nil {
			return Survey{}, fmt.Errorf("the host's report %q is not understood: %w", strings.TrimSpace(line), err)
		}
	}
	return s, nil
}

func (s *Survey) add(words []string) (err error) {
	if len(words) == 0 {
		return nil
	}
	// scan reads one word into each value, and returns the words that are left.
	scan := func(values ...any) string {
		if _, err = fmt.Sscan(strings.Join(words[1:], " "), values...); err != nil || len(words) <= len(values) {
			return ""
		}
		return strings.Join(words[1+len(values):], " ")
	}
	switch words[0] {
	case "space":
		scan(&s.Space.Size, &s.Space.Free, &s.Space.MetadataUsedPercent, &s.Space.Instant)
	case "group":
		scan(&s.Space.GroupSize, &s.Space.GroupFree)
	case "volume":
		var v Volume
		holder := scan(&v.Name, &v.Identity, &v.Size)
		v.Holder = holder
		s.Volumes = append(s.Volumes, v)
	case "copy":
		var c Copy
		location := scan(&c.Object, &c.Size, &c.Record)
		c.Location = location
		s.Copies = append(s.Copies, c)
	case "legacy":
		var l Legacy
		scan(&l.Object, &l.Size, &l.Created, &l.Zone)
		s.Legacy = append(s.Legacy, l)
	case "interrupted":
		var volume, restore string
		scan(&volume, &restore)
		s.Interrupted[volume] = restore
	}
	return err
}
