package snapshot_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

// lostHost is for the test that takes a host away from everybody.
var lostHost = &rig{Shared: sandbox.Shared{Options: sandbox.Options{Hosts: 2}, Existing: sandbox.ExistingOptions{Nodes: 2}}}

func (l *lab) planRecover(opts snapshot.RecoverOptions) *snapshot.RestorePlan {
	l.Helper()
	opts.From = l.repository()
	plan, err := l.client.PlanRecover(l.Context(), opts)
	l.must(err)
	return plan
}

// recovered returns where each claim came from.
func (l *lab) recovered(opts snapshot.RecoverOptions) (sources []string) {
	l.Helper()
	result, err := l.client.Restore(l.Context(), l.planRecover(opts))
	l.must(err)
	for _, v := range result.Volumes {
		sources = append(sources, strings.TrimSpace(fmt.Sprint(v.Claim, ": ", v.From.Kind, " ", v.From.Name)))
	}
	return sources
}

func (l *lab) says(texts []string, want string) {
	l.Helper()
	if !strings.Contains(strings.Join(texts, "\n"), want) {
		l.Errorf("%q is not in %q", want, texts)
	}
}

func TestADeletedNamespaceComesBackFromTheNewestOfEverything(t *testing.T) {
	l := onDir.lab(t)
	workloads := []sandbox.Workload{{Name: "backed"}, {Name: "kept", Class: "data-retain"}, {Name: "snapped"}}
	for _, w := range workloads {
		l.start(w)
	}
	l.patchClaim("snapped", `{"metadata":{"annotations":{"meta.helm.sh/release-name":"shop"}}}`)
	l.write("oldest", "backed", "kept", "snapped")
	l.snap("s1", "backed", "kept")
	l.backUp("b1", "kept", "snapped")
	l.write("newest", "backed", "kept", "snapped")
	l.backUp("b2", "backed")
	l.snap("s2", "snapped")
	kept, all := l.volume("kept"), snapshot.RecoverOptions{Selection: l.choose()}
	l.equal("while nothing is lost", l.recovered(all))

	namespaces := l.cluster.Client.CoreV1().Namespaces()
	l.must(namespaces.Delete(l.Context(), l.ns, metav1.DeleteOptions{}))
	l.eventually("the namespace to go", func() bool {
		_, err := namespaces.Get(l.Context(), l.ns, metav1.GetOptions{})
		return err != nil && len(l.planRecover(all).Refused) == 0
	})
	l.says(l.planRecover(all).Warnings, "come from different moments")
	l.equal("recovered", l.recovered(all), "backed: backup b2", "kept: disk", "snapped: snapshot s2")
	l.equal("the disk and Helm's mark", []string{l.volume("kept").Handle, l.claim("snapped").Annotations["meta.helm.sh/release-name"]}, kept.Handle, "shop")
	l.holds("newest", "backed", "kept", "snapped")
	l.write("since!", "backed")
	l.equal("a second time", l.recovered(all))
	l.holds("since!", "backed")
}

func TestARecoveryKilledAtAnyStepIsFinished(t *testing.T) {
	l := onDir.lab(t)
	for _, w := range []sandbox.Workload{{Name: "kept", Kind: sandbox.Unused, Class: "data-retain"}, {Name: "snapped", Kind: sandbox.Unused}} {
		l.start(w)
	}
	l.write("good", "kept", "snapped")
	all, round := snapshot.RecoverOptions{Selection: l.choose()}, 0
	recovering := func(client *snapshot.Client) error {
		plan, err := client.PlanRecover(l.Context(), all)
		if err == nil {
			_, err = client.Restore(l.Context(), plan)
		}
		return err
	}
	l.everyStep(7, func() {
		round++
		l.snap(fmt.Sprint("s", round), "snapped")
		l.lose("snapped")
		l.lose("kept")
	}, recovering, func(z *zombie) {
		l.must(recovering(l.client))
		_ = z.wake()
		l.holds("good", "kept", "snapped")
	})
}

func TestADeadHostsClaimsComeBackOnAnother(t *testing.T) {
	l := lostHost.lab(t)
	l.start(sandbox.Workload{Name: "app", Node: "existing-2", Class: "data-retain"})
	l.write("good", "app")
	l.backUp("b", "app")
	all := snapshot.RecoverOptions{Selection: l.choose()}
	l.cluster.Sandbox.Proxmox.SetOnline("pve2", false)
	l.says(l.planRecover(all).Warnings, "kubectl delete pvc app")
	l.cluster.Sandbox.Proxmox.SetOnline("pve2", true)
	l.lose("app")

	// A host that is there and does not answer may have newer data than any backup.
	_, err := l.sabotaged("survey", "exit 1").PlanRecover(l.Context(), all)
	l.refused(err, nil, "may hold newer data")
	plan, err := l.sabotaged("survey", "readlink() { return 1; }").PlanRecover(l.Context(), snapshot.RecoverOptions{Selection: snapshot.Selection{AllNamespaces: true, All: true}})
	l.must(err)
	l.says(plan.Warnings, "is the storage mounted?")
	l.cluster.Sandbox.Proxmox.SetOnline("pve2", false)
	l.says(l.planRecover(all).Warnings, "host pve2 is offline")
	l.equal("recovered", l.recovered(all), "app: backup b")
	l.equal("its host", []string{l.volume("app").Host}, "pve1")
	l.holds("good", "app")
}

// leave makes a disk with a snapshot, as a cluster with that ID would have left it.
func (l *lab) leave(cluster, claim string) sandbox.Volume {
	l.Helper()
	v := sandbox.Volume{Host: "pve1", Storage: sandbox.DataStorage, Name: fmt.Sprintf("9999/vm-9999-pvc-%s-%s.raw", l.ns, claim)}
	hosts := l.cluster.Sandbox.Storage
	l.must(hosts.Allocate(l.Context(), v.Host, v.Name, 512<<20))
	l.must(hosts.Write(l.Context(), v.Host, v.Name, strings.NewReader("snap")))
	_, err := l.storageOf(v).Create(l.Context(), storage.Request{Volume: v.Name, Name: "s", Origin: storage.Origin{
		Cluster: cluster, Namespace: l.ns, Claim: claim, Extra: map[string]string{"class": "data"},
	}})
	l.must(err)
	l.must(hosts.Write(l.Context(), v.Host, v.Name, strings.NewReader("disk")))
	return v
}

func TestWhatOtherClustersHaveLeftIsSeenAndTakenWithCare(t *testing.T) {
	l := onDir.lab(t)
	const earlier, running, third = "aaaaaaaa-1", "bbbbbbbb-2", "cccccccc-3"
	left, attached := l.leave(earlier, "left"), l.leave(running, "attached")
	l.leave(running, "idle")
	pve := l.cluster.Sandbox.Proxmox
	pve.Refresh()
	l.must(pve.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 700, Config: map[string]string{"name": "other", "scsi1": "data:" + attached.Name}}))
	t.Cleanup(func() { _ = pve.RemoveGuest(700) })

	// They are not this cluster's, and are not said to be missing either.
	opts := l.to("s", "left")
	opts.To = "copy"
	l.refused(l.try(opts), snapshot.ErrNotFound, "another cluster took (aaaaaaaa)")
	theirs := l.choose()
	theirs.Cluster = snapshot.AnyCluster
	listed, err := l.client.List(l.Context(), theirs)
	l.must(err)
	l.equal("listed", snapshotNames(listed), "s", "s", "s")

	all := snapshot.RecoverOptions{Selection: l.choose()}
	l.leave(third, "third")
	_, err = l.client.PlanRecover(l.Context(), all)
	l.refused(err, snapshot.ErrSeveralClusters, "aaaaaaaa: 1 claim", "cccccccc: 1 claim")
	theirs.Cluster = "cccccccc"
	plan, err := l.client.PlanDelete(l.Context(), theirs, "s")
	l.must(err)
	l.equal("deleted", l.remove(plan), "s")

	// Another VM exists, so nothing proves that the idle disk has no owner: it is copied.
	l.says(l.planRecover(all).Warnings, "cluster bbbbbbbb is left out")
	// The snapshot that a killed recovery leaves does not replace what is known of the claim.
	_, err = l.storageOf(left).Create(l.Context(), storage.Request{Volume: left.Name, Name: "to-recover-killed", Origin: storage.Origin{
		Cluster: earlier, Namespace: l.ns, Claim: "left", Extra: map[string]string{"staged": "1"},
	}})
	l.must(err)
	l.equal("recovered", l.recovered(all), "left: disk")
	l.holds("disk", "left")
	if class := l.claim("left").Spec.StorageClassName; class == nil || *class != "data" {
		t.Error("it has lost its class")
	}
	if l.volume("left").Name == left.Name {
		t.Error("it took a disk that may be another cluster's")
	}
	all.Cluster = "bbbbbbbb"
	l.equal("from the running one", l.recovered(all), "attached: snapshot s", "idle: disk")
	l.holds("snap", "attached")
}

// listed is a repository that also lists some backups which it cannot read.
type listed struct {
	snapshot.Archive
	more []snapshot.Backup
}

func (a listed) Backups(ctx context.Context) ([]snapshot.Backup, error) {
	backups, err := a.Archive.Backups(ctx)
	return append(backups, a.more...), err
}

func TestOtherClustersBackupsDoNotHideThisClustersOwn(t *testing.T) {
	l := onDir.lab(t)
	l.start(sandbox.Workload{Name: "app", Kind: sandbox.Unused, Class: "data-retain"})
	own := l.backUp("own", "app")[0]
	l.lose("app")
	shared := listed{Archive: l.repository()}
	for cluster, age := range map[string]time.Duration{"aaaaaaaa-1": 48 * time.Hour, "bbbbbbbb-2": 24 * time.Hour, "cccccccc-3": -time.Hour} {
		other := own
		other.Cluster, other.Created, other.Handle, other.PersistentVolume = cluster, time.Now().Add(-age), "elsewhere/pve1/data/vm-9999-pvc-"+cluster, "pvc-"+cluster
		shared.more = append(shared.more, other)
	}
	opts := snapshot.RecoverOptions{Selection: l.choose(), From: shared}
	plan, err := l.client.PlanRecover(l.Context(), opts)
	l.must(err)
	l.equal("its source", []string{string(plan.Volumes[0].From.Kind)}, "disk")
	l.says(plan.Warnings, "cluster cccccccc is left out")
	opts.Cluster = "bbbbbbbb"
	plan, err = l.client.PlanRecover(l.Context(), opts)
	l.must(err)
	l.says(plan.Warnings, "this cluster has the disk of volume")
}

func TestADiskThatAVMHoldsIsNotRecovered(t *testing.T) {
	l := onDir.lab(t)
	l.start(sandbox.Workload{Name: "app", Class: "data-retain"})
	l.snap("older", "app")
	v := l.volume("app")
	l.lose("app")
	all := snapshot.RecoverOptions{Selection: l.choose()}
	plan := l.planRecover(all)
	l.must(l.cluster.Sandbox.Storage.Hold(l.Context(), v.Host, v.Name))
	l.says(l.planRecover(all).Refused, "is in use")
	_, err := l.client.Restore(l.Context(), plan)
	l.refused(err, snapshot.ErrStalePlan, "no longer free")

	l.must(l.cluster.Sandbox.Storage.Release(l.Context(), v.Host, v.Name))
	all.Timeout = time.Minute
	l.equal("recovered", l.recovered(all), "app: disk")
	if _, pv := l.objects("app"); pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		t.Errorf("its policy is %s", pv.Spec.PersistentVolumeReclaimPolicy)
	}
}
