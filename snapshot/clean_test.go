package snapshot_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

// releasedVolume leaves the disk, the snapshot s and the PersistentVolume of a deleted claim.
func (l *lab) releasedVolume(claim string) sandbox.Volume {
	l.Helper()
	l.start(sandbox.Workload{Name: claim, Kind: sandbox.Unused})
	l.write("good", claim)
	l.snap("s", claim)
	l.retain(claim)
	v, core := l.volume(claim), l.cluster.Client.CoreV1()
	l.must(core.PersistentVolumeClaims(l.ns).Delete(l.Context(), claim, metav1.DeleteOptions{}))
	l.eventually("the volume to be released", func() bool {
		pv, err := core.PersistentVolumes().Get(l.Context(), v.PV, metav1.GetOptions{})
		return err == nil && pv.Status.Phase == corev1.VolumeReleased
	})
	return v
}

func (l *lab) planClean(age time.Duration, claims ...string) *snapshot.CleanPlan {
	l.Helper()
	plan, err := l.client.PlanClean(l.Context(), snapshot.CleanOptions{Selection: l.choose(claims...), OlderThan: age})
	l.must(err)
	return plan
}

func (l *lab) staysBecause(claim, want string) {
	l.Helper()
	if plan := l.planClean(0, claim); len(plan.Remove) > 0 || len(plan.Keep) != 1 || !strings.Contains(plan.Keep[0].Reason, want) {
		l.Fatalf("want it kept, since %s; the plan removes %v and keeps %#v", want, plan.Remove, plan.Keep)
	}
}

func describeLeftovers(leftovers []snapshot.Leftover) (lines []string) {
	for _, l := range leftovers {
		lines = append(lines, fmt.Sprint(l.Claim, " ", l.Kind, " ", l.Snapshots, " last:", l.LastCopy))
	}
	return lines
}

func TestCleanTakesWhatIsLeftOnceItIsOldOrNamed(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(sandbox.Workload{Name: "live"})
	l.spoilt(sandbox.Workload{Name: "deleted"})
	l.deleteClaim("deleted")
	released, live := l.releasedVolume("released"), l.volume("live")
	report, err := l.storageOf(live).Inspect(t.Context(), live.Name)
	l.must(err)
	_, err = l.storageOf(live).Prepare(t.Context(), storage.Restore{ID: "lost", Epoch: 1, Volume: live.Name, Identity: report.Volumes[live.Name].Identity, Snapshot: "s"})
	l.must(err)

	if young := l.planClean(0); len(young.Remove) > 0 || len(young.Keep) != 3 || young.Keep[0].Reason != "it is younger than 7d" {
		t.Fatalf("it removes %v and keeps %#v", young.Remove, young.Keep)
	}
	l.equal("those of a named claim", describeLeftovers(l.planClean(0, "deleted").Remove), "deleted orphaned-snapshots [s] last:true")
	_, err = l.client.PlanClean(t.Context(), snapshot.CleanOptions{Selection: snapshot.Selection{Namespaces: []string{l.ns}}, OlderThan: -1})
	l.refused(err, snapshot.ErrEmptySelection)
	_, err = l.client.PlanClean(t.Context(), snapshot.CleanOptions{Selection: l.choose("deleted", "relesed")})
	l.refused(err, snapshot.ErrNotFound, "did you mean released")

	plan := l.planClean(-1)
	if held := plan.Remove[0].SnapshotBytes; held == nil || *held == 0 {
		t.Errorf("the snapshots hold %v", held)
	}
	edited := *plan
	edited.Remove = edited.Remove[1:]
	_, err = l.client.Clean(t.Context(), &edited)
	l.refused(err, snapshot.ErrStalePlan)
	removed, err := l.client.Clean(t.Context(), plan)
	l.must(err)
	l.equal("what is gone", describeLeftovers(removed), "deleted orphaned-snapshots [s] last:true", "live staged-copy [] last:false", "released released-volume [s] last:true")
	l.eventually("the PersistentVolume to go", func() bool { return l.volumeCount() == 1 })
	snapshots, err := l.client.Measure(t.Context(), l.choose())
	if again := l.planClean(-1); err != nil || len(again.Remove)+len(again.Keep) > 0 || l.hasDisk(released) || len(snapshots) != 1 || snapshots[0].Usage.Alone == nil {
		t.Errorf("left: %+v, the snapshots %+v, %v", again, snapshots, err)
	}
	l.holds("evil", "live")
}

func TestCleanLeavesADiskThatAnybodyMayWant(t *testing.T) {
	l := onDir.lab(t)
	v := l.releasedVolume("db")
	ctx, hosts, pve := t.Context(), l.cluster.Sandbox.Storage, l.cluster.Sandbox.Proxmox.Client("")
	patchVolume := func(patch string) {
		_, err := l.cluster.Client.CoreV1().PersistentVolumes().Patch(ctx, v.PV, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		l.must(err)
	}
	// Each of these begins after this plan was approved.
	plan := l.planClean(0, "db")
	stays := func(reason string) {
		t.Helper()
		l.staysBecause("db", reason)
		_, err := l.client.Clean(ctx, plan)
		if l.refused(err, snapshot.ErrStalePlan, reason); !l.hasDisk(v) {
			t.Fatalf("the disk is gone, though %s", reason)
		}
	}

	l.must(hosts.Hold(ctx, v.Host, v.Name))
	stays("is held by")
	l.must(hosts.Release(ctx, v.Host, v.Name))

	foreign, err := l.storageOf(v).Create(ctx, storage.Request{Volume: v.Name, Name: "theirs", Origin: storage.Origin{Cluster: "another"}})
	l.must(err)
	stays("another cluster took snapshot theirs")
	_, err = l.storageOf(v).Delete(ctx, foreign...)
	l.must(err)

	patchVolume(`{"metadata":{"annotations":{"pv.kubernetes.io/provisioned-by":null}}}`)
	stays("made by hand")
	patchVolume(`{"metadata":{"annotations":{"pv.kubernetes.io/provisioned-by":"csi.proxmox.sinextra.dev","kubepve.dev/earlier-cluster":"gone"}}}`)
	if swept := l.planClean(-1); len(swept.Remove) > 0 {
		t.Errorf("a sweep takes what waits to be recovered: %v", swept.Remove)
	}
	patchVolume(`{"metadata":{"annotations":{"kubepve.dev/earlier-cluster":null}}}`)

	stopped, cancel := context.WithCancel(ctx)
	restore := l.to("s", "db")
	restore.To = "copy"
	_, err = restoreWith(stopped, l.when(snapshot.StepCopy, cancel), restore)
	l.refused(err, context.Canceled)
	stays("the unfinished restore to " + l.ns + "/copy")
	l.must(l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Delete(ctx, "copy", metav1.DeleteOptions{}))
	l.eventually("it to be free", func() bool { return len(l.planClean(0, "db").Remove) == 1 })

	// A stopped VM gets the disk at the last moment, when the plan has been made again.
	vmid, err := pve.NextVMID(ctx, 7000)
	l.must(err)
	vm := proxmox.VMRef{Host: v.Host, VMID: vmid}
	_, err = l.when("", func() {
		l.must(pve.CreateVM(ctx, vm, proxmox.VMSpec{Name: "other", Extra: proxmox.VMOptions{"scsi1": "data:" + v.Name}}, proxmox.CreateOptions{}))
	}).Clean(ctx, plan)
	l.refused(err, snapshot.ErrStalePlan, fmt.Sprint("VM ", vmid))
	stays("still lists the disk as scsi1")
	l.must(pve.DeleteVM(ctx, vm))

	patchVolume(`{"spec":{"claimRef":null,"storageClassName":"nobody-asks-for-it"}}`)
	l.eventually("it to be available", func() bool { return len(l.planClean(-1).Remove) == 0 })
	if _, err = l.client.Clean(ctx, plan); err == nil || !l.hasDisk(v) {
		t.Errorf("a volume that is no longer Released was deleted: %v", err)
	}
}
