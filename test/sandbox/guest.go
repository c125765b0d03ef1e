package sandbox

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox/standin"
)

// guest is what runs in a VM, from its first start until it is destroyed.
type guest struct {
	// vm is as it was last started: pending changes are not in it.
	vm proxmoxtest.Machine
	// talos is nil in a VM that has never had a CD-ROM.
	talos *talostest.Machine
	// bootID is another system's, and empty while that is off.
	bootID string
}

func (s *Sandbox) boot(vm proxmoxtest.Machine) (proxmoxtest.Process, error) {
	defer s.notify()
	hardware := s.hardware(vm)
	s.mu.Lock()
	g := s.guests[vm.VMID]
	if g == nil {
		g = &guest{}
		s.guests[vm.VMID] = g
	}
	if g.talos == nil && len(vm.ISOs) > 0 {
		g.talos = s.Talos.NewMachine(vm.Config["name"])
	}
	g.vm, g.bootID = vm, uuid.NewString()
	machine := g.talos
	s.mu.Unlock()

	if machine == nil {
		return otherSystem{s, g, vm.PowerOff}, nil
	}
	machine.PowerOn(hardware)
	return talosSystem{machine}, nil
}

func (s *Sandbox) destroyed(vmid int) {
	defer s.notify()
	s.mu.Lock()
	g := s.guests[vmid]
	delete(s.guests, vmid)
	s.mu.Unlock()
	if g != nil && g.talos != nil {
		g.talos.Destroy()
	}
}

// guestsNow returns a copy of each guest, by VMID.
func (s *Sandbox) guestsNow() map[int]guest {
	s.mu.Lock()
	defer s.mu.Unlock()
	guests := make(map[int]guest, len(s.guests))
	for vmid, g := range s.guests {
		guests[vmid] = *g
	}
	return guests
}

// otherSystem is any guest but Talos: it has no agent, and halts when asked.
type otherSystem struct {
	sandbox  *Sandbox
	guest    *guest
	powerOff func()
}

func (o otherSystem) Shutdown()                                   { go o.powerOff() }
func (o otherSystem) Interfaces() ([]proxmoxtest.Interface, bool) { return nil, false }

func (o otherSystem) Kill() {
	defer o.sandbox.notify()
	o.sandbox.mu.Lock()
	defer o.sandbox.mu.Unlock()
	o.guest.bootID = ""
}

// kubeletOn returns what a kubelet learns from the VM that it runs in.
func kubeletOn(vm proxmoxtest.Machine) standin.Machine {
	number := func(key, main string, fallback int) int {
		n, _ := strconv.Atoi(property(vm.Config[key], main, true))
		return cmp.Or(n, fallback)
	}
	return standin.Machine{
		UUID:       property(vm.Config["smbios1"], "uuid", false),
		CPUs:       number("cores", "", 1) * number("sockets", "", 1),
		Memory:     int64(number("memory", "current", 512)) << 20,
		VirtIOSCSI: strings.HasPrefix(vm.Config["scsihw"], "virtio-scsi"),
	}
}

// property reads one key of a value such as "host,flags=+aes". The main key
// may be written without its name.
func property(value, key string, main bool) string {
	for part := range strings.SplitSeq(value, ",") {
		if name, value, named := strings.Cut(part, "="); named && name == key {
			return value
		} else if !named && main {
			return part
		}
	}
	return ""
}
