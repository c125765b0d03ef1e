package csi_test

import (
	"fmt"
	"log"

	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/csi"
)

func ExampleParseHandle() {
	h, err := csi.ParseHandle("lab/pve1/local/9999/vm-9999-pvc-42.qcow2")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(h.PVName(), "is the", h.Format(), "file", h.VolumeID(), "on", h.Zone)
	// Output: pvc-42 is the qcow2 file local:9999/vm-9999-pvc-42.qcow2 on pve1
}

func ExampleStorageClass_Object() {
	class, err := csi.StorageClass{Name: "fast", Storage: "local-lvm", SSD: true, DiskIOPS: 5000}.Object()
	if err != nil {
		log.Fatal(err)
	}
	out, _ := yaml.Marshal(class)
	fmt.Print(string(out))
	// Output:
	// allowVolumeExpansion: true
	// apiVersion: storage.k8s.io/v1
	// kind: StorageClass
	// metadata:
	//   name: fast
	// parameters:
	//   csi.storage.k8s.io/fstype: ext4
	//   diskIOPS: "5000"
	//   ssd: "true"
	//   storage: local-lvm
	// provisioner: csi.proxmox.sinextra.dev
	// reclaimPolicy: Delete
	// volumeBindingMode: WaitForFirstConsumer
}

func ExampleDriver_Values() {
	values, err := csi.Driver{
		Replicas: 2,
		Classes: []csi.StorageClass{
			{Name: "vault", Storage: "local-lvm", Passphrase: &csi.SecretRef{Namespace: "kube-system", Name: "luks"}},
		},
	}.Values()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("replicaCount:", values["replicaCount"])
	fmt.Println("node.plugin:", values["node"].(map[string]any)["plugin"])
	// Output:
	// replicaCount: 2
	// node.plugin: map[resources:map[limits:map[memory:1280Mi] requests:map[memory:1Gi]]]
}
