package talos_test

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
)

func TestBootstrapWaitsForTheClockAndHappensOnce(t *testing.T) {
	r := newRig(t, v113, talostest.Options{})
	v := r.install(r.newVM("cp-1", true))
	r.wait(v, "its first boot", etcdEmpty)
	v.machine.SetFaults(talostest.Faults{ClockUnsynced: true})
	var tries atomic.Int32
	r.lab.SetIntercept(func(call talostest.Request) talostest.Fault {
		if call.Method != "Bootstrap" || tries.Add(1) != 3 {
			return talostest.Fault{}
		}
		v.machine.SetFaults(talostest.Faults{})
		return talostest.Fault{LoseReply: true}
	})

	fails(t, r.client.Bootstrap(r.ctx, v.Node), talos.ErrUnreachable)
	fails(t, r.client.Bootstrap(r.ctx, v.Node), talos.ErrBootstrapped)
	equal(t, "etcd data", r.wait(v, "health", healthy).EtcdData, true)
	equal(t, "bootstraps", r.lab.History().Bootstraps, 1)
}

func TestBootstrappingAnUnjoinedNodeSplitsTheCluster(t *testing.T) {
	r := newRig(t, v113, talostest.Options{Timing: talostest.Timing{EtcdJoin: time.Hour}})
	first, second := r.cluster(1)[0], r.install(r.newVM("cp-2", true))
	r.wait(second, "its first boot", etcdEmpty)
	check(t, r.client.Bootstrap(r.ctx, second.Node))
	r.wait(second, "health", healthy)
	equal(t, "members on cp-1", r.members(first), []string{"cp-1"})
	equal(t, "members on cp-2", r.members(second), []string{"cp-2"})
}

func TestAMemberWithoutItsDiskMountedIsNotTakenForEmpty(t *testing.T) {
	r := newRig(t, v113, talostest.Options{Timing: talostest.Timing{Shutdown: time.Hour}})
	v := r.newVM("cp-1", true)
	v.machine.PowerOn(v.hardware)
	r.wait(v, "maintenance mode", inMaintenance)
	check(t, r.client.Install(r.ctx, v.Node, v.config()))
	installing := r.wait(v, "the installation", func(s talos.Status) bool { return s.Stage == "installing" })
	equal(t, "etcd while installing", [2]bool{installing.EtcdData, installing.EtcdEmpty}, [2]bool{})

	r.until("the installation", func() bool { return v.machine.Info().Phase == talostest.Stopping })
	v.machine.PowerOff()
	v.machine.PowerOn(v.hardware)
	r.wait(v, "its first boot", etcdEmpty)
	check(t, r.client.Bootstrap(r.ctx, v.Node))
	r.wait(v, "health", healthy)
	check(t, r.client.Reboot(r.ctx, v.Node))
	r.until("the shutdown", func() bool { return v.machine.Info().Phase == talostest.Stopping })
	stopping := must(r.client.Status(r.ctx, v.Node))
	equal(t, "etcd while rebooting", [2]bool{stopping.EtcdData, stopping.EtcdEmpty}, [2]bool{})
	fails(t, stopping.Healthy(), nil, "rebooting")
}

func TestLeavingIsRepeatableAndSparesTheLastMember(t *testing.T) {
	r := newRig(t, v113, talostest.Options{})
	nodes := r.cluster(3)
	equal(t, "members", r.members(nodes[2]), []string{"cp-1", "cp-2", "cp-3"})
	for _, v := range []*vm{nodes[0], nodes[0], nodes[1]} {
		check(t, r.client.EtcdLeave(r.ctx, v.Node))
	}
	fails(t, r.client.EtcdLeave(r.ctx, nodes[2].Node), talos.ErrEtcdUnsafe, "last")
	equal(t, "members", r.members(nodes[2]), []string{"cp-3"})
	equal(t, "quorum lost", r.lab.History().QuorumLost, false)
}

func TestADeadMemberMustBeRemovedBeforeItsReplacementJoins(t *testing.T) {
	r := newRig(t, v113, talostest.Options{})
	nodes := r.cluster(3)
	dead := must(r.client.EtcdMembers(r.ctx, nodes[0].Node))[2]
	equal(t, "address", dead.Addresses[0], nodes[2].Address)
	nodes[2].machine.Destroy()
	fails(t, r.client.EtcdLeave(r.ctx, nodes[1].Node), nil, "unhealthy cluster")

	replacement := r.install(r.newVM("cp-4", true))
	r.wait(replacement, "its first boot", etcdEmpty)
	equal(t, "members before the removal", r.members(nodes[0]), []string{"cp-1", "cp-2", "cp-3"})
	for range 2 {
		check(t, r.client.EtcdRemoveMember(r.ctx, nodes[0].Node, dead.ID))
	}
	r.wait(replacement, "health", healthy)
	equal(t, "members", r.members(nodes[0]), []string{"cp-1", "cp-2", "cp-4"})
	history := r.lab.History()
	equal(t, "least margin, most down", [2]int{history.LeastQuorumMargin, history.MostControlPlanesDown}, [2]int{0, 1})
}

func TestAClusterComesBackFromItsSnapshot(t *testing.T) {
	content := strings.Repeat("every object ", 50_000)
	var recovered atomic.Value
	r := newRig(t, v112, talostest.Options{Hooks: talostest.Hooks{
		Snapshot: func(context.Context, talostest.Info) ([]byte, error) { return []byte(content), nil },
		Bootstrapped: func(_ context.Context, _ talostest.Info, snapshot []byte) error {
			recovered.Store(string(snapshot))
			return nil
		},
	}})
	nodes := r.cluster(3)
	var file bytes.Buffer
	equal(t, "size", int(must(r.client.EtcdSnapshot(r.ctx, nodes[1].Node, &file))), file.Len())
	snapshot := file.Bytes()
	fails(t, r.client.EtcdRecover(r.ctx, nodes[0].Node, bytes.NewReader(snapshot)), talos.ErrBootstrapped)

	for _, v := range nodes {
		check(t, r.client.Reset(r.ctx, v.Node, talos.ResetOptions{KeepConfig: true, Reboot: true}))
	}
	for _, v := range nodes {
		r.wait(v, "the reset", etcdEmpty)
	}
	flipped := bytes.Clone(snapshot)
	flipped[100] ^= 1
	for _, bad := range [][]byte{nil, snapshot[:len(snapshot)-1], flipped} {
		fails(t, r.client.EtcdRecover(r.ctx, nodes[0].Node, bytes.NewReader(bad)), talos.ErrBadSnapshot)
	}
	fails(t, r.client.EtcdRecover(r.ctx, nodes[0].Node, iotest.ErrReader(io.ErrClosedPipe)), io.ErrClosedPipe)

	check(t, r.client.EtcdRecover(r.ctx, nodes[0].Node, iotest.HalfReader(bytes.NewReader(snapshot))))
	for _, v := range nodes {
		r.wait(v, "health", healthy)
	}
	equal(t, "members", r.members(nodes[2]), []string{"cp-1", "cp-2", "cp-3"})
	equal(t, "the content came back", recovered.Load() == content, true)
	equal(t, "recoveries", r.lab.History().Bootstraps, 1)
}

func TestAResetErasesAnEtcdVolumeOfItsOwn(t *testing.T) {
	r := newRig(t, v114, talostest.Options{})
	v := r.cluster(1)[0]
	must(r.client.Apply(r.ctx, v.Node, v.config("{apiVersion: v1alpha1, kind: VolumeConfig, name: ETCD, provisioning: {maxSize: 2GiB}}"), talos.ApplyOptions{}))
	before := r.wait(v, "health", healthy)
	check(t, r.client.Reset(r.ctx, v.Node, talos.ResetOptions{KeepConfig: true, Reboot: true}))
	after := r.wait(v, "the reset", func(s talos.Status) bool { return s.BootID != before.BootID && (s.EtcdData || s.EtcdEmpty) })
	equal(t, "etcd is empty", after.EtcdEmpty, true)
}
