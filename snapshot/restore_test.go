package snapshot_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

var unused = sandbox.Workload{Name: "app", Kind: sandbox.Unused}

func (l *lab) objects(name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	l.Helper()
	core := l.cluster.Client.CoreV1()
	claim, err := core.PersistentVolumeClaims(l.ns).Get(l.Context(), name, metav1.GetOptions{})
	l.must(err)
	pv, err := core.PersistentVolumes().Get(l.Context(), claim.Spec.VolumeName, metav1.GetOptions{})
	l.must(err)
	return claim, pv
}

func TestARestoreChangesTheBytesAndNothingElse(t *testing.T) {
	l := onDir.lab(t)
	l.start(set)
	const claim = "data-db-1"
	version := func() string { return strings.Repeat(rand.Text(), 40_000) }
	first, second, third := version(), version(), version()
	l.write(first, claim)
	l.snap("first", claim)
	l.write(second, claim)
	l.snap("second", claim)
	l.write(third, claim)
	claimBefore, pvBefore := l.objects(claim)
	neighbour := l.pods("data-db-0")
	statefulSets := l.cluster.Client.AppsV1().StatefulSets(l.ns)
	setBefore, err := statefulSets.Get(l.Context(), "db", metav1.GetOptions{})
	l.must(err)

	undoFirst := l.restore(l.to("first", claim)).Volumes[0].UndoCopy
	l.serving(claim)
	l.holds(first, claim)
	l.finished()
	l.equal("the other replica", l.pods("data-db-0"), neighbour...)
	claimAfter, pvAfter := l.objects(claim)
	setAfter, err := statefulSets.Get(l.Context(), "db", metav1.GetOptions{})
	l.must(err)
	if diff := cmp.Diff(claimBefore, claimAfter) + cmp.Diff(pvBefore.Spec, pvAfter.Spec) + cmp.Diff(pvBefore.UID, pvAfter.UID) +
		cmp.Diff(setBefore.Generation, setAfter.Generation) + cmp.Diff(len(setBefore.Annotations), len(setAfter.Annotations)); diff != "" {
		t.Errorf("objects have changed:\n%s", diff)
	}

	l.equal("snapshots", l.names(storage.Regular, claim), "first", "second")
	l.restore(l.to("second", claim))
	l.holds(second, claim)
	l.restore(l.undo(claim))
	l.holds(first, claim)
	l.restore(l.to(undoFirst, claim))
	l.holds(third, claim)
}

func TestNothingIsSwappedWhileAnythingHoldsTheVolume(t *testing.T) {
	t.Parallel()
	for name, hold := range map[string]func(*lab, sandbox.Volume) (holder string, release func()){
		"a pod that does not end": func(l *lab, _ sandbox.Volume) (string, func()) {
			return "pod " + l.podObjects("app")[0].Name, l.cluster.SetPods(l.ns, "app", sandbox.Hang)
		},
		"an attachment that stays": func(l *lab, _ sandbox.Volume) (string, func()) {
			return "VolumeAttachment csi-", l.cluster.PauseDriver(l.ns)
		},
		"a stopped VM that lists the disk": func(l *lab, v sandbox.Volume) (string, func()) {
			pve := l.cluster.Sandbox.Proxmox
			l.must(pve.AddGuest(proxmoxtest.Guest{Host: v.Host, VMID: 7001, Config: map[string]string{"scsi3": v.Storage + ":" + v.Name}}))
			return "VM 7001", func() { l.must(pve.Configure(7001, map[string]string{"scsi3": ""})) }
		},
		"a process on the host": func(l *lab, v sandbox.Volume) (string, func()) {
			// The rig's directories are this machine's.
			file, err := os.Open(l.pathOf(v))
			l.must(err)
			return fmt.Sprint("process ", os.Getpid()), func() { l.must(file.Close()) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := onDir.lab(t)
			l.spoilt(one)
			holder, release := hold(l, l.volume("app"))
			// On a busy machine the wait may end at an earlier holder.
			opts, err := l.to("s", "app"), errors.New("")
			for opts.Timeout = 2 * time.Second; !strings.Contains(err.Error(), holder) && opts.Timeout < 2*time.Minute; opts.Timeout *= 3 {
				err = l.try(opts)
				l.refused(err, snapshot.ErrRolledBack)
			}
			if _, ok := errors.AsType[*snapshot.InUseError](err); !ok || !strings.Contains(err.Error(), holder) {
				t.Fatalf("got %v, want %s named as the holder", err, holder)
			}
			l.holds("evil", "app")
			l.equal("undo copies", l.names(storage.Undo, "app"))
			l.finished()
			release()
			l.awaitServing("app")
		})
	}
}

// pathOf returns where a volume of the directory rig is on this machine.
func (l *lab) pathOf(v sandbox.Volume) string {
	l.Helper()
	hosts := l.cluster.Sandbox.Storage
	out, err := hosts.Run(l.Context(), v.Host, "readlink -e "+hosts.Settings()["path"]+"/images/"+v.Name, nil)
	l.must(err)
	return strings.TrimSpace(string(out))
}

func TestPodsThatStayUnreadyAreExplainedAndBlockNothing(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	mend := l.cluster.SetPods(l.ns, "app", sandbox.Crash)
	opts := l.to("s", "app")
	l.cutShort(snapshot.StepStart, opts)
	l.eventually("the pod to crash", func() bool {
		pods := l.podObjects("app")
		return len(pods) == 1 && strings.Contains(fmt.Sprint(pods[0].Status.ContainerStatuses), "CrashLoopBackOff")
	})
	l.write("news", "app")

	opts.Timeout = time.Second
	result, err := restoreWith(l.Context(), l.client, opts)
	l.refused(err, nil, "the data is restored", "CrashLoopBackOff", "kubectl pve restore app -n "+l.ns+" --undo")
	if _, ok := errors.AsType[*snapshot.NotReadyError](err); !ok || len(result.Volumes) != 1 {
		t.Errorf("got %+v with %T, want the volume with a NotReadyError", result, err)
	}
	l.holds("news", "app")
	if op := l.unfinished()[0]; op.Fenced || op.Phase != "NotReady" {
		t.Errorf("the journal is %+v, want NotReady with no fence", op)
	}

	undo := l.undo("app")
	l.cutShort(snapshot.StepStart, undo)
	l.holds("evil", "app")
	undo.Timeout = time.Second
	err = l.try(undo)
	l.refused(err, nil, "To undo it:")
	advice := strings.Fields(err.Error())

	_, err = restoreWith(l.Context(), l.when(snapshot.StepSwap, mend), l.to(advice[len(advice)-1], "app"))
	l.must(err)
	l.holds("news", "app")
	l.finished()
}

func TestOneReadyPodOfTwoIsNoSuccessAndLatestDoesNotGuess(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	l.apply(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker, namespace: $NS}
spec:
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      nodeSelector: {nowhere: "true"}
      containers: [{name: app, image: "app:1"}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: app}}]
`)
	l.eventually("both pods to exist", func() bool { return len(l.pods("app")) == 2 })
	latest := snapshot.RestoreOptions{Selection: l.choose("app"), Latest: true}
	l.cutShort(snapshot.StepStart, latest)
	l.awaitServing("app")
	latest.Timeout = time.Second
	l.refused(l.try(latest), nil, "not Ready", "worker")

	l.snap("newer", "app")
	l.refused(l.try(latest), snapshot.ErrBusy, "--snapshot s\n", "--snapshot newer")
}

// Each LVM command is slow in the emulated guest, so this one test has two subjects.
func TestAGrownVolumeGoesBackToASnapshotOfTheCommonScriptAndKeepsItsSize(t *testing.T) {
	l := onLVM.lab(t)
	l.start(one)
	l.write("good", "app")
	l.onHost("app", `lvcreate -s -n ${disk}_snap_20250131_0300 pve/$disk`)
	l.write("evil", "app")
	l.patchClaim("app", `{"spec":{"resources":{"requests":{"storage":"1Gi"}}}}`)
	grown := func() bool { return l.claim("app").Status.Capacity.Storage().String() == "1Gi" }
	l.eventually("the filesystem to grow", grown)
	var atStart corev1.PersistentVolumeClaimStatus
	config := rest.CopyConfig(l.cluster.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if strings.HasSuffix(r.URL.Path, "/persistentvolumeclaims/app/status") && len(l.pods("app")) == 0 {
				atStart = l.claim("app").Status
			}
			return response, err
		})
	})
	_, err := restoreWith(l.Context(), l.connect(config, l.hosts), snapshot.RestoreOptions{Selection: l.choose("app"), Latest: true})
	l.must(err)
	l.holds("good", "app")
	size := "lvs --noheadings --units b --nosuffix -o lv_size pve/$disk"
	l.equal("size", []string{l.onHost("app", size)}, fmt.Sprint(1<<30))
	l.equal("what the kubelet is told", []string{atStart.Capacity.Storage().String(), string(atStart.AllocatedResourceStatuses["storage"])}, "512Mi", "NodeResizePending")
	l.eventually("the filesystem to grow again", grown)

	l.equal("legacy snapshots", l.names(storage.Legacy, "app"), "snap_20250131_0300")
	plan, err := l.client.PlanPrune(l.Context(), l.choose("app"), snapshot.Retention{Within: time.Nanosecond, UndoWithin: time.Nanosecond, IncludeNamed: true})
	l.must(err)
	l.equal("pruned", snapshotNames(plan.Remove))
	l.deleteClaim("app")
}

// deleteClaim removes the Deployment of that name, its claim and its volume.
func (l *lab) deleteClaim(name string) {
	l.Helper()
	pv, client := l.volume(name).PV, l.cluster.Client
	l.must(client.AppsV1().Deployments(l.ns).Delete(l.Context(), name, metav1.DeleteOptions{}))
	l.must(client.CoreV1().PersistentVolumeClaims(l.ns).Delete(l.Context(), name, metav1.DeleteOptions{}))
	l.eventually("the volume to be deleted", func() bool {
		_, err := client.CoreV1().PersistentVolumes().Get(l.Context(), pv, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}
