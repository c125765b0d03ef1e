package sandbox

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"strings"

	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox/standin"
)

func (s *Sandbox) startTalos(background context.Context) {
	s.Factory = talostest.NewFactory()
	options := talostest.Options{Factory: s.Factory, Hooks: talostest.Hooks{Changed: s.notify, PoweredOff: s.poweredOff, Down: s.rereadDrives}}
	options.PlainHTTPRegistry = strings.TrimPrefix(s.FactoryURL, "http://")
	if !s.options.NoKubernetes {
		options.Hooks.Bootstrapped, options.Hooks.Snapshot, options.Hooks.Drain = s.bootstrap, s.snapshot, s.drain
		options.Hooks.Manifests = func(info talostest.Info) map[string]string {
			return map[string]string{"11-core-dns": bootstrapManifests(info)}
		}
	}
	if s.options.Talos != nil {
		s.options.Talos(&options)
	}
	s.Talos = talostest.NewLab(options)
	s.wg.Go(func() { s.followGuests(background) })
}

// Machine returns the Talos machine in a VM, or nil before its first start.
func (s *Sandbox) Machine(vmid int) *talostest.Machine { return s.guestsNow()[vmid].talos }

func (s *Sandbox) guestOf(info talostest.Info) guest {
	for _, g := range s.guestsNow() {
		if g.talos == info.Machine {
			return g
		}
	}
	return guest{}
}

func (s *Sandbox) poweredOff(info talostest.Info) {
	if g := s.guestOf(info); g.talos != nil {
		go g.vm.PowerOff() // it calls back into the machine, which waits for this hook
	}
}

// rereadDrives lets a reboot see a CD-ROM that was changed while Talos ran.
func (s *Sandbox) rereadDrives(info talostest.Info) {
	if vm, ok := s.Proxmox.Machine(s.guestOf(info).vm.VMID); ok {
		info.Machine.SetDrives(drives(vm))
	}
}

// clusterOf returns the cluster that a machine's config would join, or nil.
func (s *Sandbox) clusterOf(info talostest.Info) *Cluster {
	for _, c := range s.Clusters() {
		if nodes, ok := c.members.(talosNodes); ok && nodes.has(info) {
			return c
		}
	}
	return nil
}

func (s *Sandbox) bootstrap(ctx context.Context, info talostest.Info, snapshot []byte) error {
	if old := s.clusterOf(info); old != nil {
		s.remove(old)
	}
	options := s.controlPlaneOptions(info.Config)
	options.Snapshot = snapshot
	nodes := talosNodes{ca: options.Identity.CACert, etcd: info.EtcdCluster, loadBalancer: s.Addr(loadBalancer)}
	_, err := s.startCluster(ctx, info.Config.Cluster().Name(), options, nodes, bootstrapManifests(info))
	return err
}

func (s *Sandbox) snapshot(ctx context.Context, info talostest.Info) ([]byte, error) {
	c := s.clusterOf(info)
	if c == nil {
		return nil, errors.New("etcd is not running")
	}
	return c.plane.Snapshot(ctx)
}

func (s *Sandbox) drain(ctx context.Context, info talostest.Info) error {
	c := s.clusterOf(info)
	if c == nil {
		return nil
	}
	return c.standIns.Drain(ctx, talosMachine(s.guestOf(info), info))
}

// talosNodes are the machines whose config trusts a cluster's CA.
type talosNodes struct {
	ca           []byte
	etcd         int
	loadBalancer netip.Addr
}

func (t talosNodes) has(info talostest.Info) bool {
	if info.Config == nil || info.Config.Cluster() == nil {
		return false
	}
	ca := info.Config.Cluster().IssuingCA()
	return ca != nil && bytes.Equal(ca.Crt, t.ca)
}

func (t talosNodes) survey(guests map[int]guest) survey {
	now := survey{machines: map[int]standin.Machine{}, gone: true}
	for vmid, g := range guests {
		if g.talos == nil {
			continue
		}
		info := g.talos.Info()
		if info.EtcdCluster == t.etcd {
			now.gone = false
		}
		if !t.has(info) {
			continue
		}
		m := talosMachine(g, info)
		now.machines[vmid] = m
		if info.ControlPlane && info.EtcdCluster == t.etcd && info.EtcdHealthy && !m.Talos.StaticPods[0].Broken() {
			now.endpoints = append(now.endpoints, t.endpoints(info)...)
		}
	}
	return now
}

// endpoints are the addresses that lead to one control plane's API server.
func (t talosNodes) endpoints(info talostest.Info) []netip.AddrPort {
	var endpoints []netip.AddrPort
	cluster := info.Config.Cluster()
	for _, address := range append(addressesOf(info), virtualIPs(info.Config)...) {
		if address.Is4() && address.IsLoopback() {
			endpoints = append(endpoints, netip.AddrPortFrom(address, uint16(cluster.LocalAPIServerPort())))
		}
	}
	if endpoint, err := netip.ParseAddrPort(cluster.Endpoint().Host); err == nil && endpoint.Addr() == t.loadBalancer {
		endpoints = append(endpoints, endpoint)
	}
	return endpoints
}
