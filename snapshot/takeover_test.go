package snapshot_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

func TestAnUnfinishedRestoreKeepsItsClaimAndItsSnapshot(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	l.snap("older", "app")
	l.snap("newest", "app")
	stalePrune, err := l.client.PlanPrune(l.Context(), l.choose("app"), keepOne)
	l.must(err)
	l.cutShort(snapshot.StepDetach, l.to("s", "app"))

	op := l.unfinished()[0]
	l.equal("the journal", []string{string(op.Kind), op.Phase, op.FinishCommand}, "restore", "Stopping", "kubectl pve restore app -n "+l.ns+" --snapshot s")
	l.refused(l.try(l.to("newest", "app")), snapshot.ErrBusy, op.FinishCommand, op.AbortCommand)
	l.refused(l.try(l.undo("app")), snapshot.ErrBusy)
	_, err = createWith(l.Context(), l.client, snapshot.CreateOptions{Selection: l.choose("app")})
	l.refused(err, snapshot.ErrBusy)
	_, err = l.client.PlanDelete(l.Context(), l.choose("app"), "s")
	l.refused(err, snapshot.ErrBusy)
	prune, err := l.client.PlanPrune(l.Context(), l.choose("app"), keepOne)
	l.must(err)
	l.equal("a new prune", snapshotNames(prune.Remove), "older")
	removed, err := l.client.Remove(l.Context(), stalePrune)
	l.must(err)
	l.equal("a prune that was planned earlier", snapshotNames(removed), "older")

	l.restore(l.to("s", "app"))
	l.holds("good", "app")
}

func snapshotNames(snapshots []snapshot.Snapshot) (names []string) {
	for _, s := range snapshots {
		names = append(names, s.Name)
	}
	return names
}

func TestARerunOfLatestDoesNotPassOverANewerSnapshot(t *testing.T) {
	t.Parallel()
	for advised, want := range map[string]string{"s": "more", "newer": "news"} {
		t.Run("and then "+advised, func(t *testing.T) {
			l := onDir.lab(t)
			l.start(one)
			l.snap("older", "app")
			l.snap("s", "app")
			latest := snapshot.RestoreOptions{Selection: l.choose("app"), Latest: true}
			l.cutShort(snapshot.StepStart, latest)
			l.awaitServing("app")
			l.write("news", "app")
			l.snap("newer", "app")
			l.write("more", "app")

			l.refused(l.try(latest), snapshot.ErrBusy, "--snapshot s\n", "--snapshot newer")
			_, err := l.sabotaged("survey", "exit 1").PlanRestore(l.Context(), latest)
			l.refused(err, nil, "cannot tell whether the latest snapshot is still s")
			l.refused(l.try(l.to("older", "app")), snapshot.ErrBusy)
			l.restore(l.to(advised, "app"))
			l.holds(want, "app")
			l.finished()
		})
	}
}

func TestAPlanThatHasBeenOvertakenChangesNothing(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	anew, err := l.client.PlanRestore(l.Context(), l.to("s", "app"))
	l.must(err)
	l.cutShort(snapshot.StepDetach, l.to("s", "app"))
	_, err = l.client.Restore(l.Context(), anew)
	l.refused(err, snapshot.ErrBusy)

	resume, err := l.client.PlanRestore(l.Context(), l.to("s", "app"))
	l.must(err)
	l.restore(l.to("s", "app"))
	l.write("news", "app")
	pods := l.pods("app")
	_, err = l.client.Restore(l.Context(), resume)
	l.refused(err, snapshot.ErrTakenOver)
	_, err = l.client.Restore(l.Context(), anew)
	l.refused(err, storage.ErrChanged)
	l.holds("news", "app")
	l.equal("pods", l.pods("app"), pods...)
	l.finished()
}

func TestOfManyRunsAtOnceOneFinishesAndSwapsOnce(t *testing.T) {
	l := onDir.lab(t)
	claims := l.spoilt(set)
	l.cutShort(snapshot.StepDetach, l.to("s", claims...))
	plan, err := l.client.PlanRestore(l.Context(), l.to("s", claims...))
	l.must(err)

	var running sync.WaitGroup
	for range 4 {
		running.Go(func() {
			if _, err := l.client.Restore(l.Context(), plan); err != nil && !errors.Is(err, snapshot.ErrTakenOver) {
				t.Errorf("a run that lost says: %v", err)
			}
		})
	}
	running.Wait()
	if len(l.unfinished()) > 0 {
		// Two that take the journals in turn can each unseat the other.
		l.restore(l.to("s", claims...))
	}
	l.holds("good", claims...)
	l.serving(claims...)
	for _, claim := range claims {
		l.equal("undo copies", l.names(storage.Undo, claim), plan.Volumes[0].UndoCopy)
	}
}

func TestAWaitingRunLearnsAtOnceThatItWasTakenOver(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	release := l.cluster.SetPods(l.ns, "app", sandbox.Hang)
	waiting, ended := make(chan struct{}), make(chan error)
	go func() {
		_, err := restoreWith(l.Context(), l.when(snapshot.StepStop, func() { close(waiting) }), l.to("s", "app"))
		ended <- err
	}()
	<-waiting

	second := l.connect(l.cluster.Config, l.hosts, snapshot.WithHolder("the night shift"))
	finished := make(chan error)
	go func() {
		_, err := restoreWith(l.Context(), second, l.to("s", "app"))
		finished <- err
	}()
	l.refused(<-ended, snapshot.ErrTakenOver, "the night shift")
	release()
	l.must(<-finished)
	l.holds("good", "app")
}

func TestUndoNeedNotWaitForTheRestoreToFinish(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	l.cutShort(snapshot.StepStart, l.to("s", "app"))
	l.restore(l.undo("app"))
	l.holds("evil", "app")
	l.serving("app")
	l.finished()
}

func TestAnInterruptedQuiesceLetsThePodsBack(t *testing.T) {
	l := onDir.lab(t)
	l.start(one)
	ctx, cancel := context.WithCancel(l.Context())
	defer cancel()
	_, err := createWith(ctx, l.when(snapshot.StepDetach, cancel), snapshot.CreateOptions{Selection: l.choose("app"), Quiesce: true})
	l.refused(err, context.Canceled)
	l.finished()
	l.awaitServing("app")
	l.equal("snapshots", l.names(storage.Regular, "app"))
}

func TestAJournalThatEtcdBringsBackTouchesNoVolume(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(one)
	l.cutShort(snapshot.StepDetach, l.to("s", "app"))
	backup, err := l.journals().Get(l.Context(), "app", metav1.GetOptions{})
	l.must(err)
	backup.SetResourceVersion("")
	l.restore(l.to("s", "app"))
	l.write("news", "app")
	copies := l.names(storage.Undo, "app")

	for _, goOn := range []func() error{func() error { return l.abort("app") }, func() error { return l.try(l.to("s", "app")) }} {
		_, err = l.journals().Create(l.Context(), backup, metav1.CreateOptions{})
		l.must(err)
		l.must(goOn())
		l.holds("news", "app")
		l.equal("undo copies", l.names(storage.Undo, "app"), copies...)
		l.finished()
	}
}

func TestAnEditedRestorePlanIsRefused(t *testing.T) {
	l := onDir.lab(t)
	claims := l.spoilt(set)
	plan, err := l.client.PlanRestore(l.Context(), l.to("s", claims...))
	l.must(err)
	plan.Volumes = plan.Volumes[:1]
	_, err = l.client.Restore(l.Context(), plan)
	l.refused(err, snapshot.ErrStalePlan)
	l.holds("evil", claims...)
}
