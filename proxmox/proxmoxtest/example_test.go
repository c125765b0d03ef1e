package proxmoxtest_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

// The reply to a write is lost, and the VM exists all the same.
func Example() {
	sim, err := proxmoxtest.New(proxmoxtest.Config{Version: 8})
	if err != nil {
		log.Fatal(err)
	}
	defer sim.Close()
	if _, err := sim.Listen("pve1", "127.0.0.1:0"); err != nil {
		log.Panic(err)
	}

	sim.Inject(proxmoxtest.Fault{Method: "POST", Path: "/nodes/*/qemu", LoseReply: true})
	ref := proxmox.VMRef{Host: "pve1", VMID: 100}
	err = sim.Client("").CreateVM(context.Background(), ref, proxmox.VMSpec{Name: "web"}, proxmox.CreateOptions{})
	fmt.Println("uncertain:", errors.Is(err, proxmox.ErrUncertain))

	sim.Settle()
	guest, _ := sim.Guest(100)
	fmt.Println(sim.Requests(), "made", guest.Config["name"])
	// Output:
	// uncertain: true
	// [POST /nodes/pve1/qemu] made web
}
