package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
)

// checkMadeOnce checks that Proxmox holds the nodes and nothing left over, and that etcd began once.
func (r *rig) checkMadeOnce(tb testing.TB, names ...string) {
	tb.Helper()
	same(tb, "VMs", names, r.vmNames())
	same(tb, "cidata ISOs", len(names), len(r.cidata()))
	eventually(tb, "a bootstrap", func(context.Context) error {
		if r.Talos.History().Bootstraps == 0 {
			return errors.New("there was none")
		}
		return nil
	})
	same(tb, "bootstraps", 1, r.Talos.History().Bootstraps)
	same(tb, "installations", names, slices.Sorted(slices.Values(r.Talos.History().Machines(talostest.Installed))))
}

// onWrite calls strike for each change that the product asks of Proxmox or
// Talos, once it has taken effect. If strike returns true, the reply is lost.
func (r *rig) onWrite(strike func() (loseReply bool)) (remove func()) {
	r.Talos.SetIntercept(func(call talostest.Request) talostest.Fault {
		return talostest.Fault{LoseReply: call.Write && strike()}
	})
	removeFault := r.Proxmox.Inject(proxmoxtest.Fault{
		When: func(request proxmoxtest.Request) bool {
			return request.IsWrite() && request.Token == operatorID && strike()
		},
		Times: proxmoxtest.Forever, LoseReply: true,
	})
	return func() { removeFault(); r.Talos.SetIntercept(nil) }
}

// A kill after a read leaves what a kill after the write before it does, so
// the writes are all the points that there are.
func TestBringUpSurvivesAKillOrALostReplyAtEveryWrite(t *testing.T) {
	t.Parallel()
	var writes atomic.Int32
	r := newRig(t, bare, pair).withSecrets(t)
	r.onWrite(func() bool { writes.Add(1); return false })
	must(t, r.bootstrap(t.Context()))
	if writes.Load() < 13 {
		t.Fatalf("counted only %d writes", writes.Load())
	}
	for nth := range writes.Load() {
		for _, kill := range []bool{true, false} {
			t.Run(fmt.Sprintf("write %d, killed %t", nth+1, kill), func(t *testing.T) {
				r := newRig(t, bare, pair).withSecrets(t)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var seen atomic.Int32
				remove := r.onWrite(func() bool {
					struck := seen.Add(1) == nth+1
					if struck && kill {
						// Only once the request is in the server's hands.
						time.AfterFunc(time.Millisecond, cancel)
					}
					return struck
				})
				if err := r.bootstrap(ctx); err != nil && !kill {
					t.Errorf("a lost reply ended the apply: %v", err)
				}
				remove()
				must(t, r.bootstrap(t.Context()))
				r.checkMadeOnce(t, "lab-cp-1", "lab-worker-1")
			})
		}
	}
}

func slowTasks(config *proxmoxtest.Config) {
	config.Timing = proxmoxtest.Timing{Task: 50 * time.Millisecond, Lag: 10 * time.Second}
}

func creates(r *rig) (accepted int) {
	for _, request := range r.Proxmox.Requests() {
		if request.IsWrite() && strings.HasSuffix(request.Path, "/qemu") && request.Status == 200 {
			accepted++
		}
	}
	return accepted
}

func TestTwoAppliesAtOnceMakeEachNodeOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, sandbox.Options{NoKubernetes: true, Proxmox: slowTasks}, sandbox.FileOptions{Workers: 1})
	// Neither may create a VM before both have seen that there is none.
	var both sync.WaitGroup
	both.Add(6)
	r.Proxmox.Inject(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu", Times: 6, Before: func(proxmoxtest.Request) { both.Done(); both.Wait() }})

	var applies errgroup.Group
	for range 2 {
		applies.Go(func() error { return r.bootstrap(t.Context()) })
	}
	must(t, applies.Wait())
	r.checkMadeOnce(t, "lab-cp-1", "lab-cp-2", "lab-cp-3", "lab-worker-1")
	same(t, "VMs ever created", 4, creates(r))
}

// A VMID that is freed between two runs' choices makes them disagree.
func TestOfTwinsOnlyOneEverStarts(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, sandbox.FileOptions{ControlPlanes: 1, Workers: -1}).withSecrets(t)
	must(t, r.Proxmox.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 100}))
	r.Proxmox.Inject(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu", Before: func(proxmoxtest.Request) {
		if err := errors.Join(r.Proxmox.RemoveGuest(100), r.bootstrap(t.Context())); err != nil {
			t.Error(err)
		}
	}})
	must(t, r.bootstrap(t.Context()))
	same(t, "VMs ever created", 2, creates(r))
	r.checkMadeOnce(t, "lab-cp-1")
	same(t, "the VM that started", 100, r.vm(t, "lab-cp-1").VMID)
}

func TestTwoClustersRaceForVMIDsAndBothWin(t *testing.T) {
	t.Parallel()
	lab := newRig(t, sandbox.Options{NoKubernetes: true, Proxmox: slowTasks}, pair).withSecrets(t)
	dev := lab.another(t, sandbox.FileOptions{Name: "dev", ControlPlanes: 1, Workers: 1})
	var both sync.WaitGroup
	both.Add(4)
	lab.Proxmox.Inject(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu", Times: 4, Before: func(proxmoxtest.Request) { both.Done(); both.Wait() }})

	var applies errgroup.Group
	applies.Go(func() error { return lab.bootstrap(t.Context()) })
	applies.Go(func() error { return dev.bootstrap(t.Context()) })
	must(t, applies.Wait())
	same(t, "VMs", []string{"dev-cp-1", "dev-worker-1", "lab-cp-1", "lab-worker-1"}, lab.vmNames())

	lab.carryOut(t, destroying)
	same(t, "VMs after one is destroyed", []string{"dev-cp-1", "dev-worker-1"}, lab.vmNames())
	same(t, "cidata ISOs", 2, len(lab.cidata()))
}

func TestTheDriversOwnerVMIDIsNeverTaken(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	r.file.Spec.Proxmox.VMIDs = spec.VMIDRange{From: 9998, To: 10000}
	must(t, r.bootstrap(t.Context()))
	same(t, "VMIDs", []int{9998, 10000}, []int{r.vm(t, "lab-cp-1").VMID, r.vm(t, "lab-worker-1").VMID})
}

func TestAFailedTaskIsReportedWithWhatWasDone(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, sandbox.FileOptions{ControlPlanes: 1, Workers: -1}).withSecrets(t)
	r.Proxmox.Inject(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu/*/status/start", FailTask: "cannot allocate memory"})
	_, result, err := r.try(t.Context(), (*cluster.Cluster).Plan, nil)
	wantError(t, err, "lab-cp-1", "cannot allocate memory")
	same(t, "done", []string{"create image talos@pve1"}, headlines(result.Done))
	same(t, "unfinished", []string{"create node lab-cp-1"}, headlines(result.Unfinished))

	must(t, r.bootstrap(t.Context()))
	r.checkMadeOnce(t, "lab-cp-1")
}

func TestANewNodeThatHaltsIsMendedByTheNextApply(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, sandbox.FileOptions{ControlPlanes: 1, Workers: -1}).withSecrets(t)
	r.Proxmox.Inject(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/status/start", Before: func(proxmoxtest.Request) {
		if err := r.Proxmox.Configure(100, map[string]string{"cpu": "kvm64"}); err != nil {
			t.Error(err)
		}
	}})
	must(t, r.applyUntil(t.Context(), cluster.StepAddress, ""))
	eventually(t, "the machine to halt", func(context.Context) error {
		if info := r.Machine(100).Info(); info.Phase != talostest.Halted {
			return errors.New(string(info.Phase))
		}
		return nil
	})

	must(t, r.bootstrap(t.Context()))
	r.checkMadeOnce(t, "lab-cp-1")
}

func TestTheConfigGoesOnlyToTheVMWithTheRightUUID(t *testing.T) {
	t.Parallel()
	shape := sandbox.FileOptions{ControlPlanes: 1, Workers: -1, Static: true}
	victim := newRig(t, bare, shape).withSecrets(t)
	// Another cluster's node waits in maintenance mode at the same address.
	squatter := victim.another(t, sandbox.FileOptions{Name: "dev", ControlPlanes: 1, Workers: -1})
	squatter.pool("cp").Networks = victim.pool("cp").Networks
	must(t, squatter.applyUntil(t.Context(), cluster.StepAddress, ""))
	eventually(t, "maintenance mode", func(context.Context) error {
		if info := victim.Machine(100).Info(); info.Phase != talostest.Maintenance {
			return errors.New(string(info.Phase))
		}
		return nil
	})

	// Proxmox cannot tell that it has the address.
	must(t, victim.Proxmox.Configure(100, map[string]string{"description": "", "tags": "", "agent": ""}))
	victim.file.Spec.Timeouts.Boot = spec.Duration(time.Second)
	_, _, err := victim.try(t.Context(), (*cluster.Cluster).Plan, nil)
	wantError(t, err, "lab-cp-1")
	same(t, "configs applied", nil, victim.Talos.History().Machines(talostest.Applied))
}

func TestDestroyTouchesOnlyWhatIsProvablyOurs(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, sandbox.FileOptions{ControlPlanes: 1, Workers: 2}).withSecrets(t)
	must(t, r.bootstrap(t.Context()))
	plane, cloned, reused := r.vm(t, "lab-cp-1"), r.vm(t, "lab-worker-1"), r.vm(t, "lab-worker-2")
	must(t, r.Proxmox.Clone(cloned.VMID, 500))
	const claim = "data:9999/vm-9999-pvc-1.raw"
	must(t, r.Proxmox.AddVolume(plane.Host, claim, 1<<30))
	must(t, r.Proxmox.Configure(plane.VMID, map[string]string{"scsi1": claim, "sata0": "local-lvm:4"}))

	_, err := destroying(r.open(t), t.Context())
	wantError(t, err, "in its slot sata0, which kubepve did not make")
	must(t, r.Proxmox.Configure(plane.VMID, map[string]string{"sata0": "", "unused0": ""}))

	c := r.open(t)
	plan, err := destroying(c, t.Context())
	must(t, err)
	contains(t, strings.Join(plan.Warnings, "\n"), "VM 500", "copy of node lab-worker-1")
	if !slices.Contains(plan.Kept, cluster.Kept{Kind: "volume", Name: claim, Host: plane.Host}) {
		t.Errorf("the claim's disk is not among %v", plan.Kept)
	}
	// Between the plan and its apply, a VMID passes to somebody else.
	must(t, r.Proxmox.RemoveGuest(reused.VMID))
	must(t, r.Proxmox.AddGuest(proxmoxtest.Guest{Host: reused.Host, VMID: reused.VMID, Running: true, Config: map[string]string{"name": "web"}}))
	_, err = c.Apply(t.Context(), plan)
	must(t, err)

	var left []int
	for _, guest := range r.Proxmox.Guests() {
		left = append(left, guest.VMID)
	}
	same(t, "VMs left", []int{reused.VMID, 500}, left)
	same(t, "the stranger runs", true, r.vm(t, "web").Running)
	same(t, "volumes", []string{claim}, r.Proxmox.Volumes(plane.Host, "data"))
	// The clone has that one in its drive, and would not start without it.
	iso, _, _ := strings.Cut(cloned.Config["ide0"], ",")
	same(t, "cidata ISOs", []string{iso}, r.cidata())
}

func TestAClusterWhoseSecretsAreLostIsDestroyedByItsID(t *testing.T) {
	t.Parallel()
	r := newRig(t, bare, pair).withSecrets(t)
	must(t, r.bootstrap(t.Context()))
	id := r.status(t).ID
	r.dir = t.TempDir()
	_, err := destroying(r.open(t), t.Context())
	wantError(t, err, "its ID is "+id)

	c := r.open(t)
	plan, err := c.PlanDestroy(t.Context(), cluster.DestroyOptions{ClusterID: id})
	must(t, err)
	_, err = c.Apply(t.Context(), plan)
	must(t, err)
	same(t, "what is left", nil, append(r.vmNames(), r.cidata()...))
}
