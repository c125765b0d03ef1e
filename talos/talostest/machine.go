package talostest

import (
	"context"
	"net/netip"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
)

// Phase is where a machine is in its life.
type Phase string

// The phases of a machine.
const (
	Off     Phase = "off"
	Booting Phase = "booting"
	// Halted is powered on and going nowhere. [Info.Problem] says why.
	Halted      Phase = "halted"
	Maintenance Phase = "maintenance"
	Installing  Phase = "installing"
	// Running is configured, with its services started.
	Running  Phase = "running"
	Stopping Phase = "stopping"
)

// Machine is one virtual machine. What is on its disk outlasts power cycles.
type Machine struct {
	lab  *Lab
	name string

	hardware  Hardware
	disk      *installation
	faults    Faults
	unhealthy map[string]bool

	phase   Phase
	problem string
	boots   int
	// boot is nil unless Talos is running.
	boot *boot
	// power is nil while the machine is off.
	power *power
}

// installation is Talos on a disk.
type installation struct {
	device string
	image  image
	config config.Provider
	// etcd is whose data is in etcd's directory, or nil when that is empty.
	etcd *member
}

type power struct {
	cut  context.CancelFunc
	gone chan struct{}
	// button holds a press of the ACPI button until Talos can take it.
	button chan struct{}
}

// Faults is what is wrong with a machine, until it is set otherwise.
type Faults struct {
	// NoBoot halts the machine when it next boots.
	NoBoot bool
	// InstallerFails sends an installation back to maintenance mode, and leaves an upgrade on the old image.
	InstallerFails bool
	// ClockUnsynced has the machine refuse to bootstrap.
	ClockUnsynced bool
}

// Info is a machine at one moment.
type Info struct {
	Machine    *Machine
	Name, UUID string
	Phase      Phase
	// Problem is why the machine is Halted, or why its install or bootstrap failed.
	Problem string
	// Boots counts the times that Talos has started.
	Boots int

	// From here to Metadata, fields are set only while Talos runs.
	Hostname, BootID   string
	Version, Schematic string
	// FQDN is the Hostname with its domain, if it has one.
	FQDN string
	// Platform is nocloud or metal.
	Platform               string
	Extensions, KernelArgs []string
	// Addresses are those of the network cards, without a VIP.
	Addresses []netip.Prefix
	Metadata  Metadata

	// Config is the config in effect, or else the one on disk, or nil.
	Config config.Provider
	// BootConfig is the one that the services were started with, which some never read again.
	BootConfig   config.Provider
	ControlPlane bool
	// EtcdMember means that the machine is a voting member, up or not.
	// EtcdHealthy means that it is also up, in a cluster with quorum.
	EtcdMember, EtcdHealthy bool
	// EtcdCluster numbers the bootstrap that the machine's etcd data descends
	// from, starting at 1. It is 0 without data.
	EtcdCluster int
}

// PowerOn starts the machine, unless it is on. It boots in the background.
func (m *Machine) PowerOn(hardware Hardware) {
	m.lab.update(func() {
		if m.power != nil {
			return
		}
		ctx, cut := context.WithCancel(context.Background())
		m.hardware, m.phase, m.problem = hardware, Booting, ""
		m.power = &power{cut: cut, gone: make(chan struct{}), button: make(chan struct{}, 1)}
		if m.disk != nil && !hardware.hasDisk(m.disk.device) {
			m.disk = nil
		}
		go m.run(ctx, m.power)
	})
}

// PowerOff pulls the plug. It returns when the machine has stopped listening and
// its Down hook has run.
func (m *Machine) PowerOff() {
	if p := read(m.lab, func() *power { return m.power }); p != nil {
		p.cut()
		<-p.gone
	}
}

// Shutdown presses the ACPI button and returns. A halted machine ignores it.
func (m *Machine) Shutdown() {
	if p := read(m.lab, func() *power { return m.power }); p != nil {
		select {
		case p.button <- struct{}{}:
		default:
		}
	}
}

// Destroy turns the machine off and takes it, with its disk, out of the lab.
// etcd still lists it, if it did.
func (m *Machine) Destroy() {
	m.PowerOff()
	m.lab.update(func() {
		m.disk = nil
		m.lab.machines = slices.DeleteFunc(m.lab.machines, func(other *Machine) bool { return other == m })
	})
}

// SetDrives changes the drives of a running machine, as when a CD-ROM is
// swapped. Talos reads them when it next boots.
func (m *Machine) SetDrives(drives []Drive) {
	m.lab.update(func() { m.hardware.Drives = drives })
}

// SetFaults replaces the machine's faults.
func (m *Machine) SetFaults(faults Faults) {
	m.lab.update(func() { m.faults = faults })
}

// SetServiceHealth makes a service, such as "kubelet" or "etcd", fail or pass its
// health check, across reboots. An unhealthy etcd counts as down.
func (m *Machine) SetServiceHealth(service string, healthy bool) {
	m.lab.update(func() { m.unhealthy[service] = !healthy })
}

// Info describes the machine.
func (m *Machine) Info() Info { return read(m.lab, m.info) }

func (m *Machine) info() Info {
	info := Info{Machine: m, Name: m.name, UUID: m.hardware.UUID, Phase: m.phase, Problem: m.problem, Boots: m.boots}
	if m.disk != nil {
		info.Config = m.disk.config
		if member := m.disk.etcd; member != nil {
			info.EtcdCluster = member.cluster.number
			info.EtcdMember = !member.learner && !member.removed
			info.EtcdHealthy = member.healthy()
		}
	}
	if b := m.boot; b != nil {
		info.Hostname, info.FQDN, info.BootID = b.hostname(), b.fqdn(), b.id
		info.Version, info.Schematic, info.Platform = b.image.Version, b.image.Schematic, b.image.Platform
		info.Extensions, info.KernelArgs, info.BootConfig = slices.Clone(b.image.Extensions), slices.Clone(b.image.KernelArgs), b.bootConfig
		info.Addresses, info.Metadata = b.addresses(), b.metadata
		if b.config != nil {
			info.Config = b.config
		}
	}
	info.ControlPlane = info.Config != nil && info.Config.Machine().Type().IsControlPlane()
	return info
}

// run is the machine's goroutine for as long as it has power.
func (m *Machine) run(ctx context.Context, p *power) {
	for again := true; again; {
		again = m.runOnce(ctx, p)
	}
	byItself := ctx.Err() == nil
	p.cut()
	var info Info
	m.lab.update(func() {
		m.power, m.phase = nil, Off
		m.record(PoweredOff)
		info = m.info()
	})
	close(p.gone)
	if byItself {
		tell(m.lab.hooks.PoweredOff, info)
	}
}

// runOnce boots Talos and runs it to its end. It reports whether that is a reboot.
func (m *Machine) runOnce(ctx context.Context, p *power) (again bool) {
	b, err := m.start(ctx)
	if err == nil {
		again, err = b.run(p.button)
	}
	if err != nil && ctx.Err() == nil {
		m.lab.update(func() { m.phase, m.problem = Halted, err.Error() })
		<-ctx.Done()
	}
	return again && ctx.Err() == nil
}

// powerDown is what a press of the button leads to.
var powerDown = ending{stage: runtime.MachineStageShuttingDown}

func tell(hook func(Info), info Info) {
	if hook != nil {
		hook(info)
	}
}
