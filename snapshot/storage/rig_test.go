package storage_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
	"github.com/kubepve/kubepve/test/testenv"
	"github.com/kubepve/kubepve/test/tools"
)

const mib = 1 << 20

// proxmox does to volumes what Proxmox and a VM would, without this package.
type proxmox interface {
	Allocate(ctx context.Context, volume string, size int64) error
	Resize(ctx context.Context, volume string, size int64) error
	Free(ctx context.Context, volume string) error
	Disks(ctx context.Context) (map[string]int64, error)
	Hold(ctx context.Context, volume string) error
	Release(ctx context.Context, volume string) error
	Write(ctx context.Context, volume string, data []byte) error
	Read(ctx context.Context, volume string, n int64) ([]byte, error)
}

// rig is one real storage.
type rig struct {
	proxmox
	config storage.Config
	runner host.Runner
	// nameFormat makes a volume's name from a number.
	nameFormat string
	// outlivesVolume says that snapshots stay when their volume is deleted.
	outlivesVolume bool
}

// The servers are shared by all tests, and end with the last.
var (
	cleanupMu sync.Mutex
	cleanups  []func() error
)

func atExit(f func() error) {
	cleanupMu.Lock()
	defer cleanupMu.Unlock()
	cleanups = append(cleanups, f)
}

func TestMain(m *testing.M) {
	m.Run()
	for _, f := range slices.Backward(cleanups) {
		if err := f(); err != nil {
			fmt.Fprintln(os.Stderr, "cleaning up:", err)
		}
	}
}

func sharedTempDir() (string, error) {
	dir, err := os.MkdirTemp("", "storage") // It outlives the test that first needs it.
	atExit(func() error { return os.RemoveAll(dir) })
	return dir, err
}

// server is a storage host named pve1, and the product's way to it.
type server struct {
	hosts  *storagehost.Hosts
	runner host.Runner
}

func startServer(kind storagehost.Kind, commands storagehost.Commands) (server, error) {
	dir, err := sharedTempDir()
	if err != nil {
		return server{}, err
	}
	hosts, err := storagehost.Start(context.Background(), storagehost.Options{Dir: dir, Kind: kind, Hosts: []string{"pve1"}, Commands: commands})
	if err != nil {
		return server{}, err
	}
	atExit(hosts.Close)
	pool, err := host.New(host.WithSSHConfig(hosts.SSHConfig()))
	if err != nil {
		return server{}, err
	}
	atExit(pool.Close)
	return server{hosts, pool.Host("pve1")}, nil
}

func sharedServer(kind storagehost.Kind) func() (server, error) {
	return sync.OnceValues(func() (server, error) { return startServer(kind, nil) })
}

var dirServer = sharedServer(storagehost.Dir)

// A guest has one processor, so tests take turns on two of them.
var idleGuests = func() chan func() (server, error) {
	guests := make(chan func() (server, error), 2)
	for range cap(guests) {
		guests <- sharedServer(storagehost.LVMThin)
	}
	return guests
}()

func borrowGuest(tb testing.TB) server {
	guest := <-idleGuests
	tb.Cleanup(func() { idleGuests <- guest })
	s := need(tb, guest)
	// Each logical volume that a test leaves would slow every later command.
	tb.Cleanup(func() { _, _ = s.hosts.Run(context.Background(), "pve1", "lvremove -An -f -S pool_lv=data pve", nil) })
	return s
}

func need[T any](tb testing.TB, start func() (T, error)) T {
	tb.Helper()
	if testing.Short() {
		tb.Skip("it needs a real server")
	}
	started, err := start()
	if errors.Is(err, tools.ErrMissing) {
		testenv.Missing(tb, err)
	}
	must(tb, err)
	return started
}

func (s server) Allocate(ctx context.Context, volume string, size int64) error {
	return s.hosts.Allocate(ctx, "pve1", volume, size)
}

func (s server) Resize(ctx context.Context, volume string, size int64) error {
	return s.hosts.Resize(ctx, "pve1", volume, size)
}

func (s server) Free(ctx context.Context, volume string) error {
	return s.hosts.Free(ctx, "pve1", volume)
}

func (s server) Hold(ctx context.Context, volume string) error {
	return s.hosts.Hold(ctx, "pve1", volume)
}

func (s server) Release(ctx context.Context, volume string) error {
	return s.hosts.Release(ctx, "pve1", volume)
}

func (s server) Write(ctx context.Context, volume string, data []byte) error {
	return s.hosts.Write(ctx, "pve1", volume, bytes.NewReader(data))
}

func (s server) Read(ctx context.Context, volume string, n int64) ([]byte, error) {
	return s.hosts.Read(ctx, "pve1", volume, n)
}

func (s server) Disks(ctx context.Context) (map[string]int64, error) {
	volumes, err := s.hosts.List(ctx, "pve1")
	disks := map[string]int64{}
	for _, v := range volumes {
		disks[v.Name] = v.Size
	}
	return disks, err
}

func lvmRigOn(s server) rig {
	config := storage.Config{Name: "local-lvm", Type: "lvmthin", VolumeGroup: "pve", ThinPool: "data"}
	return rig{s, config, s.runner, "vm-9999-pvc-%d", true}
}

func lvmRig(tb testing.TB) rig { return lvmRigOn(borrowGuest(tb)) }

func rawRig(tb testing.TB) rig { return rawRigOn(need(tb, dirServer)) }

func rawRigOn(s server) rig {
	config := storage.Config{Name: "local", Type: "dir", Path: s.hosts.Settings()["path"]}
	return rig{s, config, s.runner, "9999/vm-9999-pvc-%d.raw", true}
}

const qcow2Names = "9999/vm-9999-pvc-%d.qcow2"

func qcow2Rig(tb testing.TB) rig {
	testenv.Tool(tb, "qemu-img")
	r := rawRig(tb)
	r.nameFormat = qcow2Names
	return r
}

var volumeCount atomic.Int64

// newName counts from 1000, so that no name is the start of another.
func (r rig) newName() string { return fmt.Sprintf(r.nameFormat, 1000+volumeCount.Add(1)) }

// disk is one volume under test. Its methods end the test when they fail.
type disk struct {
	rig
	*storage.Storage
	tb   testing.TB
	ctx  context.Context
	name string
}

func (r rig) open(tb testing.TB, runner host.Runner) *storage.Storage {
	tb.Helper()
	s, err := storage.Open(runner, r.config)
	must(tb, err)
	return s
}

// disk returns a volume that need not exist.
func (r rig) disk(tb testing.TB, name string) disk {
	return disk{rig: r, Storage: r.open(tb, r.runner), tb: tb, ctx: tb.Context(), name: name}
}

func (r rig) newDisk(tb testing.TB, contents string) disk {
	tb.Helper()
	d := r.disk(tb, r.newName())
	must(tb, r.Allocate(d.ctx, d.name, 4*mib))
	d.write(contents)
	return d
}

// block spreads a word over several of any storage's blocks.
func block(word string) []byte {
	const size = 192 << 10
	return bytes.Repeat([]byte(word+"\n"), size)[:size]
}

func (d disk) write(word string) {
	d.tb.Helper()
	must(d.tb, d.Write(d.ctx, d.name, block(word)))
}

func (d disk) wantContents(word string) {
	d.tb.Helper()
	want := block(word)
	got, err := d.Read(d.ctx, d.name, int64(len(want)))
	must(d.tb, err)
	if !bytes.Equal(got, want) {
		d.tb.Fatalf("%s holds %d bytes that start %.24q, want %q throughout", d.name, len(got), got, word)
	}
}

func (d disk) snapshot(name string) storage.Snapshot {
	d.tb.Helper()
	made, err := d.Create(d.ctx, storage.Request{Volume: d.name, Name: name, Origin: origin})
	must(d.tb, err)
	return made[0]
}

// inspect leaves out the snapshots of other tests.
func (d disk) inspect() storage.Report {
	d.tb.Helper()
	report, err := d.Inspect(d.ctx, d.name)
	must(d.tb, err)
	report.Snapshots = slices.DeleteFunc(report.Snapshots, func(s storage.Snapshot) bool { return s.Volume != d.name })
	return report
}

func (d disk) wantSnapshots(want ...string) storage.Report {
	d.tb.Helper()
	report := d.inspect()
	var got []string
	for _, s := range report.Snapshots {
		got = append(got, s.Name)
	}
	if !slices.Equal(got, want) {
		d.tb.Fatalf("the snapshots of %s are %v, want %v", d.name, got, want)
	}
	return report
}

func (d disk) plan(id, snapshot string) storage.Restore {
	d.tb.Helper()
	return storage.Restore{
		ID: id, Epoch: 1, Volume: d.name, Identity: d.inspect().Volumes[d.name].Identity, Snapshot: snapshot, Origin: origin,
	}
}

func (d disk) prepare(r storage.Restore) (swapped bool) {
	d.tb.Helper()
	swapped, err := d.Prepare(d.ctx, r)
	must(d.tb, err)
	return swapped
}

func (d disk) swap(r storage.Restore) storage.Swapped {
	d.tb.Helper()
	result, err := d.Swap(d.ctx, r)
	must(d.tb, err)
	return result
}

// shell runs a script on the host, and returns its output.
func (d disk) shell(format string, args ...any) string {
	d.tb.Helper()
	out, err := d.runner.Run(d.ctx, "set -e\n"+fmt.Sprintf(format, args...))
	must(d.tb, err)
	return strings.TrimSpace(string(out))
}

// origin has the longest names that Kubernetes allows, and text that would do
// harm as shell syntax.
var origin = storage.Origin{
	Cluster: "6f1c0a52-7d0e-4c1b-9a55-0d2b8f3e9c41", Namespace: strings.Repeat("n", 63), Claim: strings.Repeat("c", 253),
	Set: "nightly", Consistency: "crash", Extra: map[string]string{"note": "it's $(exit 1) `exit 1` \"é\" |,#~!\n*"},
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(tb testing.TB, err, want error) {
	tb.Helper()
	if !errors.Is(err, want) {
		tb.Fatalf("got error %v, want %q", err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }
