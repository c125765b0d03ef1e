package snapshot_test

import (
	"bytes"
	"context"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

// The journal is as the first release wrote it. It must stay readable.
const frozenJournal = `
apiVersion: kubepve.dev/v1alpha1
kind: Restore
metadata:
  name: app
  namespace: $NS
  labels: {kubepve.dev/fence: "true"}
spec:
  format: 1
  id: 7rtushlkg7a4
  operation: Restore
  request: --latest
  snapshot: s
  claims: [$NS/app]
  phase: Stopping
  epoch: 3
  holder: ops@laptop
  updated: "2026-01-31T03:00:00Z"
  persistentVolume: $PV
  handle: $HANDLE
  host: $HOST
  identity: "$IDENTITY"
  pods: 1
  readyPods: 1
  owners:
    - {apiVersion: apps/v1, kind: Deployment, name: app, replicaSet: app-5d4f, replicas: 1}
`

func TestAJournalOfTheFirstFormatIsFinished(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	v := l.volume("app")
	report, err := l.storageOf(v).Inspect(l.Context(), v.Name)
	l.must(err)
	l.apply(strings.NewReplacer("$PV", v.PV, "$HANDLE", v.Handle, "$HOST", v.Host, "$IDENTITY", report.Volumes[v.Name].Identity).Replace(frozenJournal))

	l.restore(snapshot.RestoreOptions{Selection: l.choose("app"), Latest: true})
	l.holds("good", "app")
	l.equal("undo copies", l.names(storage.Undo, "app"), "undo-7rtushlkg7a4")
}

func TestANewerJournalHoldsUpItsOwnClaimAndNoOther(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(sandbox.Workload{Name: "app", Kind: sandbox.Unused})
	l.spoilt(sandbox.Workload{Name: "other", Kind: sandbox.Unused})
	l.snap("later", "app")
	l.apply(strings.Replace(frozenJournal, "format: 1", "format: 2", 1))

	l.refused(l.try(l.to("s", "app")), storage.ErrNewerFormat, l.ns+"/app", "format 2")
	l.refused(l.abort("app"), storage.ErrNewerFormat)
	prune, err := l.client.PlanPrune(l.Context(), l.choose(), keepOne)
	l.must(err)
	if len(prune.Remove) > 0 {
		t.Errorf("a prune would remove %+v", prune.Remove)
	}
	_, err = snapshot.Unfinished(l.Context(), l.cluster.Config)
	l.refused(err, storage.ErrNewerFormat)

	l.restore(l.to("s", "other"))
	l.holds("good", "other")
	l.holds("evil", "app")
}

func TestASnapshotOfANewerFormatIsNeitherPassedOverNorCalledLost(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(sandbox.Workload{Name: "app", Kind: sandbox.Unused})
	l.snap("future", "app")
	// The pool is shared with other tests, so only this client sees the newer record.
	client := l.connect(l.cluster.Config, hostsFunc(func(name string) host.Runner {
		return runnerFunc(func(ctx context.Context, script string) ([]byte, error) {
			output, err := l.hosts.Host(name).Run(ctx, script)
			lines := bytes.Split(output, []byte("\n"))
			for i, line := range lines {
				if bytes.Contains(line, []byte("name=future")) {
					lines[i] = bytes.Replace(line, []byte("kubepve.v1:"), []byte("kubepve.v2:"), 1)
				}
			}
			return bytes.Join(lines, []byte("\n")), err
		})
	}))
	for _, to := range []string{"", "copy"} {
		_, err := client.PlanRestore(l.Context(), snapshot.RestoreOptions{Selection: l.choose("app"), Latest: true, To: to})
		l.refused(err, storage.ErrNewerFormat, "by its name")
		_, err = client.PlanRestore(l.Context(), snapshot.RestoreOptions{Selection: l.choose("app"), Snapshot: "future", To: to})
		l.refused(err, storage.ErrNewerFormat)
	}
	_, err := client.PlanDelete(l.Context(), l.choose("app"), "future")
	l.refused(err, storage.ErrNewerFormat)
	_, err = restoreWith(l.Context(), client, l.to("s", "app"))
	l.must(err)
	l.holds("good", "app")
}

// The claim is as the first release left it when "restore --to" was killed.
const frozenClone = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: copy
  namespace: $NS
  annotations:
    kubepve.dev/restored-from: app@s
    kubepve.dev/restored-from-volume: $HANDLE
    kubepve.dev/restoring: --latest
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: $SIZE}}
  storageClassName: $CLASS
  volumeName: pvc-$NS
`

func TestANewClaimOfTheFirstFormatIsFilled(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(sandbox.Workload{Name: "app", Kind: sandbox.Unused})
	l.snap("later", "app")
	v := l.volume("app")
	pv, err := l.cluster.Client.CoreV1().PersistentVolumes().Get(l.Context(), v.PV, metav1.GetOptions{})
	l.must(err)
	l.apply(strings.NewReplacer("$HANDLE", v.Handle, "$SIZE", pv.Spec.Capacity.Storage().String(), "$CLASS", pv.Spec.StorageClassName).Replace(frozenClone))

	l.restore(snapshot.RestoreOptions{Selection: l.choose("app"), Latest: true, To: "copy"})
	l.holds("good", "copy")
}

func TestAJournalCannotReachAnotherNamespacesVolume(t *testing.T) {
	l := onDir.lab(t)
	other := l.beside()
	other.spoilt(sandbox.Workload{Name: "app", Kind: sandbox.Unused})
	v := other.volume("app")
	l.apply(strings.NewReplacer("$PV", v.PV, "$HANDLE", v.Handle, "$HOST", v.Host).Replace(frozenJournal))
	l.refused(l.try(l.to("s", "app")), nil, "no longer has the volume", "kubectl delete")
	l.must(l.journals().Delete(l.Context(), "app", metav1.DeleteOptions{}))
	l.apply(strings.NewReplacer("$PV", "pvc-deleted", "$HANDLE", v.Handle, "$HOST", v.Host).Replace(frozenJournal))
	l.refused(l.abort("app"), nil, "no longer has the volume", "host "+v.Host+" may still have a copy of "+v.Handle)
	other.holds("evil", "app")
}

func (l *lab) storageOf(v sandbox.Volume) *storage.Storage {
	l.Helper()
	settings := l.cluster.Sandbox.Storage.Settings()
	store, err := storage.Open(l.hosts.Host(v.Host), storage.Config{
		Name: v.Storage, Type: settings["type"], Path: settings["path"], VolumeGroup: settings["vgname"], ThinPool: settings["thinpool"],
	})
	l.must(err)
	return store
}
