package sandbox

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
)

func TestAVMComesUpOnlyIfItWouldOnRealHardware(t *testing.T) {
	t.Parallel()
	h := newByHand(t, Options{NoKubernetes: true})
	halts := func(t *testing.T, r recipe, why string) {
		t.Helper()
		if info := h.awaitPhase(t, r, talostest.Halted); !strings.Contains(info.Problem, why) {
			t.Errorf("it halted because %q, want something about %q", info.Problem, why)
		}
	}

	t.Run("the right one runs, knows its metadata and shows its address", func(t *testing.T) {
		r := h.recipe("right", 100)
		node := h.install(t, r)
		if info := h.awaitPhase(t, r, talostest.Running); info.Metadata.ProviderID != "proxmox://sandbox/100" {
			t.Errorf("its metadata is %+v", info.Metadata)
		}
		interfaces := must(h.pve.AgentInterfaces(t.Context(), r.ref))(t)
		if !slices.ContainsFunc(interfaces, func(i proxmox.Interface) bool {
			return slices.Contains(i.Addresses, netip.PrefixFrom(node.Address, h.Subnet.Bits()))
		}) {
			t.Errorf("the agent shows %v, not %s", interfaces, node.Address)
		}
	})

	t.Run("Proxmox's default CPU halts it", func(t *testing.T) {
		r := h.recipe("kvm64", 101)
		r.vm.CPUType = ""
		h.start(t, r)
		halts(t, r, "x86-64")
	})

	t.Run("a VirtIO disk is not /dev/sda", func(t *testing.T) {
		r := h.recipe("sda", 102)
		r.config.InstallDisk = "/dev/sda"
		h.install(t, r)
		eventually(t, "the next boot", func() bool { return h.Machine(r.ref.VMID).Info().Boots > 1 })
		if info := h.awaitPhase(t, r, talostest.Maintenance); !strings.Contains(info.Problem, "/dev/sda") {
			t.Errorf("its install failed because %q", info.Problem)
		}
	})

	t.Run("an ISO ahead of the disk halts it once it is installed", func(t *testing.T) {
		r := h.recipe("iso-first", 103)
		r.vm.BootOrder = []string{"ide2", "virtio0"}
		h.install(t, r)
		halts(t, r, "installed")
	})

	t.Run("without the extension there is no guest agent", func(t *testing.T) {
		r := h.recipe("no-agent", 104)
		r.schematic.Extensions = nil
		h.start(t, r)
		h.awaitPhase(t, r, talostest.Maintenance)
		if _, err := h.pve.AgentInterfaces(t.Context(), r.ref); err == nil || !strings.Contains(err.Error(), "not running") {
			t.Errorf("got %v", err)
		}
	})

	t.Run("maintenance mode tells the VM's own UUID", func(t *testing.T) {
		r := h.recipe("stranger", 105)
		node := h.start(t, r)
		h.awaitPhase(t, r, talostest.Maintenance)
		node.UUID = uuid.NewString()
		err := h.talos.Install(t.Context(), node, must(talos.NewConfig(h.secrets, r.config))(t))
		if wrong, ok := errors.AsType[*talos.WrongNodeError](err); !ok || wrong.Got != r.vm.UUID {
			t.Errorf("got %v", err)
		}
	})

	t.Run("it does not start once its cidata ISO is gone", func(t *testing.T) {
		r := h.recipe("pinned", 106)
		h.start(t, r)
		h.awaitPhase(t, r, talostest.Maintenance)
		if err := h.pve.DeleteVolume(t.Context(), "pve1", proxmox.ISOVolume("local", "pinned-cidata.iso")); err != nil {
			t.Fatal(err)
		}
		check(t, h.pve.StopVM(t.Context(), r.ref))
		if err := h.pve.StartVM(t.Context(), r.ref); err == nil || !strings.Contains(err.Error(), "pinned-cidata.iso") {
			t.Errorf("starting without the ISO: %v", err)
		}
	})
}
