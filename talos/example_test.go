package talos_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/kubepve/kubepve/talos"
)

// A node's image and config, and what a later edit would do to it.
func Example() {
	secrets, err := talos.GenerateSecrets("v1.13.9")
	if err != nil {
		log.Fatal(err)
	}
	factory, err := talos.NewFactory("")
	if err != nil {
		log.Fatal(err)
	}
	schematic := talos.Schematic{Extensions: []string{talos.GuestAgent}}
	image := talos.Image{Schematic: schematic.ID(), Version: "v1.13.9"}
	fmt.Println(image.FileName())

	node := talos.ConfigOptions{
		Cluster:        "lab",
		Endpoint:       "https://192.0.2.10:6443",
		VIP:            netip.MustParseAddr("192.0.2.10"),
		TalosVersion:   image.Version,
		Kubernetes:     talos.KubernetesAt("1.34.3"),
		ControlPlane:   true,
		Hostname:       "cp-1",
		InstallDisk:    "/dev/vda",
		InstallerImage: factory.InstallerImage(image),
	}
	before, err := talos.NewConfig(secrets, node)
	if err != nil {
		log.Fatal(err)
	}

	node.Labels = map[string]string{"rack": "a1"}
	node.Patches = []talos.Patch{{Name: "proxy", YAML: []byte("machine: {env: {https_proxy: 'http://192.0.2.3:3128'}}")}}
	after, err := talos.NewConfig(secrets, node)
	if err != nil {
		log.Fatal(err)
	}
	diff, err := talos.Diff(before, after)
	if err != nil {
		log.Fatal(err)
	}
	for _, change := range diff.Changes {
		fmt.Println(change, "reboot:", change.Reboot)
	}
	// Output:
	// talos-v1.13.9-ce4c980550dd-nocloud-amd64.iso
	// machine.env.https_proxy: (none) -> (hidden) reboot: true
	// machine.nodeLabels.rack: (none) -> a1 reboot: false
}

func ExampleCheckUpgrade() {
	fmt.Println(talos.CheckUpgrade("v1.11.6", "v1.13.9"))
	// Output: Talos v1.13.9 is more than one minor version after v1.11.6: upgrade to 1.12 first
}

func ExampleFactory_InstallerImage() {
	factory, err := talos.NewFactory("https://factory.example.com")
	if err != nil {
		log.Fatal(err)
	}
	image := talos.Image{Schematic: talos.Schematic{}.ID(), Version: "1.13.9"}
	fmt.Println(factory.InstallerImage(image))
	fmt.Println(factory.ISOURL(image))
	// Output:
	// factory.example.com/nocloud-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.13.9
	// https://factory.example.com/image/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba/v1.13.9/nocloud-amd64.iso
}
