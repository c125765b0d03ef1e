package snapshot_test

import (
	"context"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/host"
)

// freezer halts a client just as one of its steps is about to take effect. To
// everyone else it has then been killed. Thawing it plays the worse case, of a
// run that was only slow and knows nothing of its successor.
type freezer struct {
	hosts snapshot.Hosts
	// at is the step to halt before, counted from 1.
	at int
	// These are closed in turn. The last says that the step has had its effect.
	frozen, thaw, landed chan struct{}

	// beforeStep, if set, is called before each step up to that one.
	beforeStep func()

	mu    sync.Mutex
	steps []string
}

// step surrounds each write to Kubernetes and each command on a host.
func (f *freezer) step(name string) (done func()) {
	f.mu.Lock()
	f.steps = append(f.steps, name)
	n := len(f.steps)
	f.mu.Unlock()
	if n <= f.at && f.beforeStep != nil {
		f.beforeStep()
	}
	if n == f.at {
		close(f.frozen)
	}
	if n >= f.at {
		<-f.thaw
	}
	return func() {
		if n == f.at {
			close(f.landed)
		}
	}
}

func (f *freezer) haltedBefore() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.steps[f.at-1]
}

func (f *freezer) Host(name string) host.Runner {
	return around{f.hosts.Host(name), func(script *string) func() {
		// All but the last only read, and that comes when the restore is over.
		if function := functionOf(*script); !slices.Contains([]string{"survey", "recall", "allocated", "list_extents", "send", "close_restore"}, function) {
			return f.step(function)
		}
		return func() {}
	}}
}

// around is a host on which something happens before each script, and after it.
type around struct {
	next   host.Runner
	before func(script *string) (after func())
}

func (a around) Run(ctx context.Context, script string) ([]byte, error) {
	defer a.before(&script)()
	return a.next.Run(ctx, script)
}

func (a around) Stream(ctx context.Context, script string, in io.Reader, out io.Writer) ([]byte, error) {
	defer a.before(&script)()
	return a.next.(host.Streamer).Stream(ctx, script, in, out)
}

func (f *freezer) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		query := r.URL.Query()
		switch {
		case query.Has("watch") && strings.HasSuffix(r.URL.Path, "/restores"):
			// The step must be harmless by itself, with no warning from the watch.
			select {
			case <-f.landed:
			case <-r.Context().Done():
			}
		case r.Method == http.MethodGet || query.Has("dryRun"):
		case strings.HasSuffix(r.URL.Path, "/status"):
			// Waking a controller changes nothing, and comes any number of times.
		default:
			defer f.step(r.Method + " " + path.Base(path.Dir(r.URL.Path)) + "/" + path.Base(r.URL.Path))()
		}
		return next.RoundTrip(r)
	})
}

// functionOf returns what a storage script does, which its last call names.
func functionOf(script string) string {
	_, call, _ := strings.Cut(script, "\n(setup; ")
	function, _, _ := strings.Cut(call, ")")
	return function
}

type runnerFunc func(context.Context, string) ([]byte, error)

func (f runnerFunc) Run(ctx context.Context, script string) ([]byte, error) { return f(ctx, script) }

type hostsFunc func(string) host.Runner

func (f hostsFunc) Host(name string) host.Runner { return f(name) }

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// zombie is a run that has been frozen.
type zombie struct {
	// step is the one that it was about to take.
	step string
	// pods has the UIDs of those that ran at that time.
	pods []string
	// wake lets it go on, and returns how it ended.
	wake func() error
}

// freeze runs work until its nth step. It returns nil if there are not so many,
// and then work has succeeded.
func (l *lab) freeze(n int, work func(*snapshot.Client) error) *zombie {
	l.Helper()
	f := &freezer{hosts: l.reach, at: n, beforeStep: l.beforeStep, frozen: make(chan struct{}), thaw: make(chan struct{}), landed: make(chan struct{})}
	config := rest.CopyConfig(l.cluster.Config)
	config.Wrap(f.wrap)
	client, ended := l.connect(config, f), make(chan error, 1)
	go func() { ended <- work(client) }()
	select {
	case err := <-ended:
		l.must(err)
		return nil
	case <-f.frozen:
	}
	z := &zombie{step: f.haltedBefore(), wake: sync.OnceValue(func() error { close(f.thaw); return <-ended })}
	pods, err := l.cluster.Client.CoreV1().Pods(l.ns).List(l.Context(), metav1.ListOptions{})
	l.must(err)
	for _, pod := range pods.Items {
		z.pods = append(z.pods, string(pod.UID))
	}
	l.Cleanup(func() { _ = z.wake() })
	l.Logf("killed before step %d, %s", n, z.step)
	return z
}

// everyStep kills work before each of its steps in turn, from the second: before
// the first it has done nothing. Each time it calls reset first, and then goOn.
func (l *lab) everyStep(atLeast int, reset func(), work func(*snapshot.Client) error, goOn func(*zombie)) {
	l.Helper()
	for n := 2; ; n += max(l.stride, 1) {
		reset()
		z := l.freeze(n, work)
		if z == nil && n <= atLeast {
			l.Fatalf("there were only %d steps, want at least %d", n-1, atLeast)
		}
		if z == nil {
			return
		}
		goOn(z)
	}
}
