package talos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
)

// Talos versions, one of each supported minor.
const v111, v112, v113, v114 = "v1.11.6", "v1.12.6", "v1.13.9", "v1.14.0"

var versions = []string{v111, v112, v113, v114}

// Secrets hold an RSA key that takes a second to make, so the tests share two sets.
var ours, theirs = sync.OnceValue(generate), sync.OnceValue(generate)

func generate() *talos.Secrets { return must(talos.GenerateSecrets(v113)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func options(version string, controlPlane bool) talos.ConfigOptions {
	return talos.ConfigOptions{
		Cluster: "lab", Endpoint: "https://192.0.2.10:6443",
		TalosVersion: version, Kubernetes: talos.KubernetesAt("1.34.3"),
		ControlPlane: controlPlane, Hostname: "node-1",
		InstallDisk: "/dev/vda", InstallerImage: "factory.example.com/nocloud-installer/0123:" + version,
	}
}

func patched(o talos.ConfigOptions, patches ...string) talos.ConfigOptions {
	for i, patch := range patches {
		o.Patches = append(o.Patches, talos.Patch{Name: fmt.Sprintf("p%d.yaml", i), YAML: []byte(patch)})
	}
	return o
}

// rig is a lab with a factory, on a loopback network of its own.
type rig struct {
	t       *testing.T
	ctx     context.Context
	lab     *talostest.Lab
	images  *talostest.Factory
	factory *talos.Factory
	client  *talos.Client
	version string
	next    netip.Addr
}

// vm is a machine of a rig, with all that it takes to bring it up.
type vm struct {
	talos.Node
	machine  *talostest.Machine
	hardware talostest.Hardware
	options  talos.ConfigOptions
}

func newRig(t *testing.T, version string, o talostest.Options) *rig {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	o.Factory = talostest.NewFactory()
	server := httptest.NewServer(o.Factory)
	t.Cleanup(server.Close)
	r := &rig{
		t: t, ctx: ctx, lab: talostest.NewLab(o), images: o.Factory, version: version,
		factory: must(talos.NewFactory(server.URL)),
		client:  must(talos.New(ours(), talos.WithDialTimeout(time.Minute))),
		next:    loopbackNetwork(),
	}
	t.Cleanup(r.lab.Close)
	return r
}

func loopbackNetwork() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(1 + rand.N(250)), byte(rand.N(250)), 10})
}

func (r *rig) installer(version string, extensions ...string) string {
	id := must(r.factory.Register(r.ctx, talos.Schematic{Extensions: append([]string{talos.GuestAgent}, extensions...)}))
	return r.factory.InstallerImage(talos.Image{Schematic: id, Version: version})
}

// newVM returns a machine that is off, with a static address in its cidata.
func (r *rig) newVM(name string, controlPlane bool) *vm {
	r.next = r.next.Next()
	v := &vm{Node: talos.Node{Name: name, Address: r.next, UUID: uuid.NewString()}, machine: r.lab.NewMachine(name)}
	const mac = "BC:24:11:00:00:01"
	cidata := must(talos.Nocloud{
		Hostname: name, ProviderID: "proxmox://lab/101",
		Interfaces: []talos.Interface{{MAC: mac, Addresses: []netip.Prefix{netip.PrefixFrom(v.Address, 24)}}},
	}.ISO())
	v.hardware = talostest.Hardware{
		UUID: v.UUID, CPU: "x86-64-v2-AES", GuestAgent: true, NICs: []talostest.NIC{{MAC: mac}},
		Drives: []talostest.Drive{{Device: "/dev/vda", Boot: 1}, {ISO: r.images.ISO(r.version, talos.GuestAgent), Boot: 2}, {ISO: cidata}},
	}
	v.options = options(r.version, controlPlane)
	v.options.Hostname, v.options.InstallerImage = name, r.installer(r.version)
	return v
}

func (v *vm) config(patches ...string) talos.Config {
	return must(talos.NewConfig(ours(), patched(v.options, patches...)))
}

func (r *rig) wait(v *vm, what string, done func(talos.Status) bool) talos.Status {
	r.t.Helper()
	status, err := r.client.Wait(r.ctx, v.Node, what, done)
	check(r.t, err)
	return status
}

func inMaintenance(s talos.Status) bool { return s.State == talos.Maintenance }
func healthy(s talos.Status) bool       { return s.Healthy() == nil }
func etcdEmpty(s talos.Status) bool     { return s.EtcdEmpty }

func rebootedSince(before talos.Status) func(talos.Status) bool {
	return func(s talos.Status) bool { return s.BootID != before.BootID && healthy(s) }
}

func (r *rig) powerOn(v *vm) *vm {
	r.t.Helper()
	v.machine.PowerOn(v.hardware)
	r.wait(v, "maintenance mode", inMaintenance)
	return v
}

func (r *rig) install(v *vm) *vm {
	r.t.Helper()
	check(r.t, r.client.Install(r.ctx, r.powerOn(v).Node, v.config()))
	return v
}

// cluster brings up control planes, and returns them healthy.
func (r *rig) cluster(size int) []*vm {
	r.t.Helper()
	var nodes []*vm
	for i := range size {
		nodes = append(nodes, r.install(r.newVM(fmt.Sprintf("cp-%d", i+1), true)))
	}
	r.wait(nodes[0], "its first boot", etcdEmpty)
	check(r.t, r.client.Bootstrap(r.ctx, nodes[0].Node))
	for _, v := range nodes {
		r.wait(v, "health", healthy)
	}
	r.lab.ResetHistory()
	return nodes
}

func (r *rig) members(v *vm) []string {
	r.t.Helper()
	members, err := r.client.EtcdMembers(r.ctx, v.Node)
	check(r.t, err)
	var names []string
	for _, member := range members {
		names = append(names, member.Hostname)
	}
	return names
}

func (r *rig) until(what string, done func() bool) {
	r.t.Helper()
	for !done() {
		if r.ctx.Err() != nil {
			r.t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func eachVersion(t *testing.T, test func(t *testing.T, version string)) {
	t.Parallel()
	for _, version := range versions {
		t.Run(version, func(t *testing.T) { test(t, version) })
	}
}
