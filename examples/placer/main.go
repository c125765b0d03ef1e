// Placer shows placement inside a tool of your own. It needs no Proxmox: you
// describe the hosts and the VMs, and get a host for each VM or the reason for none.
package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"slices"

	"github.com/kubepve/kubepve/placement"
)

const gib = 1 << 30

func main() {
	problem := placement.Problem{
		Hosts: []placement.Host{
			{Name: "pve1", Capacity: placement.Resources{CPU: 16, Memory: 64 * gib}},
			{Name: "pve2", Capacity: placement.Resources{CPU: 16, Memory: 32 * gib}},
		},
		Groups: []placement.Group{
			{Name: "db", Count: 2, Size: placement.Resources{CPU: 4, Memory: 24 * gib}, Limits: placement.Limits{MaxPerHost: 1}},
			{Name: "web", Count: 3, Size: placement.Resources{CPU: 2, Memory: 8 * gib}},
		},
		// A VM that exists stays where it is.
		Current: map[string]string{"db-1": "pve2"},
	}
	plan, err := placement.Solve(context.Background(), problem, placement.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, vm := range slices.Sorted(maps.Keys(plan.Assignments)) {
		fmt.Println(vm, "on", plan.Assignments[vm])
	}

	problem.Groups[1].Count = 7
	_, err = placement.Solve(context.Background(), problem, placement.Options{})
	fmt.Printf("\nWith 7 web servers, %v\n", err)
}
