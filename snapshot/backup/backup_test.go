package backup

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/retention"
)

func TestOnlyChangesAreReadAndEveryBackupIsWhole(t *testing.T) {
	r := newRig(t, Options{})
	// Its data lies across the end of a group, and its last block is short.
	d := newDisk("db", 66*mib+4096).fill(63*mib, 2*mib).fill(66*mib, 4096)
	copy(d.data, bytes.Repeat([]byte("text "), mib/5))
	first := r.backUp(d, "first")
	if first.Incremental || first.Read != 3*mib+4096 || first.Data != first.Read || first.Added > 2*mib+chunk {
		t.Errorf("the first: %+v", first)
	}
	d.fill(63*mib+chunk, 10)
	clear(d.data[64*mib : 65*mib])
	second := r.backUp(d, "second")
	if !second.Incremental || second.Read != mib+chunk || second.Data != 2*mib+4096 || second.Added > mib+chunk {
		t.Errorf("the second: %+v", second)
	}
	if twin := r.backUp(&disk{claim: "twin", data: d.data}, "twin"); twin.Added > chunk {
		t.Errorf("a copy of the volume added %d bytes", twin.Added)
	}

	plan, err := r.PlanDelete(t.Context(), everything, "first")
	r.must(err)
	_, err = r.Remove(t.Context(), plan)
	r.must(err)
	r.holds("second", "twin")
	claim, volume, err := r.Manifests(t.Context(), second)
	if r.must(err); claim.Labels["app"] != "db" || claim.UID != "" || volume.Spec.ClaimRef.Name != "db" {
		t.Errorf("got %+v and %+v", claim, volume)
	}

	// Its parent is gone, and so is all trust in its base.
	d.baseName = first.Base
	if third := r.backUp(d, "third"); third.Incremental {
		t.Error("it was built on a backup that is gone")
	}
}

func TestAnyHistoryLeavesEveryKeptBackupWhole(t *testing.T) {
	r := newRig(t, Options{})
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	d := newDisk("db", 3*mib)
	earlier := [][]byte{bytes.Clone(d.data)}
	for step := range 40 {
		at := random.IntN(len(d.data))
		length := min(1+random.IntN(3*mib/2), len(d.data)-at)
		switch random.IntN(10) {
		case 0, 1, 2:
			d.fill(at, length)
		case 3:
			clear(d.data[at : at+length])
		case 4:
			d.data = append(d.data, make([]byte, 4096*(1+random.IntN(200)))...)
		case 5:
			// This brings back blocks that a prune has dropped.
			copy(d.data, earlier[random.IntN(len(earlier))])
		case 6:
			if d.base != nil {
				r.prune(1 + random.IntN(3))
				r.whole()
			}
		default:
			earlier = append(earlier, bytes.Clone(d.data))
			r.backUp(d, fmt.Sprint("b", step))
		}
	}
	r.backUp(d, "last")
	if names := r.another().whole(); !slices.Contains(names, "last") {
		t.Errorf("got %q", names)
	}
}

func TestPruneFollowsTheRulesAndFreesSpace(t *testing.T) {
	r := newRig(t, Options{})
	d := newDisk("db", 4*mib)
	for _, name := range []string{"named", "one", "two", "three"} {
		source := d.fill(0, 4*mib).source(name)
		source.Backup.Named, r.want[name] = name == "named", bytes.Clone(d.data)
		_, err := r.Store(t.Context(), source)
		r.must(err)
	}
	other := newDisk("db", mib).source("other")
	other.Backup.Cluster, r.want["other"] = "ffffffff-0000", make([]byte, mib)
	_, err := r.Store(t.Context(), other)
	r.must(err)

	_, err = r.PlanPrune(t.Context(), snapshot.Selection{AllNamespaces: true, All: true}, retention.Policy{Last: 1})
	r.refused(err, nil, "whose")
	_, err = r.PlanPrune(t.Context(), snapshot.Selection{Cluster: cluster}, retention.Policy{Last: 1})
	r.refused(err, snapshot.ErrEmptySelection)
	typo := snapshot.Claim("shop", "dbb")
	typo.Cluster = cluster
	_, err = r.PlanPrune(t.Context(), typo, retention.Policy{Last: 1})
	r.refused(err, snapshot.ErrNotFound, "did you mean db?")

	plan, err := r.PlanPrune(t.Context(), everything, retention.Policy{Last: 1})
	r.must(err)
	edited := *plan
	edited.Remove = edited.Remove[:1]
	_, err = r.Remove(t.Context(), &edited)
	r.refused(err, snapshot.ErrStalePlan)
	removed, err := r.Remove(t.Context(), plan)
	r.must(err)
	r.holds("named", "three", "other")
	if size := r.bytes(); len(removed.Backups) != 2 || removed.Freed < 8*mib-chunk || size > 8*mib+chunk*2 {
		t.Errorf("it removed %d and freed %d bytes, and %d are left", len(removed.Backups), removed.Freed, size)
	}
}

func TestAPlanNeverTakesWhatHasBecomeTheLastBackup(t *testing.T) {
	r := newRig(t, Options{})
	d := newDisk("db", mib)
	r.backUp(d.fill(0, 100), "old")
	r.backUp(d.fill(0, 100), "new")
	prune, err := r.PlanPrune(t.Context(), everything, retention.Policy{Last: 1})
	r.must(err)
	remove, err := r.PlanDelete(t.Context(), everything, "new")
	r.must(err)
	for _, plan := range []*RemovePlan{remove, prune} {
		_, err = r.Remove(t.Context(), plan)
		r.must(err)
	}
	r.holds("old")
}

func TestOpeningSaysWhatIsWrongAndChangesNothing(t *testing.T) {
	r := newRig(t, Options{})
	home := t.TempDir()
	r.must(os.WriteFile(filepath.Join(home, "notes.txt"), nil, 0o600))
	open := func(location, password string) error {
		_, err := Open(t.Context(), Options{Location: location, Password: password})
		return err
	}
	r.refused(open(r.opts.Location, "wrong"), ErrWrongPassword)
	r.refused(open(r.opts.Location, password+" "), ErrWrongPassword, "ends with a space")
	r.refused(open(r.opts.Location, ""), ErrNoPassword)
	r.refused(open(filepath.Join(home, "typo"), password), ErrNoRepository)
	r.refused(open("s3://backups?endpoint=https://s3.example.com", password), ErrNoKeys)
	_, err := Init(t.Context(), Options{Location: home, Password: password})
	r.refused(err, nil, "other files")
	_, err = Init(t.Context(), Options{Location: r.opts.Location, Password: "wrong"})
	r.refused(err, ErrWrongPassword)
	if made, err := Init(t.Context(), r.opts); made || err != nil {
		t.Errorf("a second Init: %t, %v", made, err)
	}
	if entries, _ := os.ReadDir(home); len(entries) != 1 {
		t.Errorf("the directory now has %v", entries)
	}
}

func TestTheRateIsLimited(t *testing.T) {
	r := newRig(t, Options{BytesPerSecond: mib})
	b := r.backUp(newDisk("db", mib).fill(0, mib), "slow")
	start := time.Now()
	_, err := r.read(b)
	// A slow machine can only make this longer.
	if r.must(err); time.Since(start) < 800*time.Millisecond {
		t.Errorf("1 MiB took %s", time.Since(start))
	}
}
