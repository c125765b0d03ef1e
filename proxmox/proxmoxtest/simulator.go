// Package proxmoxtest is a stateful simulator of the Proxmox VE API.
//
// Use it to test programs that drive Proxmox without having a host.
//
// It is written from Proxmox's source and is awkward where Proxmox is. Tasks take
// time and can fail. VMs have locks and pending changes. Values are rewritten.
// Privileges are enforced, and lists silently hide what a token may not see.
// Statistics lag, and errors arrive in the status line. A test can also delay or
// break any request with [Simulator.Inject], and check what was sent against
// Proxmox's published schema with [CheckRequests].
//
// It serves hosts, QEMU VMs, storages, tasks, access control and HA, to API tokens.
// It has no password logins, groups, VM snapshots or SDN zones, and runs no backup.
// No guest runs unless [Config.Boot] supplies one.
package proxmoxtest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

// Config describes a cluster. The zero value is Proxmox 9 on three hosts, pve1 to
// pve3, each with the storages "local" and "local-lvm" and the bridge vmbr0.
type Config struct {
	// Version is 8 or 9.
	Version int
	// Name is the cluster's, by default "lab".
	Name string
	// Standalone makes a single host that belongs to no cluster.
	Standalone bool
	Hosts      []Host
	Storages   []Storage
	// Pools names the resource pools.
	Pools  []string
	Timing Timing

	// Boot is called each time a VM starts. An error fails the start. By default
	// a guest has no agent and shuts down as soon as it is asked.
	Boot func(Machine) (Process, error)
	// Paused is called when a VM is paused, and when it is resumed or stopped
	// after that. It returns once the guest's writes have ended or may go on.
	Paused func(m Machine, paused bool) error
	// Destroyed is called when a VM has been deleted.
	Destroyed func(vmid int)
	// DownloadClient fetches what hosts are told to download. Whatever it is, only
	// URLs on loopback are fetched.
	DownloadClient *http.Client
}

// Host is a Proxmox node. By default it has 16 CPUs, 64 GiB and the bridge vmbr0.
type Host struct {
	Name string
	// Address is what the cluster reports for it, by default in 192.0.2.0/24.
	Address string
	CPUs    int
	Memory  int64
	Bridges []string
	// NotInDNS makes the others fail to look it up while it is offline.
	NotInDNS bool
}

// Timing says how slow the simulator is. The zero value is as quick as it can be.
type Timing struct {
	// Latency is added to every request.
	Latency time.Duration
	// Lag is the time between two refreshes of the cluster's statistics. Proxmox
	// takes 10 s.
	Lag time.Duration
	// Task is how long a task takes, unless Tasks has its type: qmcreate, qmconfig,
	// resize, qmstart, qmshutdown, qmstop, qmdestroy, download, imgcopy or imgdel.
	Task  time.Duration
	Tasks map[string]time.Duration
	// LockWait is how long a task waits for a VM's file lock, by default 10 s.
	LockWait time.Duration
	// Unauthorized is added to the refusal of a bad token. Proxmox takes 3 s.
	Unauthorized time.Duration
	// SilentAgent is how long a guest agent that does not answer holds one of
	// its host's three API workers. Proxmox takes 3 s.
	SilentAgent time.Duration
}

// Simulator is a Proxmox cluster, and an [http.Handler] for its API. Its methods
// are safe for concurrent use, also from the hooks that it calls.
type Simulator struct {
	config    Config
	mux       *http.ServeMux
	authority *authority
	ctx       context.Context // Ends with Close.
	cancel    context.CancelFunc
	workers   sync.WaitGroup

	// mu guards all below. Handlers and tasks hold it except inside await and
	// unlocked, so only there can the state change under them.
	mu         sync.Mutex
	changed    *sync.Cond
	timing     Timing
	hosts      []*host
	storages   []*storage
	guests     map[int]*guest
	access     *access
	datacenter datacenter
	tasks      []*task
	tasksBy    map[string]*task
	locks      map[string]time.Time // the cluster's locks, and when each was taken
	statsAt    time.Time
	faults     []*armedFault
	requests   []*Request
	servers    []*http.Server
	url        string
}

type host struct {
	Host
	offline bool
	// busyWorkers counts those that wait for a guest agent.
	busyWorkers int
	// reportedUse is its used memory at the last refresh.
	reportedUse int64
}

// New returns a simulator, which must be closed. Tests can use [Start].
func New(config Config) (*Simulator, error) {
	config.Version, config.Name = cmp.Or(config.Version, 9), cmp.Or(config.Name, "lab")
	if config.Version != 8 && config.Version != 9 {
		return nil, fmt.Errorf("cannot simulate Proxmox %d, only 8 and 9", config.Version)
	}
	if len(config.Hosts) == 0 {
		config.Hosts = []Host{{Name: "pve1"}, {Name: "pve2"}, {Name: "pve3"}}
		if config.Standalone {
			config.Hosts = config.Hosts[:1]
		}
	}
	if config.Standalone && len(config.Hosts) > 1 {
		return nil, fmt.Errorf("%d hosts cannot stand alone", len(config.Hosts))
	}
	if len(config.Storages) == 0 {
		config.Storages = []Storage{{Name: "local", Type: "dir"}, {Name: "local-lvm", Type: "lvmthin"}}
	}
	authority, err := newAuthority()
	if err != nil {
		return nil, err
	}

	s := &Simulator{
		config: config, authority: authority, timing: config.Timing, access: newAccess(config.Version),
		guests: map[int]*guest{}, tasksBy: map[string]*task{}, locks: map[string]time.Time{},
		datacenter: datacenter{map[string]string{}, map[string]map[string]string{}, map[string][]string{}},
	}
	s.changed = sync.NewCond(&s.mu)
	for i, h := range config.Hosts {
		if h.Name == "" || s.host(h.Name) != nil {
			return nil, fmt.Errorf("host %d needs a name of its own, not %q", i+1, h.Name)
		}
		h.Address = cmp.Or(h.Address, fmt.Sprintf("192.0.2.%d", i%250+1))
		h.CPUs, h.Memory = cmp.Or(h.CPUs, 16), cmp.Or(h.Memory, 64*gibibyte)
		if h.Bridges == nil {
			h.Bridges = []string{"vmbr0"}
		}
		s.hosts = append(s.hosts, &host{Host: h})
	}
	for i, st := range config.Storages {
		if st.Name == "" || s.storage(st.Name) != nil {
			return nil, fmt.Errorf("storage %d needs a name of its own, not %q", i+1, st.Name)
		}
		s.storages = append(s.storages, newStorage(st))
	}
	s.mux = s.routes()
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.refresh()
	return s, nil
}

// Close stops serving, ends the tasks and kills the guests.
func (s *Simulator) Close() {
	s.mu.Lock()
	s.cancel()
	s.changed.Broadcast()
	servers := s.servers
	s.mu.Unlock()
	for _, server := range servers {
		_ = server.Close() // Nothing can be done about a listener that will not close.
	}
	s.workers.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.sortedGuests() {
		s.halt(g)
	}
}

// SetTiming changes the delays from now on.
func (s *Simulator) SetTiming(timing Timing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timing = timing
}

// SetOnline cuts a host off from the cluster and from clients, or brings it back.
// Its guests run on; stop them with [Simulator.SetPower] to model a crash. With
// half the hosts or more offline there is no quorum, and every write fails. It
// panics if there is no such host.
func (s *Simulator) SetOnline(name string, online bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.host(name)
	if h == nil {
		panic("proxmoxtest: no host " + name)
	}
	h.offline = !online
}

// RemoveHost takes a host out of the cluster as "pvecm delnode" does: the configs
// of its guests stay behind. It panics if there is no such host.
func (s *Simulator) RemoveHost(name string) {
	s.SetOnline(name, false)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts = slices.DeleteFunc(slices.Clone(s.hosts), func(h *host) bool { return h.Name == name })
}

func (s *Simulator) host(name string) *host {
	for _, h := range s.hosts {
		if h.Name == name {
			return h
		}
	}
	return nil
}

func (s *Simulator) quorate() bool {
	online := 0
	for _, h := range s.hosts {
		online += flag(!h.offline)
	}
	return 2*online > len(s.hosts)
}

// unlocked runs something slow, or a hook that may call back.
func (s *Simulator) unlocked(f func() error) error {
	s.mu.Unlock()
	defer s.mu.Lock()
	return f()
}

// await waits until done, and gives up after limit or when the simulator closes.
func (s *Simulator) await(limit time.Duration, done func() bool) bool {
	if done() || limit <= 0 {
		return done()
	}
	expired := false
	timer := time.AfterFunc(limit, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		expired = true
		s.changed.Broadcast()
	})
	defer timer.Stop()
	for !done() && !expired && s.ctx.Err() == nil {
		s.changed.Wait()
	}
	return done()
}

// background runs f later, with the lock held, unless the simulator is closing.
func (s *Simulator) background(f func()) {
	if s.ctx.Err() != nil {
		return
	}
	s.workers.Go(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		f()
		s.changed.Broadcast()
	})
}

func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}
