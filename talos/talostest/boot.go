package talostest

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/google/uuid"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc"
)

// boot is one run of Talos, from its kernel's start to its end. Its fields down
// to wake never change, and the lab's lock guards the rest. Methods that take
// that lock themselves run on the machine's goroutine.
type boot struct {
	lab     *Lab
	machine *Machine
	// ctx ends with the boot, or with the power.
	ctx      context.Context
	cancel   context.CancelFunc
	id       string
	image    image
	hardware Hardware
	metadata Metadata
	links    []Interface
	wake     chan struct{}

	// config is nil in maintenance mode.
	config config.Provider
	stage  runtime.MachineStage
	// servicesUp also means that /var is mounted. servicesListed stays true on
	// the way down.
	servicesUp, servicesListed bool
	awaitsCertificate          bool
	server                     *grpc.Server
	listeners                  []net.Listener
	tls                        *tls.Config

	etcdStopped, joining bool
	// began is when etcd started trying to join, by the lab's clock.
	began time.Time
	// failure is why the boot's last sequence failed.
	failure string
	// bootConfig is what the services were started with.
	bootConfig config.Provider
	// recovery is an uploaded etcd snapshot.
	recovery   []byte
	pulled     map[string]bool
	installing bool

	// chores are run in order by the machine's goroutine. An error halts it.
	chores []func() error
	ending *ending
}

// ending is how a boot ends.
type ending struct {
	stage     runtime.MachineStage
	drain     bool
	leaveEtcd bool
	// work is done to the disk once the services have stopped.
	work   func() error
	reboot bool
}

func (m *Machine) start(ctx context.Context) (*boot, error) {
	l := m.lab
	b := &boot{lab: l, machine: m, id: uuid.NewString(), wake: make(chan struct{}, 1), stage: runtime.MachineStageBooting, pulled: map[string]bool{}}
	var err error
	l.update(func() {
		m.phase, b.hardware = Booting, m.hardware
		if b.image, err = m.hardware.bootImage(m.disk); m.faults.NoBoot {
			err = errors.New("kernel panic")
		}
		if m.disk != nil {
			b.config = m.disk.config
		}
	})
	if err != nil {
		return nil, err
	}
	if !sleep(ctx, l.timing.Boot*3/4) {
		return nil, ctx.Err()
	}
	var cloud nocloud
	if b.image.Platform == "nocloud" {
		cloud = readNocloud(b.hardware)
	}
	b.metadata, b.links = cloud.metadata, cloud.links(b.hardware.NICs, b.image.Platform)
	if b.config != nil {
		configure(b.links, b.hardware.NICs, b.config)
	}
	b.ctx, b.cancel = context.WithCancel(ctx)
	b.chores = []func() error{b.enterMaintenance}
	if b.config != nil {
		b.chores = []func() error{b.startServices}
	} else if cloud.userData != nil {
		b.chores = []func() error{func() error { return b.configureFromPlatform(cloud.userData) }}
	}
	l.update(func() {
		m.boot = b
		m.boots++
		m.record(Booted)
	})
	return b, nil
}

// run does the boot's chores until it ends, and reports whether in a reboot.
func (b *boot) run(button <-chan struct{}) (reboot bool, err error) {
	defer func() {
		b.stopServices()
		b.stopServing()
		b.cancel()
		b.lab.update(func() { b.machine.boot = nil })
	}()
	for b.ctx.Err() == nil {
		b.lab.mu.Lock()
		chores, end := b.chores, b.ending
		b.chores = nil
		b.lab.mu.Unlock()
		for _, chore := range chores {
			if err := chore(); err != nil {
				return false, err
			}
		}
		if end != nil {
			return b.finish(*end)
		}
		select {
		case <-b.wake:
		case <-button:
			b.lab.update(func() { b.end(powerDown) })
		case <-b.ctx.Done():
		}
	}
	return false, b.ctx.Err()
}

func (b *boot) enqueue(chore func() error) {
	b.chores = append(b.chores, chore)
	b.nudge()
}

// end has the boot end soon. As in Talos, the request is answered before the
// machine shows any sign of it, and a second one meanwhile is dropped.
func (b *boot) end(how ending) {
	if b.ending == nil {
		b.ending = &how
		b.nudge()
	}
}

func (b *boot) nudge() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

func (b *boot) enterMaintenance() error {
	if !sleep(b.ctx, b.lab.timing.Boot/4) {
		return b.ctx.Err()
	}
	if err := b.serveMaintenance(); err != nil {
		return err
	}
	b.lab.update(func() { b.machine.phase, b.stage = Maintenance, runtime.MachineStageMaintenance })
	return nil
}

func (b *boot) configureFromPlatform(userData []byte) error {
	cfg, _, err := b.load(userData, true)
	if err != nil {
		return fmt.Errorf("user-data: %w", err)
	}
	b.lab.update(func() { b.config = cfg })
	return b.install()
}

// install writes the first config's installer image to its disk, and reboots.
func (b *boot) install() error {
	b.stopServing()
	m := b.machine
	var cfg config.Provider
	var installed bool
	b.lab.update(func() {
		// A machine that has lost only its config boots on with the new one.
		if cfg, installed = b.config, m.disk != nil; installed {
			m.disk.config, m.phase, b.stage = cfg, Booting, runtime.MachineStageBooting
		} else {
			m.phase, b.stage = Installing, runtime.MachineStageInstalling
		}
	})
	if installed {
		return b.startServices()
	}
	// Until 1.13 the API is started only after the installation.
	if b.image.minor() >= 13 && cfg.Machine().Type().IsControlPlane() {
		if err := b.serveConfigured(); err != nil {
			return err
		}
	}
	target := cfg.Machine().Install()
	installer, err := b.installer(target.Image())
	if !b.hardware.hasDisk(target.Disk()) {
		err = fmt.Errorf("the disk %q does not exist", target.Disk())
	}
	if err == nil {
		err = b.runInstaller(b.ctx, installer)
	}
	if err != nil {
		// Nothing is saved, so the machine comes back in maintenance mode.
		b.lab.update(func() { b.failure, m.problem = "sequence failed: "+err.Error(), "install: "+err.Error() })
		sleep(b.ctx, cmp.Or(b.lab.timing.AfterFailure, 100*time.Millisecond))
		b.lab.update(func() { b.end(ending{stage: runtime.MachineStageInstalling, reboot: true}) })
		return b.ctx.Err()
	}
	b.lab.update(func() {
		m.disk = &installation{device: target.Disk(), image: installer, config: cfg}
		m.record(Installed)
		b.end(ending{stage: runtime.MachineStageInstalling, reboot: true})
	})
	return nil
}

func (b *boot) runInstaller(ctx context.Context, installer image) error {
	if err := installer.replaces(b.image); err != nil {
		return err
	}
	if !sleep(ctx, b.lab.timing.Install) {
		return ctx.Err()
	}
	if read(b.lab, func() bool { return b.machine.faults.InstallerFails }) {
		return errors.New("failed to install bootloader: input/output error")
	}
	return nil
}

func (b *boot) startServices() error {
	if err := b.serveConfigured(); err != nil {
		return err
	}
	if !sleep(b.ctx, b.lab.timing.Boot/4) {
		return b.ctx.Err()
	}
	var info Info
	b.lab.update(func() {
		b.servicesUp, b.servicesListed, b.machine.phase = true, true, Running
		b.began, b.bootConfig = b.lab.now(), b.config
		info = b.machine.info()
	})
	tell(b.lab.hooks.Up, info)
	// The power may have been cut in the middle of a bootstrap.
	return b.startCluster()
}

// noteBooted ends the booting stage once every service is healthy. The stage is
// then running, whatever becomes of them.
func (b *boot) noteBooted() {
	if b.stage == runtime.MachineStageBooting && !b.machine.unhealthy["kubelet"] {
		if m := b.member(); !b.controlPlane() || m != nil && m.healthy() {
			b.stage = runtime.MachineStageRunning
		}
	}
}

func (b *boot) stopServices() {
	var wasUp bool
	var info Info
	b.lab.update(func() {
		wasUp, b.servicesUp, b.machine.phase = b.servicesUp, false, Stopping
		info = b.machine.info()
	})
	if wasUp {
		tell(b.lab.hooks.Down, info)
	}
}

func (b *boot) finish(how ending) (reboot bool, err error) {
	var info Info
	b.lab.update(func() { b.stage, info = how.stage, b.machine.info() })
	if drain := b.lab.hooks.Drain; how.drain && drain != nil && info.Phase == Running {
		_ = drain(b.ctx, info)
	}
	if how.leaveEtcd && info.ControlPlane {
		b.lab.update(func() { err = b.leaveEtcd() })
		if err != nil {
			// Talos abandons the sequence and reboots, with nothing wiped.
			how.work, how.reboot = nil, true
		}
	}
	b.stopServices()
	if !sleep(b.ctx, b.lab.timing.Shutdown) {
		return false, b.ctx.Err()
	}
	if how.work != nil {
		if err := how.work(); err != nil {
			return false, err
		}
	}
	if how.reboot && how.stage != runtime.MachineStageInstalling {
		b.lab.update(func() { b.machine.record(Rebooted) })
	}
	return how.reboot, nil
}

func (b *boot) controlPlane() bool {
	return b.config != nil && b.config.Machine().Type().IsControlPlane()
}
