package snapshot_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/retention"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

// keepOne is for tests that name their snapshots.
var keepOne = snapshot.Retention{Last: 1, IncludeNamed: true}

func (l *lab) planPrune(selection snapshot.Selection, keep snapshot.Retention) *snapshot.RemovePlan {
	l.Helper()
	plan, err := l.client.PlanPrune(l.Context(), selection, keep)
	l.must(err)
	return plan
}

func (l *lab) remove(plan *snapshot.RemovePlan) []string {
	l.Helper()
	removed, err := l.client.Remove(l.Context(), plan)
	l.must(err)
	return snapshotNames(removed)
}

func (l *lab) prune(selection snapshot.Selection, keep snapshot.Retention) []string {
	l.Helper()
	return l.remove(l.planPrune(selection, keep))
}

func reasons(plan *snapshot.RemovePlan) (all []string) {
	for _, kept := range plan.Keep {
		all = append(all, strings.Join(kept.Reasons, ", "))
	}
	return all
}

func TestPruneTakesOnlyThisClustersOwn(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(unused)
	v := l.volume("app")
	_, err := l.storageOf(v).Create(l.Context(), storage.Request{
		Volume: v.Name, Name: "theirs", Origin: storage.Origin{Cluster: "another", Namespace: l.ns, Claim: "app"},
	})
	l.must(err)
	undo := l.restore(l.to("s", "app")).Volumes[0].UndoCopy
	l.snap("last", "app")

	_, err = l.client.PlanPrune(l.Context(), l.choose(), snapshot.Retention{})
	l.refused(err, retention.ErrNoRule)
	_, err = l.client.PlanDelete(l.Context(), l.choose("app"), undo)
	l.refused(err, nil, "only prune")
	l.equal("pruned by age", l.prune(l.choose(), snapshot.Retention{Within: time.Nanosecond, IncludeNamed: true}), "s")
	l.equal("pruned by the undo rule", l.prune(l.choose(), snapshot.Retention{UndoWithin: time.Nanosecond}), undo)
	l.equal("left", l.names(storage.Regular, "app"), "theirs", "last")

	state, err := l.storageOf(v).Inspect(l.Context(), v.Name)
	l.must(err)
	theirs, err := l.storageOf(v).Swap(l.Context(), storage.Restore{
		ID: "theirs", Epoch: 1, Volume: v.Name, Identity: state.Volumes[v.Name].Identity, Snapshot: "theirs", Origin: storage.Origin{Cluster: "another"},
	})
	l.must(err)
	l.deleteSnapshot("app", theirs.Undo)
}

func (l *lab) deleteSnapshot(claim, name string) {
	l.Helper()
	plan, err := l.client.PlanDelete(l.Context(), l.choose(claim), name)
	l.must(err)
	removed, err := l.client.Remove(l.Context(), plan)
	l.must(err)
	l.equal("deleted", snapshotNames(removed), name)
}

func TestPruneLeavesNamedSnapshotsAndOtherSchedules(t *testing.T) {
	l := onDir.lab(t)
	l.start(unused)
	// A person may choose the very name that would have been generated.
	l.snap(storage.AutoName("", time.Now().Add(-time.Second)), "app")
	var first []string
	for round := range 2 {
		for _, schedule := range []string{"", "hourly"} {
			result, err := createWith(l.Context(), l.client, snapshot.CreateOptions{Selection: l.choose(), Schedule: schedule})
			l.must(err)
			first = append(first, result.Name)
		}
		if round == 0 {
			l.eventually("the next second", func() bool { return storage.AutoName("hourly", time.Now()) != first[1] })
		}
	}
	plan := l.planPrune(l.choose(), snapshot.Retention{Last: 1})
	l.equal("reasons", reasons(plan), "named", "of schedule hourly", "last 1", "of schedule hourly")
	l.equal("pruned", l.remove(plan), first[0])
	l.equal("pruned by the other", l.prune(l.choose(), snapshot.Retention{Last: 1, Schedule: "hourly"}), first[1])
	_, err := l.client.PlanPrune(l.Context(), l.choose(), snapshot.Retention{Last: 1, Schedule: "hourli"})
	l.refused(err, snapshot.ErrNotFound, "did you mean hourly?")
}

func TestPruneTakesASetWholeOrNotAtAll(t *testing.T) {
	l := onDir.lab(t)
	other := l.beside()
	l.start(sandbox.Workload{Name: "a", Kind: sandbox.Unused, Node: "existing-1"})
	other.start(sandbox.Workload{Name: "b", Kind: sandbox.Unused, Node: "existing-2"})
	both := snapshot.Selection{Namespaces: []string{l.ns, other.ns}, All: true}
	_, err := createWith(l.Context(), l.client, snapshot.CreateOptions{Selection: both, Name: "set"})
	l.must(err)
	l.snap("alone", "a")
	l.snap("newest", "a")

	l.equal("while b needs the set", snapshotNames(l.planPrune(both, keepOne).Remove), "alone")
	other.snap("newest", "b")
	l.equal("with b not chosen", reasons(l.planPrune(l.choose("a"), keepOne)), "in a set with "+other.ns+"/b (not chosen)", "last 1")

	down := other.volume("b").Host
	halfBlind := l.connect(l.cluster.Config, hostsFunc(func(name string) host.Runner {
		if name == down {
			return runnerFunc(func(context.Context, string) ([]byte, error) { return nil, host.ErrUnreachable })
		}
		return l.hosts.Host(name)
	}))
	plan, err := halfBlind.PlanPrune(l.Context(), both, keepOne)
	l.must(err)
	removed, err := halfBlind.Remove(l.Context(), plan)
	l.refused(err, host.ErrUnreachable)
	l.equal("with b's host down", snapshotNames(removed), "alone")

	l.equal("with both", l.prune(both, keepOne), "set", "set")
}

func TestRemoveDecidesAgain(t *testing.T) {
	l := onDir.lab(t)
	l.start(unused)
	l.snap("a", "app")
	l.snap("b", "app")
	prune := l.planPrune(l.choose(), keepOne)
	deletion, err := l.client.PlanDelete(l.Context(), l.choose("app"), "b")
	l.must(err)

	l.deleteSnapshot("app", "b")
	l.equal("pruned once it is the last", l.remove(prune))

	l.snap("b", "app")
	_, err = l.client.Remove(l.Context(), deletion)
	l.refused(err, nil, "nothing was deleted")

	l.snap("c", "app")
	edited := l.planPrune(l.choose(), keepOne)
	edited.Remove = edited.Remove[1:]
	_, err = l.client.Remove(l.Context(), edited)
	l.refused(err, snapshot.ErrStalePlan)
	l.equal("pruned by the first plan, which had no b", l.remove(prune), "a")
}

func TestNothingIsPlannedForAnEmptyOrMistypedSelection(t *testing.T) {
	l := onDir.lab(t)
	l.spoilt(unused)
	ctx, here, idle := l.Context(), []string{l.ns}, l.beside().ns
	type selection = snapshot.Selection
	calls := map[string]func(selection) error{
		"list":   func(s selection) error { _, err := l.client.List(ctx, s); return err },
		"prune":  func(s selection) error { _, err := l.client.PlanPrune(ctx, s, keepOne); return err },
		"delete": func(s selection) error { _, err := l.client.PlanDelete(ctx, s, "s"); return err },
		"abort":  func(s selection) error { _, err := l.client.PlanAbort(ctx, s, snapshot.StopOptions{}); return err },
		"restore": func(s selection) error {
			_, err := l.client.PlanRestore(ctx, snapshot.RestoreOptions{Selection: s, Latest: true})
			return err
		},
		"create": func(s selection) error {
			_, err := createWith(ctx, l.client, snapshot.CreateOptions{Selection: s, Name: "new"})
			return err
		},
	}
	for _, c := range []struct {
		selection selection
		want      string
	}{
		{selection{}, "no claims are chosen"},
		{selection{Namespaces: here}, "no claims are chosen"},
		{selection{AllNamespaces: true, Selector: " "}, "no claims are chosen"},
		{selection{All: true}, "no claims are chosen"},
		{snapshot.Claim(l.ns, ""), "cannot be the name"},
		{snapshot.Claim("", "app"), "cannot be the name"},
		{selection{Namespaces: here, All: true, ExcludeClaims: []string{""}}, "cannot be the name"},
		{l.choose("app", "apps"), "apps: not found; did you mean app?"},
		{selection{Namespaces: []string{"nowhere"}, All: true}, "namespace nowhere: not found"},
		{selection{Namespaces: []string{l.ns, "nowhere"}, All: true}, "namespace nowhere: not found"},
		{selection{Namespaces: here, All: true, ExcludeNamespaces: []string{"nowhere"}}, "excluded namespace nowhere: not found"},
		{selection{Namespaces: here, All: true, ExcludeClaims: []string{"apq"}}, "excluded claim apq: not found; did you mean app?"},
	} {
		for name, call := range calls {
			if err := call(c.selection); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s of %+v: got %v, want %q", name, c.selection, err, c.want)
			}
		}
	}
	if !slices.Contains(l.names(storage.Regular, "app"), "new") {
		t.Error("a mistyped name cost the other claims of a sweep their snapshot")
	}
	_, err := l.client.PlanCreate(ctx, snapshot.CreateOptions{Selection: selection{Namespaces: here, All: true, ExcludeClaims: []string{"apq"}}, Quiesce: true})
	l.refused(err, snapshot.ErrNotFound, "apq")
	l.refused(calls["prune"](selection{Namespaces: here, Selector: "tier=tin"}), snapshot.ErrNotFound)
	l.must(calls["prune"](selection{Namespaces: here, All: true, ExcludeNamespaces: []string{idle}}))
}
