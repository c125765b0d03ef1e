package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/google/uuid"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
)

// byHand builds nodes step by step, so that a test can get one step wrong.
type byHand struct {
	*Sandbox
	pve     *proxmox.Client
	talos   *talos.Client
	secrets *talos.Secrets
	factory *talos.Factory
}

func newByHand(t *testing.T, o Options) byHand {
	t.Helper()
	s := New(t, o)
	secrets := must(talos.GenerateSecrets(TalosVersion))(t)
	return byHand{
		Sandbox: s, pve: s.Proxmox.Client(""), secrets: secrets,
		talos:   must(talos.New(secrets))(t),
		factory: must(talos.NewFactory(s.FactoryURL))(t),
	}
}

// recipe is everything that goes into a node, as it should be.
type recipe struct {
	ref       proxmox.VMRef
	vm        proxmox.VMSpec
	schematic talos.Schematic
	config    talos.ConfigOptions
}

func (h byHand) recipe(name string, vmid int) recipe {
	schematic := talos.Schematic{Extensions: []string{talos.GuestAgent}}
	return recipe{
		ref: proxmox.VMRef{Host: "pve1", VMID: vmid},
		vm: proxmox.VMSpec{
			Name: name, Cores: 2, Memory: 4 << 30, CPUType: "x86-64-v2-AES", SCSIController: "virtio-scsi-single",
			Agent: true, UUID: uuid.NewString(), BootOrder: []string{"virtio0", "ide2"},
			Disks: []proxmox.Disk{{Slot: "virtio0", Storage: "local-lvm", Size: 16 << 30}},
			NICs:  []proxmox.NIC{{Slot: "net0", Bridge: "vmbr0", MAC: fmt.Sprintf("02:00:00:00:00:%02x", vmid)}},
		},
		schematic: schematic,
		config: talos.ConfigOptions{
			Cluster: "lab", Endpoint: "https://" + h.Addr(firstVIP).String() + ":6443", VIP: h.Addr(firstVIP),
			TalosVersion: TalosVersion, Kubernetes: talos.KubernetesAt(KubernetesVersion),
			ControlPlane: true, Hostname: name, InstallDisk: "/dev/vda",
			InstallerImage:    h.factory.InstallerImage(talos.Image{Schematic: schematic.ID(), Version: TalosVersion}),
			PlainHTTPRegistry: h.factory.PlainHTTPRegistry(),
		},
	}
}

// start creates the VM and powers it on.
func (h byHand) start(t *testing.T, r recipe) talos.Node {
	t.Helper()
	ctx, mac := t.Context(), r.vm.NICs[0].MAC
	image := talos.Image{Schematic: must(h.factory.Register(ctx, r.schematic))(t), Version: TalosVersion}
	iso := must(h.pve.DownloadISO(ctx, r.ref.Host, "local", proxmox.DownloadOptions{URL: h.factory.ISOURL(image), Filename: r.vm.Name + "-talos.iso"}))(t)
	nocloud := talos.Nocloud{
		Hostname: r.vm.Name, InstanceID: r.vm.Name, ProviderID: fmt.Sprintf("proxmox://%s/%d", Region, r.ref.VMID),
		Region: Region, Zone: r.ref.Host, Interfaces: []talos.Interface{{MAC: mac, DHCP4: true}},
	}
	cidata := must(h.pve.UploadISO(ctx, r.ref.Host, "local", r.vm.Name+"-cidata.iso", must(nocloud.ISO())(t)))(t)
	r.vm.Disks = append(r.vm.Disks, proxmox.Disk{Slot: "ide2", CDROM: true, Volume: iso}, proxmox.Disk{Slot: "ide0", CDROM: true, Volume: cidata})
	check(t, h.pve.CreateVM(ctx, r.ref, r.vm, proxmox.CreateOptions{}))
	check(t, h.pve.StartVM(ctx, r.ref))
	return talos.Node{Name: r.vm.Name, Address: h.lease(mac)[0].Addr(), UUID: r.vm.UUID}
}

// install starts the VM and gives it its config.
func (h byHand) install(t *testing.T, r recipe) talos.Node {
	t.Helper()
	node := h.start(t, r)
	h.awaitPhase(t, r, talostest.Maintenance)
	check(t, h.talos.Install(t.Context(), node, must(talos.NewConfig(h.secrets, r.config))(t)))
	return node
}

func (h byHand) awaitPhase(t *testing.T, r recipe, phase talostest.Phase) talostest.Info {
	t.Helper()
	machine := h.Machine(r.ref.VMID)
	eventually(t, fmt.Sprint(r.vm.Name, " to be ", phase), func() bool { return machine.Info().Phase == phase })
	return machine.Info()
}

func (h byHand) reboot(t *testing.T, r recipe, node talos.Node) {
	t.Helper()
	before := h.Machine(r.ref.VMID).Info().Boots
	check(t, h.talos.Reboot(t.Context(), node))
	eventually(t, "the next boot", func() bool { return h.Machine(r.ref.VMID).Info().Boots > before })
	h.awaitPhase(t, r, talostest.Running)
}

// answers reports whether the Kubernetes API can be reached at an address.
func answers(ctx context.Context, address netip.Addr) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(address, 6443).String())
	return err == nil && conn.Close() == nil
}
