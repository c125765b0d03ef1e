package snapshot_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

func podOn(name, claim string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1"}}}}
	if claim != "" {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}}}
	}
	return pod
}

// admits returns the API server's answer to a new pod for the claim.
func (l *lab) admits(claim string) error {
	_, err := l.cluster.Client.CoreV1().Pods(l.ns).Create(l.Context(), podOn("probe", claim), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// keepDoing repeats f until the test ends.
func (l *lab) keepDoing(f func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() {
		for ctx := l.Context(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			f(ctx)
		}
	})
	l.Cleanup(running.Wait)
}

func TestTheFenceRefusesOnlyThatClaimsPods(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	l.cutShort(snapshot.StepDetach, l.to("s", "app"))
	l.refused(l.admits("app"), nil, "fenced off claim app")
	l.must(l.admits("app-2"))
	l.must(l.admits(""))
	l.must(l.beside().admits("app"))
	l.must(l.abort("app"))
	l.must(l.admits("app"))
}

func TestAnOperatorThatKeepsCreatingItsPodIsKeptAway(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(unused)
	core := l.cluster.Client.CoreV1()
	// Its kind is one that the package knows nothing of.
	owner, err := core.ConfigMaps(l.ns).Create(l.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "operator"}}, metav1.CreateOptions{})
	l.must(err)
	pod := podOn("primary", "app")
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap"))}
	var tries atomic.Int64
	l.keepDoing(func(ctx context.Context) {
		_, _ = core.Pods(l.ns).Create(ctx, pod, metav1.CreateOptions{})
		tries.Add(1)
	})
	l.awaitServing("app")

	scaling := l.to("s", "app")
	scaling.Scale = true
	l.refused(l.try(scaling), nil, "configmap/operator is neither a Deployment nor a StatefulSet")

	_, err = restoreWith(l.Context(), l.when(snapshot.StepSwap, func() {
		before := tries.Load()
		l.eventually("the operator to try again", func() bool { return tries.Load() > before+2 })
		l.equal("pods during the swap", l.pods("app"))
	}), l.to("s", "app"))
	l.must(err)
	l.serving("app")
	l.holds("good", "app")
}

func TestAControllerThatKeepsScalingUpLosesToTheFence(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	l.keepDoing(func(ctx context.Context) {
		_, _ = l.cluster.Client.AppsV1().Deployments(l.ns).Patch(ctx, "app", types.MergePatchType, []byte(`{"spec":{"replicas":1}}`), metav1.PatchOptions{})
	})
	_, err := restoreWith(l.Context(), l.when(snapshot.StepSwap, func() {
		l.eventually("the ReplicaSet to meet the fence", func() bool {
			events, err := l.cluster.Client.CoreV1().Events(l.ns).List(l.Context(), metav1.ListOptions{FieldSelector: "reason=FailedCreate"})
			return err == nil && len(events.Items) > 0
		})
		l.equal("pods during the swap", l.pods("app"))
	}), l.to("s", "app"))
	l.must(err)
	l.serving("app")
	l.holds("good", "app")
}

func TestConsumersAreFoundByTheirVolumesAndNotTheirLabels(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	lookalike := podOn("lookalike", "")
	lookalike.Labels = map[string]string{"app": "app"}
	_, err := l.cluster.Client.CoreV1().Pods(l.ns).Create(l.Context(), lookalike, metav1.CreateOptions{})
	l.must(err)
	plan, err := l.client.PlanRestore(l.Context(), l.to("s", "app"))
	l.must(err)
	want := []snapshot.Pod{{Namespace: l.ns, Name: l.podObjects("app")[0].Name, Owner: "deployment/app"}}
	l.equal("pods to stop", []string{fmt.Sprint(plan.Stop.Pods)}, fmt.Sprint(want))
}

func TestBarePodsAndJobsAreDeletedOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	for kind, says := range map[sandbox.Kind]string{sandbox.Pod: "has no owner", sandbox.Job: "belongs to job/app"} {
		t.Run(says, func(t *testing.T) {
			l := onDir.lab(t)
			l.spoilt(sandbox.Workload{Name: "app", Kind: kind})
			pods, opts := l.pods("app"), l.to("s", "app")
			l.refused(l.try(opts), snapshot.ErrUnmanagedPods, says)
			l.equal("pods", l.pods("app"), pods...)
			opts.DeleteUnmanaged = true
			l.restore(opts)
			l.holds("good", "app")
		})
	}
}

func TestABarePodThatCameAfterThePlanIsSpared(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(unused)
	plan, err := l.client.PlanRestore(l.Context(), l.to("s", "app"))
	l.must(err)
	pod, err := l.cluster.Client.CoreV1().Pods(l.ns).Create(l.Context(), podOn("debug", "app"), metav1.CreateOptions{})
	l.must(err)
	_, err = l.client.Restore(l.Context(), plan)
	l.refused(err, snapshot.ErrUnmanagedPods)
	l.equal("pods", l.pods("app"), string(pod.UID))
	l.finished()
}

func TestNoPodIsStoppedIfThatWouldDeleteAClaim(t *testing.T) {
	l := onDir.lab(t)
	claim := l.spoilt(sandbox.Workload{Name: "db", Kind: sandbox.StatefulSet})[0]
	pods, opts := l.pods(claim), l.to("s", claim)

	patch := `{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Delete"}}}`
	_, err := l.cluster.Client.AppsV1().StatefulSets(l.ns).Patch(l.Context(), "db", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	l.must(err)
	opts.Scale = true
	l.refused(l.try(opts), nil, "would delete its claims")

	opts.Scale = false
	earlier, err := l.client.PlanRestore(l.Context(), opts)
	l.must(err)
	l.must(l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Delete(l.Context(), claim, metav1.DeleteOptions{}))
	_, err = l.client.Restore(l.Context(), earlier)
	l.refused(err, snapshot.ErrRolledBack, "is being deleted")
	l.refused(l.try(opts), snapshot.ErrCannotStop, "is being deleted")
	l.equal("pods", l.pods(claim), pods...)
}

func TestAnEphemeralVolumeIsNotDeletedWithItsPod(t *testing.T) {
	l := onDir.lab(t)
	l.apply(`
apiVersion: v1
kind: Pod
metadata: {name: app, namespace: $NS}
spec:
  containers: [{name: app, image: "app:1", volumeMounts: [{name: scratch, mountPath: /data}]}]
  volumes:
    - name: scratch
      ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 512Mi}}}}}
`)
	l.eventually("the claim to be bound", func() bool {
		claim, err := l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Get(l.Context(), "app-scratch", metav1.GetOptions{})
		return err == nil && claim.Status.Phase == corev1.ClaimBound
	})
	opts := snapshot.CreateOptions{Selection: l.choose("app-scratch"), Quiesce: true, StopOptions: snapshot.StopOptions{DeleteUnmanaged: true}}
	_, err := createWith(l.Context(), l.client, opts)
	l.refused(err, nil, "ephemeral")
}

func TestATokenThatCannotSeeEveryVMIsRefused(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(unused)
	pve := l.cluster.Sandbox.Proxmox
	token := pve.AddToken("narrow@pve!test",
		proxmoxtest.Grant{Path: "/storage", Privileges: []string{"Datastore.Audit"}},
		proxmoxtest.Grant{Path: "/vms/100", Privileges: []string{"VM.Audit"}})
	client, err := snapshot.New(l.cluster.Config, pve.Client(token), l.hosts, snapshot.WithRegion(sandbox.Region))
	l.must(err)
	_, err = client.PlanRestore(l.Context(), l.to("s", "app"))
	l.refused(err, nil, "VM.Audit on /vms")
}

func TestAJobsPodCostsNoOtherClaimItsQuiescedSnapshot(t *testing.T) {
	l := onDir.lab(t)
	l.start(one)
	l.start(sandbox.Workload{Name: "job", Kind: sandbox.Job})
	pods := l.pods("job")

	result, err := createWith(l.Context(), l.client, snapshot.CreateOptions{Selection: l.choose(), Name: "s", Quiesce: true})
	l.refused(err, snapshot.ErrUnmanagedPods, l.ns+"/job")
	if result.Failed != 1 {
		t.Errorf("%d claims are said to have failed", result.Failed)
	}
	l.equal("snapshots", l.names(storage.Regular, "app"), "s")
	l.equal("the Job's pods", l.pods("job"), pods...)
	l.serving("app")
	l.finished()
}
