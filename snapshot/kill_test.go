package snapshot_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

var allFaults = flag.Bool("all-faults", false, "kill at every step where a default run takes only some")

var (
	one = sandbox.Workload{Name: "app"}
	set = sandbox.Workload{Name: "db", Kind: sandbox.StatefulSet, Replicas: 2}
)

// killings is a workload whose restore is killed again and again.
type killings struct {
	*lab
	claims []string
	opts   snapshot.RestoreOptions
}

func newKillings(t *testing.T, r *rig, w sandbox.Workload, scale bool) killings {
	k := killings{lab: r.lab(t)}
	k.claims = k.spoilt(w)
	k.opts = k.to("s", k.claims...)
	k.opts.Scale = scale
	if (scale || len(k.claims) > 1) && !*allFaults {
		k.stride = 3
	}
	return k
}

func (k killings) spoil() { k.write("evil", k.claims...) }

func (k killings) restoring(client *snapshot.Client) error {
	_, err := restoreWith(k.Context(), client, k.opts)
	return err
}

func (k killings) aborting(client *snapshot.Client) error {
	return abortWith(k.Context(), client, k.opts.Selection, k.opts.StopOptions)
}

// harmless wakes a run that was taken over, and checks that it changes nothing.
func (k killings) harmless(z *zombie) {
	k.Helper()
	k.serving(k.claims...)
	k.finished()
	before := k.podObjects(k.claims...)
	k.refused(z.wake(), nil)
	k.holds("evil", k.claims...)
	k.finished()
	for _, pod := range before {
		if slices.Contains(k.pods(k.claims...), string(pod.UID)) {
			continue
		}
		// An abort spares the very pod that this request had been sent for.
		if z.step != "DELETE pods/"+pod.Name || !slices.Contains(z.pods, string(pod.UID)) {
			k.Fatalf("it stopped pod %s", pod.Name)
		}
		k.awaitServing(k.claims...)
	}
	if strings.HasSuffix(z.step, "/scale") {
		scale, err := k.cluster.Client.AppsV1().Deployments(k.ns).GetScale(k.Context(), one.Name, metav1.GetOptions{})
		k.must(err)
		k.equal("replicas", []string{fmt.Sprint(scale.Spec.Replicas)}, "1")
	}
}

func (k killings) finishEach(atLeast int) {
	restores := 1
	k.everyStep(atLeast, func() {}, k.restoring, func(z *zombie) {
		// Whatever is written to a volume once it is swapped must stay.
		want := map[string]string{}
		for _, claim := range k.claims {
			if want[claim] = "good"; z.step != "swap" && k.read(claim, 4) == "good" {
				want[claim] = "news"
				k.write("news", claim)
			}
		}
		k.must(k.restoring(k.client))
		for _, claim := range k.claims {
			k.holds(want[claim], claim)
		}
		// This also spoils the volumes for the next round.
		k.spoil()
		k.harmless(z)
		restores++
	})
	for _, claim := range k.claims {
		if copies := k.names(storage.Undo, claim); len(copies) != restores {
			k.Errorf("%d restores of %s left %d undo copies", restores, claim, len(copies))
		}
	}
	k.restore(k.undo(k.claims...))
	k.holds("evil", k.claims...)
}

func (k killings) abortEach(atLeast int) { k.everyStep(atLeast, k.spoil, k.restoring, k.abortAfter) }

func (k killings) abortAfter(z *zombie) {
	partlyDone := len(k.unfinished()) < len(k.claims) && strings.HasPrefix(z.step, "DELETE restores/")
	k.must(k.aborting(k.client))
	if partlyDone {
		// The first claim's restore had succeeded, and is for --undo to take back.
		k.holds("good", k.claims[0])
		k.holds("evil", k.claims[1])
		k.refused(z.wake(), snapshot.ErrTakenOver)
		return
	}
	k.harmless(z)
}

func TestAKilledRestoreIsFinishedByTheSameCommand(t *testing.T) {
	t.Parallel()
	t.Run("on LVM", func(t *testing.T) { newKillings(t, onLVM, one, false).finishEach(9) })
	t.Run("of a set", func(t *testing.T) { newKillings(t, onDir, set, false).finishEach(18) })
	t.Run("by scaling", func(t *testing.T) { newKillings(t, onDir, one, true).finishEach(12) })
}

func TestAKilledRestoreIsRolledBackByAbort(t *testing.T) {
	t.Parallel()
	t.Run("on LVM", func(t *testing.T) {
		k := newKillings(t, onLVM, one, false)
		// Package storage aborts at every LVM command. This is the longest way back.
		z := k.freeze(8, k.restoring)
		k.holds("good", k.claims...)
		k.abortAfter(z)
	})
	t.Run("of a set", func(t *testing.T) { newKillings(t, onDir, set, false).abortEach(18) })
	t.Run("by scaling", func(t *testing.T) { newKillings(t, onDir, one, true).abortEach(12) })
}

func TestAKilledAbortIsFinishedAndKeepsWhatWasWrittenSince(t *testing.T) {
	k := newKillings(t, onDir, one, false)
	restoredAndUsed := func() {
		k.cutShort(snapshot.StepStart, k.opts)
		k.awaitServing(k.claims...)
		k.write("news", k.claims...)
	}
	k.everyStep(8, restoredAndUsed, k.aborting, func(z *zombie) {
		if k.unfinished()[0].Aborting {
			k.refused(k.restoring(k.client), snapshot.ErrBusy, "--abort")
		}
		k.must(k.aborting(k.client))
		k.harmless(z)
	})
	k.restore(k.undo(k.claims...))
	k.holds("news", k.claims...)
}

func TestAKilledQuiesceIsFinishedByTheSameCommand(t *testing.T) {
	k := newKillings(t, onDir, one, false)
	var taken []string
	opts := snapshot.CreateOptions{Selection: k.opts.Selection, Quiesce: true}
	next := func() {
		opts.Name = fmt.Sprint("q", len(taken))
		taken = append(taken, opts.Name)
	}
	quiescing := func(client *snapshot.Client) error {
		_, err := createWith(k.Context(), client, opts)
		return err
	}
	k.everyStep(8, next, quiescing, func(z *zombie) {
		result, err := createWith(k.Context(), k.client, opts)
		k.must(err)
		if len(result.Snapshots) != 1 || result.Name != opts.Name || result.Snapshots[0].Consistency != snapshot.Quiesced {
			t.Fatalf("got %+v, want the quiesced snapshot %s", result, opts.Name)
		}
		k.harmless(z)
	})
	k.equal("snapshots", k.names(storage.Regular, one.Name), slices.Insert(taken, 0, "s")...)
}

func TestAScheduleFinishesAKilledQuiesceAndNeverPassesOffAnOldSnapshot(t *testing.T) {
	l := onDir.lab(t)
	l.start(one)
	nightly := snapshot.CreateOptions{Selection: l.choose("app"), Quiesce: true}
	for _, c := range []struct {
		step int
		// same means that the pods were still away, so the name can stand.
		same bool
	}{{5, true}, {8, false}} {
		killed := nightly
		killed.Name = fmt.Sprint("killed-", c.step)
		l.freeze(c.step, func(client *snapshot.Client) error {
			_, err := createWith(l.Context(), client, killed)
			return err
		})
		result, err := createWith(l.Context(), l.client, nightly)
		l.must(err)
		if len(result.Snapshots) != 1 || (result.Name == killed.Name) != c.same {
			t.Errorf("after %s the schedule reports %+v", killed.Name, result)
		}
		l.awaitServing("app")
		l.finished()
	}
}

func TestAKilledRestoreToANewClaimIsFinishedByTheSameCommand(t *testing.T) {
	k := newKillings(t, onDir, one, false)
	next := func() { k.opts.To += "x" }
	//nolint:gocritic // A method value would copy k before next has changed it.
	k.everyStep(4, next, func(client *snapshot.Client) error { return k.restoring(client) }, func(z *zombie) {
		_, err := k.client.PlanDelete(k.Context(), k.opts.Selection, "s")
		k.refused(err, snapshot.ErrBusy)
		k.must(k.restoring(k.client))
		k.holds("good", k.opts.To)
		k.write("news", k.opts.To)
		k.must(z.wake())
		k.holds("news", k.opts.To)
		k.refused(k.restoring(k.client), nil, "exists already")
	})
	k.holds("evil", k.claims...)
}
