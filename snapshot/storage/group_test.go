package storage_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
)

func members(s *storage.Storage, name string, disks ...disk) (all []storage.Member) {
	for _, d := range disks {
		all = append(all, storage.Member{Storage: s, Request: storage.Request{Volume: d.name, Name: name, Origin: origin}})
	}
	return all
}

// node is a running VM with a disk on each of two storages.
type node struct {
	testing.TB
	pve       *proxmoxtest.Simulator
	vmid      int
	data, wal disk
}

func (n node) create(ctx context.Context, runner host.Runner, maxPause time.Duration) (time.Duration, error) {
	_, paused, err := storage.CreateGroup(ctx, runner, storage.Group{
		VM: n.vmid, MaxPause: maxPause, Members: append(members(n.data.Storage, "s", n.data), members(n.wal.Storage, "s", n.wal)...),
	})
	return paused, err
}

func (n node) try() error { return errorOf(n.create(n.Context(), n.data.runner, time.Hour)) }

// stall starts a group and holds it up before its second snapshot.
func (n node) stall(ctx context.Context, maxPause time.Duration) (finish func() error) {
	shims, ended := n.data.newShims(`cp\ --reflink*`), make(chan error, 1)
	go func() { ended <- errorOf(n.create(ctx, shims.runnerWith(stalls, 2), maxPause)) }()
	shims.await(2)
	return func() error {
		shims.resume()
		return <-ended
	}
}

func (n node) qm(command string) string {
	out, err := n.pve.Run("pve1", "qm", command, fmt.Sprint(n.vmid))
	must(n, err)
	return strings.TrimSpace(strings.TrimPrefix(out, "status:"))
}

func (n node) set(key, value string) { must(n, n.pve.Configure(n.vmid, map[string]string{key: value})) }

func (n node) want(status string, snapshots ...string) {
	n.Helper()
	if got := n.qm("status"); got != status {
		n.Errorf("the VM is %s, want %s", got, status)
	}
	n.data.wantSnapshots(snapshots...)
	n.wal.wantSnapshots(snapshots...)
}

func (n node) awaitRunning() {
	must(n, wait.For(n.Context(), time.Minute, "the VM to be resumed", func(context.Context) error {
		if status := n.qm("status"); status != "running" {
			return errors.New("it is " + status)
		}
		return nil
	}))
}

func TestAGroupPausesItsVM(t *testing.T) {
	t.Parallel()
	var pausedNow, overlaps atomic.Int32
	pve := proxmoxtest.Start(t, proxmoxtest.Config{
		Storages: []proxmoxtest.Storage{
			{Name: "local", Type: "dir", Content: []string{"images"}, Size: 1 << 40},
			{Name: "other", Type: "dir", Content: []string{"images"}, Size: 1 << 40},
		},
		Paused: func(_ proxmoxtest.Machine, paused bool) error {
			if !paused {
				pausedNow.Add(-1)
			} else if pausedNow.Add(1) > 1 {
				overlaps.Add(1)
			}
			return nil
		},
	})
	local := rawRigOn(need(t, func() (server, error) { return startServer(storagehost.Dir, pve.Run) }))
	other := local
	other.config.Name = "other"
	vmid := 100
	newNode := func(t *testing.T) node {
		vmid++
		n := node{t, pve, vmid, local.newDisk(t, "data"), other.newDisk(t, "wal")}
		config := map[string]string{"scsi1": "local:" + n.data.name, "scsi2": "other:" + n.wal.name}
		for _, id := range config {
			must(t, pve.AddVolume("pve1", id, 4*mib))
		}
		must(t, pve.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: vmid, Running: true, Config: config}))
		return n
	}

	// Each also needs the one before it to have removed the cluster's lock.
	for name, test := range map[string]func(node){
		"while the snapshots are taken, and no longer": func(n node) {
			finish := n.stall(n.Context(), time.Hour)
			if status := n.qm("status"); status != "paused" {
				n.Errorf("between the snapshots the VM is %s", status)
			}
			must(n, finish())
			n.want("running", "s")
		},
		"during a backup, and says for how long": func(n node) {
			n.set("lock", "backup")
			paused, err := n.create(n.Context(), n.data.runner, time.Hour)
			if err != nil || paused <= 0 {
				n.Errorf("paused for %s, error %v", paused, err)
			}
			n.want("running", "s")
		},
		"but leaves one that was paused as it is": func(n node) {
			n.qm("suspend")
			defer n.qm("resume")
			must(n, n.try())
			n.want("paused", "s")
		},
		"but not during a migration": func(n node) {
			n.set("lock", "migrate")
			wantError(n, n.try(), storage.ErrNeedsQuiesce)
			n.want("running")
		},
		"but not one that has lost a disk": func(n node) {
			n.set("scsi2", "")
			wantError(n, n.try(), storage.ErrNeedsQuiesce)
			n.want("running")
		},
		"and resumes one that was locked meanwhile": func(n node) {
			finish := n.stall(n.Context(), time.Hour)
			n.set("lock", "snapshot")
			must(n, finish())
			n.want("running", "s")
		},
		"and keeps nothing if somebody resumes it": func(n node) {
			finish := n.stall(n.Context(), time.Hour)
			n.qm("resume")
			wantError(n, finish(), storage.ErrNeedsQuiesce)
			n.want("running")
		},
		"and keeps nothing if the storage hangs": func(n node) {
			finish := n.stall(n.Context(), time.Second)
			n.awaitRunning()
			n.qm("suspend")
			defer n.qm("resume")
			wantError(n, finish(), storage.ErrNeedsQuiesce)
			n.want("paused")
		},
		"and keeps nothing new if one snapshot fails": func(n node) {
			n.wal.snapshot("s")
			wantError(n, n.try(), storage.ErrExists)
			n.data.wantSnapshots()
			n.wal.wantSnapshots("s")
		},
		"and the host finishes when the client has gone": func(n node) {
			ctx, kill := context.WithCancel(n.Context())
			finish := n.stall(ctx, time.Hour)
			kill()
			wantError(n, finish(), context.Canceled)
			n.awaitRunning()
			n.want("running", "s")
		},
		"and the host resumes it when the script is killed": func(n node) {
			if _, err := n.create(n.Context(), n.data.newShims("cp*").runnerWith(dies, 1), time.Hour); err == nil {
				n.Error("a killed script succeeded")
			}
			n.awaitRunning()
		},
	} {
		t.Run(name, func(t *testing.T) { test(newNode(t)) })
	}

	t.Run("only while no other is paused", func(t *testing.T) {
		var runs sync.WaitGroup
		for _, n := range []node{newNode(t), newNode(t), newNode(t)} {
			runs.Go(func() {
				if err := n.try(); err != nil {
					t.Error(err)
				}
			})
		}
		runs.Wait()
		if overlaps.Load() > 0 {
			t.Error("two VMs were paused at once")
		}
	})
}

func TestOpenVolumesWithoutAVMAreNoGroup(t *testing.T) {
	runner := &canned{}
	s := thin.open(t, runner)
	_, _, err := storage.CreateGroup(t.Context(), runner, storage.Group{Members: members(s, "s", disk{name: "vm-9999-a"}, disk{name: "vm-9999-b"})})
	wantError(t, err, storage.ErrNeedsQuiesce)
}
