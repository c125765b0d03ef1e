package cluster_test

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
)

// chapter is one event in a cluster's life. It starts from where the last one ended.
type chapter struct {
	name string
	run  func(*testing.T, *rig)
}

// live brings a cluster up with a database on lab-worker-1, and then plays
// the chapters. None of them may lose the database's bytes.
func live(t *testing.T, r *rig, chapters ...chapter) {
	r.apply(t)
	_, err := r.kube().Run(t.Context(), sandbox.Workload{Namespace: "default", Name: "db", Node: "lab-worker-1"})
	must(t, err)
	precious := []byte("the only copy")
	must(t, r.kube().Write(t.Context(), "default", "db", precious))

	for _, c := range chapters {
		r.Talos.ResetHistory()
		passed := t.Run(c.name, func(t *testing.T) {
			c.run(t, r)
			r.awaitHealthy(t)
			must(t, r.kube().WaitReady(t.Context(), "default", "db"))
			got, err := r.kube().Read(t.Context(), "default", "db", len(precious))
			if err != nil || !bytes.Equal(got, precious) {
				t.Fatalf("the volume holds %q (%v)", got, err)
			}
		})
		if !passed {
			t.FailNow()
		}
	}

	t.Run("destroy keeps and lists the volume", func(t *testing.T) {
		volume, err := r.kube().Volume(t.Context(), "default", "db")
		must(t, err)
		id := volume.Storage + ":" + volume.Name
		plan, _ := r.carryOut(t, destroying)
		same(t, "first thing kept", cluster.Kept{Kind: "volume", Name: id, Host: volume.Host, Claim: "default/db"}, plan.Kept[0])
		same(t, "volumes", []string{id}, r.Proxmox.Volumes(volume.Host, volume.Storage))
		tokens := slices.DeleteFunc(r.Proxmox.Tokens(), func(id string) bool { return !strings.HasPrefix(id, "kubepve") })
		same(t, "what is left", nil, slices.Concat(r.vmNames(), r.cidata(), tokens, r.Proxmox.Volumes(volume.Host, "local-lvm")))
		again, _ := r.carryOut(t, destroying)
		same(t, "steps of a second destroy", nil, again.Steps)
		same(t, "first thing that it keeps", plan.Kept[0], again.Kept[0])
	})
}

func (r *rig) did(kind talostest.EventKind) []string { return r.Talos.History().Machines(kind) }

func (r *rig) checkQuorumKept(tb testing.TB) {
	tb.Helper()
	if history := r.Talos.History(); history.QuorumLost || history.MostControlPlanesDown > 1 {
		tb.Fatalf("quorum lost: %t; most control planes down at once: %d", history.QuorumLost, history.MostControlPlanesDown)
	}
}

func checkBackup(tb testing.TB, result *change.Result) {
	tb.Helper()
	info, err := os.Stat(result.Backup)
	must(tb, err)
	same(tb, "the backup's mode", os.FileMode(0o600), info.Mode().Perm())
}

func field(tb testing.TB, plan *cluster.Plan, name, path string) change.Field {
	tb.Helper()
	for _, step := range plan.Steps {
		for _, f := range step.Fields {
			if step.Name == name && strings.HasPrefix(f.Path, path) {
				return f
			}
		}
	}
	tb.Fatalf("no field %s of %s in %+v", path, name, plan.Steps)
	return change.Field{}
}
