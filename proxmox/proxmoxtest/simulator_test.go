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

func httpClient(ca []byte) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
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

func TestHostsThatAreOfflineCostTheirAnswersAndThenTheQuorum(t *testing.T) {
	sim := start(t, proxmoxtest.Config{Version: 8})
	ok(t, sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 100}))
	sim.SetOnline("pve3", false)
	says(t, send(sim, sim.RootToken(), "GET /nodes/pve2/qemu/100/config"), `500 Configuration file 'nodes/pve2/qemu-server/100.conf' does not exist {"data":null}`)
	says(t, send(sim, sim.RootToken(), "GET /nodes/pve3/status"), "595 No route to host")
	sim.SetOnline("pve2", false)
	says(t, send(sim, sim.RootToken(), "POST /access/users userid=a@pve"), "no quorum")
}

func TestAVMMigratesWithItsOwnLocalDisksAndNoOthers(t *testing.T) {
	sim := start(t, proxmoxtest.Config{})
	ok(t, errors.Join(sim.AddISO("pve1", "local:iso/a.iso", nil), sim.AddVolume("pve1", "local-lvm:vm-9999-pvc-a", gib)))
	ok(t, sim.AddGuest(proxmoxtest.Guest{Host: "pve1", VMID: 100, Running: true, Config: map[string]string{"virtio0": "local-lvm:1"}}))
	migrate := func(query string) error { return sim.Call("POST", "/nodes/pve1/qemu/100/migrate", "target=pve2"+query) }
	says(t, migrate(""), "without --online")
	says(t, migrate("&online=1"), "without with-local-disks")
	for slot, blocker := range map[string][2]string{"ide0": {"local:iso/a.iso,media=cdrom", "local cdrom image"}, "scsi1": {"local-lvm:vm-9999-pvc-a", "owned by other VM"}} {
		ok(t, sim.Configure(100, map[string]string{slot: blocker[0]}))
		says(t, migrate("&online=1&with-local-disks=1"), blocker[1])
		ok(t, sim.Configure(100, map[string]string{slot: ""}))
	}
	ok(t, migrate("&online=1&with-local-disks=1"))
	moved := sim.Guests()[0]
	equal(t, []any{moved.Host, moved.Running, sim.Volumes("pve2", "local-lvm"), sim.Volumes("pve1", "local-lvm")},
		[]any{"pve2", true, []string{"local-lvm:vm-100-disk-0"}, []string{"local-lvm:vm-9999-pvc-a"}})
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
	ctx, driver := t.Context(), pve.NewClient(sim.URL()+"/api2/json", pve.WithHTTPClient(httpClient(sim.CA())), pve.WithAPIToken(id, secret))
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

func send(sim *proxmoxtest.Simulator, token, line string) string {
	return sendTo(httpClient(sim.CA()), sim.URL()+"/api2/json", token, line)
}

// sendTo makes a request such as "POST /path a=1", and returns the status line and the body.
func sendTo(client *http.Client, base, token, line string) string {
	fields := append(strings.Fields(line), "")
	pairs := strings.Split(fields[2], "&")
	for i, pair := range pairs {
		if key, value, ok := strings.Cut(pair, "="); ok {
			pairs[i] = key + "=" + strings.ReplaceAll(value, "=", "%3D")
		}
	}
	request := must(http.NewRequest(fields[0], base+fields[1], strings.NewReader(strings.Join(pairs, "&")))) //nolint:noctx // It ends with the test.
	request.Header.Set("Authorization", "PVEAPIToken="+token)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response := must(client.Do(request)) //nolint:bodyclose // It is, below.
	defer response.Body.Close()
	return response.Status + " " + string(must(io.ReadAll(response.Body)))
}
