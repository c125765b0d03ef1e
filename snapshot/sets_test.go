package snapshot_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/manifests"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

func TestASelectionChoosesItsClaims(t *testing.T) {
	l := onDir.lab(t)
	other := l.beside()
	l.start(set)
	// Its claim, data-db-2-0, is named much like those of db.
	l.start(sandbox.Workload{Name: "db-2", Kind: sandbox.StatefulSet, Labels: map[string]string{"tier": "gold"}})
	other.start(sandbox.Workload{Name: "app", Labels: map[string]string{"tier": "gold"}})
	l.apply(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: unbound, namespace: $NS},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)

	here, both := []string{l.ns}, []string{l.ns, other.ns}
	for want, selection := range map[string]snapshot.Selection{
		"data-db-0 data-db-1":             {Namespaces: here, Workloads: []string{"sts/db"}},
		"app":                             {Namespaces: []string{other.ns}, Workloads: []string{"deployment.apps/app"}},
		"app data-db-2-0":                 {Namespaces: both, Selector: "tier=gold"},
		"data-db-0 data-db-1 data-db-2-0": {Namespaces: both, All: true, ExcludeNamespaces: []string{other.ns}},
		"data-db-1 data-db-2-0":           {Namespaces: here, All: true, ExcludeClaims: []string{"data-db-0"}},
	} {
		plan, err := l.client.PlanCreate(l.Context(), snapshot.CreateOptions{Selection: selection, Quiesce: true, MinFree: -1})
		l.must(err)
		var got []string
		for _, claim := range plan.Claims {
			got = append(got, claim[strings.Index(claim, "/")+1:])
		}
		slices.Sort(got)
		l.equal("claims", got, strings.Fields(want)...)
	}
	for want, selection := range map[string]snapshot.Selection{
		"not bound":            l.choose("unbound"),
		"not found":            l.choose("absent"),
		"cannot be the name":   l.choose("a;reboot"),
		"is not statefulset":   {Namespaces: here, Workloads: []string{"service/db"}},
		"within one namespace": {Claims: []string{"app"}},
		"that matches":         {Namespaces: here, Selector: "tier=tin"},
	} {
		_, err := l.client.PlanCreate(l.Context(), snapshot.CreateOptions{Selection: selection})
		l.refused(err, nil, want)
	}
}

func TestASetAcrossNamespacesIsFinishedFromAnyOfItsClaims(t *testing.T) {
	l := onDir.lab(t)
	other := l.beside()
	both := snapshot.Selection{Namespaces: []string{l.ns, other.ns}, All: true}
	for _, each := range []*lab{l, other} {
		each.start(one)
		each.write("good", "app")
	}
	result, err := createWith(l.Context(), l.client, snapshot.CreateOptions{Selection: both, Name: "s", Quiesce: true})
	l.must(err)
	if len(result.Snapshots) != 2 || result.Consistency != snapshot.Quiesced {
		t.Fatalf("got %+v, want two quiesced snapshots", result)
	}
	l.serving("app")
	l.write("evil", "app")
	other.write("evil", "app")

	l.cutShort(snapshot.StepDetach, snapshot.RestoreOptions{Selection: both, Latest: true})
	other.restore(other.to("s", "app"))
	for _, each := range []*lab{l, other} {
		each.holds("good", "app")
		each.serving("app")
		each.finished()
	}
}

func TestAClaimOfAnotherRegionIsRefusedBeforeAnyHostIsAsked(t *testing.T) {
	l := onDir.lab(t)
	l.start(one)
	var asked atomic.Bool
	client := l.connect(l.cluster.Config, hostsFunc(func(string) host.Runner {
		return runnerFunc(func(context.Context, string) ([]byte, error) { asked.Store(true); return nil, host.ErrUnreachable })
	}), snapshot.WithRegion("elsewhere"))
	_, err := client.PlanCreate(l.Context(), snapshot.CreateOptions{Selection: l.choose("app")})
	l.refused(err, nil, `another region, "sandbox"`)
	_, err = client.PlanRestore(l.Context(), l.to("s", "app"))
	l.refused(err, nil, `another region, "sandbox"`)
	if asked.Load() {
		t.Error("a host was asked")
	}
}

func TestASweepGoesOnPastAHostThatDoesNotAnswer(t *testing.T) {
	l := onDir.lab(t)
	l.start(sandbox.Workload{Name: "a", Kind: sandbox.Unused, Node: "existing-1"})
	l.start(sandbox.Workload{Name: "b", Kind: sandbox.Unused, Node: "existing-2"})
	down := l.volume("b").Host
	client := l.connect(l.cluster.Config, hostsFunc(func(name string) host.Runner {
		if name == down {
			return runnerFunc(func(context.Context, string) ([]byte, error) { return nil, host.ErrUnreachable })
		}
		return l.hosts.Host(name)
	}))

	_, err := createWith(l.Context(), client, snapshot.CreateOptions{Selection: l.choose("a", "b"), Name: "named"})
	l.refused(err, host.ErrUnreachable)
	result, err := createWith(l.Context(), client, snapshot.CreateOptions{Selection: l.choose(), Name: "swept"})
	l.refused(err, host.ErrUnreachable, l.ns+"/b")
	if len(result.Snapshots) != 1 || result.Failed != 1 {
		t.Errorf("got %+v, want one snapshot and one failure", result)
	}
	listed, err := client.List(l.Context(), l.choose())
	l.refused(err, host.ErrUnreachable)
	l.equal("snapshots", snapshotNames(listed), "swept")
}

func TestASharedFileIsCopiedSlowlyOnlyWhileKubernetesShowsNoUser(t *testing.T) {
	l := onDir.lab(t)
	disk := "9999/vm-9999-" + l.ns + ".raw"
	l.must(l.cluster.Sandbox.Storage.Allocate(l.Context(), "pve1", disk, 1<<20))
	// A handle without a zone is shared, and no process on the host has this file.
	l.apply(`
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NS}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi},
  claimRef: {namespace: $NS, name: app}, csi: {driver: csi.proxmox.sinextra.dev, volumeHandle: sandbox//data/` + disk + `}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: app, namespace: $NS},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}, storageClassName: "", volumeName: $NS}}`)
	role, err := manifests.RBAC(manifests.RBACOptions{Name: l.ns, Namespace: l.ns, Roles: []manifests.Role{manifests.RoleSnapshot}})
	l.must(err)
	for _, object := range role {
		text, err := object.MarshalJSON()
		l.must(err)
		l.apply(string(text))
	}
	account, err := l.cluster.ServiceAccountConfig(l.Context(), l.ns, l.ns)
	l.must(err)
	client := l.connect(account, l.prefixed("survey create_all", `cp() { [ "$1" != --reflink=always ] && command cp "$@"; }`))
	named := func(name string) snapshot.CreateOptions {
		return snapshot.CreateOptions{Selection: l.choose("app"), Name: name, MinFree: -1}
	}
	var early *snapshot.CreatePlan
	l.eventually("the claim and the role to be bound", func() bool { early, err = client.PlanCreate(l.Context(), named("torn")); return err == nil })
	_, err = createWith(l.Context(), client, named("idle"))
	l.must(err)

	l.apply(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: $NS},
  spec: {attacher: nobody, nodeName: far, source: {persistentVolumeName: $NS}}}`)
	_, err = client.PlanCreate(l.Context(), named("live"))
	l.refused(err, storage.ErrNeedsQuiesce, "VolumeAttachment "+l.ns)
	l.must(l.cluster.Client.StorageV1().VolumeAttachments().Delete(l.Context(), l.ns, metav1.DeleteOptions{}))

	pod := podOn("writer", "app")
	pod.Spec.NodeSelector = map[string]string{"nowhere": "true"}
	_, err = l.cluster.Client.CoreV1().Pods(l.ns).Create(l.Context(), pod, metav1.CreateOptions{})
	l.must(err)
	_, err = client.Create(l.Context(), early)
	l.refused(err, storage.ErrNeedsQuiesce, "pod writer")
	l.equal("snapshots", slices.Compact(l.names(storage.Regular, "app")), "idle")
}

func TestWithKRBDOnlyWhatStopsNoPodIsPlanned(t *testing.T) {
	l := onDir.lab(t)
	l.start(unused)
	l.write("good", "app")
	// No kernel here maps images, so the option is put on the rig's directory.
	pve := proxmoxtest.Start(t, proxmoxtest.Config{Storages: []proxmoxtest.Storage{
		{Name: sandbox.DataStorage, Type: "dir", Path: l.cluster.Sandbox.Storage.Settings()["path"], Settings: map[string]string{"krbd": "1"}},
	}})
	var err error
	l.client, err = snapshot.New(l.cluster.Config, pve.Client(""), l.hosts, snapshot.WithRegion(sandbox.Region))
	l.must(err)

	l.snap("s", "app")
	_, err = l.client.PlanCreate(l.Context(), snapshot.CreateOptions{Selection: l.choose("app"), Quiesce: true, MinFree: -1})
	l.refused(err, storage.ErrUnsupported, "krbd", "while the pods run")
	opts := l.to("s", "app")
	_, err = l.client.PlanRestore(l.Context(), opts)
	l.refused(err, storage.ErrUnsupported, "krbd", "to a new claim")
	opts.To = "beside"
	l.restore(opts)
	l.holds("good", "beside")
}

func TestADeletedClaimComesBackWithItsEncryption(t *testing.T) {
	l := onDir.lab(t)
	l.apply(`
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: $NS}
provisioner: csi.proxmox.sinextra.dev
volumeBindingMode: WaitForFirstConsumer
parameters:
  storage: data
  cache: none
  csi.storage.k8s.io/fstype: xfs
  csi.storage.k8s.io/node-stage-secret-name: luks
  csi.storage.k8s.io/node-stage-secret-namespace: $NS
---
apiVersion: v1
kind: Secret
metadata: {name: luks, namespace: $NS}
stringData: {encryption-passphrase: example}
`)
	l.spoilt(sandbox.Workload{Name: "app", Class: l.ns})
	_, before := l.objects("app")
	pods := l.pods("app")
	beside := l.to("s", "app")
	beside.To = "beside"
	l.restore(beside)
	l.holds("good", "beside")
	l.holds("evil", "app")
	l.equal("the original's pods", l.pods("app"), pods...)

	l.deleteClaim("app")
	listed, err := l.client.List(l.Context(), l.choose())
	l.must(err)
	if len(listed) != 1 || listed[0].Claim != "app" || !listed[0].Orphaned {
		t.Fatalf("got %+v, want the orphaned snapshot of app", listed)
	}
	l.refused(l.try(l.to("s", "app")), snapshot.ErrNotFound, "to a new claim")

	beside.To = "app"
	l.restore(beside)
	_, err = l.cluster.Client.CoreV1().Pods(l.ns).Create(l.Context(), podOn("reader", "app"), metav1.CreateOptions{})
	l.must(err)
	l.awaitServing("app")
	l.holds("good", "app")
	_, after := l.objects("app")
	for _, pv := range []*corev1.PersistentVolume{before, after} {
		source := pv.Spec.CSI
		l.equal("the volume", []string{
			pv.Spec.StorageClassName, string(pv.Spec.PersistentVolumeReclaimPolicy), source.FSType, source.VolumeAttributes["cache"],
			source.NodeStageSecretRef.Namespace, source.NodeStageSecretRef.Name, strings.Join(csi.Zones(pv), ","),
		}, l.ns, "Delete", "xfs", "none", l.ns, "luks", listed[0].Host)
	}
}

func TestANewClaimIsLikeTheOriginalButForWhoTracksIt(t *testing.T) {
	l := onDir.lab(t)
	l.start(sandbox.Workload{Name: "app", Kind: sandbox.Unused, Size: 100 << 20, Labels: map[string]string{"backup": "nightly", "kustomize.toolkit.fluxcd.io/name": "apps"}})
	l.patchClaim("app", `{"metadata":{"annotations":{"note":"a&b = 100%","argocd.argoproj.io/tracking-id":"x","long":"`+strings.Repeat("é", 2000)+`"}}}`)
	l.snap("s", "app")
	like := func(name string, long int) {
		opts := l.to("s", "app")
		opts.To = name
		l.restore(opts)
		claim := l.claim(name)
		l.equal(name, []string{
			labels.Set(claim.Labels).String(), claim.Annotations["note"], claim.Annotations["argocd.argoproj.io/tracking-id"],
			claim.Spec.Resources.Requests.Storage().String(), fmt.Sprint(len(claim.Annotations["long"])),
		}, "app=app,backup=nightly", "a&b = 100%", "", "100Mi", fmt.Sprint(long))
	}
	like("copy", 4000)
	l.must(l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Delete(l.Context(), "app", metav1.DeleteOptions{}))
	l.eventually("the claim to go", func() bool {
		_, err := l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Get(l.Context(), "app", metav1.GetOptions{})
		return err != nil
	})
	like("app", 0)
}
