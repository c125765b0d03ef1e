package cluster_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/test/sandbox"
)

// Against the sandbox a story takes most of a minute, so one is told, and always the
// same; package plan tells a thousand. For others: -run Story -rapid.seed=0 -rapid.checks=10
func init() {
	for name, value := range map[string]string{"checks": "1", "seed": "7", "shrinktime": "0s", "nofailfile": "true"} {
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
}

// story is a cluster to which things happen.
type story struct {
	*rig
	tb testing.TB
}

func TestAnyStoryOfEditsFaultsAndAppliesEndsInTheFilesCluster(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		s := story{newRig(t, sandbox.Options{}, sandbox.FileOptions{Workers: 2}).withSecrets(t), t}
		defer s.Close()
		s.file.Spec.Placement.ControlPlanesPerHost = 2
		// The first applies are killed too, so that bring-up is part of the story.
		for range 4 {
			s.killedApply(rt)
		}
		s.apply(t)
		_, err := s.kube().Run(t.Context(), sandbox.Workload{Namespace: "default", Name: "db", Node: "lab-worker-1"})
		must(t, err)
		precious := []byte("the only copy")
		must(t, s.kube().Write(t.Context(), "default", "db", precious))
		same(t, "bootstraps", 1, s.Talos.History().Bootstraps)
		s.Talos.ResetHistory()

		unharmed := func() {
			got, err := s.kube().Read(t.Context(), "default", "db", len(precious))
			if history := s.Talos.History(); err != nil || !slices.Equal(got, precious) || history.QuorumLost || history.Bootstraps > 0 {
				rt.Fatalf("the volume holds %q (%v), and the history is %+v", got, err, history)
			}
		}
		edits := []func(*rapid.T){s.resizeWorkers, s.resizeControlPlane, s.changeMemory, s.changeConfig}
		faults := []func(*rapid.T){s.stopWorker, s.deleteWorker, func(*rapid.T) {}}
		applies := []func(*rapid.T){s.killedApply, s.lossyApply}
		for range 4 {
			for _, kind := range [][]func(*rapid.T){edits, faults, applies} {
				kind[rapid.IntRange(0, len(kind)-1).Draw(rt, "action")](rt)
				unharmed()
			}
		}
		if !slices.ContainsFunc([]string{"pve1", "pve2", "pve3"}, s.patchHost) {
			t.Log("this story leaves no host that can be drained")
		}

		s.apply(t)
		s.awaitHealthy(t)
		unharmed()
		resolved, err := s.file.Resolve()
		must(t, err)
		var want []string
		for _, n := range resolved.Nodes {
			want = append(want, n.Name)
			same(t, n.Name+"'s memory", fmt.Sprint(n.Memory>>20), s.vm(t, n.Name).Config["memory"])
		}
		same(t, "VMs", want, s.vmNames())
		same(t, "Nodes", want, s.nodeNames(t))
		same(t, "cidata ISOs", len(want), len(s.cidata()))
	})
}

func (s story) resizeWorkers(rt *rapid.T) {
	s.pool("worker").Count = rapid.IntRange(1, 3).Draw(rt, "workers")
}

func (s story) resizeControlPlane(rt *rapid.T) {
	s.pool("cp").Count = rapid.IntRange(3, 4).Draw(rt, "control planes")
}

func (s story) changeMemory(rt *rapid.T) {
	s.pool(rapid.SampledFrom([]string{"cp", "worker"}).Draw(rt, "pool")).Memory += spec.GiB
}

func (s story) changeConfig(rt *rapid.T) {
	patch := fmt.Sprintf("machine: {sysctls: {vm.swappiness: '%d'}}", rapid.IntRange(1, 100).Draw(rt, "swappiness"))
	s.file.Spec.Defaults.Patches = []spec.Patch{{YAML: patch}}
}

func (s story) stopWorker(rt *rapid.T) {
	if name := fmt.Sprint("lab-worker-", rapid.IntRange(1, 2).Draw(rt, "stopped")); slices.Contains(s.vmNames(), name) {
		must(s.tb, s.Proxmox.SetPower(s.vm(s.tb, name).VMID, false))
	}
}

func (s story) deleteWorker(*rapid.T) {
	if slices.Contains(s.vmNames(), "lab-worker-2") {
		must(s.tb, s.Proxmox.RemoveGuest(s.vm(s.tb, "lab-worker-2").VMID))
	}
}

func (s story) killedApply(rt *rapid.T) {
	left := rapid.IntRange(1, 25).Draw(rt, "events before the kill")
	ctx, cancel := context.WithCancel(s.tb.Context())
	defer cancel()
	_, _, err := s.try(ctx, (*cluster.Cluster).Plan, func(e progress.Event) {
		if left--; left == 0 {
			rt.Log("killed at", e)
			cancel()
		}
	})
	if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrStalePlan) {
		rt.Fatal(err)
	}
	s.Proxmox.Settle()
}

func (s story) lossyApply(rt *rapid.T) {
	var left atomic.Int32
	left.Store(rapid.Int32Range(1, 8).Draw(rt, "writes before the lost reply"))
	defer s.onWrite(func() bool { return left.Add(-1) == 0 })()
	if _, _, err := s.try(s.tb.Context(), (*cluster.Cluster).Plan, nil); err != nil && !errors.Is(err, proxmox.ErrUncertain) {
		rt.Fatal(err)
	}
}

// patchHost drains a host as the story has left it, has an apply come between, and
// resumes it. It returns false if the drain is refused, as it is beside a half-made node.
func (s story) patchHost(host string) bool {
	ctx := s.tb.Context()
	plan, _, err := s.try(ctx, draining(host), nil)
	if plan == nil || errors.Is(err, cluster.ErrStalePlan) {
		s.tb.Log("the drain is refused:", err)
		return false
	}
	must(s.tb, err)
	off := s.off()
	if plan, _, err := s.try(ctx, (*cluster.Cluster).Plan, nil); plan != nil && !errors.Is(err, cluster.ErrStalePlan) {
		must(s.tb, err)
	}
	same(s.tb, "VMs that are off after an apply", off, s.off())
	eventually(s.tb, "the host to be resumed", func(ctx context.Context) error {
		_, _, err := s.try(ctx, resuming(host), nil)
		if err != nil && !errors.Is(err, cluster.ErrStalePlan) {
			return wait.Final(err)
		}
		return err
	})
	return true
}
