package proxmoxtest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Machine is the hardware that a guest finds.
type Machine struct {
	Host string
	VMID int
	// Config holds the options in force, without pending changes.
	Config map[string]string
	// Disks and ISOs are sorted by slot.
	Disks []MachineDisk
	ISOs  []ISO
	// PowerOff is how the guest halts itself. It returns at once.
	PowerOff func()
}

// MachineDisk is a disk that a guest can use.
type MachineDisk struct {
	Slot   string
	Volume string
	Size   int64
}

// ISO is the image in a CD-ROM drive.
type ISO struct {
	Slot   string
	Volume string
	// URL is where a host downloaded the image from, if one did.
	URL  string
	Data []byte
}

// Process is a running guest; see [Config.Boot].
type Process interface {
	// Shutdown presses the power button. It must not wait: the guest calls
	// [Machine.PowerOff] when it has halted, or hangs and never does.
	Shutdown()
	// Kill is called once, when the VM stops for any reason.
	Kill()
	// Interfaces answers for the guest agent, or reports that none is running.
	Interfaces() (interfaces []Interface, running bool)
}

// Interface is a network interface as the guest agent reports it.
type Interface struct {
	Name      string
	MAC       string
	Addresses []netip.Prefix
}

// idleGuest runs when there is nothing else to.
type idleGuest struct{ powerOff func() }

func (i idleGuest) Shutdown()                     { i.powerOff() }
func (idleGuest) Kill()                           {}
func (idleGuest) Interfaces() ([]Interface, bool) { return nil, false }

// run is one life of a VM, from start to stop.
type run struct {
	// process is nil while the guest boots.
	process Process
	booting bool
	halting bool
	paused  bool
	// open holds its disks by slot.
	open map[string]volume
}

// Machine returns a VM's hardware as it is now, with disks that were plugged in
// and images that were changed since it booted.
func (s *Simulator) Machine(vmid int) (Machine, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.guests[vmid]; g != nil {
		return s.machine(g), true
	}
	return Machine{}, false
}

func (s *Simulator) machine(g *guest) Machine {
	life := g.run
	m := Machine{Host: g.host.Name, VMID: g.vmid, Config: maps.Clone(g.config), PowerOff: func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.background(func() {
			if g.run == life {
				s.halt(g)
				s.followHA(g)
			}
		})
	}}
	for _, slot := range sortedKeys(g.config) {
		d := parseDevice(g.config[slot])
		switch v, err := s.volume(g.host.Name, d.first); {
		case !isDrive(slot) || family(slot) == "unused" || err != nil:
		case v.isISO():
			f := v.storage.files[v.key()]
			m.ISOs = append(m.ISOs, ISO{Slot: slot, Volume: v.id(), URL: f.url, Data: f.data})
		case d.isCDROM(): // a cloud-init drive, which the options describe
		default:
			m.Disks = append(m.Disks, MachineDisk{Slot: slot, Volume: v.id(), Size: parseSize(d.rest["size"])})
		}
	}
	return m
}

func (s *Simulator) boot(g *guest) error {
	if g.run != nil {
		return fmt.Errorf("VM %d already running", g.vmid)
	}
	if g.config["template"] == "1" {
		return errors.New("you can't start a vm if it's a template")
	}
	if err := cmp.Or(s.applyPending(g), s.checkHardware(g)); err != nil {
		return err
	}
	life := &run{booting: true, open: map[string]volume{}}
	g.run = life
	var err error
	for _, slot := range sortedKeys(g.config) {
		if v, ok := s.diskIn(g, slot, g.config[slot]); ok && family(slot) != "unused" && err == nil {
			err = s.plug(g, slot, v)
		}
	}
	machine := s.machine(g)
	var process Process = idleGuest{machine.PowerOff}
	if err == nil && s.config.Boot != nil && !g.container {
		err = s.unlocked(func() (err error) { process, err = s.config.Boot(machine); return err })
	}
	if process == nil || err != nil {
		process = idleGuest{machine.PowerOff}
	}
	life.process, life.booting = process, false
	s.changed.Broadcast()
	if err != nil {
		s.halt(g)
		return fmt.Errorf("start failed: %w", err)
	}
	return nil
}

func (s *Simulator) checkHardware(g *guest) error {
	if cpus := atoi(g.config["cores"], 1) * atoi(g.config["sockets"], 1); cpus > g.host.CPUs && !g.container {
		return fmt.Errorf("MAX %d vcpus allowed per VM on this node", g.host.CPUs)
	}
	for key, value := range g.config {
		d := parseDevice(value)
		if err := s.checkMapping(g, key, d); err != nil {
			return err
		}
		if bridge := d.rest["bridge"]; isNIC(key) && bridge != "" && !slices.Contains(g.host.Bridges, bridge) {
			return fmt.Errorf("bridge '%s' does not exist", bridge)
		}
		if v, err := s.volume(g.host.Name, d.first); isDrive(key) && err == nil && v.isISO() {
			if _, err := s.sizeOf(v); err != nil {
				return err
			}
		}
	}
	return nil
}

// halt stops a guest, and returns when it has stopped even if another began it.
func (s *Simulator) halt(g *guest) {
	life := g.run
	for life != nil && g.run == life && (life.booting || life.halting) {
		s.changed.Wait()
	}
	if life == nil || g.run != life {
		return
	}
	life.halting = true
	_ = s.setPaused(g, false) // A VM can always be stopped.
	_ = s.unlocked(func() error { life.process.Kill(); return nil })
	for _, slot := range sortedKeys(life.open) {
		s.unplug(life, slot)
	}
	g.run = nil
	s.changed.Broadcast()
}

// plug opens a disk, if the guest runs.
func (s *Simulator) plug(g *guest, slot string, v volume) error {
	life := g.run
	if life == nil {
		return nil
	}
	if v.storage.open[v.key()]++; v.storage.open[v.key()] == 1 {
		if err := s.unlocked(func() error { return v.storage.Backend.Attach(v.place, v.name) }); err != nil {
			v.storage.open[v.key()]--
			return err
		}
	}
	if life.open[slot] = v; g.run != life || life.halting {
		s.unplug(life, slot)
	}
	return nil
}

func (s *Simulator) unplug(life *run, slot string) {
	if life == nil {
		return
	}
	v, open := life.open[slot]
	if !open {
		return
	}
	delete(life.open, slot)
	if v.storage.open[v.key()]--; v.storage.open[v.key()] == 0 {
		_ = s.unlocked(func() error { return v.storage.Backend.Detach(v.place, v.name) }) // QEMU's close cannot fail.
	}
}

func (s *Simulator) getVMStatus(c *call) (any, error) {
	g, err := s.vm(c)
	if err != nil {
		return nil, err
	}
	row := g.identify(g.statistics("cpus"))
	row["qmpstatus"], row["ha"] = g.qmpStatus(), object{"managed": flag(g.managed())}
	return row, nil
}

func (s *Simulator) startVM(c *call) (any, error) {
	if g, err := s.vm(c); err == nil && g.managed() {
		return s.askHA(c, g, "hastart", "started", 0)
	}
	return s.forkOnVM(c, "qmstart", func(_ *task, g *guest) error {
		if err := g.checkLock(); err != nil {
			return err
		}
		return s.boot(g)
	})
}

func (s *Simulator) shutdownVM(c *call) (any, error) {
	if g, err := s.vm(c); err == nil && g.managed() {
		return s.askHA(c, g, "hastop", "stopped", c.number("timeout", 60))
	}
	return s.forkOnVM(c, "qmshutdown", func(t *task, g *guest) error {
		life := g.run
		if err := g.checkLock(); life == nil || err != nil {
			return err
		}
		_ = s.unlocked(func() error { life.process.Shutdown(); return nil })
		s.await(time.Duration(c.number("timeout", 60))*time.Second, func() bool { return g.run == nil || t.aborted })
		switch {
		case g.run == nil:
		case t.aborted:
			return errInterrupted
		case !c.isSet("forceStop"):
			return errors.New("VM quit/powerdown failed - got timeout")
		default:
			t.print("VM quit/powerdown failed - terminating now with SIGTERM")
			s.halt(g)
		}
		return s.applyPending(g)
	})
}

func (s *Simulator) stopVM(c *call) (any, error) {
	if g, err := s.vm(c); err == nil && g.managed() {
		if c.isSet("overrule-shutdown") {
			return nil, badParam("overrule-shutdown", "Not applicable for HA resources.")
		}
		return s.askHA(c, g, "hastop", "stopped", 0)
	}
	for _, t := range s.tasks {
		if c.isSet("overrule-shutdown") && t.kind == "qmshutdown" && t.subject == strconv.Itoa(c.vmid) {
			t.aborted = true
			s.changed.Broadcast()
		}
	}
	return s.forkOnVM(c, "qmstop", func(_ *task, g *guest) error {
		if err := g.checkLock(); g.run == nil || err != nil {
			return err
		}
		s.halt(g)
		return s.applyPending(g)
	})
}

func (s *Simulator) getInterfaces(c *call) (any, error) {
	g, err := s.vm(c)
	if err != nil {
		return nil, err
	}
	life, agent := g.run, parseDevice(g.config["agent"])
	if !slices.Contains([]string{"1", "on", "yes", "true"}, cmp.Or(agent.first, agent.rest["enabled"])) {
		return nil, &refusal{status: 500, message: "No QEMU guest agent configured"}
	}
	if life == nil {
		return nil, fmt.Errorf("VM %d is not running", g.vmid)
	}
	var interfaces []Interface
	running := false
	if process := life.process; process != nil {
		_ = s.unlocked(func() error { interfaces, running = process.Interfaces(); return nil })
	}
	if !running {
		c.host.busyWorkers++
		s.await(s.timing.SilentAgent, func() bool { return false })
		c.host.busyWorkers--
		s.changed.Broadcast()
		return nil, errors.New("QEMU guest agent is not running")
	}
	rows := []object{}
	for _, found := range interfaces {
		addresses := []object{}
		for _, a := range found.Addresses {
			kind := map[bool]string{true: "ipv4", false: "ipv6"}[a.Addr().Is4()]
			addresses = append(addresses, object{"ip-address": a.Addr().String(), "ip-address-type": kind, "prefix": a.Bits()})
		}
		rows = append(rows, object{"name": found.Name, "hardware-address": strings.ToLower(found.MAC), "ip-addresses": addresses})
	}
	return object{"result": rows}, nil
}
