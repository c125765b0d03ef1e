package starter_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/kubepve/kubepve/cluster/starter"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
)

func ExamplePropose() {
	// A simulated Proxmox of three hosts. Use proxmox.New for a real one.
	sim, err := proxmoxtest.New(proxmoxtest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer sim.Close()
	if _, err := sim.Listen("pve1", "127.0.0.1:0"); err != nil {
		log.Print(err)
		return
	}

	proposal, err := starter.Propose(context.Background(), sim.Client(""), starter.Options{VIP: netip.MustParseAddr("192.0.2.200")})
	if err != nil {
		log.Print(err)
		return
	}
	// proposal.File is the YAML to save.
	fmt.Println(proposal.Summary)
	for _, note := range proposal.Notes {
		fmt.Println(note)
	}
	// Output:
	// 3 control planes and 3 workers on 3 hosts, with disks on local-lvm and network vmbr0
	// The ISO storage local is not shared, so Proxmox will not migrate the VMs.
}
