package host_test

import (
	"context"
	"fmt"
	"log"

	"github.com/kubepve/kubepve/snapshot/host"
)

// A program on pve1 runs that host's commands itself, and reaches pve2 by SSH.
func Example() {
	hosts, err := host.New(
		host.WithLocal("pve1"),
		host.WithAddress("pve2", "root@192.0.2.12"),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer hosts.Close()

	out, err := hosts.Host("pve1").Run(context.Background(), "echo hello")
	fmt.Printf("%q %v\n", out, err)
	// Output: "hello\n" <nil>
}
