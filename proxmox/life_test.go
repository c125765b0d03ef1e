package proxmox_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/testenv"
)

type agentGuest struct{ machine proxmoxtest.Machine }

func (a agentGuest) Shutdown() { a.machine.PowerOff() }
func (agentGuest) Kill()       {}
func (agentGuest) Interfaces() ([]proxmoxtest.Interface, bool) {
	addresses := []netip.Prefix{netip.MustParsePrefix("192.0.2.50/24"), netip.MustParsePrefix("2001:db8::50/64")}
	return []proxmoxtest.Interface{{Name: "eth0", MAC: "bc:24:11:aa:bb:cc", Addresses: addresses}}, true
}

func TestEveryCallWorksAndFitsTheSchemaOfBothVersions(t *testing.T) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint("Proxmox ", version), func(t *testing.T) {
			sim, pve := start(t, proxmoxtest.Config{
				Version: version, Pools: []string{"k8s"},
				Boot: func(m proxmoxtest.Machine) (proxmoxtest.Process, error) { return agentGuest{m}, nil },
			})
			equal(t, must(pve.Version(t.Context())).Major, version)
			readInventory(t, pve)
			liveAVM(t, sim, pve, storeImages(t, pve))
			manageAccess(t, pve)
			t.Run("schema", func(t *testing.T) {
				ok(t, proxmoxtest.CheckRequests(testenv.Data(t, fmt.Sprintf("pve-api-%d.json", version)), sim.Requests()))
			})
		})
	}
}

func readInventory(t *testing.T, pve *proxmox.Client) {
	ctx := t.Context()
	cluster := must(pve.Cluster(ctx))
	equal(t, []any{cluster.Name, cluster.Quorate, cluster.Members[1]}, []any{"lab", true, proxmox.Member{Name: "pve2", Address: "192.0.2.2", Online: true}})
	equal(t, must(pve.Hosts(ctx))[2], proxmox.Host{Name: "pve3", Online: true, CPUs: 16, Memory: 64 * gib, MemoryUsed: gib})
	equal(t, must(pve.Bridges(ctx, "pve2")), []proxmox.Bridge{{Name: "vmbr0", Active: true, VLANAware: true, CIDR: "192.0.2.2/24", Gateway: "192.0.2.1"}})
	equal(t, must(pve.Storages(ctx))[1], proxmox.Storage{Name: "local-lvm", Type: "lvmthin", Content: []string{"images", "rootdir"}, VolumeGroup: "pve", ThinPool: "data"})
	equal(t, must(pve.HostStorages(ctx, "pve1"))[1].Free, 1024*gib)
	equal(t, must(pve.ThinPools(ctx, "pve1")), []proxmox.ThinPool{{VolumeGroup: "pve", Name: "data", Total: 1024 * gib, MetadataTotal: gib, MetadataUsed: 16 << 20}})
}

func storeImages(t *testing.T, pve *proxmox.Client) proxmox.VolumeID {
	ctx := t.Context()
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "abc") }))
	defer mirror.Close()
	image := must(pve.DownloadISO(ctx, "pve1", "local", proxmox.DownloadOptions{
		URL: mirror.URL, Filename: "talos.iso", Insecure: true,
		SHA256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
	}))
	ok(t, pve.DeleteVolume(ctx, "pve1", must(pve.UploadISO(ctx, "pve1", "local", "seed.iso", []byte("seed")))))
	equal(t, must(pve.Volumes(ctx, "pve1", "local", proxmox.ContentISO)), []proxmox.Volume{{ID: "local:iso/talos.iso", Content: "iso", Format: "iso", Size: 3}})
	return image
}

func liveAVM(t *testing.T, sim *proxmoxtest.Simulator, pve *proxmox.Client, image proxmox.VolumeID) {
	ctx, spec := t.Context(), nodeSpec()
	spec.Disks = append(spec.Disks, proxmox.Disk{Slot: "ide2", Volume: image, CDROM: true})
	equal(t, must(pve.NextVMID(ctx, 0)), 100)
	ok(t, pve.CreateVM(ctx, vm100, spec, proxmox.CreateOptions{Pool: "k8s"}))
	vm := must(pve.VM(ctx, vm100))
	equal(t, vm.Diff(spec.Options()), nil)
	equal(t, []any{vm.Name, vm.Memory, vm.UUID, vm.NICs[0].VLAN}, []any{spec.Name, spec.Memory, spec.UUID, 20})

	ok(t, pve.StartVM(ctx, vm100))
	equal(t, must(pve.VMState(ctx, vm100)), proxmox.Running)
	equal(t, fmt.Sprint(must(pve.AgentInterfaces(ctx, vm100))), "[{eth0 BC:24:11:AA:BB:CC [192.0.2.50/24 2001:db8::50/64]}]")
	want := proxmox.Guest{VMID: 100, Host: "pve1", Name: spec.Name, State: proxmox.Running, CPUs: 2, Memory: 4 * gib, Tags: []string{"kubepve", "lab"}}
	equal(t, must(pve.HostGuests(ctx, "pve1")), []proxmox.Guest{want})
	want.Pool = "k8s"
	equal(t, must(pve.FindGuest(ctx, 100)), want)

	ok(t, sim.AddVolume("pve1", "local-lvm:vm-9999-pvc-a", gib))
	ok(t, pve.UpdateVM(ctx, vm100, proxmox.UpdateOptions{Set: proxmox.VMOptions{"scsi1": "local-lvm:vm-9999-pvc-a", "serial0": ""}, Digest: vm.Digest}))
	ok(t, pve.DetachDisk(ctx, vm100, "scsi1", ""))
	ok(t, pve.ResizeDisk(ctx, vm100, "virtio0", 40*gib+512<<20))
	disk, _ := must(pve.VM(ctx, vm100)).Disk("virtio0")
	equal(t, disk.Size, 40*gib+512<<20)

	ok(t, pve.ShutdownVM(ctx, vm100, time.Minute))
	ok(t, pve.StopVM(ctx, vm100))
	ok(t, pve.DeleteVM(ctx, vm100))
	equal(t, sim.Volumes("pve1", "local-lvm"), []string{"local-lvm:vm-9999-pvc-a"})

	tasks := must(pve.Tasks(ctx, "pve1", proxmox.TaskFilter{VMID: 100, Type: "qmdestroy", Limit: 5, Since: time.Now().Add(-time.Hour)}))
	equal(t, len(tasks), 1)
	equal(t, must(pve.TaskLog(ctx, tasks[0].ID, 1)), []string{"TASK OK"})
	equal(t, must(pve.Tasks(ctx, "pve1", proxmox.TaskFilter{Failed: true})), nil)
	equal(t, must(pve.Tasks(ctx, "pve1", proxmox.TaskFilter{Running: true})), nil)
}

func manageAccess(t *testing.T, pve *proxmox.Client) {
	ctx := t.Context()
	role, user := proxmox.Role{Name: "CSI", Privileges: []string{"Datastore.Audit", "VM.Audit"}}, proxmox.User{ID: "csi@pve", Comment: "driver"}
	acl := proxmox.ACL{Path: "/", Role: role.Name, Subject: user.ID}
	info := proxmox.TokenInfo{ID: "csi@pve!one", Comment: "first", Expires: time.Now().Add(time.Hour).Truncate(time.Second)}
	ok(t, pve.PutRole(ctx, proxmox.Role{Name: role.Name, Privileges: []string{"Sys.Audit"}}))
	ok(t, pve.PutRole(ctx, role))
	ok(t, pve.CreateUser(ctx, user))
	ok(t, pve.Grant(ctx, acl))
	token := must(pve.CreateToken(ctx, info))

	equal(t, must(pve.Roles(ctx))[1], role)
	equal(t, must(pve.Users(ctx))[0], user)
	equal(t, must(pve.ACLs(ctx)), []proxmox.ACL{acl})
	equal(t, must(pve.Tokens(ctx, user.ID)), []proxmox.TokenInfo{info})
	// Zero values give an enabled user, an ACL that propagates and a token with its user's rights.
	equal(t, must(pve.As(token).Privileges(ctx, "", "/vms/100")), role.Privileges)
	equal(t, must(pve.Permissions(ctx, token.ID())).Missing("/vms/100", "VM.Audit", "Sys.Audit"), []string{"Sys.Audit"})

	ok(t, pve.Revoke(ctx, acl))
	equal(t, must(pve.Privileges(ctx, token.ID(), "/")), nil)
	ok(t, pve.DeleteToken(ctx, info.ID))
	is(t, second(pve.As(token).Version(ctx)), proxmox.ErrUnauthorized)
	ok(t, pve.DeleteUser(ctx, user.ID))
	ok(t, pve.DeleteRole(ctx, role.Name))
}
