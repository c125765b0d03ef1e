package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

const taskStatus = "/nodes/*/tasks/*/status"

func TestAWaitSurvivesPollingErrors(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{})
	sim.Inject(proxmoxtest.Fault{Path: taskStatus, Status: 500, Times: 2})
	sim.Inject(proxmoxtest.Fault{Path: taskStatus, LoseReply: true, Skip: 2, Times: 9})
	ok(t, pve.CreateVM(t.Context(), vm100, nodeSpec(), proxmox.CreateOptions{}))
}

func TestAWaitGivesUpOnAHostThatStaysAway(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{}, proxmox.WithTimeout(50*time.Millisecond))
	sim.SetOnline("pve2", false)
	is(t, pve.Wait(t.Context(), "UPID:pve2:00000001:00000001:60000000:qmstart:100:root@pam:"), proxmox.ErrUncertain, proxmox.ErrUnreachable)
}

func TestAnUnknownTaskProvesNothingAboutItsVM(t *testing.T) {
	_, pve := start(t, proxmoxtest.Config{})
	isNot(t, pve.Wait(t.Context(), "UPID:pve2:00000001:00000001:60000000:qmdestroy:100:root@pam:"), proxmox.ErrNotFound)
}

func TestAnAbandonedWaitNamesItsTaskWhichCanBeTakenUpAgain(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{Timing: proxmoxtest.Timing{Task: time.Hour}})
	ctx, cancel := context.WithCancel(t.Context())
	sim.Inject(proxmoxtest.Fault{Path: taskStatus, Before: func(proxmoxtest.Request) { cancel() }})
	err := pve.CreateVM(ctx, vm100, nodeSpec(), proxmox.CreateOptions{})
	is(t, err, context.Canceled, proxmox.ErrUncertain)

	running := must(pve.Tasks(t.Context(), "pve1", proxmox.TaskFilter{VMID: 100, Running: true}))
	says(t, err, "create VM 100 on pve1", string(running[0].ID))
	equal(t, running[0].Failed(), false)
}

func TestAFailedTaskShowsItsLogAndIsListed(t *testing.T) {
	_, pve := start(t, proxmoxtest.Config{})
	mirror := httptest.NewServer(http.NotFoundHandler())
	defer mirror.Close()
	_, err := pve.DownloadISO(t.Context(), "pve1", "local", proxmox.DownloadOptions{URL: mirror.URL, Filename: "a.iso"})
	says(t, err, "download a.iso to storage local on pve1", "download failed", "ERROR 404")
	isNot(t, err, proxmox.ErrUncertain)

	failure, _ := errors.AsType[*proxmox.TaskError](err)
	failed := must(pve.Tasks(t.Context(), "pve1", proxmox.TaskFilter{Failed: true}))
	equal(t, []any{len(failed), failed[0].ID, failed[0].Status}, []any{1, failure.Task, failure.Status})
}

func TestADiskThatOutlivesItsVMIsNoCleanSuccess(t *testing.T) {
	var heard []string
	sim, pve := start(t, proxmoxtest.Config{}, proxmox.WithWarnings(func(task proxmox.Task, warning string) {
		heard = append(heard, task.Type+" "+task.Subject+": "+warning)
	}))
	addVM(t, sim, vm100, false, map[string]string{"virtio0": "local-lvm:1"})
	ok(t, sim.RemoveVolume("pve1", "local-lvm:vm-100-disk-0"))
	is(t, pve.DeleteVM(t.Context(), vm100), proxmox.ErrDiskLeft)
	equal(t, heard, []string{"qmdestroy 100: Could not remove disk 'local-lvm:vm-100-disk-0', check manually: volume 'vm-100-disk-0' does not exist"})
	equal(t, must(pve.Tasks(t.Context(), "pve1", proxmox.TaskFilter{}))[0].Status, "WARNINGS: 1")
	equal(t, must(pve.Tasks(t.Context(), "pve1", proxmox.TaskFilter{Failed: true})), nil)
}

func TestSilentAgentsLeaveAWorkerFree(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{Timing: proxmoxtest.Timing{SilentAgent: time.Hour}})
	ctx, cancel := context.WithCancel(t.Context())
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	arrived := make(chan struct{}, 9)
	sim.Inject(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/agent/*", Times: proxmoxtest.Forever, Before: func(proxmoxtest.Request) { arrived <- struct{}{} }})
	for vmid := 100; vmid < 109; vmid++ {
		ref := proxmox.VMRef{Host: "pve1", VMID: vmid}
		addVM(t, sim, ref, true, map[string]string{"agent": "1"})
		asking.Go(func() { _, _ = pve.AgentInterfaces(ctx, ref) })
	}
	<-arrived
	<-arrived
	// With all three workers taken, this would not end.
	for range 20 {
		equal(t, must(pve.VMState(t.Context(), vm100)), proxmox.Running)
	}
	equal(t, count(sim, "GET", "network-get-interfaces"), 2)
}

func TestAHostWithoutAnAddressIsUnreachable(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{Hosts: []proxmoxtest.Host{{Name: "pve1"}, {Name: "pve2"}, {Name: "old"}, {Name: "down", NotInDNS: true}}})
	sim.SetOnline("down", false)
	addVM(t, sim, proxmox.VMRef{Host: "old", VMID: 100}, false, nil)
	addVM(t, sim, proxmox.VMRef{Host: "down", VMID: 101}, false, nil)
	sim.RemoveHost("old")
	for _, guest := range must(pve.Guests(t.Context())) {
		err := second(pve.VM(t.Context(), guest.Ref()))
		is(t, err, proxmox.ErrUnreachable)
		says(t, err, "hostname lookup '"+guest.Host+"' failed", "removed or renamed")
	}
	equal(t, count(sim, "GET", "/pending"), 2)
}

func TestTasksAreBoundedForEachHostAndStorage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		hosts   int
		storage string
		want    int
	}{
		"one host":                      {1, "", 3},
		"a local storage on one host":   {1, "local-lvm", 2},
		"a local storage on each host":  {2, "local-lvm", 4},
		"a shared storage is one place": {2, "ceph", 2},
	} {
		t.Run(name, func(t *testing.T) {
			sim, pve := start(t, proxmoxtest.Config{Storages: []proxmoxtest.Storage{{Name: "local-lvm"}, {Name: "ceph", Type: "rbd"}}},
				proxmox.WithConcurrency(3, 2))
			// No task is seen to end until as many have begun as the bounds allow.
			var mu sync.Mutex
			running, peak := 0, 0
			full := make(chan struct{})
			open := sync.OnceFunc(func() { time.AfterFunc(20*time.Millisecond, func() { close(full) }) })
			add := func(n int) {
				mu.Lock()
				defer mu.Unlock()
				running += n
				if peak = max(peak, running); peak == c.want {
					open()
				}
			}
			sim.Inject(proxmoxtest.Fault{Method: "POST", Times: proxmoxtest.Forever, Before: func(proxmoxtest.Request) { add(1) }})
			sim.Inject(proxmoxtest.Fault{Path: taskStatus, Times: proxmoxtest.Forever, Before: func(proxmoxtest.Request) {
				<-full
				sim.Settle()
				add(-1)
			}})
			var group errgroup.Group
			for i := range 10 {
				var spec proxmox.VMSpec
				if c.storage != "" {
					spec.Disks = []proxmox.Disk{{Slot: "virtio0", Storage: c.storage, Size: gib}}
				}
				ref := proxmox.VMRef{Host: fmt.Sprint("pve", 1+i%c.hosts), VMID: 100 + i}
				group.Go(func() error { return pve.CreateVM(t.Context(), ref, spec, proxmox.CreateOptions{}) })
			}
			ok(t, group.Wait())
			equal(t, peak, c.want)
		})
	}
}

func TestADownloadKeepsAFileThatIsThereUnlessItsChecksumDiffers(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{})
	ok(t, sim.AddISO("pve1", "local:iso/a.iso", []byte("old")))
	opts := proxmox.DownloadOptions{URL: sim.URL(), Filename: "a.iso"}
	equal(t, must(pve.DownloadISO(t.Context(), "pve1", "local", opts)), "local:iso/a.iso")
	opts.SHA256 = strings.Repeat("0", 64)
	says(t, second(pve.DownloadISO(t.Context(), "pve1", "local", opts)), "checksum mismatch")
}

func TestANameThatProxmoxWouldChangeIsRefused(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{})
	for _, name := range []string{"a b.iso", "../a.iso", "a.raw", ""} {
		says(t, second(pve.UploadISO(t.Context(), "pve1", "local", name, nil)), "must end in .iso")
	}
	equal(t, sim.Requests(), nil)
}
