package snapshot_test

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
)

func (l *lab) planBrowse(opts snapshot.BrowseOptions) *snapshot.BrowsePlan {
	l.Helper()
	opts.Namespace, opts.Claim, opts.Snapshot = l.ns, "db", "s"
	plan, err := l.client.PlanBrowse(l.Context(), opts)
	l.must(err)
	return plan
}

func (l *lab) hasDisk(v sandbox.Volume) bool {
	l.Helper()
	disks, err := l.cluster.Sandbox.Storage.List(l.Context(), v.Host)
	l.must(err)
	return slices.ContainsFunc(disks, func(disk storagehost.Volume) bool { return disk.Name == v.Name })
}

func (l *lab) retain(claim string) {
	l.Helper()
	_, err := l.cluster.Client.CoreV1().PersistentVolumes().Patch(l.Context(), l.volume(claim).PV, types.MergePatchType,
		[]byte(`{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`), metav1.PatchOptions{})
	l.must(err)
}

// volumeCount counts the PersistentVolumes that name a claim of the namespace.
func (l *lab) volumeCount() int {
	l.Helper()
	volumes, err := l.cluster.Client.CoreV1().PersistentVolumes().List(l.Context(), metav1.ListOptions{})
	l.must(err)
	return len(slices.DeleteFunc(volumes.Items, func(pv corev1.PersistentVolume) bool {
		return pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.Namespace != l.ns
	}))
}

func TestABrowsedCopyIsReadOnlyUnnoticedAndRemoved(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(sandbox.Workload{Name: "db", Labels: map[string]string{"backup": "daily"}})
	l.retain("db")
	core := l.cluster.Client.CoreV1()
	_, err := core.Namespaces().Patch(t.Context(), l.ns, types.MergePatchType,
		[]byte(`{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`), metav1.PatchOptions{})
	l.must(err)

	plan := l.planBrowse(snapshot.BrowseOptions{})
	browser, err := l.client.Browse(t.Context(), plan)
	l.must(err)
	l.holds("good", plan.Name)
	l.holds("evil", "db")
	pod, err := core.Pods(l.ns).Get(t.Context(), browser.Pod, metav1.GetOptions{})
	l.must(err)
	if mount := pod.Spec.Containers[0].VolumeMounts[0]; !mount.ReadOnly || mount.MountPath != browser.Path {
		t.Errorf("it is mounted as %+v", mount)
	}
	for _, selection := range []snapshot.Selection{l.choose(), {Namespaces: []string{l.ns}, Selector: "backup"}} {
		create, err := l.client.PlanCreate(t.Context(), snapshot.CreateOptions{Selection: selection, MinFree: -1, Quiesce: true})
		if l.must(err); len(create.Claims) != 1 {
			t.Errorf("a schedule of %+v would take %+v", selection, create.Claims)
		}
	}
	copied := l.volume(plan.Name)
	if l.must(browser.Remove(t.Context())); l.hasDisk(copied) || !l.hasDisk(l.volume("db")) {
		t.Error("the copy's disk is left, or the original's is gone")
	}

	_, err = l.client.Browse(t.Context(), l.planBrowse(snapshot.BrowseOptions{AsRoot: true}))
	l.refused(err, nil, "violates PodSecurity")
	_, err = l.client.PlanBrowse(t.Context(), snapshot.BrowseOptions{Namespace: l.ns, Claim: "db", Snapshot: "t"})
	l.refused(err, snapshot.ErrNotFound, "snapshot list db")
}

func TestKubernetesRemovesTheCopyOfAClientThatIsGone(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(sandbox.Workload{Name: "db"})
	l.retain("db")
	soon := snapshot.BrowseOptions{For: 10 * time.Second, AsRoot: true}

	ctx, interrupt := context.WithCancel(t.Context())
	_, err := l.when(snapshot.StepCopy, interrupt).Browse(ctx, l.planBrowse(soon))
	l.refused(err, context.Canceled, "Kubernetes removes the copy")
	plan := l.planBrowse(soon)
	browser, err := l.client.Browse(t.Context(), plan)
	l.must(err)
	copied := l.volume(plan.Name)

	if l.must(browser.Wait(t.Context())); time.Now().Before(browser.Until.Add(-time.Second)) {
		t.Errorf("the pod ended before %s", browser.Until)
	}
	l.eventually("both copies to be removed", func() bool { return l.volumeCount() == 1 && !l.hasDisk(copied) })
}

func TestABlockVolumeIsNotBrowsed(t *testing.T) {
	l := onDir.lab(t)
	l.start(sandbox.Workload{Name: "db", Kind: sandbox.Unused})
	v := l.volume("db")
	_, err := l.storageOf(v).Create(t.Context(), storage.Request{Volume: v.Name, Name: "s", Origin: storage.Origin{
		Cluster: l.clusterID(), Namespace: l.ns, Claim: "db", Extra: map[string]string{"mode": "Block"},
	}})
	l.must(err)
	l.must(l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Delete(t.Context(), "db", metav1.DeleteOptions{}))
	l.eventually("the volume to be deleted", func() bool { return l.volumeCount() == 0 })
	_, err = l.client.PlanBrowse(t.Context(), snapshot.BrowseOptions{Namespace: l.ns, Claim: "db", Snapshot: "s"})
	l.refused(err, nil, "block device", "snapshot export db -n "+l.ns+" --snapshot s")
}

func (l *lab) clusterID() string {
	l.Helper()
	selection, err := l.client.Resolve(l.Context(), l.choose())
	l.must(err)
	return selection.Cluster
}
