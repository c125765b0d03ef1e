package storage

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// frozenRecord is on users' disks. It must be read for ever.
const frozenRecord = "kubepve.v1:claim=data-db-1&cluster=6f1c0a52&consistency=quiesced&name=before-upgrade&namespace=shop" +
	"&set=nightly&time=2026-01-02T03:04:05.000006Z&volume=9999/vm-9999-pvc-x.raw&x.class=fast+!26+safe!21"

func TestAVersionOneRecordKeepsItsMeaning(t *testing.T) {
	want := Snapshot{
		Volume: "9999/vm-9999-pvc-x.raw", Name: "before-upgrade", Kind: Regular, Created: time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC),
		Origin: Origin{
			Cluster: "6f1c0a52", Namespace: "shop", Claim: "data-db-1", Set: "nightly", Consistency: "quiesced",
			Extra: map[string]string{"class": "fast & safe!"},
		},
	}
	got, err := decodeRecord(frozenRecord)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, (-want +got):\n%s", err, diff)
	}
	if record, err := encodeRecord(want); err != nil || record != frozenRecord {
		t.Errorf("written as %s, error %v", record, err)
	}
	if _, err := decodeRecord("kubepve.v2:name=a"); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("a newer record gives %v", err)
	}
}

func TestARecordSaysWhetherAPersonChoseTheName(t *testing.T) {
	for fields, want := range map[string]bool{
		// These are as written before records had the key "auto".
		"name=20260102-030404":   true,
		"name=20260102-025405":   true, // The pods took ten minutes to stop.
		"name=before-upgrade":    false,
		"name=20260101-000000":   false,
		"name=20260102-020405":   false, // A script's local time, west of UTC.
		"name=20260102-040405":   false, // And east of it.
		"name=20260102-030404.1": false,

		"name=20260102-030404&auto=0":        false,
		"name=hourly-20250101-000000&auto=1": true,
	} {
		s, err := decodeRecord("kubepve.v1:volume=vm-9999-pvc-x&time=2026-01-02T03:04:05.000006Z&" + fields)
		if err != nil || s.AutoNamed != want {
			t.Errorf("%s: AutoNamed is %t, error %v", fields, s.AutoNamed, err)
		}
		s.Schedule, s.SetSize = "hourly", 3
		record, _ := encodeRecord(s)
		if again, err := decodeRecord(record); err != nil || !cmp.Equal(s, again) {
			t.Errorf("%+v became %s, then %+v, error %v", s, record, again, err)
		}
	}
}

var lvmTag = regexp.MustCompile(`^[\w+./=!:&-]+$`)

func FuzzAnyOriginFitsAnLVMTagAndComesBack(f *testing.F) {
	f.Add("data", "class", "a b")
	f.Add("%3A!21~", "=&#", "é\n\x00,|'")
	f.Fuzz(func(t *testing.T, claim, key, value string) {
		want := Snapshot{Volume: "vm-1-a", Name: "s", Kind: Regular, Created: now(), Origin: Origin{Claim: claim, Extra: map[string]string{key: value}}}
		record, err := encodeRecord(want)
		if err != nil {
			return
		}
		got, err := decodeRecord(record)
		if !lvmTag.MatchString(record) || err != nil || !cmp.Equal(want, got) {
			t.Errorf("%+v became %s, then %+v, error %v", want, record, got, err)
		}
	})
}

func FuzzARecordIsCompleteOrRefused(f *testing.F) {
	for _, seed := range []string{frozenRecord, "", "kubepve.v0:", "kubepve.v1:", "kubepve.v1:name=!", "kubepve.v1:time=2026-01-02T03:04:05Z"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, record string) {
		if s, err := decodeRecord(record); err == nil && (s.Volume == "" || s.Name == "" || s.Kind == "") {
			t.Errorf("%q was read as %+v", record, s)
		}
	})
}

func FuzzALegacyVolumeIsNamedForItsSnapshot(f *testing.F) {
	for _, object := range []string{
		"vm-9999-pvc-x_snap_20240210_1415", "vm-9999-pvc-x_pre_restore_20240210_1415", "vm-1-a_snap_20240210_1415_snap_99999999_9999",
		"vm-9999-pvc-x", "../x_snap_20240210_1415", "",
	} {
		f.Add(object, "+0100")
	}
	f.Fuzz(func(t *testing.T, object, zone string) {
		s, ok := legacySnapshot(script.Legacy{Object: object, Zone: zone})
		if ok && (s.Volume+"_"+s.Name != object || !legacyName.MatchString(s.Name) || strings.ContainsAny(s.Volume, "/ \n")) {
			t.Errorf("%q read as %+v", object, s)
		}
	})
}
