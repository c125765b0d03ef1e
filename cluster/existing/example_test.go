package existing_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubepve/kubepve/cluster/existing"
	"github.com/kubepve/kubepve/cluster/spec"
)

func Example() {
	ctx := context.Background()
	kube, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	file := &spec.ProxmoxCSI{Metadata: spec.Metadata{Name: "lab"}, Spec: spec.ProxmoxCSISpec{
		Proxmox:        spec.Connection{Endpoints: []string{"pve.example.com"}, Region: "lab", Token: spec.SecretSource{Env: "PROXMOX_VE_API_TOKEN"}},
		DriverToken:    spec.DriverToken{Create: true},
		StorageClasses: []spec.StorageClass{{Name: "fast", Storage: "local-lvm", Default: true}},
	}}
	cluster, err := existing.New(file, kube, existing.Options{Lookup: spec.Lookup{Env: os.LookupEnv}})
	if err != nil {
		log.Fatal(err)
	}
	plan, err := cluster.Plan(ctx)
	if err != nil {
		log.Fatal(err)
	}
	result, err := cluster.Apply(ctx, plan)
	fmt.Println(result.Done, err)
}

// New finds what the chart or the driver would only fail at much later.
func ExampleNew() {
	file, err := spec.ParseProxmoxCSI("storage.yaml", []byte(`apiVersion: kubepve.dev/v1alpha1
kind: ProxmoxCSI
metadata: {name: lab}
spec:
  proxmox: {endpoints: [pve.example.com], region: lab}
  node: {resources: {limits: {memory: 256Mi}}}
  storageClasses: [{name: vault, storage: local-lvm, encrypted: true}]
  encryption: {secret: {name: passphrase}}
`))
	if err != nil {
		log.Fatal(err)
	}
	_, err = existing.New(file, &rest.Config{}, existing.Options{})
	fmt.Println(err)
	// Output:
	// storage.yaml:4: spec: the node plugin's memory limit is 256Mi, but unlocking an encrypted volume needs 1280Mi: raise the limit or leave it out
}
