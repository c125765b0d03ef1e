package snapshot_test

import (
	"context"
	"errors"
	"flag"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
)

// rig is a cluster with the fence, shared by the tests of one storage type.
type rig struct {
	sandbox.Shared
	once  sync.Once
	hosts *host.Connections
	err   error
}

var (
	onDir    = &rig{Shared: sandbox.Shared{Options: sandbox.Options{Hosts: 2}, Existing: sandbox.ExistingOptions{Nodes: 4}}}
	onLVM    = &rig{Shared: sandbox.Shared{Options: sandbox.Options{Hosts: 1, Storage: storagehost.LVMThin}, Existing: sandbox.ExistingOptions{Nodes: 1}}}
	onTwoLVM = &rig{Shared: sandbox.Shared{Options: sandbox.Options{Hosts: 2, Storage: storagehost.LVMThin}, Existing: sandbox.ExistingOptions{Nodes: 2}}}
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "8")
	m.Run()
	_ = os.RemoveAll(scratch)
	for _, r := range []*rig{onDir, onLVM, onTwoLVM, lostHost} {
		if r.hosts != nil {
			_ = r.hosts.Close()
		}
		r.Close()
	}
}

// lab is one namespace of a rig. Its methods fail the test on an error.
type lab struct {
	testing.TB
	cluster *sandbox.Cluster
	hosts   *host.Connections
	ns      string
	client  *snapshot.Client
	// reach is what runs that are to be killed take for the hosts.
	reach snapshot.Hosts
	// stride has everyStep take only each nth step.
	stride int
	// beforeStep is called before each step of a run that is to be killed.
	beforeStep func()
}

func (r *rig) lab(tb testing.TB) *lab {
	tb.Helper()
	if t, ok := tb.(*testing.T); ok {
		t.Parallel()
	}
	l := &lab{TB: tb, cluster: r.Get(tb)}
	r.once.Do(func() {
		r.hosts, r.err = host.New(host.WithSSHConfig(l.cluster.Sandbox.Storage.SSHConfig()))
		r.err = errors.Join(r.err, fence.Install(context.Background(), l.cluster.Config))
	})
	l.must(r.err)
	l.hosts, l.ns = r.hosts, l.cluster.Namespace(tb)
	l.client, l.reach = l.connect(l.cluster.Config, l.hosts), l.hosts
	return l
}

// beside returns another namespace of the same rig.
func (l lab) beside() *lab {
	l.ns = l.cluster.Namespace(l)
	return &l
}

func (l *lab) connect(config *rest.Config, hosts snapshot.Hosts, opts ...snapshot.Option) *snapshot.Client {
	l.Helper()
	opts = append([]snapshot.Option{snapshot.WithRegion(sandbox.Region)}, opts...)
	client, err := snapshot.New(config, l.cluster.Sandbox.Proxmox.Client(""), hosts, opts...)
	l.must(err)
	return client
}

// when returns a client that calls f, and waits for it, at the first event of a step.
func (l *lab) when(step progress.Step, f func()) *snapshot.Client {
	var once sync.Once
	return l.connect(l.cluster.Config, l.hosts, snapshot.WithOnEvent(func(e progress.Event) {
		if e.Step == step {
			once.Do(f)
		}
	}))
}

// cutShort runs a restore as far as the first event of a step.
func (l *lab) cutShort(step progress.Step, opts snapshot.RestoreOptions) {
	l.Helper()
	ctx, cancel := context.WithCancel(l.Context())
	defer cancel()
	_, err := restoreWith(ctx, l.when(step, cancel), opts)
	if _, ok := errors.AsType[*snapshot.UnfinishedError](err); !ok {
		l.Fatalf("got %v, want an unfinished restore", err)
	}
}

func (l *lab) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

// refused expects an error that matches target, if that is not nil, and says
// each of wants.
func (l *lab) refused(err, target error, wants ...string) {
	l.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		l.Fatalf("got error %v, want %v %q", err, target, wants)
	}
	for _, want := range wants {
		if !strings.Contains(err.Error(), want) {
			l.Errorf("%q is not in the error: %v", want, err)
		}
	}
}

func (l *lab) eventually(what string, check func() bool) {
	l.Helper()
	l.must(wait.For(l.Context(), 3*time.Minute, what, func(context.Context) error {
		if !check() {
			return errors.New("it is not so")
		}
		return nil
	}))
}

func (l *lab) start(w sandbox.Workload) []string {
	l.Helper()
	w.Namespace = l.ns
	claims, err := l.cluster.Run(l.Context(), w)
	l.must(err)
	return claims
}

// spoilt starts a workload whose volumes hold "evil", and "good" in snapshot s.
func (l *lab) spoilt(w sandbox.Workload) []string {
	l.Helper()
	claims := l.start(w)
	l.write("good", claims...)
	l.snap("s", claims...)
	l.write("evil", claims...)
	return claims
}

func (l *lab) choose(claims ...string) snapshot.Selection {
	return snapshot.Selection{Namespaces: []string{l.ns}, Claims: claims, All: len(claims) == 0}
}

// snap leaves the pods alone. It closes each volume behind their backs instead,
// since a directory may have no other way to copy it.
func (l *lab) snap(name string, claims ...string) {
	l.Helper()
	hosts := l.cluster.Sandbox.Storage
	for _, claim := range claims {
		if v := l.volume(claim); strings.HasSuffix(v.Name, ".raw") && len(l.pods(claim)) > 0 {
			l.must(hosts.Release(l.Context(), v.Host, v.Name))
			defer func() { l.must(hosts.Hold(l.Context(), v.Host, v.Name)) }()
		}
	}
	_, err := createWith(l.Context(), l.client, snapshot.CreateOptions{Selection: l.choose(claims...), Name: name})
	l.must(err)
}

// createWith does not mind how full the disk is that the tests run on.
func createWith(ctx context.Context, client *snapshot.Client, opts snapshot.CreateOptions) (snapshot.CreateResult, error) {
	if opts.MinFree == 0 {
		opts.MinFree = -1
	}
	plan, err := client.PlanCreate(ctx, opts)
	if err != nil {
		return snapshot.CreateResult{}, err
	}
	return client.Create(ctx, plan)
}

func restoreWith(ctx context.Context, client *snapshot.Client, opts snapshot.RestoreOptions) (snapshot.RestoreResult, error) {
	plan, err := client.PlanRestore(ctx, opts)
	if err != nil {
		return snapshot.RestoreResult{}, err
	}
	return client.Restore(ctx, plan)
}

func abortWith(ctx context.Context, client *snapshot.Client, selection snapshot.Selection, opts snapshot.StopOptions) error {
	plan, err := client.PlanAbort(ctx, selection, opts)
	if err == nil {
		_, err = client.Restore(ctx, plan)
	}
	return err
}

func (l *lab) to(name string, claims ...string) snapshot.RestoreOptions {
	return snapshot.RestoreOptions{Selection: l.choose(claims...), Snapshot: name}
}

func (l *lab) undo(claims ...string) snapshot.RestoreOptions {
	return snapshot.RestoreOptions{Selection: l.choose(claims...), Undo: true}
}

func (l *lab) try(opts snapshot.RestoreOptions) error {
	_, err := restoreWith(l.Context(), l.client, opts)
	return err
}

func (l *lab) restore(opts snapshot.RestoreOptions) snapshot.RestoreResult {
	l.Helper()
	result, err := restoreWith(l.Context(), l.client, opts)
	l.must(err)
	return result
}

func (l *lab) abort(claims ...string) error {
	return abortWith(l.Context(), l.client, l.choose(claims...), snapshot.StopOptions{})
}
