package proxmox_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

func TestAVMIsGoneOnlyWhenItsVMIDIsFree(t *testing.T) {
	sim, root := start(t, proxmoxtest.Config{})
	ctx := t.Context()
	pve := sim.Client(sim.AddToken("op@pve!narrow", grant("/vms/100", "VM.Audit")))
	hidden, moved, container := proxmox.VMRef{Host: "pve1", VMID: 101}, vm100, proxmox.VMRef{Host: "pve1", VMID: 102}
	addVM(t, sim, hidden, false, nil)
	addVM(t, sim, proxmox.VMRef{Host: "pve2", VMID: 100}, false, nil)
	ok(t, sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 102, Container: true}))

	for _, err := range []error{second(pve.VM(ctx, hidden)), second(pve.FindGuest(ctx, 101)), second(pve.VM(ctx, moved)), root.DeleteVM(ctx, container)} {
		is(t, err, proxmox.ErrNotVisible)
		isNot(t, err, proxmox.ErrNotFound)
	}
	equal(t, must(pve.NextVMID(ctx, 100, 103)), 104)

	sim.SetOnline("pve2", false)
	err := second(pve.VM(ctx, proxmox.VMRef{Host: "pve2", VMID: 100}))
	is(t, err, proxmox.ErrUnreachable)
	isNot(t, err, proxmox.ErrNotFound)

	ok(t, sim.RemoveGuest(101))
	for _, err := range []error{second(pve.VM(ctx, hidden)), second(pve.FindGuest(ctx, 101)), root.DeleteVM(ctx, hidden), root.StartVM(ctx, hidden)} {
		is(t, err, proxmox.ErrNotFound)
	}

	sim.Inject(proxmoxtest.Fault{Path: "/cluster/nextid", Status: 500})
	isNot(t, second(root.VM(ctx, hidden)), proxmox.ErrNotFound)
}

func TestErrorsAreRecognisedFromTheStatusLineAlone(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{Version: 8})
	ctx := t.Context()
	addVM(t, sim, vm100, false, map[string]string{"agent": "1"})
	stale := must(pve.VM(ctx, vm100)).Digest
	ok(t, pve.CreateUser(ctx, proxmox.User{ID: "a@pve"}))
	ok(t, sim.Configure(100, map[string]string{"lock": "backup"}))

	is(t, pve.CreateVM(ctx, proxmox.VMRef{Host: "pve2", VMID: 100}, proxmox.VMSpec{}, proxmox.CreateOptions{}), proxmox.ErrExists)
	is(t, pve.CreateUser(ctx, proxmox.User{ID: "a@pve"}), proxmox.ErrExists)
	is(t, second(pve.CreateToken(ctx, proxmox.TokenInfo{ID: "root@pam!test"})), proxmox.ErrExists)
	is(t, pve.UpdateVM(ctx, vm100, proxmox.UpdateOptions{Set: proxmox.VMOptions{"cores": "2"}, Digest: stale}), proxmox.ErrConflict)
	is(t, pve.UpdateVM(ctx, vm100, proxmox.UpdateOptions{Set: proxmox.VMOptions{"cores": "2"}}), proxmox.ErrLocked)
	is(t, pve.StartVM(ctx, vm100), proxmox.ErrLocked)
	is(t, second(pve.AgentInterfaces(ctx, vm100)), proxmox.ErrAgentNotReady)
	for _, err := range []error{pve.DeleteRole(ctx, "none"), pve.DeleteUser(ctx, "b@pve"), pve.DeleteToken(ctx, "a@pve!none"), pve.DeleteToken(ctx, "b@pve!none")} {
		is(t, err, proxmox.ErrNotFound)
	}
	err := sim.Client(sim.AddToken("op@pve!none")).StartVM(ctx, vm100)
	is(t, err, proxmox.ErrForbidden)
	says(t, err, "start VM 100 on pve1", "/vms/100, VM.PowerMgmt", "grant that to op@pve!none")
	says(t, second(sim.Client("op@pve!none=wrong").Version(ctx)), "refuses the API token op@pve!none;")
	says(t, pve.UpdateVM(ctx, vm100, proxmox.UpdateOptions{Set: proxmox.VMOptions{"name": "a_b", "colour": "red"}}), "name: invalid format", "colour: property is not defined")
}

func TestAMissingStorageIsNeverTakenForAMissingVM(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{})
	addVM(t, sim, vm100, false, nil)
	err := pve.UpdateVM(t.Context(), vm100, proxmox.UpdateOptions{Set: proxmox.VMOptions{"virtio1": "gone:1"}})
	says(t, err, "storage 'gone' does not exist")
	isNot(t, err, proxmox.ErrNotFound)
}

func TestPendingChangesAreKeptApartUntilAStopAndStart(t *testing.T) {
	_, pve := start(t, proxmoxtest.Config{})
	ctx := t.Context()
	ok(t, pve.CreateVM(ctx, vm100, nodeSpec(), proxmox.CreateOptions{}))
	ok(t, pve.StartVM(ctx, vm100))
	want := proxmox.VMOptions{"cores": "4", "name": "renamed", "serial0": ""}
	ok(t, pve.UpdateVM(ctx, vm100, proxmox.UpdateOptions{Set: want}))

	vm := must(pve.VM(ctx, vm100))
	equal(t, []any{vm.Name, vm.Cores, vm.Next().Cores}, []any{"renamed", 2, 4})
	equal(t, vm.Pending, []proxmox.PendingChange{{Key: "cores", Value: "4"}, {Key: "serial0", Delete: true}})
	equal(t, vm.Diff(want), nil)

	ok(t, pve.ShutdownVM(ctx, vm100, time.Minute))
	ok(t, pve.StartVM(ctx, vm100))
	vm = must(pve.VM(ctx, vm100))
	equal(t, []any{vm.Cores, len(vm.Pending)}, []any{4, 0})
}

func TestApplyingADiffKeepsTheDiskTheMACAndTheUUID(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{})
	ctx, spec := t.Context(), nodeSpec()
	spec.UUID = ""
	ok(t, pve.CreateVM(ctx, vm100, spec, proxmox.CreateOptions{}))
	before := must(pve.VM(ctx, vm100))

	spec.Disks = []proxmox.Disk{{Slot: "virtio0", Storage: "local", Size: gib, Properties: proxmox.Properties{"cache": "none"}}}
	spec.NICs[0].VLAN = 0
	spec.Extra["smbios1"] = "serial=aGk=,base64=1"
	set := proxmox.VMOptions{}
	for _, change := range before.Diff(spec.Options()) {
		set[change.Key] = change.To
	}
	equal(t, len(set), 3)
	ok(t, pve.UpdateVM(ctx, vm100, proxmox.UpdateOptions{Set: set}))

	after := must(pve.VM(ctx, vm100))
	equal(t, after.Diff(spec.Options()), nil)
	equal(t, []any{after.Disks[0].Volume, after.NICs[0].MAC, after.UUID}, []any{before.Disks[0].Volume, before.NICs[0].MAC, before.UUID})
	equal(t, []any{after.Serial, after.NICs[0].VLAN, len(sim.Volumes("pve1", "local"))}, []any{"hi", 0, 0})
}

func TestNoCallErasesADiskThatItWasNotAskedTo(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{})
	ctx, owner := t.Context(), proxmox.VMRef{Host: "pve1", VMID: 9999}
	ok(t, sim.AddVolume("pve1", "local-lvm:vm-9999-pvc-a", gib))
	addVM(t, sim, owner, false, map[string]string{"virtio0": "local-lvm:1"})

	ok(t, pve.DetachDisk(ctx, owner, "virtio0", ""))
	says(t, pve.DetachDisk(ctx, owner, "unused0", ""), "would erase")
	says(t, pve.DetachDisk(ctx, owner, "net0", ""), "not a disk's slot")
	says(t, pve.UpdateVM(ctx, owner, proxmox.UpdateOptions{Delete: []string{"cores;unused0"}}), "would erase")
	says(t, pve.UpdateVM(ctx, owner, proxmox.UpdateOptions{Set: proxmox.VMOptions{"unused0": ""}}), "would erase")
	says(t, pve.UpdateVM(ctx, owner, proxmox.UpdateOptions{Set: proxmox.VMOptions{"delete": "unused0"}}), "not a VM option")
	says(t, pve.CreateVM(ctx, vm100, proxmox.VMSpec{Extra: proxmox.VMOptions{"vmid": "9999", "force": "1"}}, proxmox.CreateOptions{}), `"vmid"`, `"force"`)
	equal(t, len(sim.Volumes("pve1", "local-lvm")), 2)

	ok(t, pve.DeleteVM(ctx, owner))
	equal(t, sim.Volumes("pve1", "local-lvm"), []string{"local-lvm:vm-9999-pvc-a"})
}

func TestADiskThatTheGuestHoldsStaysInItsSlot(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{})
	const volume = "local-lvm:vm-9999-pvc-a"
	ok(t, sim.AddVolume("pve1", volume, gib))
	addVM(t, sim, vm100, true, map[string]string{"scsi1": volume})
	sim.HoldDisk(100, "scsi1", true)
	says(t, pve.DetachDisk(t.Context(), vm100, "scsi1", ""), "still busy in guest")
	equal(t, fmt.Sprint(must(pve.VM(t.Context(), vm100)).SlotOf(volume)), "scsi1true")
}

type hungGuest struct {
	agentGuest
	asked chan struct{}
}

func (h hungGuest) Shutdown() { close(h.asked) }

func TestAGuestThatHangsIsStopped(t *testing.T) {
	t.Parallel()
	for name, grace := range map[string]time.Duration{"after its grace": time.Millisecond, "at once by StopVM": time.Hour} {
		t.Run(name, func(t *testing.T) {
			guest := hungGuest{asked: make(chan struct{})}
			sim, pve := start(t, proxmoxtest.Config{Boot: func(proxmoxtest.Machine) (proxmoxtest.Process, error) { return guest, nil }})
			addVM(t, sim, vm100, true, nil)
			done := make(chan error, 1)
			go func() { done <- pve.ShutdownVM(t.Context(), vm100, grace) }()
			if <-guest.asked; grace == time.Hour {
				ok(t, pve.StopVM(t.Context(), vm100))
				says(t, <-done, "interrupt")
			} else {
				ok(t, <-done)
			}
			equal(t, must(pve.VMState(t.Context(), vm100)), proxmox.Stopped)
		})
	}
}

func TestHostsAreLiveAndOneThatIsDownIsNoError(t *testing.T) {
	sim, pve := start(t, proxmoxtest.Config{Timing: proxmoxtest.Timing{Lag: time.Hour}})
	addVM(t, sim, vm100, true, map[string]string{"memory": "2048"})
	sim.SetOnline("pve2", false)
	sim.Inject(proxmoxtest.Fault{Path: "/nodes/pve3/status", Status: 595, Times: proxmoxtest.Forever})
	hosts := must(pve.Hosts(t.Context()))
	equal(t, []any{hosts[0].MemoryUsed, hosts[1].Online, hosts[2].Online}, []any{int64(3 * gib), false, false})

	blind := must(sim.Client(sim.AddToken("op@pve!blind")).Hosts(t.Context()))
	equal(t, blind[0], proxmox.Host{Name: "pve1", Online: true})
}

func TestPermissionsAgreeWithProxmoxAtEveryPath(t *testing.T) {
	sim, _ := start(t, proxmoxtest.Config{Pools: []string{"k8s"}})
	ctx := t.Context()
	ok(t, sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 102, Pool: "k8s"}))
	pve := sim.Client(sim.AddToken("op@pve!some",
		grant("/", "VM.Audit", "Sys.Audit"), grant("/vms/100", "VM.Allocate"), grant("/pool/k8s", "VM.Allocate"), grant("/storage", "Datastore.Audit")))
	root := sim.Client("")
	ok(t, root.PutRole(ctx, proxmox.Role{Name: "Here", Privileges: []string{"Sys.Modify"}}))
	ok(t, root.Grant(ctx, proxmox.ACL{Path: "/nodes", Role: "Here", Subject: "op@pve!some", NoPropagate: true}))

	all := must(pve.Permissions(ctx, ""))
	privileges := []string{"Datastore.Audit", "Sys.Audit", "Sys.Modify", "VM.Allocate", "VM.Audit"}
	for _, path := range []string{"/", "/vms", "/vms/100", "/vms/101", "/vms/102", "/nodes", "/nodes/pve1", "/storage/local/", proxmox.BridgePath("vmbr0", 7)} {
		var held []string
		for _, privilege := range privileges {
			if all.Has(path, privilege) {
				held = append(held, privilege)
			}
		}
		equal(t, fmt.Sprint(path, held), fmt.Sprint(path, must(pve.Privileges(ctx, "", path))))
	}
	equal(t, []bool{all.Everywhere("/vms", "VM.Audit"), all.Everywhere("/storage", "Datastore.Audit"), all.Everywhere("/nodes", "Sys.Modify")}, []bool{false, true, false})
}

func TestAPoolMemberDoesNotHideThatEveryVMIsVisible(t *testing.T) {
	sim, _ := start(t, proxmoxtest.Config{Pools: []string{"k8s"}})
	ok(t, sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 100, Pool: "k8s"}))
	pve := sim.Client(sim.AddToken("op@pve!all", grant("/", "VM.Audit"), grant("/pool/k8s", "VM.Allocate")))
	equal(t, must(pve.Permissions(t.Context(), "")).Everywhere("/vms", "VM.Audit"), true)
}
