package proxmoxtest_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	pve "github.com/luthermonson/go-proxmox"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/testenv"
)

const gib = 1 << 30

var vm100 = proxmox.VMRef{Host: "pve1", VMID: 100}

func start(t *testing.T, config proxmoxtest.Config) *proxmoxtest.Simulator {
	t.Helper()
	t.Parallel()
	return proxmoxtest.Start(t, config)
}

func httpClient(sim *proxmoxtest.Simulator) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(sim.CA())
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
}

// send makes a request such as "POST /path a=1", and returns the status line and the body.
func send(sim *proxmoxtest.Simulator, token, line string) string {
	fields := append(strings.Fields(line), "")
	request := must(http.NewRequest(fields[0], sim.URL()+"/api2/json"+fields[1], strings.NewReader(fields[2]))) //nolint:noctx // It ends with the simulator.
	request.Header.Set("Authorization", "PVEAPIToken="+token)
	response := must(httpClient(sim).Do(request)) //nolint:bodyclose // It is, below.
	defer response.Body.Close()
	return response.Status + " " + string(must(io.ReadAll(response.Body)))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func says(t *testing.T, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("got %v, want it to say %s", got, want)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func TestItAnswersOnTheWireAsProxmoxDoes(t *testing.T) {
	sim := start(t, proxmoxtest.Config{Version: 8})
	ok(t, sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 100, Running: true, Config: map[string]string{"memory": "1024", "cores": "1"}}))
	sim.SetOnline("pve3", false)
	for _, step := range [][2]string{
		{"GET /nodes/pve2/qemu/100/config", `500 Configuration file 'nodes/pve2/qemu-server/100.conf' does not exist {"data":null}`},
		{"GET /nodes/pve3/status", "595 No route to host"},
		{"GET /nothing", "501 Method 'GET /nothing' not implemented"},
		{"GET /version a=1", "501 Unexpected content"},
		{"GET /cluster/nextid", `{"data":"101"}`},
		{"GET /cluster/nextid?vmid=100", `400 Parameter verification failed. {"data":null,"errors":{"vmid":"VM 100 already exists"}}`},
		{"GET /nodes/pve1/qemu/100/config?current=true", "type check ('boolean') failed"},
		{"PUT /nodes/pve1/qemu/100/config tags=a;b", `"b":"property is not defined in schema`},
		{"PUT /nodes/pve1/qemu/100/config args=-S", "500 only root can set 'args' config"},
		{"PUT /nodes/pve1/qemu/100/config cores=2&tags=B%3Ba", "200 OK"},
		{"GET /nodes/pve1/qemu/100/config", `"cores":2,`},
		{"GET /nodes/pve1/qemu/100/config?current=1", `"cores":1,`},
		{"GET /nodes/pve1/qemu/100/config", `"memory":"1024"`},
		{"GET /nodes/pve1/qemu/100/config", `"tags":"a;b"`},
		{"GET /nodes/pve1/qemu/100/agent/network-get-interfaces", "500 No QEMU guest agent configured"},
		{"DELETE /nodes/pve1/qemu/100", "500 VM 100 is running - destroy failed"},
		{"POST /access/roles roleid=a&privs=VM.GuestAgent.Audit", "invalid privilege 'VM.GuestAgent.Audit'"},
		{"POST /access/roles roleid=pveMine", "400"},
		{"POST /access/users/root@pam/token/new", `"privsep":1`},
	} {
		says(t, send(sim, sim.RootToken(), step[0]), step[1])
	}
	equal(t, send(sim, "root@pam!test=wrong", "GET /version"), "401 Authentication failed! ")
	sim.SetOnline("pve2", false)
	says(t, send(sim, sim.RootToken(), "POST /access/users userid=a@pve"), "no quorum")
}

func TestASeparatedTokenHasOnlyWhatItAndItsUserBothHave(t *testing.T) {
	sim := start(t, proxmoxtest.Config{})
	ctx, root := t.Context(), sim.Client("")
	ok(t, root.CreateUser(ctx, proxmox.User{ID: "a@pve"}))
	token := must(root.CreateToken(ctx, proxmox.TokenInfo{ID: "a@pve!tt", PrivilegeSeparated: true}))
	ok(t, root.PutRole(ctx, proxmox.Role{Name: "Some", Privileges: []string{"VM.Audit", "VM.Allocate"}}))
	ok(t, root.Grant(ctx, proxmox.ACL{Path: "/", Role: "Some", Subject: token.ID()}))
	equal(t, must(root.Privileges(ctx, token.ID(), "/vms/1")), nil)
	ok(t, root.Grant(ctx, proxmox.ACL{Path: "/", Role: "PVEAuditor", Subject: "a@pve"}))
	equal(t, must(root.Privileges(ctx, token.ID(), "/vms/1")), []string{"VM.Audit"})

	sim.ExpireToken(token.ID(), time.Now().Add(-time.Minute))
	says(t, send(sim, token.ID()+"="+token.Secret(), "GET /version"), "401")
}

func TestCreatingAVMNeedsEachOfItsPrivileges(t *testing.T) {
	sim := start(t, proxmoxtest.Config{})
	ok(t, sim.AddISO("pve1", "local:iso/a.iso", nil))
	needed := strings.Fields(`VM.Allocate VM.Config.CPU VM.Config.Memory VM.Config.HWType VM.Config.Options
		VM.Config.Disk VM.Config.CDROM VM.Config.Network SDN.Use Datastore.AllocateSpace`)
	const create = "POST /nodes/pve1/qemu vmid=100&cores=1&memory=512&scsihw=lsi&name=a&virtio0=local-lvm:1" +
		"&ide2=local:iso/a.iso,media=cdrom&net0=virtio,bridge=vmbr0"
	for i := range needed {
		fewer := append(append([]string{}, needed[:i]...), needed[i+1:]...)
		says(t, send(sim, sim.AddToken("op@pve!tt", proxmoxtest.Grant{Path: "/", Privileges: fewer}), create), "403 Permission check failed")
	}
	says(t, send(sim, sim.AddToken("op@pve!tt", proxmoxtest.Grant{Path: "/", Privileges: needed}), create), "200 OK")
}

func TestListsHideWhatTheTokenMayNotSee(t *testing.T) {
	sim := start(t, proxmoxtest.Config{})
	for vmid := 100; vmid < 102; vmid++ {
		ok(t, sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: vmid, Config: map[string]string{"virtio0": "local-lvm:1"}}))
	}
	ctx, client := t.Context(), sim.Client(sim.AddToken("op@pve!tt",
		proxmoxtest.Grant{Path: "/vms/101", Privileges: []string{"VM.Audit", "VM.Config.Disk"}},
		proxmoxtest.Grant{Path: "/storage/local-lvm", Privileges: []string{"Datastore.Audit"}}))
	equal(t, []int{
		len(must(client.Guests(ctx))), len(must(client.HostGuests(ctx, "pve1"))), len(must(client.Storages(ctx))),
		len(must(client.Volumes(ctx, "pve1", "local-lvm", ""))), len(must(client.Bridges(ctx, "pve1"))),
	}, []int{1, 1, 1, 1, 0})
}

func TestANewVMHasNoNameUntilItsTaskAndTheStatisticsCatchUp(t *testing.T) {
	sim := start(t, proxmoxtest.Config{Timing: proxmoxtest.Timing{Lag: time.Hour, Tasks: map[string]time.Duration{"qmcreate": time.Hour}}})
	ctx, client := t.Context(), sim.Client("")
	says(t, send(sim, sim.RootToken(), "POST /nodes/pve1/qemu vmid=100&name=slow&tags=a"), "200 OK")
	equal(t, must(client.FindGuest(ctx, 100)), proxmox.Guest{VMID: 100, Host: "pve1", State: proxmox.Unknown, Lock: "create"})

	sim.SetTiming(proxmoxtest.Timing{Lag: time.Hour, LockWait: time.Millisecond})
	says(t, client.StartVM(ctx, vm100), "can't lock file")
	ok(t, client.CreateVM(ctx, proxmox.VMRef{Host: "pve1", VMID: 101}, proxmox.VMSpec{Name: "quick", Tags: []string{"a"}}, proxmox.CreateOptions{}))
	equal(t, must(client.FindGuest(ctx, 101)), proxmox.Guest{VMID: 101, Host: "pve1", State: proxmox.Unknown, Tags: []string{"a"}})
	equal(t, must(client.HostGuests(ctx, "pve1"))[1].Name, "quick")
	sim.Refresh()
	equal(t, must(client.FindGuest(ctx, 101)).Name, "quick")
}

func TestAFailedCreateLeavesNothing(t *testing.T) {
	sim := start(t, proxmoxtest.Config{})
	ctx, client := t.Context(), sim.Client("")
	spec := proxmox.VMSpec{Extra: proxmox.VMOptions{"scsi0": "local-lvm:1", "scsi1": "local-lvm:vm-1-missing"}}
	says(t, client.CreateVM(ctx, vm100, spec, proxmox.CreateOptions{}), "does not exist")
	sim.Inject(proxmoxtest.Fault{Method: "POST", FailTask: "out of luck"})
	says(t, client.CreateVM(ctx, vm100, proxmox.VMSpec{}, proxmox.CreateOptions{}), "out of luck")
	equal(t, []int{len(sim.Guests()), len(sim.Volumes("pve1", "local-lvm"))}, []int{0, 0})
}

func TestTheDangerousOptionsAreAsDangerousAsInProxmox(t *testing.T) {
	sim := start(t, proxmoxtest.Config{})
	ok(t, sim.AddVolume("pve1", "local-lvm:vm-9999-pvc-a", gib))
	ok(t, sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 9999, Config: map[string]string{"scsi0": "local-lvm:1", "net0": "virtio"}}))
	says(t, send(sim, sim.RootToken(), "PUT /nodes/pve1/qemu/9999/config ide0=none,media=cdrom"), "200")
	says(t, sim.Guests()[0].Config["boot"], "order=scsi0;net0;ide0")
	says(t, send(sim, sim.RootToken(), "PUT /nodes/pve1/qemu/9999/config delete=scsi0"), "200")
	says(t, send(sim, sim.RootToken(), "PUT /nodes/pve1/qemu/9999/config delete=unused0"), "200")
	equal(t, sim.Volumes("pve1", "local-lvm"), []string{"local-lvm:vm-9999-pvc-a"})
	says(t, send(sim, sim.RootToken(), "DELETE /nodes/pve1/qemu/9999?destroy-unreferenced-disks=1"), "200")
	sim.Settle()
	equal(t, sim.Volumes("pve1", "local-lvm"), nil)
}

func TestACloneKeepsTheDescriptionAndTagsAndNothingThatIdentifies(t *testing.T) {
	sim := start(t, proxmoxtest.Config{})
	config := map[string]string{"description": "mine", "tags": "a", "virtio0": "local-lvm:2", "net0": "virtio,bridge=vmbr0"}
	ok(t, sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 100, Config: config}))
	ok(t, sim.Clone(100, 101))
	original, clone := sim.Guests()[0].Config, sim.Guests()[1].Config
	for key, same := range map[string]bool{"description": true, "tags": true, "virtio0": false, "net0": false, "smbios1": false} {
		equal(t, fmt.Sprint(key, clone[key] == original[key]), fmt.Sprint(key, same))
	}
	equal(t, clone["virtio0"], "local-lvm:vm-101-disk-0,size=2G")
}

// recorder is a guest and a backend that notes what happens to it.
type recorder struct {
	mu     sync.Mutex
	events []string
	sizes  map[string]int64
	killed chan struct{}
}

func (r *recorder) note(event string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, event)
	return nil
}

func (r *recorder) Allocate(_, name string, size int64) error {
	r.sizes[name] = size
	return r.note("allocate " + name)
}
func (r *recorder) Resize(_, name string, size int64) error {
	return r.note(fmt.Sprint("resize ", name, " ", size/gib))
}
func (r *recorder) Free(_, name string) error             { return r.note("free " + name) }
func (r *recorder) List(string) (map[string]int64, error) { return r.sizes, nil }
func (r *recorder) Attach(_, name string) error           { return r.note("attach " + name) }
func (r *recorder) Detach(_, name string) error           { return r.note("detach " + name) }
func (r *recorder) Space(string) (proxmoxtest.Space, error) {
	return proxmoxtest.Space{}, errors.New("down")
}
func (r *recorder) Shutdown()                                   {}
func (r *recorder) Kill()                                       { close(r.killed) }
func (r *recorder) Interfaces() ([]proxmoxtest.Interface, bool) { return nil, false }

func TestAGuestBootsWithItsImagesAndCanPowerItselfOff(t *testing.T) {
	guest, booted := &recorder{killed: make(chan struct{})}, make(chan proxmoxtest.Machine, 1)
	sim := start(t, proxmoxtest.Config{Boot: func(m proxmoxtest.Machine) (proxmoxtest.Process, error) { booted <- m; return guest, nil }})
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "system") }))
	defer mirror.Close()
	ctx, client := t.Context(), sim.Client("")
	image := must(client.DownloadISO(ctx, "pve1", "local", proxmox.DownloadOptions{URL: mirror.URL, Filename: "os.iso"}))
	seed := must(client.UploadISO(ctx, "pve1", "local", "seed.iso", []byte("seed")))
	disks := []proxmox.Disk{{Slot: "ide0", Volume: seed, CDROM: true}, {Slot: "ide2", Volume: image, CDROM: true}, {Slot: "virtio0", Storage: "local", Size: gib}}
	ok(t, client.CreateVM(ctx, vm100, proxmox.VMSpec{Agent: true, Disks: disks}, proxmox.CreateOptions{}))
	ok(t, client.StartVM(ctx, vm100))

	machine := <-booted
	equal(t, machine.ISOs, []proxmoxtest.ISO{
		{Slot: "ide0", Volume: "local:iso/seed.iso", Data: []byte("seed")},
		{Slot: "ide2", Volume: "local:iso/os.iso", Data: []byte("system"), URL: mirror.URL},
	})
	equal(t, machine.Disks, []proxmoxtest.MachineDisk{{Slot: "virtio0", Volume: "local:100/vm-100-disk-0.raw", Size: gib}})
	says(t, send(sim, sim.RootToken(), "GET /nodes/pve1/qemu/100/agent/network-get-interfaces"), "QEMU guest agent is not running")
	machine.PowerOff()
	<-guest.killed

	ok(t, sim.SetPower(100, false))
	ok(t, client.DeleteVolume(ctx, "pve1", seed))
	says(t, client.StartVM(ctx, vm100), "volume 'local:iso/seed.iso' does not exist")
}

// The driver is built on go-proxmox's own types, and so is this test.
func TestTheCSIDriversCallsReachTheBackendUnderItsPrivileges(t *testing.T) {
	backend := &recorder{sizes: map[string]int64{"snap_vm-9999-pvc-a_x": 1}}
	sim := start(t, proxmoxtest.Config{Storages: []proxmoxtest.Storage{{Name: "lvm", Backend: backend}}})
	ok(t, sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 100, Running: true, Config: map[string]string{"name": "w1", "cores": "2", "onboot": "1"}}))
	rights := strings.Fields("VM.Audit VM.Config.Disk Datastore.Allocate Datastore.AllocateSpace Datastore.Audit")
	id, secret, _ := strings.Cut(sim.AddToken("csi@pve!csi", proxmoxtest.Grant{Path: "/", Privileges: rights}), "=")
	ctx, driver := t.Context(), pve.NewClient(sim.URL()+"/api2/json", pve.WithHTTPClient(httpClient(sim)), pve.WithAPIToken(id, secret))
	wait := func(task *pve.Task, err error) {
		t.Helper()
		if ok(t, err); task != nil {
			ok(t, task.Wait(ctx, time.Millisecond, time.Minute))
		}
	}

	cluster := must(driver.Cluster(ctx))
	equal(t, []any{must(cluster.Resources(ctx, "vm"))[0].Name, len(must(cluster.Resources(ctx, "storage")))}, []any{"w1", 3})
	equal(t, must(driver.ClusterStorage(ctx, "lvm")).Type, "lvmthin")
	var volume string
	ok(t, driver.Post(ctx, "/nodes/pve1/storage/lvm/content", map[string]any{"vmid": 9999, "filename": "vm-9999-pvc-a", "size": "1024M"}, &volume))
	equal(t, sim.Volumes("pve1", "lvm"), []string{volume})

	vm := must(driver.NodeRef("pve1").VirtualMachine(ctx, 100))
	wait(vm.Config(ctx, pve.VirtualMachineOption{Name: "scsi1", Value: volume + ",wwn=0x5056432d49443031,backup=0"}))
	equal(t, sim.Guests()[0].Config["scsi1"], volume+",backup=0,size=1G,wwn=0x5056432d49443031")
	wait(vm.ResizeDisk(ctx, "scsi1", "+1G"))
	wait(vm.UnlinkDisk(ctx, "scsi1", false))
	ok(t, driver.Delete(ctx, "/nodes/pve1/storage/lvm/content/"+volume, nil))
	sim.Settle()
	const name = " vm-9999-pvc-a"
	equal(t, backend.events, []string{"allocate" + name, "attach" + name, "resize" + name + " 2", "detach" + name, "free" + name})
	equal(t, must(sim.Client("").HostStorages(ctx, "pve1"))[0].Active, false)
}

func TestAFaultStrikesOnlyTheRequestsThatItChooses(t *testing.T) {
	sim := start(t, proxmoxtest.Config{})
	sim.Inject(proxmoxtest.Fault{Path: "/nodes/*/status", Skip: 1, Times: 2, Status: 500})
	remove := sim.Inject(proxmoxtest.Fault{When: func(r proxmoxtest.Request) bool { return r.Params.Has("type") }, Times: proxmoxtest.Forever, Status: 596})
	const status, storage = "GET /nodes/pve1/status", "GET /storage?type=dir"
	for _, line := range []string{status, "GET /version", status, status, status, storage, storage} {
		send(sim, sim.RootToken(), line)
	}
	remove()
	send(sim, sim.RootToken(), storage)
	var statuses []int
	for _, r := range sim.Requests() {
		statuses = append(statuses, r.Status)
	}
	equal(t, statuses, []int{200, 200, 500, 500, 200, 596, 596, 200})
}

func TestTheCheckerFindsEachKindOfBadRequest(t *testing.T) {
	t.Parallel()
	var requests []proxmoxtest.Request
	wants := map[string]string{
		"GET /nodes/pve1/qemu/100/nothing ":                  "no such endpoint",
		"POST /access/ticket username=a&password=b":          "not allowed with a token",
		"GET /version colour=red":                            "colour is unknown",
		"POST /nodes/pve1/qemu ":                             "vmid is missing",
		"GET /nodes/pve1/qemu/99/config ":                    "vmid is out of range",
		"GET /nodes/pve1/qemu/100/config current=true":       "current is no boolean",
		"GET /cluster/resources type=vms":                    "type is none of",
		"PUT /nodes/pve1/qemu/100/config name=a_b":           "name is no dns-name",
		"PUT /nodes/pve1/qemu/100/config virtio0=a:1,ssd=1":  "ssd is unknown",
		"PUT /nodes/pve1/qemu/100/config net0=virtio=zz":     "macaddr is no mac-addr",
		"PUT /nodes/pve1/qemu/100/resize disk=scsi1&size=1X": "size does not match",
		"POST /nodes/pve1/storage/a/upload checksum=00":      "checksum needs checksum-algorithm",
	}
	for line := range wants {
		fields := strings.Split(line, " ")
		requests = append(requests, proxmoxtest.Request{Method: fields[0], Path: fields[1], Params: must(url.ParseQuery(fields[2]))})
	}
	err := proxmoxtest.CheckRequests(testenv.Data(t, "pve-api-9.json"), requests)
	for _, want := range wants {
		says(t, err, want)
	}
}
