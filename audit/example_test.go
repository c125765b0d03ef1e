package audit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/audit"
)

func Example() {
	// A made-up cluster, in which a VM holds a disk that Kubernetes has forgotten.
	cluster := newWorld(1, 1)
	defer cluster.close()
	cluster.addGhost("db", 0, 3)
	kube, pve := &rest.Config{Host: cluster.server.URL}, cluster.sim.Client("")

	ctx := context.Background()
	client, err := audit.New(kube, pve)
	if err != nil {
		log.Panic(err)
	}
	report, err := client.Doctor(ctx, audit.DoctorOptions{})
	if err != nil {
		log.Panic(err)
	}
	for _, finding := range report.Findings {
		fmt.Println(finding.Severity, finding.ID)
		fmt.Println(finding.Mend)
	}

	result, err := client.Fix(ctx, report.Repairs(), audit.FixOptions{Wait: time.Millisecond})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(result.Done)
	// Output:
	// warning ghost-disk:shop/db
	// pvesh set /nodes/pve1/qemu/100/unlink --idlist scsi3
	// [detach lvm:vm-9999-pvc-db from scsi3 of VM 100 on pve1 (node node-0)]
}
