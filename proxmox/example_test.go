package proxmox_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

func Example() {
	// A simulator stands in for the cluster.
	sim, err := proxmoxtest.New(proxmoxtest.Config{})
	check(err)
	defer sim.Close()
	url, err := sim.Listen("pve1", "127.0.0.1:0")
	check(err)

	token, err := proxmox.ParseToken(sim.RootToken())
	check(err)
	pve, err := proxmox.New([]string{url}, token, proxmox.WithCA(sim.CA()))
	check(err)

	ctx := context.Background()
	vmid, err := pve.NextVMID(ctx, 200)
	check(err)
	ref := proxmox.VMRef{Host: "pve2", VMID: vmid}
	spec := proxmox.VMSpec{
		Name: "web", Cores: 2, Memory: 4 << 30,
		Disks: []proxmox.Disk{{Slot: "virtio0", Storage: "local-lvm", Size: 32 << 30}},
		NICs:  []proxmox.NIC{{Slot: "net0", Bridge: "vmbr0"}},
	}
	check(pve.CreateVM(ctx, ref, spec, proxmox.CreateOptions{}))

	vm, err := pve.VM(ctx, ref)
	check(err)
	fmt.Println(ref, "boots from", vm.Disks[0].Volume)

	spec.Cores = 4
	fmt.Printf("%+v\n", vm.Diff(spec.Options()))

	check(pve.DeleteVM(ctx, ref))
	_, err = pve.VM(ctx, ref)
	fmt.Println("proved gone:", errors.Is(err, proxmox.ErrNotFound))
	// Output:
	// VM 200 on pve2 boots from local-lvm:vm-200-disk-0
	// [{Key:cores From:2 To:4}]
	// proved gone: true
}

func ExampleSameOption() {
	stored := "virtio=BC:24:11:0A:0B:0C,bridge=vmbr0,tag=20"
	fmt.Println(proxmox.SameOption("net0", "virtio,tag=20,bridge=vmbr0", stored))
	fmt.Println(proxmox.SameOption("net0", "virtio,bridge=vmbr0", stored))
	// Output:
	// true
	// false
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
