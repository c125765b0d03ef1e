// Package sandbox joins the simulators and the real programs into a Proxmox
// cluster on loopback that the product cannot tell from a real one.
//
// A sandbox starts empty. Applying [Sandbox.ClusterFile] brings up a Talos
// cluster in it, and [Sandbox.StartExisting] one that needs neither Talos nor
// Helm. It runs on Linux only.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox/charts"
	"github.com/kubepve/kubepve/test/sandbox/controlplane"
	"github.com/kubepve/kubepve/test/sandbox/standin"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
	"github.com/kubepve/kubepve/test/tools"
)

const (
	// DataStorage is the storage for claims, and the only one with real bytes.
	// ISOs go to "local" and boot disks to "local-lvm".
	DataStorage = "data"
	// Region is the Proxmox cluster's name, and the region of its nodes.
	Region = "sandbox"
)

// Delays slow the stand-ins down.
type Delays = standin.Delays

// Options shape a sandbox. The zero value needs only Dir.
type Options struct {
	// Dir receives keys, volumes and logs.
	Dir string
	// Version is Proxmox VE's major version: 8, or by default 9.
	Version int
	// Storage is what stands behind DataStorage; a directory by default.
	Storage storagehost.Kind
	// Hosts is how many there are, pve1 and up; three by default. Each has 32
	// CPUs, 128 GiB, and the bridges vmbr0 and vmbr1.
	Hosts int
	// Proxmox has the last word on hosts, storages and timing.
	Proxmox func(*proxmoxtest.Config)
	// Talos has the last word on Talos's delays and faults.
	Talos  func(*talostest.Options)
	Delays Delays
	// NoKubernetes starts no program at all. Talos bootstraps, but no API
	// server answers and DataStorage holds no bytes.
	NoKubernetes bool
}

// Sandbox is a running Proxmox cluster, with its image factory and chart repository.
type Sandbox struct {
	Proxmox *proxmoxtest.Simulator
	Talos   *talostest.Lab
	Factory *talostest.Factory
	// Storage is nil with NoKubernetes.
	Storage *storagehost.Hosts

	// Endpoints has the API's URL on each host, and Endpoint is the first.
	Endpoint  string
	Endpoints []string
	// Token has every privilege.
	Token string
	// CAFile verifies the API's certificates.
	CAFile                string
	FactoryURL, ChartsURL string
	// Subnet holds every address; see [Sandbox.Addr].
	Subnet netip.Prefix

	options Options
	hosts   []string
	web     *http.Server
	changed chan struct{}
	stop    context.CancelFunc
	wg      sync.WaitGroup
	seeding sync.Mutex // held between finding a free VMID and taking it

	mu       sync.Mutex
	guests   map[int]*guest
	leases   map[string]int // by MAC
	files    []string       // the names that ClusterFile was asked for
	clusters []*Cluster
	closed   bool
}

// Start brings up an empty Proxmox cluster. It runs until Close, and its
// programs also end with this process. The error wraps [tools.ErrMissing] if
// something is not installed.
func Start(ctx context.Context, o Options) (*Sandbox, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("the sandbox needs Linux, where all of 127.0.0.0/8 is loopback: %w", tools.ErrMissing)
	}
	if !o.NoKubernetes {
		if err := controlplane.Installed(); err != nil {
			return nil, err
		}
	}
	var err error
	if o.Dir, err = filepath.Abs(o.Dir); err != nil {
		return nil, err
	}
	o.Hosts, o.Storage = cmp.Or(o.Hosts, 3), cmp.Or(o.Storage, storagehost.Dir)
	background, stop := context.WithCancel(context.Background())
	s := &Sandbox{
		options: o, stop: stop, changed: make(chan struct{}, 1),
		guests: map[int]*guest{}, leases: map[string]int{},
	}
	if err := s.start(ctx, background); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Sandbox) start(ctx, background context.Context) error {
	if err := os.MkdirAll(s.options.Dir, 0o700); err != nil {
		return err
	}
	listener, err := s.claimSubnet()
	if err != nil {
		return err
	}
	s.FactoryURL = "http://" + listener.Addr().String()
	s.startTalos(background)
	mux := http.NewServeMux()
	mux.Handle("/", s.Factory)
	mux.Handle("/charts/", http.StripPrefix("/charts", charts.Handler()))
	s.web = &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	s.wg.Go(func() { _ = s.web.Serve(listener) })
	s.ChartsURL = s.FactoryURL + "/charts"
	return s.startProxmox(ctx, background)
}

// Env returns the variables with which, given a KUBECONFIG, every command works
// against the sandbox.
func (s *Sandbox) Env() []string {
	env := []string{
		"PROXMOX_VE_ENDPOINT=" + s.Endpoint,
		"PROXMOX_VE_API_TOKEN=" + s.Token,
		"KUBEPVE_PROXMOX_CA=" + s.CAFile,
		"KUBECACHEDIR=" + s.path("kubectl-cache"),
	}
	if s.Storage != nil {
		env = append(env, "KUBEPVE_SSH_CONFIG="+s.Storage.SSHConfig())
	}
	return env
}

// Close ends everything that the sandbox started, and leaves its directory.
func (s *Sandbox) Close() error {
	s.stop()
	s.mu.Lock()
	clusters := s.clusters
	s.clusters, s.closed = nil, true
	s.mu.Unlock()
	for _, c := range clusters {
		c.close()
	}
	if s.Proxmox != nil {
		s.Proxmox.Close()
	}
	if s.Talos != nil {
		s.Talos.Close()
	}
	var errs []error
	if s.web != nil {
		errs = append(errs, s.web.Close())
	}
	if s.Storage != nil {
		errs = append(errs, s.Storage.Close())
	}
	s.wg.Wait()
	return errors.Join(errs...)
}

func (s *Sandbox) path(name string) string { return filepath.Join(s.options.Dir, name) }
