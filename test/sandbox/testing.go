package sandbox

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/test/testenv"
	"github.com/kubepve/kubepve/test/tools"
)

// New starts a sandbox for one test, which is skipped if a tool is missing,
// and under -short if it has Kubernetes. If the test fails, what the stand-ins logged is shown.
func New(tb testing.TB, o Options) *Sandbox {
	tb.Helper()
	if !o.NoKubernetes {
		testenv.Slow(tb)
	}
	if o.Dir == "" {
		o.Dir = tb.TempDir()
	}
	s, err := Start(tb.Context(), o)
	check(tb, err)
	tb.Cleanup(func() {
		if err := s.Close(); err != nil {
			tb.Errorf("closing the sandbox: %v", err)
		}
		s.logIfFailed(tb)
	})
	return s
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if errors.Is(err, tools.ErrMissing) {
		testenv.Missing(tb, err)
	}
	if err != nil {
		tb.Fatal(err)
	}
}

func (s *Sandbox) logIfFailed(tb testing.TB) {
	if !tb.Failed() {
		return
	}
	logs, _ := filepath.Glob(s.path("kubernetes-*/stand-ins.log"))
	for _, name := range logs {
		if log, _ := os.ReadFile(name); len(log) > 0 {
			tb.Logf("the end of the stand-ins' log:\n%s", log[max(0, len(log)-3000):])
		}
	}
}

// Shared is one existing cluster for all the tests of a package. TestMain
// closes it.
type Shared struct {
	Options  Options
	Existing ExistingOptions

	once    sync.Once
	dir     string
	sandbox *Sandbox
	cluster *Cluster
	err     error
}

// Get starts the cluster the first time, and skips the test if a tool is missing.
func (s *Shared) Get(tb testing.TB) *Cluster {
	tb.Helper()
	testenv.Slow(tb)
	s.once.Do(func() { s.err = s.start(context.Background()) })
	check(tb, s.err)
	tb.Cleanup(func() { s.sandbox.logIfFailed(tb) })
	return s.cluster
}

func (s *Shared) start(ctx context.Context) (err error) {
	if s.dir, err = os.MkdirTemp("", "sandbox"); err != nil {
		return err
	}
	o := s.Options
	o.Dir = s.dir
	if s.sandbox, err = Start(ctx, o); err != nil {
		return err
	}
	s.cluster, err = s.sandbox.StartExisting(ctx, s.Existing)
	return err
}

// Close ends the cluster, if it was started, and removes its files.
func (s *Shared) Close() {
	if s.sandbox != nil {
		_ = s.sandbox.Close()
	}
	_ = os.RemoveAll(s.dir)
}

// Namespace makes a namespace in which pods can be created at once. It stays
// after the test; delete it to give its volumes' slots back.
func (c *Cluster) Namespace(tb testing.TB) string {
	tb.Helper()
	ctx, core := tb.Context(), c.Client.CoreV1()
	namespace, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	check(tb, err)
	check(tb, poll(ctx, "the default ServiceAccount", func() (bool, error) {
		_, err := core.ServiceAccounts(namespace.Name).Get(ctx, "default", metav1.GetOptions{})
		return err == nil, err
	}))
	return namespace.Name
}
