package addons_test

import (
	"fmt"
	"log"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
)

func ExampleForCluster() {
	file, err := spec.ParseCluster("cluster.yaml", []byte(`
apiVersion: kubepve.dev/v1alpha1
kind: Cluster
metadata: {name: lab}
spec:
  proxmox: {endpoints: [pve1.example.com]}
  talos: {version: v1.13.9}
  kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}
  pools:
    - {name: cp, role: controlplane, count: 3, cpu: 2, memory: 4Gi, disk: {storage: local-lvm, size: 32Gi}}
  addons:
    talosCCM: {enabled: false}
    cilium: {values: {bpf: {masquerade: true}}}
`))
	if err != nil {
		log.Fatal(err)
	}
	resolved, err := file.Resolve()
	if err != nil {
		log.Fatal(err)
	}
	set, err := addons.ForCluster(resolved, addons.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, a := range set.Addons {
		fmt.Println(a.Name, a.Chart.Version, "in", a.Namespace)
	}
	proxmox, _ := set.Find(addons.ProxmoxCCM)
	fmt.Println("Proxmox's controllers:", proxmox.Values["enabledControllers"])
	fmt.Println("Talos forwards DNS:", !set.Machine.NoDNSForwarding)
	// Output:
	// cilium 1.20.0 in kube-system
	// proxmox-cloud-controller-manager 0.2.28 in kube-system
	// proxmox-csi-plugin 0.5.9 in csi-proxmox
	// Proxmox's controllers: [cloud-node cloud-node-lifecycle]
	// Talos forwards DNS: false
}
