// Package standin plays the parts of a Kubernetes cluster that need a machine
// to run on: the kubelet, what Talos does to its own Node, the two cloud
// controllers and the Proxmox CSI driver.
//
// One loop looks at the whole cluster whenever anything changes, and starts an
// action for each object that is not as it should be.
package standin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Options configure the stand-ins of one cluster.
type Options struct {
	// Config is an administrator's.
	Config *rest.Config
	// Machines returns the cluster's machines as they are now.
	Machines func() []Machine
	Delays   Delays
	// Log receives the errors that the real programs would log.
	Log *slog.Logger
}

// Delays are added to what the stand-ins do.
type Delays struct {
	// PodStart and PodStop are the time that a pod's containers take.
	PodStart, PodStop time.Duration
	// Attach and Detach come on top of the Proxmox task.
	Attach, Detach time.Duration
	// NodeLost is how long a Node stays Ready after its machine went down.
	// Kubernetes takes 50 s; zero means 1 s.
	NodeLost time.Duration
}

// StandIns are the running stand-ins of one cluster.
type StandIns struct {
	Options
	client kubernetes.Interface
	caches caches
	ctx    context.Context
	stop   context.CancelFunc
	wake   chan struct{}
	wg     sync.WaitGroup

	// These belong to the loop.
	runtimes  map[types.UID]*podRuntime
	networked map[string]bool // by boot ID
	downSince map[string]time.Time
	lastRun   map[string]time.Time

	vmLocks sync.Map // node name to *sync.Mutex

	mu      sync.Mutex
	actions map[string]*action
	done    map[string]bool
	rules   []*podRule
	paused  map[string]int    // by namespace
	drained map[string]string // node name to boot ID
}

// Start runs the stand-ins until Close. ctx bounds only the start.
func Start(ctx context.Context, o Options) (*StandIns, error) {
	if o.Delays.NodeLost == 0 {
		o.Delays.NodeLost = time.Second
	}
	client, err := newClient(o.Config, rest.ImpersonationConfig{})
	if err != nil {
		return nil, err
	}
	s := &StandIns{
		Options: o, client: client, wake: make(chan struct{}, 1),
		runtimes: map[types.UID]*podRuntime{}, networked: map[string]bool{},
		downSince: map[string]time.Time{}, lastRun: map[string]time.Time{},
		actions: map[string]*action{}, done: map[string]bool{},
		paused: map[string]int{}, drained: map[string]string{},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	if err := s.startCaches(ctx); err != nil {
		s.Close()
		return nil, err
	}
	s.wg.Go(s.loop)
	return s, nil
}

func newClient(config *rest.Config, as rest.ImpersonationConfig) (kubernetes.Interface, error) {
	config = rest.CopyConfig(config)
	config.ContentType, config.Impersonate = runtime.ContentTypeProtobuf, as
	return kubernetes.NewForConfig(config)
}

// Close stops the stand-ins and waits for them.
func (s *StandIns) Close() {
	s.stop()
	s.wg.Wait()
}

// Wake makes the stand-ins look at the machines again. It never blocks.
func (s *StandIns) Wake() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *StandIns) loop() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		v := s.look()
		s.syncPods(v)
		s.syncNodes(v)
		s.syncManifests(v)
		s.syncCloudControllers(v)
		s.syncDriver(v)
		// Let a burst of events gather into one pass.
		time.Sleep(10 * time.Millisecond)
		select {
		case <-s.ctx.Done():
			return
		case <-s.wake:
		case <-tick.C:
		}
	}
}

// action is work on one object, of which one runs at a time.
type action struct {
	running, askedAgain bool
	failures            int
	notBefore           time.Time
}

// do runs work in the background, unless the same key is running or backing
// off. The loop asks again for as long as the work is needed.
func (s *StandIns) do(key string, work func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.actions[key]
	if a == nil {
		a = &action{}
		s.actions[key] = a
	}
	if a.running || time.Now().Before(a.notBefore) {
		a.askedAgain = true
		return
	}
	a.running, a.askedAgain = true, false
	s.wg.Go(func() { s.finish(key, a, work(s.ctx)) })
}

func (s *StandIns) finish(key string, a *action, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a.running = false
	// After a conflict the newer object is on its way to the cache.
	if err == nil || apierrors.IsConflict(err) || errors.Is(err, context.Canceled) {
		delete(s.actions, key)
		if a.askedAgain {
			s.Wake()
		}
		return
	}
	if !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) {
		s.Log.Error(key, "error", err)
	}
	backoff := 100 * time.Millisecond << min(a.failures, 4)
	a.failures++
	a.notBefore = time.Now().Add(backoff)
	time.AfterFunc(backoff, s.Wake)
}

// once is do until the work has succeeded, and reports whether it has.
func (s *StandIns) once(key string, work func(context.Context) error) bool {
	isDone := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.done[key]
	}
	if isDone() {
		return true
	}
	s.do(key, func(ctx context.Context) error {
		if isDone() {
			return nil
		}
		if err := work(ctx); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.done[key] = true
		s.Wake()
		return nil
	})
	return false
}

// every is do, at most once a period.
func (s *StandIns) every(period time.Duration, key string, work func(context.Context) error) {
	if time.Since(s.lastRun[key]) >= period {
		s.lastRun[key] = time.Now()
		s.do(key, work)
	}
}

// elapsed reports whether delay has passed since it was first asked about
// *since, and otherwise wakes the loop when it will have.
func (s *StandIns) elapsed(since *time.Time, delay time.Duration) bool {
	if since.IsZero() {
		*since = time.Now()
		if delay > 0 {
			time.AfterFunc(delay, s.Wake)
		}
	}
	return time.Since(*since) >= delay
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return fmt.Errorf("interrupted: %w", ctx.Err())
	case <-time.After(d):
		return nil
	}
}
