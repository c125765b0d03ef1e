// Package storagehost runs the storage side of Proxmox hosts for tests and the
// sandbox: real SSH servers on loopback, with real files or real LVM behind
// them. Each host has its own volumes, as on a cluster with local storage.
package storagehost

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
)

// Kind is a Proxmox storage type.
type Kind string

// The kinds of storage that a host can have.
const (
	// Dir is files on this machine, behind OpenSSH.
	Dir Kind = "dir"
	// LVMThin is lvm2 and dm-thin in an emulated guest, which also has
	// cryptsetup, XFS and zfs-fuse.
	LVMThin Kind = "lvmthin"
)

// Options says which hosts to start.
type Options struct {
	// Dir receives keys, logs and volumes.
	Dir string
	// Kind defaults to Dir.
	Kind  Kind
	Hosts []string
	// Addresses gives hosts a second name in the SSH config, such as the
	// address that the Proxmox API reports for them.
	Addresses map[string]string
	// Commands, if set, answers for qm and for the cluster's lock directory.
	Commands Commands
}

// Hosts is a set of running hosts. It is safe for concurrent use.
type Hosts struct {
	dir    string
	kind   Kind
	key    ssh.Signer
	hosts  map[string]*machine
	closer sync.Once
}

// manifest is what Attach needs to know about hosts that another process runs.
type manifest struct {
	Kind      Kind
	Endpoints map[string]endpoint
}

const manifestFile = "hosts.json"

// Start returns once every host accepts SSH connections. The hosts run until
// Close, or until this process ends.
func Start(ctx context.Context, o Options) (*Hosts, error) {
	if o.Kind == "" {
		o.Kind = Dir
	}
	boot, ok := map[Kind]bootFunc{Dir: startSSHD, LVMThin: startGuest}[o.Kind]
	if !ok {
		return nil, fmt.Errorf("storage %q is not one of %s and %s", o.Kind, Dir, LVMThin)
	}
	dir, err := filepath.Abs(o.Dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	h := &Hosts{dir: dir, kind: o.Kind, hosts: map[string]*machine{}}
	if h.key, err = newKey(filepath.Join(dir, clientKeyFile)); err != nil {
		return nil, err
	}

	group, ctx := errgroup.WithContext(ctx)
	for _, name := range o.Hosts {
		m := &machine{name: name}
		h.hosts[name] = m
		group.Go(func() error {
			err := m.start(ctx, filepath.Join(dir, name), boot, h.key)
			if err == nil && o.Commands != nil {
				err = h.serveCommands(ctx, m, o.Commands)
			}
			if err != nil {
				return fmt.Errorf("starting storage host %s: %w", name, err)
			}
			return nil
		})
	}
	if err = group.Wait(); err == nil {
		err = h.publish(o.Addresses)
	}
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func (h *Hosts) publish(addresses map[string]string) error {
	endpoints := map[string]endpoint{}
	for name, m := range h.hosts {
		endpoints[name] = m.endpoint
	}
	if err := writeSSHConfig(h.dir, endpoints, addresses); err != nil {
		return err
	}
	data, err := json.Marshal(manifest{Kind: h.kind, Endpoints: endpoints})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(h.dir, manifestFile), data, 0o600)
}

// Attach reaches the hosts that another process started in dir. Closing the
// result leaves them running.
func Attach(dir string) (*Hosts, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return nil, fmt.Errorf("no storage hosts were started in %s: %w", dir, err)
	}
	var running manifest
	if err := json.Unmarshal(data, &running); err != nil {
		return nil, fmt.Errorf("reading %s in %s: %w", manifestFile, dir, err)
	}
	h := &Hosts{dir: dir, kind: running.Kind, hosts: map[string]*machine{}}
	if h.key, err = readKey(filepath.Join(dir, clientKeyFile)); err != nil {
		return nil, err
	}
	for name, at := range running.Endpoints {
		h.hosts[name] = &machine{name: name, endpoint: at, key: h.key}
	}
	return h, nil
}

// Close releases every volume and ends the hosts that Start started.
func (h *Hosts) Close() error {
	h.closer.Do(func() {
		for _, m := range h.hosts {
			m.stop()
		}
	})
	return nil
}

// SSHConfig returns the path of an OpenSSH config file that reaches each host
// by its name, and verifies its key.
func (h *Hosts) SSHConfig() string { return filepath.Join(h.dir, sshConfigFile) }

// Login is what a client needs to reach a host without the SSH config.
type Login struct {
	Address netip.AddrPort
	User    string
	// KeyFile holds the client's private key, and HostKey is as in known_hosts.
	KeyFile, HostKey string
}

// Login returns the way into a host that Start was given.
func (h *Hosts) Login(host string) Login {
	at := h.hosts[host].endpoint
	address := netip.AddrPortFrom(netip.MustParseAddr(loopback), uint16(at.Port))
	return Login{Address: address, User: at.User, KeyFile: filepath.Join(h.dir, clientKeyFile), HostKey: at.HostKey}
}

// Settings returns the storage's entry in the Proxmox storage configuration.
func (h *Hosts) Settings() map[string]string {
	if h.kind == LVMThin {
		return map[string]string{"type": string(LVMThin), "vgname": "pve", "thinpool": "data"}
	}
	return map[string]string{"type": string(Dir), "path": dirPath}
}
