package snapshot_test

import (
	"context"
	"errors"
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/internal/sandbox"
	"github.com/kubepve/kubepve/internal/sandbox/storagehost"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// rig is a cluster with the fence, shared by the tests of one storage type.
type rig struct {
	sandbox.Shared
	once  sync.Once
	hosts *host.Pool
	err   error
}

var (
	onDir = &rig{Shared: sandbox.Shared{Options: sandbox.Options{Hosts: 2}, Existing: sandbox.ExistingOptions{Nodes: 4}}}
	onLVM = &rig{Shared: sandbox.Shared{Options: sandbox.Options{Hosts: 1, Storage: storagehost.LVMThin}, Existing: sandbox.ExistingOptions{Nodes: 1}}}
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "8")
	m.Run()
	for _, r := range []*rig{onDir, onLVM} {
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
	hosts   *host.Pool
	ns      string
	client  *snapshot.Client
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
	l.client = l.connect(l.cluster.Config, l.hosts)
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

// when returns a client that calls f, and waits for it, at the first event that
// begins with message.
func (l *lab) when(message string, f func()) *snapshot.Client {
	var once sync.Once
	return l.connect(l.cluster.Config, l.hosts, snapshot.OnEvent(func(e progress.Event) {
		if strings.HasPrefix(e.Message, message) {
			once.Do(f)
		}
	}))
}

// cutShort runs a restore as far as the event that begins with message.
func (l *lab) cutShort(message string, opts snapshot.RestoreOptions) {
	l.Helper()
	ctx, cancel := context.WithCancel(l.Context())
	defer cancel()
	_, err := restoreWith(ctx, l.when(message, cancel), opts)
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
	return snapshot.Selection{Namespaces: []string{l.ns}, Claims: claims}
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

func (l *lab) volume(claim string) sandbox.Volume {
	l.Helper()
	volume, err := l.cluster.Volume(l.Context(), l.ns, claim)
	l.must(err)
	return volume
}

func (l *lab) write(text string, claims ...string) {
	l.Helper()
	for _, claim := range claims {
		l.must(l.cluster.Write(l.Context(), l.ns, claim, []byte(text)))
	}
}

func (l *lab) read(claim string, n int) string {
	l.Helper()
	data, err := l.cluster.Read(l.Context(), l.ns, claim, n)
	l.must(err)
	return string(data)
}

func (l *lab) holds(want string, claims ...string) {
	l.Helper()
	for _, claim := range claims {
		if got := l.read(claim, len(want)); got != want {
			l.Fatalf("%s holds %.20q, want %.20q", claim, got, want)
		}
	}
}

// names returns the claim's snapshots of one kind, oldest first.
func (l *lab) names(kind storage.Kind, claim string) []string {
	l.Helper()
	snapshots, err := l.client.List(l.Context(), l.choose(claim))
	l.must(err)
	var names []string
	for _, s := range snapshots {
		if s.Kind == kind {
			names = append(names, s.Name)
		}
	}
	return names
}

func (l *lab) equal(what string, got []string, want ...string) {
	l.Helper()
	if !slices.Equal(got, want) {
		l.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

// pods returns the UIDs of the pods that mount the claims and are not ending.
func (l *lab) pods(claims ...string) (uids []string) {
	l.Helper()
	for _, pod := range l.podObjects(claims...) {
		uids = append(uids, string(pod.UID))
	}
	return uids
}

func (l *lab) podObjects(claims ...string) []corev1.Pod {
	l.Helper()
	pods, err := l.cluster.Client.CoreV1().Pods(l.ns).List(l.Context(), metav1.ListOptions{})
	l.must(err)
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && slices.Contains(claims, v.PersistentVolumeClaim.ClaimName)
		})
	})
}

// serving checks, without waiting, that each claim has a Ready pod.
func (l *lab) serving(claims ...string) {
	l.Helper()
	for _, claim := range claims {
		if !slices.ContainsFunc(l.podObjects(claim), func(pod corev1.Pod) bool {
			return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			})
		}) {
			l.Fatalf("%s has no Ready pod", claim)
		}
	}
}

func (l *lab) awaitServing(claims ...string) {
	l.Helper()
	for _, claim := range claims {
		l.must(l.cluster.WaitReady(l.Context(), l.ns, claim))
	}
}

func (l *lab) unfinished() []snapshot.Operation {
	l.Helper()
	operations, err := snapshot.Unfinished(l.Context(), l.cluster.Config)
	l.must(err)
	return slices.DeleteFunc(operations, func(op snapshot.Operation) bool { return op.Namespace != l.ns })
}

func (l *lab) finished() {
	l.Helper()
	if left := l.unfinished(); len(left) > 0 {
		l.Fatalf("a journal is left: %+v", left)
	}
}

func (l *lab) apply(manifests string) {
	l.Helper()
	l.must(l.cluster.Apply(l.Context(), strings.ReplaceAll(manifests, "$NS", l.ns)))
}

func (l *lab) patchClaim(name, patch string) {
	l.Helper()
	_, err := l.cluster.Client.CoreV1().PersistentVolumeClaims(l.ns).Patch(l.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	l.must(err)
}

// onHost runs a script on the claim's host, with its disk's name in $disk.
func (l *lab) onHost(claim, script string) string {
	l.Helper()
	v := l.volume(claim)
	out, err := l.cluster.Sandbox.Storage.Run(l.Context(), v.Host, "disk="+v.Name+"\n"+script, nil)
	l.must(err)
	return strings.TrimSpace(string(out))
}
