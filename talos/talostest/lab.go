package talostest

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Options configures a [Lab].
type Options struct {
	// Factory is where machines find installer images. Without it they find only
	// Talos's plain one.
	Factory *Factory
	// PlainHTTPRegistry is the host:port of a registry without TLS. Machines pull from it only through a mirror.
	PlainHTTPRegistry string
	Timing            Timing
	Hooks             Hooks
	// Intercept is asked about each request, and may be called concurrently.
	Intercept func(Request) Fault
}

// Timing says how long things take. The zero value takes no time.
type Timing struct {
	// Boot runs from power on until maintenance mode, or until the services are
	// up. A configured machine answers during the last quarter of it.
	Boot time.Duration
	// Install is the time that an installation or an upgrade writes to the disk.
	Install  time.Duration
	Shutdown time.Duration
	// EtcdJoin is the time from when a control plane could join until it votes.
	// For the second half it is a learner.
	EtcdJoin time.Duration
	// AfterFailure is how long a machine whose install has failed stays up before it
	// reboots, by default 100 ms. Talos takes 10 s.
	AfterFailure time.Duration
	// Latency is added to every request.
	Latency time.Duration
}

// Hooks tells the owner of a lab what its machines do. Each is optional.
//
// A hook may call any method, except that those for one machine run on that
// machine's goroutine and so must not wait for its [Machine.PowerOff].
type Hooks struct {
	// Changed follows every change to any machine. It must not block.
	Changed func()

	// Up is called after each boot with a config, when the kubelet would start.
	// Down follows each Up, however the machine stops.
	Up, Down func(Info)
	// Configured is called when a new config takes effect without a reboot.
	Configured func(Info)
	// Drain is called where Talos drains its Node: for an unforced shutdown by the API, a
	// graceful reset, and an upgrade by the call that 1.13 deprecates. The
	// machine goes on whatever it returns.
	Drain func(context.Context, Info) error
	// PoweredOff is called when a machine has turned itself off.
	PoweredOff func(Info)

	// Bootstrapped starts a cluster, after the request has been answered. For a
	// recovery it is given what Snapshot once returned, and otherwise nil. etcd
	// has quorum from when it returns nil.
	Bootstrapped func(ctx context.Context, info Info, snapshot []byte) error
	// Manifests returns a control plane's own manifests as YAML, by their names, such as "11-core-dns".
	Manifests func(Info) map[string]string
	// Snapshot returns the content of an etcd snapshot.
	Snapshot func(context.Context, Info) ([]byte, error)
	// Quorum is called when an etcd cluster loses or regains quorum, with one of
	// its members as it was when the cluster last had it.
	Quorum func(info Info, has bool)
}

// Request is one call of a machine's API.
type Request struct {
	Machine *Machine
	// Method is the gRPC method, such as "Bootstrap". Reads of resources are
	// "GetResource" and "ListResources".
	Method string
	// Write means that the method can change the machine.
	Write bool
}

// Fault is what goes wrong with a request. The zero value is nothing.
type Fault struct {
	Delay time.Duration
	// Err is answered in place of carrying out the request.
	Err error
	// LoseReply carries out the request, and then fails it as a broken
	// connection would.
	LoseReply bool
}

// Lab is a network of machines, which may make up any number of clusters. Its
// methods and those of its machines are safe for concurrent use.
type Lab struct {
	factory       *Factory
	plainRegistry string
	timing        Timing
	hooks         Hooks

	// mu guards the lab, and all of its machines, boots and etcd clusters.
	mu        sync.Mutex
	intercept func(Request) Fault
	machines  []*Machine
	clusters  []*etcdCluster
	history   History
	skipped   time.Duration
	// lastNotice is closed when the latest Quorum hook has returned.
	lastNotice chan struct{}
}

// NewLab returns a lab without machines. Close it to stop those that it gets.
func NewLab(opts Options) *Lab {
	l := &Lab{factory: opts.Factory, plainRegistry: opts.PlainHTTPRegistry, timing: opts.Timing, hooks: opts.Hooks, intercept: opts.Intercept, lastNotice: make(chan struct{})}
	close(l.lastNotice)
	if l.factory == nil {
		l.factory = NewFactory()
	}
	return l
}

// NewMachine adds a machine that is off and has blank disks. Its name appears in
// [Info] and [History]; Talos does not see it.
func (l *Lab) NewMachine(name string) *Machine {
	m := &Machine{lab: l, name: name, phase: Off, unhealthy: map[string]bool{}}
	l.update(func() { l.machines = append(l.machines, m) })
	return m
}

// Machines returns the machines that have not been destroyed, oldest first.
func (l *Lab) Machines() []*Machine {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.machines)
}

// SetIntercept replaces [Options.Intercept].
func (l *Lab) SetIntercept(intercept func(Request) Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.intercept = intercept
}

// Skip has the machines' clocks jump ahead. A control plane stops trying to join etcd after 30 minutes.
func (l *Lab) Skip(d time.Duration) { l.update(func() { l.skipped += d }) }

func (l *Lab) now() time.Time { return time.Now().Add(l.skipped) }

// Close turns every machine off, and waits for the hooks that this calls.
func (l *Lab) Close() {
	for _, m := range l.Machines() {
		m.PowerOff()
	}
	<-read(l, func() chan struct{} { return l.lastNotice })
}

// update makes a change, and lets its consequences follow.
func (l *Lab) update(change func()) {
	l.mu.Lock()
	change()
	for _, cluster := range l.clusters {
		l.watchQuorum(cluster)
	}
	for _, m := range l.machines {
		if b := m.boot; b != nil && b.servicesUp {
			b.joinEtcd()
			b.noteBooted()
			if b.awaitsCertificate && b.signer() != nil {
				b.awaitsCertificate = false
				b.enqueue(b.serveConfigured)
			}
		}
	}
	l.mu.Unlock()
	if l.hooks.Changed != nil {
		l.hooks.Changed()
	}
}

// read returns a value that is computed under the lab's lock.
func read[T any](l *Lab, get func() T) T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return get()
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
