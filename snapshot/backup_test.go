package snapshot_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

// sharedRepository saves each test the seconds that a key takes to derive under the race detector.
var sharedRepository = sync.OnceValues(func() (*backup.Repository, error) {
	opts := backup.Options{Location: filepath.Join(scratch, "repository"), Password: "secret"}
	if _, err := backup.Init(context.Background(), opts); err != nil {
		return nil, err
	}
	return backup.Open(context.Background(), opts)
})

// scratch is a directory that TestMain removes.
var scratch = filepath.Join(os.TempDir(), fmt.Sprint("snapshot-test-", os.Getpid()))

func (l *lab) repository() *backup.Repository {
	l.Helper()
	r, err := sharedRepository()
	l.must(err)
	return r
}

func backUpWith(ctx context.Context, client *snapshot.Client, to snapshot.Archive, opts snapshot.CreateOptions) (snapshot.BackupResult, error) {
	opts.MinFree = -1
	plan, err := client.PlanBackup(ctx, to, opts)
	if err != nil {
		return snapshot.BackupResult{}, err
	}
	return client.Backup(ctx, plan)
}

func (l *lab) backUp(name string, claims ...string) []snapshot.Backup {
	l.Helper()
	result, err := backUpWith(l.Context(), l.sabotaged("*", reflinks), l.repository(), snapshot.CreateOptions{Selection: l.choose(claims...), Name: name})
	l.must(err)
	return result.Backups
}

func (l *lab) from(name string, claims ...string) snapshot.RestoreOptions {
	return snapshot.RestoreOptions{Selection: l.choose(claims...), Snapshot: name, From: l.repository()}
}

func TestOnLVMABackupReadsWhatHasChangedAndKeepsOneSnapshot(t *testing.T) {
	l := onLVM.lab(t)
	l.start(one)
	pods := l.pods("app")
	l.write(strings.Repeat("good", chunk), "app")
	first := l.backUp("first", "app")[0]
	l.write("news", "app")
	second := l.backUp("second", "app")[0]
	if first.Incremental || first.Read != 4*chunk || !second.Incremental || second.Read != chunk {
		t.Errorf("got %+v and %+v", first, second)
	}
	l.equal("pods", l.pods("app"), pods...)
	l.equal("bases", l.names(snapshot.BackupBase, "app"), second.Base)
	l.equal("pruned", l.prune(l.choose("app"), keepOne))
	l.equal("the pool's reserved metadata", []string{l.onHost("app", "dmsetup status pve-data-tpool | cut -d ' ' -f 7")}, "-")

	l.restore(l.from("first", "app"))
	l.holds("goodgood", "app")
	l.equal("staged", l.names(snapshot.Staged, "app"))
	if l.backUp("third", "app")[0].Incremental {
		t.Error("after a restore, not everything was read")
	}
	l.restore(l.from("second", "app"))
	l.holds("newsgood", "app")
}

// failing is an archive in which something goes wrong.
type failing struct {
	snapshot.Archive
	err error
}

func (f failing) Store(context.Context, snapshot.Source) (snapshot.Backup, error) {
	return snapshot.Backup{}, f.err
}

func (f failing) Image(of snapshot.Backup) storage.Image {
	return storage.Image{Size: of.Size, Read: func(ctx context.Context, put func(int64, []byte) error) error {
		return errors.Join(f.Archive.Image(of).Read(ctx, put), f.err)
	}}
}

func TestABackupOrDownloadThatFailsLeavesNothingAndStopsNoPod(t *testing.T) {
	l := onDir.lab(t)
	claims := l.start(set)
	pods := l.pods(claims...)
	l.write("good", claims...)
	result, err := backUpWith(l.Context(), l.sabotaged("*", reflinks), failing{l.repository(), snapshot.ErrArchive}, snapshot.CreateOptions{Selection: l.choose(claims...)})
	if l.refused(err, snapshot.ErrArchive); result.Failed != 2 {
		t.Errorf("got %+v", result)
	}
	l.backUp("b", claims...)
	_, err = backUpWith(l.Context(), l.sabotaged("*", reflinks), l.repository(), snapshot.CreateOptions{Selection: l.choose(claims...), Name: "b"})
	l.refused(err, storage.ErrExists)

	l.write("evil", claims...)
	opts := l.from("b", claims...)
	opts.From = failing{l.repository(), backup.ErrDamaged}
	l.refused(l.try(opts), backup.ErrDamaged, "No volume was changed")
	l.holds("evil", claims...)
	l.equal("pods", l.pods(claims...), pods...)
	left, err := l.client.List(l.Context(), l.choose(claims...))
	l.must(err)
	l.equal("snapshots", snapshotNames(left))
	l.refused(l.try(l.from("typo", claims...)), snapshot.ErrNotFound, `backup "typo"`, "newest are b")
}

func TestARestoreOfABackupKilledAtAnyStepIsFinishedOrRolledBack(t *testing.T) {
	t.Parallel()
	for _, abort := range []bool{false, true} {
		t.Run(fmt.Sprint("abort ", abort), func(t *testing.T) {
			l := onDir.lab(t)
			l.start(one)
			l.write("good", "app")
			l.backUp("b", "app")
			// A frozen run would keep the shared repository from everybody.
			opts := l.from("b", "app")
			opts.From = inMemory(l, opts.From)
			restoring := func(client *snapshot.Client) error {
				_, err := restoreWith(l.Context(), client, opts)
				return err
			}
			if !*allFaults {
				l.stride = 2
			}
			l.everyStep(9, func() { l.write("evil", "app") }, restoring, func(z *zombie) {
				switch {
				case !abort || len(l.unfinished()) == 0:
					l.must(restoring(l.client))
					l.holds("good", "app")
				default:
					l.must(l.abort("app"))
					l.holds("evil", "app")
				}
				l.finished()
				l.equal("staged", l.names(snapshot.Staged, "app"))
				// One that had yet to write its journal finds its snapshot gone, or the volume changed.
				_ = z.wake()
				l.awaitServing("app")
			})
			l.restore(l.undo("app"))
			l.holds("evil", "app")
		})
	}
}

// loaded is an archive whose one image has been read already.
type loaded struct {
	snapshot.Archive
	block []byte
}

func inMemory(l *lab, from snapshot.Archive) snapshot.Archive {
	backups, err := l.repository().List(l.Context(), l.choose())
	l.must(err)
	a := &loaded{Archive: from}
	l.must(from.Image(backups[0]).Read(l.Context(), func(_ int64, data []byte) error { a.block = append(a.block, data...); return nil }))
	return a
}

func (a *loaded) Image(of snapshot.Backup) storage.Image {
	return storage.Image{Size: of.Size, Read: func(_ context.Context, put func(int64, []byte) error) error { return put(0, a.block) }}
}

func TestAWorkloadsSetIsCopiedToAnotherNamespaceClassAndHost(t *testing.T) {
	l := onDir.lab(t)
	claims := l.spoilt(set)
	l.backUp("b", claims...)
	for _, c := range []struct {
		opts         snapshot.RestoreOptions
		to, ns, want string
		names        []string
	}{
		{l.to("s"), l.ns + "-a/", l.ns + "-a", "good", claims},
		{l.from("b"), "copy", l.ns, "evil", []string{"data-copy-0", "data-copy-1"}},
	} {
		c.opts.All, c.opts.Workloads = false, []string{"statefulset/db"}
		c.opts.To, c.opts.Place = c.to, snapshot.Place{Class: "data-retain", Host: "pve2"}
		// The first run ends with one of the claims made, and neither filled.
		l.refused(func() error {
			_, err := restoreWith(l.Context(), l.sabotaged("receive clone_volume", "exit 1"), c.opts)
			return err
		}(), nil, "Run the same command")
		l.restore(c.opts)
		there := *l
		there.ns = c.ns
		there.holds(c.want, c.names...)
		for _, name := range c.names {
			claim, pv := there.objects(name)
			l.equal(name, []string{*claim.Spec.StorageClassName, string(pv.Spec.PersistentVolumeReclaimPolicy), there.volume(name).Host}, "data-retain", "Retain", "pve2")
			if used := there.onHost(name, "du -k "+there.pathOf(there.volume(name))+" | cut -f 1"); len(used) > 4 {
				t.Errorf("%s takes %s KiB", name, used)
			}
		}
		l.refused(l.try(c.opts), nil, "exists already")
	}
	opts := l.to("s", claims...)
	opts.To = "one-name"
	l.refused(l.try(opts), nil, "only their new namespace")
}

// remake deletes a Deployment with its claim, and starts it again empty, as GitOps would.
func (l *lab) remake(w sandbox.Workload) {
	l.Helper()
	l.lose(w.Name)
	l.start(w)
}

// lose deletes a claim, with the Deployment of its name.
func (l *lab) lose(name string) {
	l.Helper()
	_ = l.cluster.Client.AppsV1().Deployments(l.ns).Delete(l.Context(), name, metav1.DeleteOptions{}) // An unused claim has none.
	l.must(l.cluster.WaitDetached(l.Context(), l.ns, name))
	l.must(l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Delete(l.Context(), name, metav1.DeleteOptions{}))
	l.eventually("the claim to go", func() bool {
		_, err := l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Get(l.Context(), name, metav1.GetOptions{})
		return err != nil
	})
}

func TestTheLatestIsNotTakenOverAnEarlierVolumeWithoutSnapshots(t *testing.T) {
	l := onDir.lab(t)
	w := sandbox.Workload{Name: "app", Kind: sandbox.Unused, Class: "data-retain"}
	l.start(w)
	earlier := l.volume("app").PV
	l.remake(w)
	l.snap("empty", "app")
	l.refused(l.try(snapshot.RestoreOptions{Selection: l.choose("app"), Latest: true}), snapshot.ErrAmbiguous, "--from-volume "+earlier)
}

func TestAClaimThatWasMadeAnewIsRestoredFromItsEarlierVolume(t *testing.T) {
	l := onDir.lab(t)
	w := sandbox.Workload{Name: "app", Class: "data-retain"}
	l.spoilt(w)
	l.backUp("full", "app")
	earlier := l.volume("app").PV
	l.remake(w)
	l.snap("empty", "app")
	l.backUp("empty", "app")
	uid := l.claim("app").UID

	latest := snapshot.RestoreOptions{Selection: l.choose("app"), Latest: true}
	l.refused(l.try(latest), snapshot.ErrAmbiguous, "--snapshot s\n", "--snapshot empty")
	latest.From = l.repository()
	l.refused(l.try(latest), snapshot.ErrAmbiguous, "--backup full")
	plan, err := l.client.PlanRestore(l.Context(), l.to("s", "app"))
	l.must(err)
	if warnings := strings.Join(plan.Warnings, "\n"); !strings.Contains(warnings, "the Released volume "+earlier+" holds newer data") {
		t.Errorf("got %q", warnings)
	}
	_, err = l.client.Restore(l.Context(), plan)
	l.must(err)
	l.holds("good", "app")
	l.serving("app")
	l.equal("the claim", []string{string(l.claim("app").UID)}, string(uid))
	l.equal("snapshots", l.names(storage.Regular, "app"), "s", "empty")

	// The empty one is still the latest, until the restored volume has one of its own.
	latest.From = nil
	l.refused(l.try(latest), snapshot.ErrAmbiguous)
	l.snap("restored", "app")
	l.write("evil", "app")
	l.restore(latest)
	l.holds("good", "app")
}
