package snapshot_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

// reflinks lets a directory snapshot a file that is open. Nothing writes during a step, so that is safe here.
const reflinks = `cp() { [ "$1" != --reflink=always ] || shift; command cp --sparse=always "$@"; }`

func moveWith(ctx context.Context, client *snapshot.Client, opts snapshot.MoveOptions) (snapshot.MoveResult, error) {
	plan, err := client.PlanMove(ctx, opts)
	if err != nil {
		return snapshot.MoveResult{}, err
	}
	return client.Move(ctx, plan)
}

func otherHost(host string) string { return map[string]string{"pve1": "pve2", "pve2": "pve1"}[host] }

func (l *lab) away(claims ...string) snapshot.MoveOptions {
	return snapshot.MoveOptions{Selection: l.choose(claims...), Host: otherHost(l.volume(claims[0]).Host)}
}

// watchPolicies fails the test if a claim's volume ever has the policy Delete while it is not bound to that claim.
func (l *lab) watchPolicies() {
	changes, err := l.cluster.Client.CoreV1().PersistentVolumes().Watch(l.Context(), metav1.ListOptions{})
	l.must(err)
	done := make(chan struct{})
	l.Cleanup(func() { changes.Stop(); <-done })
	go func() {
		defer close(done)
		for change := range changes.ResultChan() {
			pv, _ := change.Object.(*corev1.PersistentVolume)
			if pv != nil && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.Namespace == l.ns && pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain &&
				(pv.DeletionTimestamp != nil || pv.Status.Phase == corev1.VolumeReleased) {
				l.Errorf("the driver could have deleted the disk of %s", pv.Name)
			}
		}
	}()
}

func TestAMoveKeepsTheClaimItsHistoryAndTheOldDisk(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(sandbox.Workload{Name: "app", Labels: map[string]string{"tier": "gold"}})
	l.watchPolicies()
	claim, pv := l.objects("app")
	before, opts := l.volume("app"), l.away("app")
	result, err := moveWith(l.Context(), l.client, opts)
	l.must(err)

	l.holds("evil", "app")
	l.serving("app")
	l.finished()
	after, newPV := l.objects("app")
	after.ResourceVersion, after.ManagedFields = claim.ResourceVersion, claim.ManagedFields
	l.equal("the claim", []string{after.String()}, claim.String())
	l.equal("the volume", []string{l.volume("app").Host, fmt.Sprint(newPV.Annotations, newPV.Spec.PersistentVolumeReclaimPolicy)}, opts.Host, fmt.Sprint(pv.Annotations, "Delete"))
	old, err := l.cluster.Client.CoreV1().PersistentVolumes().Get(l.Context(), result.Volumes[0].UndoVolume, metav1.GetOptions{})
	l.must(err)
	data, err := l.cluster.Sandbox.Storage.Read(l.Context(), before.Host, before.Name, 4)
	l.must(err)
	l.equal("the old disk", []string{old.Spec.CSI.VolumeHandle, string(data)}, before.Handle, "evil")

	again, err := moveWith(l.Context(), l.client, opts)
	if l.must(err); len(again.Volumes) > 0 {
		t.Errorf("a second run moved %+v", again.Volumes)
	}
	l.equal("staged snapshots", l.names(snapshot.Staged, "app"))
	l.eventually("the old disk to be released", func() bool {
		plan := l.planClean(-1)
		return len(plan.Keep) == 1 && plan.Keep[0].Kind == snapshot.ReleasedVolume
	})
	l.says([]string{l.planClean(-1).Keep[0].Reason}, "still has snapshots here")
	l.restore(snapshot.RestoreOptions{Selection: l.choose("app"), Latest: true})
	l.holds("good", "app")
	// The rules count the snapshots on both disks as one history.
	l.snap("later", "app")
	l.equal("pruned", l.prune(l.choose("app"), keepOne), "s")
	if going := l.planClean(-1).Remove; len(going) != 1 || going[0].Replaced || going[0].LastCopy {
		t.Errorf("without its snapshots, the old disk gives %#v", going)
	}
}

func TestAMoveThatCannotWorkIsRefusedBeforeAnythingIsCopied(t *testing.T) {
	l := onDir.lab(t)
	both := l.startDataAndLog()
	pinned := l.start(sandbox.Workload{Name: "pinned", Node: "existing-1"})
	try := func(client *snapshot.Client, opts snapshot.MoveOptions) error {
		_, err := client.PlanMove(l.Context(), opts)
		return err
	}
	l.refused(try(l.client, l.away(both[0])), nil, both[1], "move them together")
	l.must(l.cluster.Apply(l.Context(), `{apiVersion: batch/v1, kind: CronJob, metadata: {name: dump, namespace: `+l.ns+`}, spec: {suspend: true, schedule: "@daily",
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: "app:1"}],
    volumes: [{name: a, persistentVolumeClaim: {claimName: idle}}, {name: b, persistentVolumeClaim: {claimName: dumps}}]}}}}}}`))
	for _, name := range []string{"idle", "dumps"} {
		l.start(sandbox.Workload{Name: name, Kind: sandbox.Unused, Node: "existing-1"})
	}
	l.refused(try(l.client, l.away("idle")), nil, "dumps", "move them together")
	l.refused(try(l.client, l.away(pinned...)), nil, "could not run after the move", "node selector")
	l.refused(try(l.sabotaged("allocated", `stat() { echo '1000000000 * 1000000'; }`), l.away(both...)), storage.ErrNoSpace)
	l.refused(try(l.client, snapshot.MoveOptions{Selection: l.choose(both...), Host: "pve9"}), nil, "pve9")
	l.refused(try(l.client, snapshot.MoveOptions{Selection: l.choose(both...)}), snapshot.ErrNoTarget)
	l.refused(try(l.client, snapshot.MoveOptions{Selection: l.choose(both...), Abort: true}), snapshot.ErrNotFound)

	// The first run is killed between its two journals.
	l.write("both", both...)
	opts := l.away(both...)
	moving := func(client *snapshot.Client) error {
		_, err := moveWith(l.Context(), client, opts)
		return err
	}
	l.freeze(2, moving)
	l.must(moving(l.client))
	l.holds("both", both...)
	l.equal("hosts", []string{l.volume(both[0]).Host, l.volume(both[1]).Host}, opts.Host, opts.Host)
}

func TestAMoveThatEtcdBringsBackKeepsTheNewDisk(t *testing.T) {
	l := onDir.lab(t)
	l.start(unused)
	l.write("good", "app")
	l.backUp("b", "app")
	opts, before := l.away("app"), l.volume("app")
	var journal *unstructured.Unstructured
	_, err := moveWith(l.Context(), l.when(snapshot.StepFence, func() { journal, _ = l.journals().Get(l.Context(), "app", metav1.GetOptions{}) }), opts)
	l.must(err)
	l.write("news", "app")
	moved := l.volume("app")

	// The documented way back gives the claim its old disk, as an etcd restore would.
	_, pv := l.objects("app")
	volumes := l.cluster.Client.CoreV1().PersistentVolumes()
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	_, err = volumes.Update(l.Context(), pv, metav1.UpdateOptions{})
	l.must(err)
	l.lose("app")
	l.must(volumes.Delete(l.Context(), pv.Name, metav1.DeleteOptions{}))
	undo := pv.Name + "-before-move-" + journal.Object["spec"].(map[string]any)["id"].(string)[:6]
	l.equal("recovered", l.recovered(snapshot.RecoverOptions{Selection: l.choose("app"), Volume: undo}), "app: disk")
	l.equal("its disk", []string{l.volume("app").Handle}, before.Handle)

	journal.SetResourceVersion("")
	_, err = l.journals().Create(l.Context(), journal, metav1.CreateOptions{})
	l.must(err)
	_, err = moveWith(l.Context(), l.client, snapshot.MoveOptions{Selection: opts.Selection, Abort: true})
	l.must(err)
	data, err := l.cluster.Sandbox.Storage.Read(l.Context(), moved.Host, moved.Name, 4)
	l.must(err)
	l.equal("the new disk", []string{string(data)}, "news")
}

func TestAMoveWhoseCopyDiffersIsRolledBack(t *testing.T) {
	l := onDir.lab(t)
	l.start(one)
	l.write("good", "app")
	before := l.volume("app")
	flip := `dd() { case $1 in of=*) command head -c "${4#count=}" | tr g G | command dd "$@" ;; *) command dd "$@" ;; esac; }`
	_, err := moveWith(l.Context(), l.sabotaged("patch", flip), l.away("app"))
	l.refused(err, storage.ErrMismatch)
	l.refused(err, snapshot.ErrRolledBack)
	l.awaitServing("app")
	l.holds("good", "app")
	l.finished()
	l.noCopyOf(before)
}

func (l *lab) noCopyOf(v sandbox.Volume) {
	l.Helper()
	disks, err := l.cluster.Sandbox.Storage.List(l.Context(), otherHost(v.Host))
	l.must(err)
	for _, disk := range disks {
		if strings.Contains(disk.Name, v.PV) {
			l.Errorf("%s is left on %s", disk.Name, otherHost(v.Host))
		}
	}
}

// writer stands for a pod: between any two steps of a move at which it runs, it makes one more write.
type writer struct {
	*lab
	written string
}

func (w *writer) step() {
	if !slices.ContainsFunc(w.podObjects("app"), func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }) {
		return
	}
	// Each goes into a new chunk of a thin pool, and leaves the earlier ones alone.
	v, word := w.volume("app"), fmt.Sprintf("%08d", len(w.written)/chunk)
	_, err := w.cluster.Sandbox.Storage.Run(w.Context(), v.Host,
		fmt.Sprintf("dd of=%s bs=%d seek=%d conv=notrunc,fsync status=none", w.deviceOf(v), chunk, len(w.written)/chunk), strings.NewReader(word))
	if err != nil {
		w.Error(err)
	}
	w.written += word + strings.Repeat("\x00", chunk-len(word))
}

const chunk = 64 << 10

func (l *lab) deviceOf(v sandbox.Volume) string {
	if strings.HasSuffix(v.Name, ".raw") {
		return l.pathOf(v)
	}
	return "/dev/pve/" + v.Name
}

func TestAMoveKilledAtAnyStepIsFinishedOrRolledBack(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name  string
		rig   *rig
		abort bool
		// steps are those that a default run takes.
		steps []int
	}{
		{"finished on files", onDir, false, []int{2, 6, 10, 13, 16, 17, 18, 19, 21, 23}},
		{"aborted on files", onDir, true, []int{2, 5, 11, 16, 18, 19, 20, 22}},
		{"finished on LVM", onTwoLVM, false, []int{16}},
		{"aborted on LVM", onTwoLVM, true, []int{20}},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := &writer{lab: c.rig.lab(t)}
			w.start(one)
			w.watchPolicies()
			w.beforeStep = w.step
			if c.rig == onDir {
				w.reach = w.prefixed("*", reflinks)
				w.client = w.connect(w.cluster.Config, w.reach)
			}
			uid := w.claim("app").UID
			var opts snapshot.MoveOptions
			moving := func(client *snapshot.Client) error {
				_, err := moveWith(w.Context(), client, opts)
				return err
			}
			reset := func() { opts = w.away("app") }
			goOn := func(z *zombie) {
				want := opts.Host
				if !c.abort {
					w.must(moving(w.client))
				} else if _, err := moveWith(w.Context(), w.client, snapshot.MoveOptions{Selection: opts.Selection, Abort: true}); err == nil {
					want = otherHost(want)
				} else {
					// Its pods may have written to the new disk, so only the way forward is left.
					if len(w.unfinished()) > 0 {
						w.refused(err, nil, "has moved", "--to-host "+otherHost(want))
					}
					w.must(moving(w.client))
				}
				w.awaitServing("app")
				w.step()
				_ = z.wake()
				w.finished()
				w.holds(w.written, "app")
				claim, pv := w.objects("app")
				w.equal("after "+z.step, []string{string(claim.UID), w.volume("app").Host, string(pv.Spec.PersistentVolumeReclaimPolicy)}, string(uid), want, "Delete")
			}
			if *allFaults {
				w.everyStep(20, reset, moving, goOn)
				return
			}
			for _, step := range c.steps {
				reset()
				z := w.freeze(step, moving)
				if z == nil {
					t.Fatalf("a move has no step %d", step)
				}
				goOn(z)
			}
		})
	}
}
