package placement_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kubepve/kubepve/placement"
)

func Example() {
	const GiB = 1 << 30
	problem := placement.Problem{
		Hosts: []placement.Host{
			{Name: "pve1", Capacity: placement.Resources{CPU: 16, Memory: 64 * GiB}},
			{Name: "pve2", Capacity: placement.Resources{CPU: 16, Memory: 64 * GiB}},
			{Name: "pve3", Capacity: placement.Resources{CPU: 8, Memory: 16 * GiB}},
		},
		Groups: []placement.Group{
			{Name: "cp", Count: 3, Size: placement.Resources{CPU: 2, Memory: 4 * GiB}, ControlPlane: true},
			{Name: "worker", Count: 4, Size: placement.Resources{CPU: 4, Memory: 16 * GiB}},
		},
		Current: map[string]string{"cp-1": "pve3"},
	}
	plan, err := placement.Solve(context.Background(), problem, placement.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, host := range plan.Hosts {
		fmt.Println(host.Name, host.VMs, host.Memory.Free()/GiB, "GiB free")
	}
	// Output:
	// pve1 [cp-2 worker-1 worker-3] 28 GiB free
	// pve2 [cp-3 worker-2 worker-4] 28 GiB free
	// pve3 [cp-1] 12 GiB free
}

func ExampleRefusal() {
	const GiB = 1 << 30
	problem := placement.Problem{
		Hosts: []placement.Host{
			{Name: "pve1", Capacity: placement.Resources{Memory: 17 * GiB}},
			{Name: "pve2", Capacity: placement.Resources{Memory: 12 * GiB}},
		},
		Groups: []placement.Group{{Name: "worker", Count: 4, Size: placement.Resources{Memory: 8 * GiB}}},
	}
	_, err := placement.Solve(context.Background(), problem, placement.Options{})
	if refusal, ok := errors.AsType[*placement.Refusal](err); ok {
		fmt.Println(refusal)
	}
	// Output:
	// no placement exists: the new VMs need 32 GiB of memory, and the hosts have 29 GiB free
	// 3 of 4 VMs would fit (3 of 4 in worker)
	// there is a plan with 4 GiB more memory on pve2, or 1 more host like pve1, or 1 VM fewer in worker
}

func ExampleHeadroom() {
	const GiB = 1 << 30
	host := placement.Resources{Memory: 32 * GiB}
	problem := placement.Problem{
		Hosts:                []placement.Host{{Name: "pve1", Capacity: host}, {Name: "pve2", Capacity: host}, {Name: "pve3", Capacity: host}},
		Groups:               []placement.Group{{Name: "worker", Count: 3, Size: placement.Resources{Memory: 8 * GiB}}},
		TolerateHostFailures: 1,
	}
	room, err := placement.Headroom(context.Background(), problem, "worker", placement.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(room.More, "more")
	// Output: 5 more
}

func ExampleRepair() {
	const GiB = 1 << 30
	problem := placement.Problem{
		Hosts: []placement.Host{
			{Name: "pve1", Capacity: placement.Resources{Memory: 16 * GiB}, Excluded: true},
			{Name: "pve2", Capacity: placement.Resources{Memory: 16 * GiB}},
			{Name: "pve3", Capacity: placement.Resources{Memory: 8 * GiB}},
		},
		Groups: []placement.Group{
			{Name: "db", Count: 1, Size: placement.Resources{Memory: 16 * GiB}},
			{Name: "web", Count: 1, Size: placement.Resources{Memory: 4 * GiB}},
		},
		Current: map[string]string{"db-1": "pve1", "web-1": "pve2"},
	}
	migration, err := placement.Repair(context.Background(), problem, placement.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, move := range migration.Moves {
		fmt.Println(move.VM, "from", move.From, "to", move.To)
	}
	// Output:
	// web-1 from pve2 to pve3
	// db-1 from pve1 to pve2
}
