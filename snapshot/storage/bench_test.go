package storage_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
)

// Each benchmark has a guest to itself, because every logical volume slows
// every LVM command. Both sides of a comparison run in turn in that guest.
func ownGuest(b *testing.B) rig { return lvmRigOn(need(b, sharedServer(storagehost.LVMThin))) }

func timed(total *time.Duration, f func()) {
	start := time.Now()
	f()
	*total += time.Since(start)
}

// The target is a ratio of at most 1.2.
func BenchmarkRestoreOf100GiBAgainst1GiB(b *testing.B) {
	r := ownGuest(b)
	var disks []disk
	for _, size := range []int64{1 << 30, 100 << 30} {
		d := r.disk(b, r.newName())
		must(b, d.Allocate(d.ctx, d.name, size))
		// A block in every 256 MiB, so that the mapping grows with the size.
		d.shell(`for at in $(seq 0 4096 %d); do dd if=/dev/zero of=/dev/pve/%s bs=64k count=1 seek=$at oflag=direct status=none; done`,
			size>>16-1, d.name)
		d.snapshot("full")
		disks = append(disks, d)
	}

	var took [2]time.Duration
	var rounds float64
	for b.Loop() {
		for _, i := range []int{0, 1, 1, 0, 1, 0, 0, 1} {
			rounds += 0.5
			restore := disks[i].plan(fmt.Sprint("r", 2*rounds), "full")
			timed(&took[i], func() {
				disks[i].prepare(restore)
				disks[i].swap(restore)
			})
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took[0].Seconds()/rounds, "s/1GiB")
	b.ReportMetric(took[1].Seconds()/rounds, "s/100GiB")
	b.ReportMetric(took[1].Seconds()/took[0].Seconds(), "ratio")
}

// The target is a speed-up of at least 2. The baseline is a loop on the host
// that makes the same snapshots, so it pays for no round trips.
func BenchmarkSnapshotsOf100VolumesAgainstAProcessEach(b *testing.B) {
	r := ownGuest(b)
	d := r.disk(b, "")
	var volumes []string
	var requests []storage.Request
	for range 100 {
		volumes = append(volumes, r.newName())
		requests = append(requests, storage.Request{
			Volume: volumes[len(volumes)-1], Name: "daily",
			Origin: storage.Origin{Cluster: origin.Cluster, Namespace: "shop", Claim: "data-db-1", Consistency: "crash"},
		})
	}
	each := "for volume in " + strings.Join(volumes, " ") + "; do "
	d.shell(`%s echo lvcreate -An -V 4m -n $volume --thinpool pve/data; done | lvm >/dev/null 2>&1`, each)

	var batch, baseline time.Duration
	for b.Loop() {
		timed(&batch, func() { must(b, errorOf(d.Create(d.ctx, requests...))) })
		tag := d.shell("lvs --noheadings -o lv_tags pve/kubepve.%s.daily", volumes[0])
		const removeAll = `lvremove -An -f -S 'lv_name=~^kubepve' pve`
		d.shell(removeAll)
		timed(&baseline, func() {
			d.shell(`%s lvcreate -s -pr -n kubepve.$volume.daily --addtag '%s' pve/$volume; done`, each, tag)
		})
		d.shell(removeAll)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(batch.Seconds()/float64(b.N), "s/batch")
	b.ReportMetric(baseline.Seconds()/float64(b.N), "s/baseline")
	b.ReportMetric(baseline.Seconds()/batch.Seconds(), "speed-up")
}
