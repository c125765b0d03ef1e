package sandbox

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
)

func (s *Sandbox) startProxmox(ctx, background context.Context) error {
	config := s.proxmoxConfig()
	addresses := map[string]string{}
	for i := range config.Hosts {
		host := &config.Hosts[i]
		if host.Address == "" {
			host.Address = s.Addr(firstHost + i).String()
		}
		s.hosts, addresses[host.Name] = append(s.hosts, host.Name), host.Address
	}
	var err error
	if !s.options.NoKubernetes {
		s.Storage, err = storagehost.Start(ctx, storagehost.Options{
			Dir: s.path(hostsDir), Kind: s.options.Storage, Hosts: s.hosts, Addresses: addresses,
			Commands: func(host string, args ...string) (string, error) { return s.Proxmox.Run(host, args...) },
		})
		if err != nil {
			return err
		}
		config.Paused = s.pauser(background)
		for i := range config.Storages {
			if data := &config.Storages[i]; data.Name == DataStorage {
				settings := s.Storage.Settings()
				data.Path, data.VolumeGroup, data.ThinPool = settings["path"], settings["vgname"], settings["thinpool"]
				disks := &backend{ctx: background, hosts: s.Storage}
				if s.options.Storage == storagehost.Dir {
					disks.size = data.Size
				}
				data.Backend = disks
			}
		}
	}
	if s.Proxmox, err = proxmoxtest.New(config); err != nil {
		return err
	}
	for _, host := range config.Hosts {
		url, err := s.Proxmox.Listen(host.Name, net.JoinHostPort(host.Address, "8006"))
		if err != nil {
			return fmt.Errorf("serving the API of %s: %w", host.Name, err)
		}
		s.Endpoints = append(s.Endpoints, url)
	}
	s.Endpoint, s.Token, s.CAFile = s.Endpoints[0], s.Proxmox.RootToken(), s.path("proxmox-ca.pem")
	return os.WriteFile(s.CAFile, s.Proxmox.CA(), 0o600)
}

// pauser makes those who write to a paused VM's volumes wait.
func (s *Sandbox) pauser(ctx context.Context) func(proxmoxtest.Machine, bool) error {
	var unblock sync.Map // VMID to func() error
	return func(vm proxmoxtest.Machine, paused bool) error {
		if f, blocked := unblock.LoadAndDelete(vm.VMID); blocked {
			return f.(func() error)()
		}
		var volumes []string
		for _, disk := range vm.Disks {
			if name, ok := strings.CutPrefix(disk.Volume, DataStorage+":"); ok {
				volumes = append(volumes, name)
			}
		}
		if !paused || len(volumes) == 0 {
			return nil
		}
		f, err := s.Storage.BlockWrites(ctx, vm.Host, volumes...)
		if err == nil {
			unblock.Store(vm.VMID, f)
		}
		return err
	}
}

func (s *Sandbox) proxmoxConfig() proxmoxtest.Config {
	config := proxmoxtest.Config{
		Version: s.options.Version,
		Name:    Region,
		Storages: []proxmoxtest.Storage{
			{Name: "local", Type: "dir", Path: "/var/lib/vz", Content: []string{"iso", "import"}, Size: 100 << 30},
			{Name: "local-lvm", Type: "lvmthin", VolumeGroup: "boot", ThinPool: "data", Content: []string{"images"}, Size: 2 << 40},
			{Name: DataStorage, Type: string(s.options.Storage), Content: []string{"images"}, Size: 2 << 40},
		},
		Boot:      s.boot,
		Destroyed: s.destroyed,
	}
	for i := range s.options.Hosts {
		config.Hosts = append(config.Hosts, proxmoxtest.Host{
			Name: fmt.Sprintf("pve%d", i+1), CPUs: 32, Memory: 128 << 30, Bridges: []string{"vmbr0", "vmbr1"},
		})
	}
	if s.options.Proxmox != nil {
		s.options.Proxmox(&config)
	}
	return config
}

// backend puts the simulator's disks on the storage hosts.
type backend struct {
	ctx   context.Context
	hosts *storagehost.Hosts
	// size, if set, is reported in place of this machine's own disk.
	size   int64
	spaces sync.Map // host to measuredSpace
}

type measuredSpace struct {
	proxmoxtest.Space
	at time.Time
}

func (b *backend) Allocate(host, name string, size int64) error {
	return b.hosts.Allocate(b.ctx, host, name, size)
}

func (b *backend) Resize(host, name string, size int64) error {
	return b.hosts.Resize(b.ctx, host, name, size)
}

func (b *backend) Free(host, name string) error   { return b.hosts.Free(b.ctx, host, name) }
func (b *backend) Attach(host, name string) error { return b.hosts.Hold(b.ctx, host, name) }
func (b *backend) Detach(host, name string) error { return b.hosts.Release(b.ctx, host, name) }

func (b *backend) List(host string) (map[string]int64, error) {
	volumes, err := b.hosts.List(b.ctx, host)
	sizes := make(map[string]int64, len(volumes))
	for _, volume := range volumes {
		sizes[volume.Name] = volume.Size
	}
	return sizes, err
}

// Space is as old as Proxmox's own statistics may be, since asking an emulated
// host is slow.
func (b *backend) Space(host string) (proxmoxtest.Space, error) {
	if last, ok := b.spaces.Load(host); ok && time.Since(last.(measuredSpace).at) < 10*time.Second {
		return last.(measuredSpace).Space, nil
	}
	space, err := b.measure(host)
	if err == nil {
		b.spaces.Store(host, measuredSpace{space, time.Now()})
	}
	return space, err
}

func (b *backend) measure(host string) (proxmoxtest.Space, error) {
	if b.size == 0 {
		space, err := b.hosts.Space(b.ctx, host)
		return proxmoxtest.Space(space), err
	}
	space := proxmoxtest.Space{Total: b.size}
	sizes, err := b.List(host)
	for _, size := range sizes {
		space.Used += size
	}
	return space, err
}
