package talostest_test

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/talostest"
)

// A machine goes from a blank disk to a cluster of one, under the real client.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()

	factory := talostest.NewFactory()
	lab := talostest.NewLab(talostest.Options{Factory: factory})
	defer lab.Close()
	// Every machine listens on port 50000, so each needs an address of its own.
	address := netip.AddrFrom4([4]byte{127, 253, byte(rand.N(256)), byte(1 + rand.N(254))})
	node := talos.Node{Name: "cp-1", Address: address, UUID: "8a1f0c7e-5b1d-4c58-9a53-2f6f3d1b7c01"}
	lab.NewMachine(node.Name).PowerOn(talostest.Hardware{
		UUID:   node.UUID,
		CPU:    "x86-64-v2-AES",
		NICs:   []talostest.NIC{{MAC: "bc:24:11:00:00:01", Leases: []netip.Prefix{netip.PrefixFrom(address, 24)}}},
		Drives: []talostest.Drive{{Device: "/dev/vda", Boot: 1}, {ISO: factory.ISO("v1.13.9"), Boot: 2}},
	})

	secrets, err := talos.GenerateSecrets("v1.13.9")
	check(err)
	config, err := talos.NewConfig(secrets, talos.ConfigOptions{
		Cluster: "lab", Endpoint: "https://192.0.2.10:6443", ControlPlane: true, Hostname: node.Name,
		TalosVersion: "v1.13.9", Kubernetes: talos.KubernetesAt("1.34.3"), InstallDisk: "/dev/vda",
		InstallerImage: "factory.example.com/nocloud-installer/" + talos.Schematic{}.ID() + ":v1.13.9",
	})
	check(err)
	client, err := talos.New(secrets)
	check(err)

	_, err = client.Wait(ctx, node, "maintenance mode", func(s talos.Status) bool { return s.State == talos.Maintenance })
	check(err)
	check(client.Install(ctx, node, config))
	_, err = client.Wait(ctx, node, "its first boot", func(s talos.Status) bool { return s.EtcdEmpty })
	check(err)
	check(client.Bootstrap(ctx, node))
	_, err = client.Wait(ctx, node, "etcd", func(s talos.Status) bool { return s.Healthy() == nil })
	check(err)

	fmt.Println(lab.History().Events)
	// Output: [{cp-1 booted} {cp-1 applied} {cp-1 installed} {cp-1 booted} {cp-1 bootstrapped}]
}
