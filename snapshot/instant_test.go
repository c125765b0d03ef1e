package snapshot_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/test/sandbox"
)

const dataAndLog = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: $NS}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: db, image: "db:1", volumeMounts: [{name: data, mountPath: /data}, {name: wal, mountPath: /wal}]}]
  volumeClaimTemplates:
    - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 512Mi}}}}
    - {metadata: {name: wal}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 512Mi}}}}
`

func (l *lab) startDataAndLog() []string {
	l.apply(dataAndLog)
	claims := []string{"data-db-0", "wal-db-0"}
	l.awaitServing(claims...)
	return claims
}

func TestOnePodsVolumesShowOneInstant(t *testing.T) {
	l := onLVM.lab(t)
	claims := l.startDataAndLog()
	var disks []sandbox.Disk
	for _, claim := range claims {
		disk, err := l.cluster.Disk(l.Context(), l.ns, claim)
		l.must(err)
		disks = append(disks, disk)
	}
	counting, stop := context.WithCancel(l.Context())
	counted := make(chan error, 1)
	go func() { counted <- sandbox.Count(counting, disks...) }()
	l.eventually("the count to begin", func() bool { return strings.HasPrefix(l.read(claims[1], 8), "000") })
	result, err := createWith(l.Context(), l.client, snapshot.CreateOptions{Selection: l.choose(claims...), Name: "s", MaxPause: 10 * storage.DefaultMaxPause})
	stop()
	l.must(<-counted)
	l.must(err)
	if len(result.Pauses) != 1 || result.Pauses[0].Seconds <= 0 {
		t.Errorf("the pauses are %+v, want one with its length", result.Pauses)
	}

	// This would wait for a lock that the first had left.
	_, err = createWith(l.Context(), l.client, snapshot.CreateOptions{Selection: l.choose(claims...), Name: "next", MaxPause: 10 * storage.DefaultMaxPause})
	l.must(err)

	var counts [2]int
	for i, claim := range claims {
		text := l.onHost(claim, `lvchange -ay -K pve/kubepve.$disk.s; head -c 8 /dev/pve/kubepve.$disk.s; lvchange -an pve/kubepve.$disk.s`)
		_, err := fmt.Sscanf(text, "%d", &counts[i])
		l.must(err)
	}
	if ahead := counts[0] - counts[1]; ahead != 0 && ahead != 1 {
		t.Errorf("data and log hold %v, which they never did at once", counts)
	}
}

func TestRestoringOneOfAPodsClaimsSaysSo(t *testing.T) {
	l := onDir.lab(t)
	claims := l.startDataAndLog()
	_, err := createWith(l.Context(), l.client, snapshot.CreateOptions{Selection: l.choose(claims...), Name: "s", Quiesce: true})
	l.must(err)
	for want, chosen := range map[bool][]string{true: claims[:1], false: claims} {
		plan, err := l.client.PlanRestore(l.Context(), l.to("s", chosen...))
		l.must(err)
		if strings.Contains(fmt.Sprint(plan.Warnings), "data-db-0 is restored without wal-db-0") != want {
			t.Errorf("restoring %s warns %q", chosen, plan.Warnings)
		}
	}
}
